"""Variants as asv benchmarks."""

import contextlib
import hashlib
import importlib
import json
import math
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from perfpar.case import PROFILES, Case, Implementation
from perfpar.measure import handover
from perfpar.measure.lifetime import die_with_parent
from perfpar.measure.trial import Measurement, OpenTrial, measure, verdict_for
from perfpar.measure.variant import Variant, variants
from perfpar.naming import PARITY, TIME
from perfpar.parity import Status
from perfpar.records import Record

PROFILE_VARIABLE = "PERFPAR_PROFILE"
DEVICE_VARIABLE = "PERFPAR_DEVICE"
SELECTION_VARIABLE = "PERFPAR_BENCH"

# asv takes lower for better and NaN for skipped, so a break is 0 → 1 and drift is no change.
_PARITY_VALUES = {Status.PASS: 0, Status.FAIL: 1, Status.ERROR: 1, Status.SKIP: math.nan}
_TIMING_SECONDS = 30  # added to a case's own time limit


def _figure_value(measurement: Measurement, figure: str) -> Any:
    verdict = measurement.record.verdict
    if figure == PARITY:
        return _PARITY_VALUES[verdict.status]
    if verdict.status is Status.ERROR:
        raise RuntimeError(verdict.message)
    if figure == TIME and measurement.samples:
        return {"samples": measurement.samples, "number": measurement.number}
    return measurement.figures.get(figure, math.nan)


def _tracker(variant: Variant, figure: str, unit: str) -> Callable[[object], Any]:
    def track(self: object) -> Any:
        die_with_parent()
        measurement = handover.get(variant.name) or measure(variant)
        handover.put(variant.name, measurement)
        return _figure_value(measurement, figure)

    # asv's own version is a hash of this source, which says nothing about what is measured.
    # A verdict stays comparable when the workload changes, and must: a break would be hidden.
    measured = "" if figure == PARITY else variant.case.workload
    vars(track).update(
        unit=unit,
        version=hashlib.sha256(f"{figure} {measured}".encode()).hexdigest()[:16],
        timeout=variant.case.timeout + _TIMING_SECONDS,
        pretty_source=variant.case.workload or variant.case.name,
    )
    return track


def _open_timer(variant: Variant) -> tuple[Callable[[], dict[str, Any]], Callable[[int], float]]:
    """For paired runs: a function that judges, and one that gives the seconds for n calls in all.

    The second gives NaN if the variant cannot run; the first then says why.
    """
    problems: list[BaseException] = []
    try:
        opened = OpenTrial.of(variant)
    except (Exception, SystemExit) as error:
        problems.append(error)

    def attempt(action: Callable[[], Any]) -> Any:
        try:
            return None if problems else action()
        except (Exception, SystemExit) as error:
            problems.append(error)
            return None

    def record() -> dict[str, Any]:
        judged = attempt(lambda: opened.judge())
        return (judged or Record(verdict_for(problems[0]), variant.known_failure)).to_json()

    def time_calls(number: int) -> float:
        seconds = attempt(lambda: opened.timer.time_calls(number))
        return math.nan if seconds is None else float(seconds)

    return record, time_calls


def _units(case: Case) -> dict[str, str]:
    return {TIME: "seconds", PARITY: "broken", **case.figures}


def _benchmark_class(variant: Variant) -> type:
    members: dict[str, Any] = {
        f"track_{figure}": _tracker(variant, figure, unit)
        for figure, unit in _units(variant.case).items()
    }
    members.update(variant=variant, open_timer=staticmethod(lambda: _open_timer(variant)))
    return type(variant.name.class_name, (), members)


def _import_before_forking(bound: Iterable[Variant]) -> None:
    """Let asv's fork server pay for `import torch` once, in place of every benchmark."""
    die_with_parent()
    patterns = json.loads(os.environ.get(SELECTION_VARIABLE, "[]")) or [""]
    for variant in bound:
        names = [variant.name.benchmark(figure) for figure in _units(variant.case)]
        if any(re.search(pattern, name) for pattern in patterns for name in names):
            for module in variant.implementation.requires:
                with contextlib.suppress(Exception):  # the variant meets it again, and reports it
                    importlib.import_module(module)


def bind(
    namespace: dict[str, Any], cases: Iterable[Case], implementations: Sequence[Implementation]
) -> None:
    """Add a benchmark class for each variant to a module in asv's benchmark folder."""
    profile = os.environ.get(PROFILE_VARIABLE, "default")
    if profile not in PROFILES:
        raise ValueError(f"{PROFILE_VARIABLE} is {profile!r}; use one of {', '.join(PROFILES)}")
    suite = namespace["__name__"].split(".", 1)[-1]
    bound = [
        variant
        for variant in variants(suite, cases, implementations, profile)
        if os.environ.get(DEVICE_VARIABLE, variant.device) == variant.device
    ]
    for variant in bound:
        if variant.name.class_name in namespace:
            raise ValueError(f"{variant.name} is bound twice")
        namespace[variant.name.class_name] = _benchmark_class(variant)
    if sys.argv[1:2] == ["run_server"]:
        _import_before_forking(bound)
