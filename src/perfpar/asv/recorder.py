"""Collecting, inside asv's process, what belongs in the companion of a result file."""

import itertools
import re
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from asv import runner, util

from perfpar.asv import measurement_cache
from perfpar.asv.circumstances import digest_of, driver_of, hardware_of, run_digest, stamps
from perfpar.asv.companion import SUFFIX, Companion
from perfpar.asv.digests import judge_digests, words_of_benchmarks
from perfpar.asv.redaction import redacted_record, show_output
from perfpar.core import naming
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, UsageError
from perfpar.runner.judging import Measurement
from perfpar.system import git
from perfpar.system.hub import cached_revisions
from perfpar.system.process import describe_exit
from perfpar.system.toolchains import forget_toolchains

_SAVE_EVERY_SECONDS = 5.0
_EXCEPTION_KIND = re.compile(r'(?m)^  File ".*\n(?:    .*\n)*([\w.]+(?:Error|Exception))\b')


def _companion_path(results: Any, folder: Path) -> Path:
    return (folder / str(results._filename)).with_suffix(SUFFIX)


def stored_companion(results: Any, folder: Path) -> Companion:
    path = _companion_path(results, folder)
    return Companion.read(path) if path.exists() else Companion()


def _parameters(benchmark: Any, selected: Collection[int] | None) -> dict[int, str]:
    """The selected combinations by their place, each as a benchmark's name spells it."""
    combinations = enumerate(itertools.product(*benchmark["params"]))
    return {n: ", ".join(values) for n, values in combinations if selected is None or n in selected}


@dataclass
class _Pending:
    companion: Companion = field(default_factory=Companion)
    folder: Path | None = None  # None in a dry run
    saved_at: float = field(default_factory=time.monotonic)


