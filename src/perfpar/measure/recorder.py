"""Collecting, inside asv's process, what belongs in the companion of a result file."""

import hashlib
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from asv import util

from perfpar import naming
from perfpar.errors import UsageError
from perfpar.measure import handover
from perfpar.measure.lifetime import describe_exit
from perfpar.measure.trial import Measurement
from perfpar.parity import Status, Verdict
from perfpar.records import SUFFIX, Companion, Record

_SAVE_EVERY_SECONDS = 5.0
_KEPT_CHARACTERS = 2000
_JUDGING_FILES = (
    *(f"{package}/**/*.py" for package in ("bundled", "parity", "peers", "suites")),
    "own_cases.py",
    "plain_loops.py",
)


def companion_path(results: Any, folder: Path) -> Path:
    return (folder / str(results._filename)).with_suffix(SUFFIX)


def _judge_digest(conf: Any) -> str:
    """Of all that a verdict depends on, apart from the commit and the installed libraries."""
    benchmark_folder = Path(conf.benchmark_dir).resolve()
    # In perfpar's own repo the judge is the working tree's, whichever copy runs asv.
    own = benchmark_folder.parent / "src" / "perfpar"
    package = own if (own / "parity").is_dir() else Path(__file__).parents[1]
    outputs = [Path(folder).resolve() for folder in (conf.env_dir, conf.results_dir, conf.html_dir)]
    files = [
        path
        for path in sorted(benchmark_folder.rglob("*"))  # data too, such as saved answers
        if path.is_file()
        and not any(map(path.is_relative_to, outputs))
        and not any(
            part.startswith((".", "__pycache__"))
            for part in path.relative_to(benchmark_folder).parts
        )
    ]
    files += [path for pattern in _JUDGING_FILES for path in sorted(package.glob(pattern))]
    digest = hashlib.sha256(repr((conf.build_command, conf.install_command)).encode())
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


@dataclass
class _Pending:
    companion: Companion = field(default_factory=Companion)
    folder: Path | None = None  # None in a dry run
    saved_at: float = field(default_factory=time.monotonic)


class Recorder:
    def __init__(self) -> None:
        self.judge = ""
        self.listener: Callable[[str, str], None] = lambda commit, benchmark: None
        self._repo = "."
        self._build_failures: dict[str, str] = {}
        self._pending: WeakKeyDictionary[Any, _Pending] = WeakKeyDictionary()

    def start(self, conf: Any) -> None:
        self.judge, self._repo = _judge_digest(conf), conf.repo
        self._build_failures.clear()

    def build_failed(self, commit: str, output: str) -> None:
        self._build_failures[commit] = "the build failed: " + output.strip()[-_KEPT_CHARACTERS:]

    def will_save(self, results: Any, folder: Path) -> None:
        """Start from what is stored, as asv does, so that a partial run drops nothing."""
        path = companion_path(results, folder)
        try:
            companion = Companion.read(path) if path.exists() else Companion()
        except UsageError as error:
            raise util.UserError(f"{error}. Move it away to measure this commit again.") from error
        subject = ["git", "-C", self._repo, "log", "-1", "--format=%s", results.commit_hash, "--"]
        found = subprocess.run(subject, capture_output=True, encoding="utf-8", errors="replace")
        companion.subject = found.stdout.strip() or companion.subject
        self._pending[results] = _Pending(companion, folder)

    def _why_failed(self, results: Any, result: Any) -> str:
        if results.commit_hash in self._build_failures:
            return self._build_failures[results.commit_hash]
        timed_out = result.errcode == util.TIMEOUT_RETCODE
        cause = "timed out" if timed_out else f"the process {describe_exit(result.errcode)}"
        return f"{cause}\n{(result.stderr or '')[-_KEPT_CHARACTERS:]}".strip()

    def add(self, results: Any, benchmark: Any, result: Any) -> None:
        pending = self._pending.setdefault(results, _Pending())
        companion, name = pending.companion, benchmark["name"]
        companion.units[name] = benchmark.get("unit", "")
        companion.failures.pop(name, None)
        failure = self._why_failed(results, result) if result.errcode else None
        if parsed := naming.parse(name):
            measurement = handover.get(parsed[0])
            if measurement is None:
                verdict = Verdict(Status.ERROR, failure or "the benchmark handed over no verdict")
                measurement = Measurement(Record(verdict))
                handover.put(parsed[0], measurement)  # or each figure would crash or hang again
            companion.records[str(parsed[0])] = replace(measurement.record, judge=self.judge)
            due = time.monotonic() > pending.saved_at + _SAVE_EVERY_SECONDS
            if pending.folder and due and parsed[1] == naming.TIME:  # which follows its parity
                results.save(str(pending.folder))
        elif failure:
            companion.failures[name] = failure
        self.listener(results.commit_hash, name)

    def save(self, results: Any, folder: Path) -> None:
        if (pending := self._pending.get(results)) and pending.folder:
            pending.companion.write(companion_path(results, folder))
            pending.saved_at = time.monotonic()
