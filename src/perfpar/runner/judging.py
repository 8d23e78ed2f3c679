"""Running one variant to a verdict, whatever its code does short of killing the process."""

import importlib
import math
import platform
import signal
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from typing import Any, Self, TypeVar, cast

from perfpar import devices, suites
from perfpar.core.case import not_timed
from perfpar.core.context import Context, Progress, call_here, no_progress
from perfpar.core.formatting import quantity
from perfpar.core.implementation import Implementation
from perfpar.core.metric import PEAK_MEMORY
from perfpar.core.record import Record
from perfpar.core.variant import Variant
from perfpar.core.verdict import Status, Verdict
from perfpar.devices import cpu
from perfpar.devices.peaks import Work
from perfpar.devices.timing import OWN_CLOCK, ClockAudit
from perfpar.devices.torch_precision import declared_precision
from perfpar.errors import BrokenContract, Cause, Skip, UsageError, missing_extra
from perfpar.harness.raised import verdict_for
from perfpar.runner.command import Command
from perfpar.runner.peaks import known_peaks
from perfpar.system.targets import checkout, resolve
from perfpar.system.untouched import untouched

Result = TypeVar("Result")


def _packages(variant: Variant) -> list[str]:
    return [module.partition(".")[0] for module in variant.implementation.requires]


def _runtime(variant: Variant) -> str | None:
    return next(iter(_packages(variant)), None)


def _skip_unless_runnable(variant: Variant) -> None:
    if mistake := devices.unknown(variant.device):  # no machine would ever run it
        raise UsageError(mistake)
    for package in _packages(variant):
        if find_spec(package) is None:
            raise Skip(missing_extra(package) or f"{package} is not installed")
    devices.require(variant.device, _runtime(variant))
    if needed := variant.case.memory:
        for device in dict.fromkeys([variant.device, "cpu"]):
            free = devices.find(device).free_memory()
            if free < needed:
                sizes = f"{quantity(needed, 'bytes')}, and {quantity(free, 'bytes')} are free"
                raise Skip(f"too little memory on {device}: the case needs {sizes}")


def _environment(variant: Variant) -> dict[str, str]:
    packages = ["numpy", *_packages(variant)]
    found = {"python": platform.python_version()}
    for package in packages:
        if version := getattr(sys.modules.get(package), "__version__", None):
            found[package] = str(version)
    if "torch" in packages:
        threads = importlib.import_module("torch").get_num_threads()
    else:
        threads = cpu.threads()
    return {**found, "threads": str(threads)}


def _device_that_ran(context: Context) -> str:
    """What the implementation declares or else where its outputs lay; unproven means the CPU."""
    if declared := context.hook("ran_on"):
        return devices.canonical(str(declared() if callable(declared) else declared))
    on_devices = context.output_devices - {"cpu"}
    return min(on_devices - {context.device} or on_devices, default="cpu")


def _is_kept_by_suite(clock: Callable[[], float]) -> bool:
    """Such a clock is the judge's, and may count only a part of a call, such as one token."""
    return str(getattr(clock, "__module__", "")).startswith(f"{suites.__name__}.")


def _out_of_reach(variant: Variant) -> Callable[..., Any]:
    """Code that is yet to be imported may patch NumPy or torch, and so its own reference."""
    target, case = variant.implementation.target, variant.case
    if not case.has_reference_code or not isinstance(target, str) or target.startswith("perfpar."):
        return call_here
    return untouched(case.kernel.judges_code if case.kernel else ())


def _is_peer(implementation: Implementation) -> bool:
    """Other people's code that perfpar brings along, and not the code under test."""
    target = implementation.target
    is_ours = isinstance(target, str) and target.startswith(("perfpar.peers.", "perfpar.suites."))
    return is_ours or implementation.is_peer