class Recorder:
    def __init__(self) -> None:
        # Gives asv's benchmarks. None under plain `asv run`, which has its own rules for skipping.
        self.selected: Callable[[], Any] | None = None
        self.listener: Callable[[str, str], None] = lambda commit, benchmark: None
        self._repo, self._run_digest = Path(), ""
        self._words: set[str] = set()
        self._judge_of: Callable[[str | None], str] = lambda suite: ""
        self._build_failures: dict[tuple[str, str], str] = {}  # by commit and environment
        self._pending: WeakKeyDictionary[Any, _Pending] = WeakKeyDictionary()

    def start(self, conf: Any) -> None:
        forget_toolchains()
        self._judge_of, self._repo = judge_digests(conf), Path(conf.repo)
        self._run_digest, self._words = run_digest(conf), words_of_benchmarks(conf)
        self._build_failures.clear()

    def build_failed(self, commit: str, environment: str, why: str, output: str) -> None:
        self._build_failures[commit, environment] = f"the build failed: {why}"
        if self.selected:  # plain asv shows the output itself
            show_output(f"The build of {commit[:8]} printed", output)

    def drop_unsettled(self, results: Any, folder: Path) -> None:
        """Keep only what needs no new run."""
        if self.selected is None:
            return
        benchmarks, companion = self.selected(), stored_companion(results, folder)
        models = self._named_models()
        for name in results.get_result_keys(benchmarks):
            values = results.get_result_value(name, benchmarks[name]["params"])
            origins = companion.origins.get(name, {})
            today = self._origin(benchmarks[name], companion, models)
            chosen = _parameters(benchmarks[name], benchmarks.benchmark_selection.get(name))
            # asv stores NaN both for what a benchmark skips and for what was not selected.
            current = all(
                origins[label] == today if label in origins else not util.is_na(values[index])
                for index, label in chosen.items()
            )
            parsed, judge = naming.parse(name), self._judge(benchmarks[name])
            if not current or (parsed and not self._verdict_stands(companion, parsed[0], judge)):
                results.remove_result(name)

    def _judge(self, benchmark: Any) -> str:
        return self._judge_of(benchmark.get("judged_by"))

    def _named_models(self) -> dict[str, list[str]]:
        return {name: refs for name, refs in cached_revisions().items() if name in self._words}

    def _origin(self, benchmark: Any, companion: Companion, models: object) -> str:
        if not (parsed := naming.parse(benchmark["name"])):
            return digest_of(self._run_digest, models)
        variant, record = parsed[0], companion.records.get(str(parsed[0]))
        # A run of one metric renews the record, which must not vouch for the other metrics.
        recorded = record and record.hardware, companion.outside_files.get(str(variant))
        # A verdict's version never changes, but its "code" names the workload and the model.
        judge = self._judge(benchmark), benchmark["code"]
        return digest_of(judge, models, driver_of(variant.device), recorded)

    def _verdict_stands(
        self, companion: Companion, variant: naming.VariantName, judge: str
    ) -> bool:
        record, files = companion.records.get(str(variant)), companion.outside_files
        return bool(
            record
            and record.verdict.status in (Status.PASS, Status.FAIL)
            and record.judge == judge
            and hardware_of(variant.device) in (None, record.hardware)
            and stamps(own := files.get(str(variant), {})) == own
        )

    def will_save(self, results: Any, folder: Path) -> None:
        """Start from what is stored, as asv does, so that a partial run drops nothing."""
        try:
            companion = stored_companion(results, folder)
        except UsageError as error:
            raise util.UserError(f"{error}. Move it away to measure this commit again.") from error
        companion.describe(self._repo, results.commit_hash)
        self._pending[results] = _Pending(companion, folder)

    def _why_failed(self, results: Any, result: Any, about: str) -> Verdict:
        if why := self._build_failures.get((results.commit_hash, results.env_name)):
            return Verdict(Status.ERROR, why, cause=Cause.BUILD_FAILED)
        if not result.errcode:
            return Verdict(Status.ERROR, "the benchmark gave no verdict")
        if result.errcode == util.TIMEOUT_RETCODE:
            cause, what = Cause.TIMED_OUT, "timed out"
        else:
            # asv has a code of its own for a process that ends well but leaves no result.
            code = 0 if result.errcode == runner.JSON_ERROR_RETCODE else result.errcode
            cause, what = Cause.CRASHED, f"the process {describe_exit(code)}"
        printed = (result.stderr or "").partition("asv: failed to parse")[0]
        show_output(about, printed)
        what += "".join(f" after {kind}" for kind in _EXCEPTION_KIND.findall(printed)[-1:])
        return Verdict(Status.ERROR, what, cause=cause)

    def keeps(self, results: Any, name: str) -> bool:
        """Today's name for a function is no reason to erase what a past commit has stored."""
        pending, parsed = self._pending.get(results), naming.parse(name)
        if not (pending and parsed and (measurement := measurement_cache.get(parsed[0]))):
            return False
        stored = pending.companion.records.get(str(parsed[0]))
        return bool(
            measurement.record.verdict.cause is Cause.NOT_FOUND
            and stored
            and stored.verdict.status in (Status.PASS, Status.FAIL)
            and git.is_behind_head(self._repo, results.commit_hash)
        )

    def add(
        self, results: Any, benchmark: Any, result: Any, selected: list[int] | None, kept: bool
    ) -> None:
        """`kept` says whether asv has kept the values of the parameters that were not selected."""
        pending = self._pending.setdefault(results, _Pending())
        companion, name = pending.companion, benchmark["name"]
        companion.units[name] = benchmark.get("unit", "")
        companion.failures.pop(name, None)
        where = f"at {results.commit_hash[:8]}" if results.commit_hash else "in the working tree"
        if parsed := naming.parse(name):
            variant = parsed[0]
            about = f"{variant} {where}"
            measurement = measurement_cache.get(variant)
            if measurement is None:
                measurement = Measurement(Record(self._why_failed(results, result, about)))
                measurement_cache.put(variant, measurement)
            record = redacted_record(about, measurement.record)
            companion.records[str(variant)] = replace(record, judge=self._judge(benchmark))
            if cover := benchmark.get("covered_by"):
                companion.covered_by[str(variant)] = cover
            companion.outside_files.pop(str(variant), None)
            if measurement.outside_files:
                companion.outside_files[str(variant)] = measurement.outside_files
        elif result.errcode:
            companion.failures[name] = self._why_failed(results, result, f"{name} {where}").message
        origin = self._origin(benchmark, companion, self._named_models())
        origins = dict.fromkeys(_parameters(benchmark, selected).values(), origin)
        companion.origins[name] = (companion.origins.get(name, {}) if kept else {}) | origins
        due = time.monotonic() > pending.saved_at + _SAVE_EVERY_SECONDS
        if pending.folder and due and parsed and parsed[1] == naming.TIME:  # it follows its parity
            results.save(str(pending.folder))
        self.listener(results.commit_hash, name)

    def save(self, results: Any, folder: Path) -> None:
        if (pending := self._pending.get(results)) and pending.folder:
            pending.companion.write(_companion_path(results, folder))
            pending.saved_at = time.monotonic()
