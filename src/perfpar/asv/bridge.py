"""Variants as asv benchmarks."""

import contextlib
import hashlib
import importlib
import json
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from perfpar import devices
from perfpar.asv import coverage, measurement_cache
from perfpar.asv.circumstances import models_used, outside_files, stamps, watch_options
from perfpar.core.case import Case
from perfpar.core.context import Progress
from perfpar.core.naming import PARITY, PARITY_UNIT, TIME
from perfpar.core.profile import PROFILES
from perfpar.core.record import Record
from perfpar.core.suite import PATH_OPTIONS
from perfpar.core.variant import Variant, variants
from perfpar.core.verdict import Status
from perfpar.devices.timing import WALL_CLOCK
from perfpar.errors import Cause, Stopped
from perfpar.harness.raised import verdict_for
from perfpar.runner.judging import Measurement, VariantRun, measure
from perfpar.runner.selection import Cases, Implementations, select
from perfpar.system.process import die_with_parent
from perfpar.system.targets import project_folder, split_target
from perfpar.system.worker import Worker

PROFILE_VARIABLE = "PERFPAR_PROFILE"
DEVICE_VARIABLE = "PERFPAR_DEVICE"
SELECTION_VARIABLE = "PERFPAR_BENCH"

# asv takes lower for better and NaN for skipped, so a break is 0 → 1 and drift is no change.
_PARITY_VALUES = {Status.PASS: 0, Status.FAIL: 1, Status.ERROR: 1, Status.SKIP: math.nan}
_TIMING_SECONDS = 30  # added to a case's own time limit


def _metric_value(measurement: Measurement, metric: str) -> Any:
    verdict = measurement.record.verdict
    if metric == PARITY:
        return _PARITY_VALUES[verdict.status]
    if verdict.status is Status.ERROR or verdict.cause is Cause.DRIVER:
        raise RuntimeError(verdict.message)
    if metric == TIME and measurement.samples:
        return {"samples": measurement.samples, "number": measurement.number}
    return measurement.metrics.get(metric, math.nan)


def _timer_name(variant: Variant) -> str:
    if devices.unknown(variant.device):
        return WALL_CLOCK
    return devices.find(variant.device).timer_name(variant.case.warm_cache)


def _measure(variant: Variant, model: str | None) -> Measurement:
    files = stamps(outside_files(variant, model and _located(model)))
    return replace(measure(variant), outside_files=stamps(models_used()) | files)


def _is_under_fork_server() -> bool:
    return sys.argv[1:2] == ["run_server"]


def _import_and_measure(folder: str, module: str, name: str, _: Progress) -> Measurement:
    """In a worker."""
    from asv_runner.discovery import update_sys_path

    update_sys_path(folder)
    measurement: Measurement = getattr(importlib.import_module(module), name).measure()
    return measurement


def _measurement(benchmark: Any) -> Measurement:
    """A fork cannot use a GPU's driver that the benchmarks started as they were imported."""
    measurement: Measurement = benchmark.measure()
    if measurement.record.verdict.cause is not Cause.DRIVER or not _is_under_fork_server():
        return measurement
    place = sys.argv[2], benchmark.bound_in, type(benchmark).__name__
    try:
        with Worker(log="stderr") as worker:
            return worker.run(partial(_import_and_measure, *place))
    except Stopped as loss:
        return Measurement(Record(verdict_for(loss), benchmark.variant.known_failure))


def _tracker(
    variant: Variant, metric: str, unit: str, model: str | None
) -> Callable[[object], Any]:
    def track(self: object) -> Any:
        die_with_parent()
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        if not (measurement := measurement_cache.get(variant.name)):
            measurement_cache.put(variant.name, measurement := _measurement(self))
        return _metric_value(measurement, metric)

    # asv's own version is a hash of this source, which says nothing about what is measured.
    # A verdict stays comparable when the workload changes, and must: a break would be hidden.
    measured = "" if metric == PARITY else variant.case.workload
    if metric == TIME and (timer := _timer_name(variant)) != WALL_CLOCK:
        measured += f" by {timer}"
    vars(track).update(
        unit=unit,
        version=hashlib.sha256(f"{metric} {measured}".encode()).hexdigest()[:16],
        timeout=variant.case.timeout + variant.case.extra_seconds + _TIMING_SECONDS,
        pretty_source=f"{variant.case.workload or variant.case.name}\n{model or ''}",
    )
    return track


