"""Running one part's commands against a deadline, so that a time-out loses no verdict."""

import json
import os
import re
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

from scripts.gpu.environment import ROOT

Results = list[dict[str, Any]]
_VERDICT_LINE = re.compile(r"^(PASS|FAIL|ERROR|SKIP) \S+/\S+.*", re.MULTILINE)


class Right(StrEnum):
    YES = "yes"
    NO = "**no**"
    UNFINISHED = "**unfinished**"
    NOT_RUN = "not run"


class Finding(NamedTuple):
    tried: str
    found: str
    right: Right

    @classmethod
    def of(cls, tried: str, found: str, is_right: object) -> "Finding":
        return cls(tried, found, Right.YES if is_right else Right.NO)


class NoFinding(Exception):
    def __init__(self, why: str, right: Right) -> None:
        super().__init__(why)
        self.right = right


def tally(statuses: list[str]) -> str:
    return ", ".join(f"{amount} {status}" for status, amount in Counter(statuses).items())


@dataclass(frozen=True)
class Runner:
    device: str
    lack: str | None  # why torch cannot compute on the GPU
    has_tf32: bool
    folder: Path  # the part's own
    deadline: float = 0.0
    variables: Mapping[str, str] = field(default_factory=dict)

    def require_torch(self) -> None:
        if self.lack:
            raise NoFinding(f"needs a real GPU: {self.lack}", Right.NOT_RUN)

    def require_driver(self) -> None:
        if self.device == "cpu":
            raise NoFinding("needs a real GPU", Right.NOT_RUN)

    def require_gpu(self) -> None:
        self.require_driver()
        self.require_torch()

    def python(self, *arguments: object, folder: Path = ROOT) -> tuple[int | None, str, str]:
        """The exit code, or None after a time-out, and all that was printed until then."""
        if (left := self.deadline - time.monotonic()) <= 0:
            raise NoFinding("no time was left", Right.UNFINISHED)
        command = [sys.executable, "-u", "-m", *map(str, arguments)]
        logs = self.folder / "stdout.log", self.folder / "stderr.log"
        with logs[0].open("wb") as out, logs[1].open("wb") as err:
            variables = {**os.environ, **self.variables}
            child = subprocess.Popen(command, cwd=folder, env=variables, stdout=out, stderr=err)
            try:
                code = child.wait(left)
            except subprocess.TimeoutExpired:
                code = None
            finally:
                child.kill()
                child.wait()
        return code, *(log.read_text(encoding="utf-8", errors="replace") for log in logs)

    def perfpar(self, *arguments: object, folder: Path = ROOT) -> Results:
        code, out, err = self.python("perfpar", *arguments, "--json", folder=folder)
        if code is None:  # `check` prints each verdict as it comes
            verdicts = list(_VERDICT_LINE.finditer(err))
            wrong = [each[0] for each in verdicts if each[1] in ("FAIL", "ERROR")]
            print(*wrong, sep="\n", file=sys.stderr)
            so_far = f" after {tally([each[1] for each in verdicts])}" if verdicts else ""
            raise NoFinding(f"out of time{so_far}", Right.NO if wrong else Right.UNFINISHED)
        if not out:
            raise RuntimeError(err[-2000:])
        (results,) = json.loads(out).values()
        return list(results)

    def explain(self, finding: Finding) -> None:
        """On standard error, since a borrowed machine's files may not come back."""
        logs = (log.read_text("utf-8", "replace")[-1500:] for log in self.folder.glob("stderr.log"))
        print(f"\n{finding.tried}: {finding.found}", *logs, sep="\n", file=sys.stderr)


class Part(NamedTuple):
    name: str  # for --only
    tried: str  # for a row that says why it has no findings
    findings: Callable[[Runner], Iterator[Finding]]


class Stage(NamedTuple):
    share: float  # of the time, by which it ends
    parts: list[Part]
    side_by_side: bool = False  # or each part has the GPU to itself
