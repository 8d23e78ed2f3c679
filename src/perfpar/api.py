"""The public API, which `perfpar` exports."""

import importlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.case import Case, Implementation, Profile, Request
from perfpar.measure import bridge
from perfpar.measure.checking import SUITES
from perfpar.measure.child import Command
from perfpar.measure.targets import checkout
from perfpar.measure.trial import judge
from perfpar.measure.variant import variants
from perfpar.own_cases import Kind, OwnCase, check_kind, judge_outputs, outputs, type_name
from perfpar.parity import Status
from perfpar.parity.arrays import Array, is_floating

__all__ = [
    "Command",
    "Implementation",
    "assert_parity",
    "bind",
    "checkout",
    "define_case",
    "pytest_cases",
]

Cases = str | Case | Iterable[Case]
Implementations = Implementation | Sequence[Implementation]

_WIDENED_HINT = "\nIt was judged as float64. If it was computed in a narrower type, give dtype=."


def assert_parity(
    got: Any, want: Any, *, kind: Kind = "tensor", baseline: Any = None, dtype: Any = None
) -> None:
    """Raise AssertionError unless `got` agrees with the reference `want`, best in float64.

    `baseline`, the output of plain code at the same precision, sets the tolerance. `dtype` is the
    precision that `got` was computed in, if its type does not show it.
    """
    __tracebackhide__ = True
    check_kind(kind)
    precision = None if dtype is None else type_name(dtype)
    found, wanted = outputs(got), outputs(want)
    # A typed `1` or `[0, 1]` stands for real numbers, where an array of integers must be equal.
    typed = isinstance(want, int | list) and "" in wanted and wanted[""].dtype.kind == "i"
    if typed and kind != "ids" and all(is_floating(output) for output in found.values()):
        wanted = outputs(np.asarray(want, np.float64))
    verdict = judge_outputs(found, wanted, kind, outputs(baseline), precision)
    if not verdict.passed:
        widened = dtype is None and all(map(_holds_only_float32, found.values()))
        hint = _WIDENED_HINT if widened and verdict.error_ratio else ""
        raise AssertionError(f"{verdict.status}: {verdict.message}{hint}")


def _holds_only_float32(array: Array) -> bool:
    """As after `.tolist()` or `.double()`."""
    with np.errstate(over="ignore"):
        return array.dtype == np.float64 and np.array_equal(array, array.astype(np.float32))


def define_case(
    name: str,
    inputs: Callable[[np.random.Generator], Mapping[str, Any]],
    reference: Callable[..., Any],
    *,
    kind: Kind = "tensor",
    dtypes: Sequence[str] = ("float32",),
    baseline: Callable[..., Any] | None = None,
    profile: Profile = "smoke",
    version: str = "1",
) -> Case:
    """A case of your own. `inputs` makes the keyword arguments from a seeded generator.

    Floating-point arrays and tensors are rounded to each of `dtypes`. `reference` runs on them
    in float64 for the answer, and at that precision as the baseline that sets the tolerance.
    `baseline` is other plain code to run in that second place.
    Change `version` with the inputs, to start the timing history afresh.
    """
    check_kind(kind)
    names = [type_name(dtype) for dtype in ([dtypes] if isinstance(dtypes, str) else dtypes)]
    if not names or not all("float" in name for name in names):
        raise ValueError(f"dtypes takes floating-point types, not {dtypes!r}")
    own = OwnCase(inputs, reference, kind, baseline)
    return Case(name, own.prepare, f"{name} {version}", names, profile)


def _cases(cases: Cases, model: str | None, options: Mapping[str, object]) -> list[Case]:
    if not isinstance(cases, str):
        if model or options:
            raise TypeError("a model and options go with the name of a suite")
        return [cases] if isinstance(cases, Case) else list(cases)
    if cases not in SUITES:
        raise ValueError(f"unknown suite {cases!r}; there is: {', '.join(SUITES)}")
    request = Request(cases, model, options={key: str(value) for key, value in options.items()})
    return list(importlib.import_module(f"perfpar.suites.{cases}").check_cases(request))


def _spelled_as_in(dtype: Any, offered: set[str]) -> str:
    try:
        return dtype if dtype in offered else type_name(dtype)
    except ValueError:  # such as int4, which only some suites have
        return str(dtype)


def _paired(
    cases: list[Case], implementations: Implementations
) -> tuple[list[Case], list[Implementation]]:
    """Nothing may go unjudged, in silence, for how a precision or a case is spelled."""
    offered = {dtype for case in cases for dtype in case.dtypes}
    listed = []
    for given in implementations if isinstance(implementations, Iterable) else [implementations]:
        if not isinstance(given, Implementation):
            raise TypeError(f'give perfpar.Implementation("name", target), not {given!r}')
        dtypes = given.dtypes and [_spelled_as_in(dtype, offered) for dtype in given.dtypes]
        listed.append(replace(given, dtypes=dtypes))
    if cases and listed and not variants("any", cases, listed):
        raise ValueError(
            "no case goes with these implementations: see their dtypes and cases; "
            f"the cases have {', '.join(sorted(offered))}"
        )
    return cases, listed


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
    """
    bridge.bind(namespace, *_paired(_cases(cases, model, options), implementations))


def pytest_cases(
    cases: Cases,
    implementations: Implementations,
    *,
    profile: Profile = "default",
    model: str | None = None,
    **options: object,
) -> Callable[..., None]:
    """The same cases as a parametrised test: `test_kernel = pytest_cases("softmax", kernel)`."""
    import pytest

    chosen = variants("test", *_paired(_cases(cases, model, options), implementations), profile)
    if not chosen:
        raise ValueError(f"no case goes with these implementations on the {profile} profile")

    @pytest.mark.parametrize("variant", chosen, ids=lambda variant: variant.name.class_name)
    def test(variant: Any) -> None:
        record = judge(variant)
        verdict = record.verdict
        if verdict.message.startswith("not in this commit") or record.fails_gate:
            pytest.fail(f"{verdict.status}: {verdict.message}", pytrace=False)
        if verdict.status is Status.SKIP:
            pytest.skip(verdict.message)
        if record.known_failure:
            if not verdict.passed:
                pytest.xfail(record.known_failure)
            warnings.warn(
                f"now passes, but is declared to fail: {record.known_failure}", stacklevel=1
            )

    parametrised: Callable[..., None] = test
    return parametrised
