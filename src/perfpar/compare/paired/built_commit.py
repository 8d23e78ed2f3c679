"""One side of a paired run: its benchmarks, their caches, and the process that serves them."""

import itertools
import json
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from perfpar.asv.builds import Build, Builder
from perfpar.asv.redaction import redacted, redacted_record
from perfpar.core import naming
from perfpar.core.record import Record
from perfpar.errors import Cause, Skip
from perfpar.history.selection import is_selected
from perfpar.system.process import Process, ProcessError, describe_exit

_IMPORT_SECONDS = 120.0  # a benchmark's own time limit does not count its imports
_SCRIPT = Path(__file__).parents[2] / "asv" / "paired_worker.py"


@dataclass(frozen=True)
class Benchmark:
    """One asv benchmark with one set of parameters."""

    label: str  # as in a history: name(a, b)
    asv_id: str
    params: tuple[str, ...]  # as asv spells them
    unit: str
    timeout: float
    cache_key: str | None
    cache_timeout: float
    covered_by: str | None  # these two are as a `Variant` has them
    covers_others: bool
    metrics: Mapping[str, str]  # of a variant, each with its unit

    @property
    def is_variant(self) -> bool:
        """One of perfpar's, which has a verdict."""
        return self.covered_by is not None

    def label_of(self, metric: str) -> str:
        return f"{self.label.rpartition('.')[0]}.track_{metric}"

    @property
    def aliases(self) -> list[str]:
        """The names by which --bench selects it."""
        return [self.label_of(metric) for metric in self.metrics] or [self.label]

    def matches(self, patterns: list[str]) -> bool:
        return not patterns or any(is_selected(name, patterns) for name in self.aliases)


class BuiltCommit:
    """Use it in a `with` block, which ends its processes and removes its caches."""

    def __init__(self, builder: Builder, build: Build) -> None:
        self._build, self._conf = build, builder.project.conf
        self._benchmark_folder = builder.benchmark_folder
        self._interpreter: Process | None = None
        self._about = "Importing the benchmarks"
        self._caches: dict[str | None, Path | ProcessError] = {}
        self.may_fork = sys.platform == "linux" and self._conf.launch_method != "spawn"
        self.benchmarks: dict[str, Benchmark] = {}
        self.import_problem: str | None = None
        self.packages: dict[str, str] = {}
        self.imported: set[str] = set()  # the files of the modules that plain benchmarks used

    def __enter__(self) -> Self:
        self._scratch = tempfile.TemporaryDirectory(prefix="perfpar-", ignore_cleanup_errors=True)
        return self

    def __exit__(self, *_: object) -> None:
        self.retire()
        self._scratch.cleanup()

    def interpreter(self) -> Process:
        """The Python of the commit's environment, which runs `paired_worker.py`."""
        if self._interpreter is None:
            arguments: list[str | Path] = [self._build.python, _SCRIPT, self._benchmark_folder]
            folder = Path(self._scratch.name)
            self._interpreter = Process(arguments, folder=folder, variables=self._build.variables)
        return self._interpreter

    def ask(self, timeout: float, **request: Any) -> dict[str, Any]:
        """Why something failed ends up in stored comparisons and reports, so it is redacted."""
        process = self.interpreter()
        try:
            with process.within(timeout):
                process.write(json.dumps(request).encode() + b"\n")
                reply: dict[str, Any] = json.loads(process.readline())
            if "error" in reply:
                raise ProcessError(reply["error"], Cause.RAISED)
            if "skipped" in reply:
                raise Skip("the benchmark declined to run")
            if "ended" in reply and (reply["ended"] or request["do"] != "close"):
                process.stop()  # so that its log is whole
                message = f"crashed: the process {describe_exit(reply['ended'])}"
                raise ProcessError(process.with_log(message), Cause.CRASHED)
        except ProcessError as failure:
            raise ProcessError(redacted(self._about, str(failure)), failure.cause) from None
        return reply

    def retire(self) -> None:
        """The next benchmark gets a new Python, with new addresses and a new hash seed."""
        if self._interpreter:
            self._interpreter.stop()
            self._interpreter = None

    def discover(self) -> None:
        try:
            found = self.ask(self._conf.install_timeout, do="describe")
        except ProcessError as failure:
            self.import_problem = str(failure)
            return
        finally:
            self.retire()
        if problem := found["import_problem"]:
            self.import_problem = redacted(self._about, problem)
        own = _normalised(self._conf.project)
        self.packages = {n: v for n, v in found["packages"].items() if _normalised(n) != own}
        self.benchmarks = _listed(found["benchmarks"], self._conf.default_benchmark_timeout)

    def open(self, benchmark: Benchmark) -> dict[str, Any]:
        """Set the benchmark up in a process of its own, and warm it up."""
        self._load(benchmark, self._folder_for(benchmark))
        return self.ask(benchmark.timeout, do="run", fork=self.may_fork)

    def judge(self, benchmark: Benchmark) -> Record:
        reply = self.ask(benchmark.timeout, do="judge")
        return redacted_record(self._about, Record.from_json(reply["record"]))

    def close(self, benchmark: Benchmark) -> None:
        if not self.ask(benchmark.timeout, do="close")["reusable"]:
            self.retire()

    def _load(self, benchmark: Benchmark, folder: Path) -> None:
        self._about = benchmark.asv_id
        timeout = max(benchmark.timeout, _IMPORT_SECONDS)
        which = {"name": benchmark.asv_id, "params": benchmark.params}
        self.ask(timeout, do="load", folder=str(folder), **which)

    def _folder_for(self, benchmark: Benchmark) -> Path:
        """As under asv, `setup_cache` runs once, and its benchmarks run where it left its files."""
        key = benchmark.cache_key
        if key not in self._caches:
            folder = self._caches[key] = Path(tempfile.mkdtemp(dir=self._scratch.name))
            if key is not None:
                try:
                    self._load(benchmark, folder)
                    self.ask(benchmark.cache_timeout, do="fill_cache")
                except ProcessError as failure:
                    self._caches[key] = ProcessError(f"{failure}\n(in setup_cache)")
                self.retire()
        if isinstance(cache := self._caches[key], ProcessError):
            raise cache
        return cache


def _normalised(package: str) -> str:
    return re.sub(r"[-_.]+", "_", package).lower()


def _listed(described: list[dict[str, Any]], default_timeout: float) -> dict[str, Benchmark]:
    """A variant is listed once, under the name of its time, or else of its parity."""
    units: dict[str, dict[str, str]] = {}  # by variant and metric
    for entry in described:
        if entry["covered_by"]:
            variant, _, metric = entry["name"].rpartition(".track_")
            units.setdefault(variant, {})[metric] = entry["unit"]
    benchmarks = {}
    for entry in described:
        name, timeout = entry["name"], float(entry["timeout"] or default_timeout)
        variant, _, metric = name.rpartition(".track_")
        if naming.TIME in (metrics := units.get(variant, {})) and metric != naming.TIME:
            continue
        for index, params in enumerate(itertools.product(*entry["params"])):
            label = f"{name}({', '.join(params)})" if params else name
            benchmarks[label] = Benchmark(
                label,
                f"{name}-{index}" if params else name,
                params,
                entry["unit"],
                timeout,
                entry["setup_cache_key"],
                float(entry["setup_cache_timeout"] or timeout),
                entry["covered_by"],
                bool(entry["covers_others"]),
                metrics,
            )
    return benchmarks
