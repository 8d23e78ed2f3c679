"""One side of a paired run: its benchmarks, their caches, and the process that serves them."""

import itertools
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from perfpar import naming
from perfpar.measure.paired_builds import Build, Builder
from perfpar.measure.paired_process import Interpreter, WorkerFailed

_IMPORT_SECONDS = 120.0  # a benchmark's own time limit does not count its imports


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
    is_variant: bool  # one of perfpar's, which has a verdict
    aliases: tuple[str, ...]  # the names by which --bench selects it

    def matches(self, patterns: list[str]) -> bool:
        return not patterns or any(re.search(p, name) for p in patterns for name in self.aliases)


class Contender:
    """Use it in a `with` block, which ends its processes and removes its caches."""

    def __init__(self, builder: Builder, build: Build) -> None:
        self._build, self._conf = build, builder.project.conf
        self._benchmark_folder = builder.benchmark_folder
        self._interpreter: Interpreter | None = None
        self._caches: dict[str | None, Path | WorkerFailed] = {}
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
            self._interpreter.close()
            self._interpreter = None

    def discover(self) -> None:
        try:
            found = self.interpreter().ask(self._conf.install_timeout, do="describe")
        except WorkerFailed as failure:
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
                except WorkerFailed as failure:
                    self._caches[key] = WorkerFailed(f"{failure}\n(in setup_cache)")
                self.retire()
        if isinstance(cache := self._caches[key], WorkerFailed):
            raise cache
        return cache


def _normalised(package: str) -> str:
    return re.sub(r"[-_.]+", "_", package).lower()


def _listed(described: list[dict[str, Any]], default_timeout: float) -> dict[str, Benchmark]:
    """A variant is listed once, under the name of its time."""
    figures: dict[str, list[str]] = {}
    for entry in described:
        if entry["variant"]:
            figures.setdefault(entry["name"].rpartition(".")[0], []).append(entry["name"])
    benchmarks = {}
    for entry in described:
        name, timeout = entry["name"], float(entry["timeout"] or default_timeout)
        owner, _, method = name.rpartition(".")
        if entry["variant"] and method != f"track_{naming.TIME}":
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
                entry["variant"],
                tuple(figures[owner]) if entry["variant"] else (label,),
            )
    return benchmarks
