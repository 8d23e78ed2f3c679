"""The public API, which `perfpar` exports."""

import copy
import importlib
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from perfpar import parity
from perfpar.case import Case, Context, Implementation, Profile, Request, Trial
from perfpar.measure import bridge
from perfpar.measure.checking import SUITES
from perfpar.measure.child import Command
from perfpar.measure.targets import checkout
from perfpar.measure.trial import judge
from perfpar.measure.variant import variants
from perfpar.parity import Status, Verdict
from perfpar.parity.arrays import is_floating

__all__ = [
    "Command",
    "Implementation",
    "assert_parity",
    "bind",
    "checkout",
    "define_case",
    "pytest_cases",
]

Kind = Literal["tensor", "probs", "logits", "ids"]
Cases = str | Case | Iterable[Case]
Implementations = Implementation | Sequence[Implementation]


def _judge(got: Any, want: Any, kind: Kind, baseline: Any, dtype: str | None) -> Verdict:
    judges = {
        "tensor": parity.judge_tensor,
        "probs": parity.judge_probs,
        "logits": parity.judge_logits,
    }
    if kind == "ids":
        return parity.judge_ids(got, want)
    if kind not in judges:
        raise ValueError(f"kind is {kind!r}; use tensor, probs, logits or ids")
    return judges[kind](got, want, baseline=baseline, precision=dtype)


def assert_parity(
    got: Any, want: Any, *, kind: Kind = "tensor", baseline: Any = None, dtype: str | None = None
) -> None:
    """Raise AssertionError unless `got` agrees with the reference `want`, best in float64.

    `baseline`, the output of plain code at the same precision, sets the tolerance. `dtype` is the
    precision that `got` was computed in, if its type does not show it.
    """
    __tracebackhide__ = True
    verdict = _judge(got, want, kind, baseline, dtype)
    if not verdict.passed:
        raise AssertionError(f"{verdict.status}: {verdict.message}")


def define_case(
    name: str,
    inputs: Callable[[np.random.Generator], Mapping[str, Any]],
    reference: Callable[..., Any],
    *,
    kind: Kind = "tensor",
    dtypes: Sequence[str] = ("float32",),
    profile: Profile = "smoke",
    version: str = "1",
) -> Case:
    """A case of your own. `inputs` makes the keyword arguments from a seeded generator.

    Floating-point arrays are rounded to each of `dtypes`. `reference` runs on them twice: in
    float64 for the answer, and at that precision as the baseline that sets the tolerance.
    Change `version` with the inputs, to start the timing history afresh.
    """

    def cast(arguments: Mapping[str, Any], dtype: str) -> dict[str, Any]:
        return {
            key: value.astype(dtype)
            if isinstance(value, np.ndarray) and is_floating(value)
            else copy.deepcopy(value)
            for key, value in arguments.items()
        }

    def prepare(context: Context) -> Trial:
        rounded = cast(inputs(np.random.default_rng(0)), context.dtype)
        arrays = [key for key, value in rounded.items() if isinstance(value, np.ndarray)]
        given = cast(rounded, context.dtype)
        given.update({key: context.place(given[key]) for key in arrays})

        def judge_output() -> Verdict:
            got = context.fetch(context.target(**given))
            for key in arrays:
                if parity.as_array(given[key]).tobytes() != rounded[key].tobytes():
                    return Verdict(Status.FAIL, f"the argument {key} was modified")
            want = reference(**cast(rounded, "float64"))
            baseline = parity.as_array(reference(**cast(rounded, context.dtype)))
            # A reference that widens its inputs is no baseline: its error would be zero.
            usable = baseline.dtype.name == context.dtype
            return _judge(got, want, kind, baseline if usable else None, context.dtype)

        return Trial(lambda: context.target(**given), judge_output)

    return Case(name, prepare, f"{name} {version}", dtypes, profile)


def _cases(cases: Cases, model: str | None, options: Mapping[str, object]) -> list[Case]:
    if not isinstance(cases, str):
        if model or options:
            raise TypeError("a model and options go with the name of a suite")
        return [cases] if isinstance(cases, Case) else list(cases)
    if cases not in SUITES:
        raise ValueError(f"unknown suite {cases!r}; there is: {', '.join(SUITES)}")
    request = Request(cases, model, options={key: str(value) for key, value in options.items()})
    return list(importlib.import_module(f"perfpar.suites.{cases}").check_cases(request))


def _listed(implementations: Implementations) -> Sequence[Implementation]:
    return [implementations] if isinstance(implementations, Implementation) else implementations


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
    bridge.bind(namespace, _cases(cases, model, options), _listed(implementations))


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

    chosen = variants("test", _cases(cases, model, options), _listed(implementations), profile)
    if not chosen:
        raise ValueError("no case goes with these implementations")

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

    return test
