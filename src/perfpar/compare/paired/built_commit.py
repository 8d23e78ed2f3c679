"""One side of a paired run: its benchmarks, their caches, and the process that serves them."""

import itertools
import json
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from perfpar.asv.builds import Build, Builder
from perfpar.asv.redaction import redacted, redacted_record
from perfpar.core import naming
from perfpar.core.record import Record
from perfpar.errors import Cause
from perfpar.system.process import Process, ProcessError, describe_exit

_IMPORT_SECONDS = 120.0  # a benchmark's own time limit does not count its imports
_SCRIPT = Path(__file__).parents[2] / "asv" / "paired_worker.py"


class WorkerSkipped(Exception):
    """The benchmark declined to run."""


class Interpreter(Process):
    """The Python of one commit's environment, which runs `paired_worker.py`."""

    def __init__(self, build: Build, benchmark_folder: Path, working_folder: Path) -> None:
        arguments: list[str | Path] = [build.python, _SCRIPT, benchmark_folder]
        super().__init__(arguments, folder=working_folder, variables=build.variables)
        self._about = "Importing the benchmarks"

    def ask(self, timeout: float, **request: Any) -> dict[str, Any]:
        """Why something failed ends up in stored comparisons and reports, so it is redacted."""
        if "name" in request:
            self._about = request["name"]
        try:
            reply = self._ask(timeout, request)
        except ProcessError as failure:
            raise ProcessError(redacted(self._about, str(failure)), failure.cause) from None
        if problem := reply.get("import_problem"):
            reply["import_problem"] = redacted(self._about, problem)
        if record := reply.get("record"):
            reply["record"] = redacted_record(self._about, Record.from_json(record)).to_json()
        return reply

    def _ask(self, timeout: float, request: dict[str, Any]) -> dict[str, Any]:
        with self.within(timeout):
            self.write(json.dumps(request).encode() + b"\n")
            reply: dict[str, Any] = json.loads(self.readline())
        if "error" in reply:
            raise ProcessError(reply["error"], Cause.RAISED)
        if "skipped" in reply:
            raise WorkerSkipped
        if "ended" in reply and (reply["ended"] or request["do"] != "close"):
            self.stop()  # so that its log is whole
            message = f"crashed: the process {describe_exit(reply['ended'])}"
            raise ProcessError(self.with_log(message), Cause.CRASHED)
        return reply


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
    aliases: tuple[str, ...]  # the names by which --bench selects it
    metrics: tuple[tuple[str, str], ...] = ()  # a variant's others, each with its unit

    @property
    def is_variant(self) -> bool:
        """One of perfpar's, which has a verdict."""
        return self.covered_by is not None

    def label_of(self, metric: str) -> str:
        return f"{self.label.rpartition('.')[0]}.track_{metric}"

    def matches(self, patterns: list[str]) -> bool:
        return not patterns or any(re.search(p, name) for p in patterns for name in self.aliases)


class BuiltCommit:
    """Use it in a `with` block, which ends its processes and removes its caches."""

    def __init__(self, builder: Builder, build: Build) -> None:
        self._build, self._conf = build, builder.project.conf
        self._benchmark_folder = builder.benchmark_folder
        self._interpreter: Interpreter | None = None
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

    def interpreter(self) -> Interpreter:
        if self._interpreter is None:
            folder = Path(self._scratch.name)
            self._interpreter = Interpreter(self._build, self._benchmark_folder, folder)
        return self._interpreter

    def retire(self) -> None:
        """The next benchmark gets a new Python, with new addresses and a new hash seed."""
        if self._interpreter:
            self._interpreter.stop()
            self._interpreter = None

    def discover(self) -> None:
        try:
            found = self.interpreter().ask(self._conf.install_timeout, do="describe")
        except ProcessError as failure:
            self.import_problem = str(failure)
            return
        finally:
            self.retire()
        self.import_problem = found["import_problem"]
        own = _normalised(self._conf.project)
        self.packages = {n: v for n, v in found["packages"].items() if _normalised(n) != own}
        self.benchmarks = _listed(found["benchmarks"], self._conf.default_benchmark_timeout)

    def open(self, benchmark: Benchmark) -> dict[str, Any]:
        """Set the benchmark up in a process of its own, and warm it up."""
        self._load(benchmark, self._folder_for(benchmark))
        return self.interpreter().ask(benchmark.timeout, do="run", fork=self.may_fork)

    def close(self, benchmark: Benchmark) -> None:
        if not self.interpreter().ask(benchmark.timeout, do="close")["reusable"]:
            self.retire()

    def _load(self, benchmark: Benchmark, folder: Path) -> None:
        timeout = max(benchmark.timeout, _IMPORT_SECONDS)
        which = {"name": benchmark.asv_id, "params": benchmark.params}
        self.interpreter().ask(timeout, do="load", folder=str(folder), **which)

    def _folder_for(self, benchmark: Benchmark) -> Path:
        """As under asv, `setup_cache` runs once, and its benchmarks run where it left its files."""
        key = benchmark.cache_key
        if key not in self._caches:
            folder = self._caches[key] = Path(tempfile.mkdtemp(dir=self._scratch.name))
            if key is not None:
                try:
                    self._load(benchmark, folder)
                    self.interpreter().ask(benchmark.cache_timeout, do="fill_cache")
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
    metrics: dict[str, list[str]] = {}
    for entry in described:
        if entry["covered_by"]:
            metrics.setdefault(entry["name"].rpartition(".")[0], []).append(entry["name"])
    units = {entry["name"]: entry["unit"] for entry in described}
    benchmarks = {}
    for entry in described:
        name, timeout = entry["name"], float(entry["timeout"] or default_timeout)
        owner = name.rpartition(".")[0]
        time = f"{owner}.track_{naming.TIME}"
        if entry["covered_by"] and name != time and time in metrics[owner]:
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
                tuple(metrics[owner]) if entry["covered_by"] else (label,),
                tuple(
                    (metric, units[other])
                    for other in metrics.get(owner, ())
                    if (metric := other.rpartition(".track_")[2])
                    not in (naming.TIME, naming.PARITY)
                ),
            )
    return benchmarks
