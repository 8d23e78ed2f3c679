"""Running one variant to a verdict, whatever its code does short of killing the process."""

import importlib
import os
import platform
import statistics
import sys
import time
import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

from perfpar.case import Case, Context, Implementation
from perfpar.errors import Skip, UsageError, missing_extra
from perfpar.measure import devices
from perfpar.measure.child import ChildError, Command, stop_children
from perfpar.measure.targets import checkout, resolve
from perfpar.measure.timing import Timer
from perfpar.measure.variant import Variant, variants
from perfpar.naming import PEAK_MEMORY
from perfpar.parity import Status, Verdict
from perfpar.records import Record

Progress = Callable[[int, int], None]
_LONGEST_MESSAGE = 4000


def no_progress(done: int, total: int) -> None:
    pass


def verdict_for(error: BaseException) -> Verdict:
    """SKIP for a stated reason not to run; ERROR, with the place, for anything else."""
    if isinstance(error, Skip):
        return Verdict(Status.SKIP, str(error))
    if isinstance(error, ModuleNotFoundError) and (reason := missing_extra(error.name)):
        return Verdict(Status.SKIP, reason)
    if isinstance(error, UsageError | ChildError):
        return Verdict(Status.ERROR, str(error))
    frames = traceback.extract_tb(error.__traceback__)
    # The last line of the user's code says more than the library line that raised.
    own = [f for f in frames if "site-packages" not in f.filename and f.filename[:1] != "<"]
    place = "".join(f" ({Path(f.filename).name}:{f.lineno})" for f in (own or frames)[-1:])
    return Verdict(Status.ERROR, f"{type(error).__name__}: {error}"[:_LONGEST_MESSAGE] + place)


def _runtime(variant: Variant) -> str | None:
    return next((name.partition(".")[0] for name in variant.implementation.requires), None)


def _skip_unless_runnable(variant: Variant) -> None:
    for module in variant.implementation.requires:
        package = module.partition(".")[0]
        if find_spec(package) is None:
            raise Skip(missing_extra(package) or f"{package} is not installed")
    if reason := devices.unavailable(variant.device, _runtime(variant)):
        raise Skip(reason)
    if needed := variant.case.memory:
        for device in dict.fromkeys([variant.device, "cpu"]):
            free = devices.free_memory(device)
            if free is not None and free < needed:
                figures = f"{needed / 2**20:,.0f} MiB, and {free / 2**20:,.0f} MiB are free"
                raise Skip(f"too little memory on {device}: the case needs {figures}")


def _environment(variant: Variant) -> dict[str, str]:
    packages = ["numpy", *(name.partition(".")[0] for name in variant.implementation.requires)]
    found = {"python": platform.python_version()}
    for package in packages:
        if version := getattr(sys.modules.get(package), "__version__", None):
            found[package] = str(version)
    if "torch" in packages:
        threads = importlib.import_module("torch").get_num_threads()
    else:
        cores = getattr(psutil.Process(), "cpu_affinity", lambda: range(os.cpu_count() or 1))()
        threads = os.environ.get("OMP_NUM_THREADS") or len(cores)
    return {**found, "threads": str(threads)}


def _device_that_ran(context: Context) -> str:
    """What the implementation declares or else where its outputs lay; unproven means the CPU."""
    if declared := context.hook("ran_on"):
        return str(declared() if callable(declared) else declared).partition(":")[0]
    return min(context.output_devices - {"cpu"}, default="cpu")


@dataclass(frozen=True)
class OpenTrial:
    """A variant that is loaded and ready to be timed and judged."""

    variant: Variant
    context: Context
    timer: Timer

    @classmethod
    def of(cls, variant: Variant, progress: Progress = no_progress) -> "OpenTrial":
        _skip_unless_runnable(variant)
        target = resolve(variant.implementation.target)
        if isinstance(target, Command):
            target = target(variant.dtype, variant.device, checkout())
        synchronize = devices.prepare(variant.device, _runtime(variant))
        context = Context(target, variant.dtype, variant.device, progress)
        trial = variant.case.prepare(context)
        clock = context.hook("clock") or time.perf_counter
        return cls(
            variant, context, Timer(trial, context.hook("synchronize") or synchronize, clock)
        )

    def judge(self) -> Record:
        variant = self.variant
        verdict = self.timer.trial.judge()
        if verdict.status is Status.SKIP:
            return Record(verdict, variant.known_failure)
        ran_on = _device_that_ran(self.context)
        if ran_on != variant.device and verdict.status is not Status.ERROR:
            verdict = Verdict(
                Status.ERROR,
                f"asked for {variant.device}, but it ran on {ran_on}, going by its outputs"
                " and its `ran_on` attribute",
            )
        hardware = devices.hardware(ran_on, _runtime(variant)) if ran_on == variant.device else None
        return Record(verdict, variant.known_failure, ran_on, hardware, _environment(variant))


def judge(variant: Variant, progress: Progress = no_progress) -> Record:
    try:
        return OpenTrial.of(variant, progress).judge()
    except (Exception, SystemExit) as error:
        return Record(verdict_for(error), variant.known_failure)
    finally:
        stop_children()


def judge_all(
    cases: Iterable[Case], target: Implementation | Callable[..., Any], dtype: str | None = None
) -> dict[str, Verdict]:
    """Verdicts on the CPU, by `case/dtype`."""
    given = target if isinstance(target, Implementation) else Implementation("given", target)
    return {
        f"{variant.case.name}/{variant.dtype}": judge(variant).verdict
        for variant in variants("given", cases, [given])
        if variant.device == "cpu" and dtype in (None, variant.dtype)
    }


@dataclass(frozen=True)
class Measurement:
    """A verdict, with the times and figures of the very callable that was judged."""

    record: Record
    samples: list[float] = field(default_factory=list)
    number: int = 1
    figures: dict[str, float] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "record": self.record.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Measurement":
        return cls(**{**data, "record": Record.from_json(data["record"])})


def measure(variant: Variant) -> Measurement:
    """Time first: the verdict then also covers whatever state the timed calls left behind."""
    case = variant.case
    try:
        opened = OpenTrial.of(variant)
        samples, number = opened.timer.sample()
        peak = {}
        if PEAK_MEMORY in case.figures:
            peak[PEAK_MEMORY] = devices.peak_memory(variant.device)
        record = opened.judge()
    except (Exception, SystemExit) as error:
        return Measurement(Record(verdict_for(error), variant.known_failure))
    finally:
        stop_children()
    if record.verdict.status in (Status.SKIP, Status.ERROR):
        return Measurement(record)
    if case.rate_unit and (seconds := statistics.median(samples)) > 0:
        record = replace(record, rate=opened.timer.trial.work / seconds, rate_unit=case.rate_unit)
    known = {**record.verdict.metrics, **peak}
    figures = {name: float(known[name]) for name in case.figures if name in known}
    return Measurement(record, samples, number, figures)