def _with_fault(verdict: Verdict) -> Verdict:
    """Whatever was made of the outputs of a GPU that had crashed says nothing."""
    if verdict.cause is Cause.CRASHED or not (fault := devices.fault()):
        return verdict
    raised = f": {verdict.message}" if verdict.cause is Cause.RAISED else ""
    return Verdict(Status.ERROR, fault + raised, cause=Cause.CRASHED)


class LoadedVariant:
    """A variant that is loaded and ready to be timed and judged."""

    def __init__(self, variant: Variant, progress: Progress, children: ExitStack) -> None:
        out_of_reach = _out_of_reach(variant)  # before a GPU's driver starts, which no fork can use
        _skip_unless_runnable(variant)
        target = resolve(variant.implementation.target)
        take_wait = None
        if isinstance(target, Command):
            take_wait = target.take_wait
            target = target(variant.dtype, variant.device, checkout(), children)
        if _is_peer(variant.implementation):
            arithmetic = variant.case.kernel and variant.case.kernel.arithmetic
            children.enter_context(declared_precision(tf32="tf32" in (variant.dtype, arithmetic)))
        device = devices.find(variant.device)
        device.prepare(_runtime(variant))
        context = Context(target, variant.dtype, device.name, progress, out_of_reach=out_of_reach)
        context.place_tensor = partial(devices.place, device.name)
        prepared = variant.case.prepare(context)
        timer = device.timer(prepared, context, variant.case.warm_cache)
        if timer.name == OWN_CLOCK and not _is_kept_by_suite(timer.clock):
            timer = replace(timer, audit=ClockAudit(prepared, take_wait))
        self.variant, self.context, self.timer = variant, context, timer

    @property
    def is_timed(self) -> bool:
        return not (self.variant.case.by_shape or self.timer.prepared.call is not_timed)

    def judge(self) -> Record:
        variant = self.variant
        try:
            verdict = self.timer.prepared.judge()
        except BrokenContract as error:
            verdict = verdict_for(error)
        if (verdict := _with_fault(verdict)).status is Status.SKIP:
            return Record(verdict, variant.known_failure)
        ran_on = _device_that_ran(self.context)
        as_asked = ran_on == devices.canonical(variant.device)
        if not as_asked and verdict.status is not Status.ERROR:
            verdict = Verdict(
                Status.ERROR,
                f"asked for {variant.device}, but it ran on {ran_on}, going by its outputs"
                " and its `ran_on` attribute",
                cause=Cause.WRONG_DEVICE,
            )
        hardware = devices.find(ran_on).hardware() if as_asked else None
        return Record(verdict, variant.known_failure, ran_on, hardware, _environment(variant))

    def judge_timed(self) -> tuple[Record, Work]:
        """After the timing: the verdict with its timer, and what one call does."""
        timer, case = self.timer, self.variant.case
        timed_by, host_seconds, record = timer.timed_by(), timer.host_seconds(), self.judge()
        if record.verdict.status in (Status.SKIP, Status.ERROR):
            return record, Work()
        moved = timer.prepared.bytes_moved() if timer.prepared.bytes_moved else None
        work = Work(moved, timer.prepared.flops, case.warm_cache or host_seconds is None)
        shape = dict(case.shape) or None
        return replace(record, timer=timed_by, host_seconds=host_seconds, shape=shape), work


def _peak_memory(variant: Variant) -> dict[str, int]:
    tracked = PEAK_MEMORY in variant.case.tracked
    return {PEAK_MEMORY.name: devices.find(variant.device).peak_memory()} if tracked else {}