def _units(case: Case) -> dict[str, str]:
    if case.by_shape:  # whose times are theirs; its own verdict covers all shapes and probes
        return {PARITY: PARITY_UNIT}
    return {TIME: "seconds", PARITY: PARITY_UNIT, **{each.name: each.unit for each in case.tracked}}


def _benchmark_class(variant: Variant, model: str | None, module: str) -> type:
    members: dict[str, Any] = {
        f"track_{metric}": _tracker(variant, metric, unit, model)
        for metric, unit in _units(variant.case).items()
    }
    members.update(
        variant=variant,
        bound_in=module,
        measure=staticmethod(lambda: _measure(variant, model)),
        start_run=staticmethod(lambda: VariantRun(variant)),  # in pairs
    )
    return type(variant.name.class_name, (), members)


def _import_before_forking(bound: Iterable[Variant]) -> None:
    """Let asv's fork server pay for `import torch` once, in place of every benchmark."""
    die_with_parent()
    patterns = json.loads(os.environ.get(SELECTION_VARIABLE, "[]")) or [""]
    for variant in bound:
        names = [variant.name.benchmark(metric) for metric in _units(variant.case)]
        if any(re.search(pattern, name) for pattern in patterns for name in names):
            for module in variant.implementation.requires:
                with contextlib.suppress(Exception):  # the variant meets it again, and reports it
                    importlib.import_module(module)


def _located(value: object) -> str:
    """asv runs benchmarks in a folder of its own, so a relative path begins at the project's."""
    file, name = split_target(str(value))
    path = project_folder() / file
    return f"{path}{name}" if file and path.exists() else str(value)


def bind(
    namespace: dict[str, Any],
    cases: Cases,
    implementations: Implementations,
    *,
    model: str | None = None,
    **options: object,
) -> None:
    """Make asv benchmarks in a module of the benchmark folder: pass its `globals()`.

    `cases` is the name of a suite, with its `model` and options, or cases of your own.
    A relative path among these begins at the folder of asv's configuration, in the working tree.

    >>> import perfpar
    >>> case = perfpar.define_case("twice", lambda rng: {"x": rng.normal(size=8)}, lambda x: x + x)
    >>> perfpar.bind(globals(), case, perfpar.Implementation("mine", "kernel.py:twice"))
    >>> [name for name in globals() if "/" in name]  # the classes that asv finds
    ['twice/mine/float32/cpu']
    """
    profile = os.environ.get(PROFILE_VARIABLE, "default")
    if profile not in PROFILES:
        raise ValueError(f"{PROFILE_VARIABLE} is {profile!r}; use one of {', '.join(PROFILES)}")
    suite = namespace["__name__"].split(".", 1)[-1]
    options = {key: _located(x) if key in PATH_OPTIONS else x for key, x in options.items()}
    chosen, listed = select(cases, implementations, model and _located(model), options)
    watch_options(options.values())
    device = os.environ.get(DEVICE_VARIABLE, "")
    whole = variants(suite, chosen, [each.on(device) for each in listed], profile)
    whole = [variant for variant in whole if device in ("", variant.device)]
    bound = whole + [shape for each in whole if each.case.by_shape for shape in each.by_shape()]
    for variant in bound:
        if variant.name.class_name in namespace:
            raise ValueError(f"{variant.name} is bound twice")
        namespace[variant.name.class_name] = _benchmark_class(variant, model, namespace["__name__"])
    # perfpar's own benchmarks bind other cases of a suite than its name does, and say whose.
    coverage.declare(bound, cases if isinstance(cases, str) else namespace.get("_JUDGED_BY"))
    if _is_under_fork_server():
        _import_before_forking(bound)