class VariantRun:
    """One variant from loading to its verdict, for every command. Use it in a `with` block.

    Once a step has raised, the later ones do nothing, and `record` tells what it raised.
    """

    def __init__(self, variant: Variant, progress: Progress = no_progress) -> None:
        self.variant = variant
        self.failure: Verdict | None = None
        self._children = ExitStack()
        self._loaded: LoadedVariant | None = None
        self._is_refusal = False  # of that failure
        with self._keeping_failure():
            self._loaded = LoadedVariant(variant, progress, self._children)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._children.close()

    @contextmanager
    def _keeping_failure(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            # Where Ctrl-C just ends the process, only the code under test can have raised it.
            by_user = signal.getsignal(signal.SIGINT) is not signal.SIG_DFL
            if by_user and not isinstance(error, Exception | SystemExit):
                raise
            self.failure = _with_fault(verdict_for(error))
            self._is_refusal = isinstance(error, NotImplementedError)

    def step(self, job: Callable[[LoadedVariant], Result]) -> Result | None:
        """What `job` returns; or None, and then `failure` says why."""
        if self._loaded and self.failure is None:
            with self._keeping_failure():
                return job(self._loaded)
        return None

    def time_calls(self, number: int) -> float:
        """Seconds for `number` calls in all, or NaN after a failure or for an untimed case."""
        if not self.step(lambda loaded: loaded.is_timed):
            return math.nan
        seconds = self.step(lambda loaded: loaded.timer.time_calls(number))
        return math.nan if seconds is None else float(seconds)

    def read_clock(self) -> float | None:
        return self.step(lambda loaded: loaded.timer.read_host_clock())

    def costs(self) -> dict[str, Any]:
        """What a paired run needs besides times. Empty after a failure."""

        def of(loaded: LoadedVariant) -> dict[str, Any]:
            work = {"work": loaded.timer.prepared.work, "rate_unit": self.variant.case.rate_unit}
            figures = {**loaded.timer.prepared.figures(), **_peak_memory(self.variant)}
            return {**work, "figures": figures}

        return self.step(of) or {}

    def record(self) -> Record:
        if self._loaded and self._is_refusal:
            # The timed call was refused. Only the case knows whether that input may be.
            with self._keeping_failure():
                verdict = self._loaded.judge().verdict
                self.failure, self._is_refusal = self.failure if verdict.passed else verdict, False
        judged = self.step(LoadedVariant.judge)
        return judged or Record(cast(Verdict, self.failure), self.variant.known_failure)


def judge(variant: Variant, progress: Progress = no_progress) -> Record:
    with VariantRun(variant, progress) as run:
        return run.record()


@dataclass(frozen=True)
class Measurement:
    """A verdict, with the times and metrics of the very callable that was judged."""

    record: Record
    samples: list[float] = field(default_factory=list)
    number: int = 1
    metrics: dict[str, float] = field(default_factory=dict)
    outside_files: dict[str, str] = field(default_factory=dict)  # path: stamp

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "record": self.record.to_json()}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Measurement":
        return cls(**{**data, "record": Record.from_json(data["record"])})


def _measure(loaded: LoadedVariant) -> Measurement:
    """Time first: the verdict then also covers whatever state the timed calls left behind."""
    variant, case = loaded.variant, loaded.variant.case
    samples, number = loaded.timer.sample()
    peak = _peak_memory(variant)
    record, work = loaded.judge_timed()
    if not record.timer:
        return Measurement(record)
    if (seconds := statistics.median(samples)) > 0:
        is_counted = work.bytes_moved or work.flops
        share = is_counted and known_peaks(variant.device).share(work, variant.dtype, seconds)
        record = replace(
            record,
            rate=loaded.timer.prepared.work / seconds if case.rate_unit else None,
            rate_unit=case.rate_unit,
            bytes_per_second=work.bytes_moved and work.bytes_moved / seconds,
            flops_per_second=work.flops and work.flops / seconds,
            share_of_peak=share.value if share else None,
        )
    known = {**record.verdict.metrics, **peak}
    metrics = {each.name: float(known[each.name]) for each in case.tracked if each.name in known}
    return Measurement(record, samples, number, metrics)


def measure(variant: Variant) -> Measurement:
    with VariantRun(variant) as run:
        timed = None if variant.case.by_shape else run.step(_measure)
        return timed or Measurement(run.record())
