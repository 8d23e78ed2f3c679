"""`assert_kernel`: a kernel case made of the arguments that a test already has."""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from perfpar.core.arrays import is_tensor
from perfpar.core.case import Shape
from perfpar.core.context import Context, parameters_of
from perfpar.core.precision import FLOAT_TYPES, Precision
from perfpar.errors import Stopped
from perfpar.harness.arguments import Arguments, bits_of
from perfpar.harness.cases import define_case
from perfpar.harness.drawing import Drawer
from perfpar.harness.kernel import Kernel
from perfpar.harness.operands import Operand, Operands, as_operands, listed, mapped, rebuilt
from perfpar.harness.raised import verdict_for
from perfpar.harness.sweep import Sweep
from perfpar.parity.outputs import outputs
from perfpar.system.untouched import forget

_SETTINGS = ("kind", "baseline", "probes", "domains", "updates", "arithmetic")
_AS_FLAGS = {
    "declare domains= or turn the probe off": 'give case={"domains": ...} or case={"probes": ...}',
    "give define_case a baseline=": 'give case={"baseline": ...}',
}


def _names(reference: Callable[..., Any], number: int, taken: Mapping[str, Any]) -> list[str]:
    """Of the arguments that come by position."""
    parameters = parameters_of(getattr(reference, "forward", reference)).values()
    named = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    names = [*named, *(f"argument {n + 1}" for n in range(len(named), number))][:number]
    if twice := taken.keys() & names:
        raise TypeError(f"the argument {min(twice)!r} is given both by position and by name")
    return names


def _by_name(function: Callable[..., Any], first: list[str], others: list[str]) -> Any:
    def called(**given: Any) -> Any:
        return function(*(given[n] for n in first), **{n: given[n] for n in others})

    return called


def _operands(arguments: Mapping[str, Any]) -> Operands:
    def convert(value: Any) -> Any:
        if not is_tensor(value):
            if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray):
                raise TypeError(f"give NumPy arrays or torch tensors, not {type(value).__name__}")
            return value
        device = None if value.is_cpu else str(value.device)
        requires_grad = value.requires_grad and sys.modules["torch"].is_grad_enabled()
        return replace(Operand.of(value), device=device, requires_grad=requires_grad)

    operands = as_operands(rebuilt(dict(arguments), convert))
    if not listed(operands):
        raise TypeError("give the kernel's arguments, with at least one array or tensor among them")
    return operands


def _dtype(operands: Operands, call: Callable[..., Any]) -> str:
    """The coarsest that it computes in. Where its largest input is quantised, its outputs tell."""
    inputs = [each for _, each in listed(operands)]
    arrays = [each.memory for each in inputs if each.shape] or [each.memory for each in inputs]
    if (largest := max(arrays, key=np.size)).itemsize == 1 and largest.dtype != bool:
        with suppress(Exception):  # the sweep meets it again, and reports it
            arrays += outputs(call(**Arguments(Context(None), operands).given)).values()
    wide = [each for each in arrays if each.dtype.name in FLOAT_TYPES and each.itemsize > 1]
    return Precision.coarsest(*wide).name if wide else "float32"


def _changed_in_place(reference: Callable[..., Any], operands: Operands) -> list[str]:
    copies = mapped(operands, lambda _, each: replace(each, memory=each.memory.copy()))
    with suppress(Exception), np.errstate(all="ignore"):  # the sweep meets it again, and reports it
        reference(**mapped(copies, lambda _, each: each.over(each.memory)))
    pairs = zip(listed(operands), listed(copies), strict=True)
    return list(
        {n: 0 for (n, a), (_, b) in pairs if (bits_of(a.memory) != bits_of(b.memory)).any()}
    )


def _kernel(
    reference: Callable[..., Any], operands: Operands, settings: Mapping[str, Any], dtype: str
) -> Kernel:
    scalable: list[str] = []

    def inputs(rng: Generator) -> Operands:
        """The caller's own come first. Further draws keep their signs and their zeros."""
        is_first = rng.bit_generator.seed_seq.entropy[0] == 0  # type: ignore[attr-defined]

        def drawn(name: str, operand: Operand) -> Operand:
            if is_first or name not in scalable:
                return operand
            factors = rng.uniform(0.5, 1, operand.memory.size)
            return replace(operand, memory=operand.memory * factors).cast(operand.memory.dtype)

        return mapped(operands, drawn)

    settings = {"updates": _changed_in_place(reference, operands), **settings}
    declared = define_case("call", inputs, reference, **settings).kernel
    kernel: Kernel = replace(declared, keeps_types=True, probes=declared.probes - {"huge"})
    with suppress(Exception):  # the sweep meets it again, and reports it
        draw = (drawer := Drawer(kernel, Context(None, dtype))).draw({})
        ranged = [name for name, domain in kernel.domains.items() if not isinstance(domain, str)]
        scalable += [name for name in drawer.scalable if name not in ranged]
        if any(each.requires_grad for _, each in listed(operands)):
            return replace(kernel, backward=bool(draw.answer.differentiable))
    return kernel


def assert_kernel(
    kernel: Callable[..., Any], reference: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> None:
    """Raise AssertionError unless `kernel(*args, **kwargs)` agrees with `reference`.

    Both get copies of the arguments, with their strides; the kernel's keep their types and devices,
    and the reference's are float64. The tolerance is derived, and the probes that need no other
    shape are run. The gradients of the arguments that require them are judged too, except under
    `torch.no_grad()`.

    The keyword `case` is not passed on. It takes a dict with any of `define_case`'s `kind`,
    `baseline`, `probes`, `domains`, `updates` and `arithmetic`.

    >>> import numpy as np, perfpar
    >>> def softplus(x):
    ...     return np.logaddexp(0, x)
    >>> x = np.linspace(-3, 3, 64, dtype=np.float32)
    >>> perfpar.assert_kernel(softplus, softplus, x)
    >>> perfpar.assert_kernel(lambda x: np.log1p(np.exp(x)), softplus, x)  # overflows on larger x
    Traceback (most recent call last):
    AssertionError: FAIL: ... expected ..., got inf...
    """
    __tracebackhide__ = True
    settings = dict(kwargs.pop("case", None) or {})
    if unknown := settings.keys() - set(_SETTINGS):
        raise ValueError(f"case takes any of {', '.join(_SETTINGS)}, not {min(unknown)!r}")
    first, others = _names(reference, len(args), kwargs), list(kwargs)
    operands = _operands({**dict(zip(first, args, strict=True)), **kwargs})
    if baseline := settings.get("baseline"):
        settings["baseline"] = _by_name(baseline, first, others)
    dtype = _dtype(operands, call := _by_name(kernel, first, others))

    def bind(context: Context, shape: Shape, given: dict[str, Any]) -> Callable[[], Any]:
        return lambda: call(**given)

    case = _kernel(_by_name(reference, first, others), operands, settings, dtype)
    try:
        verdict = Sweep(replace(case, bind=bind), Context(kernel, dtype)).judge()
    except Stopped as error:
        verdict = verdict_for(error)
    finally:
        forget(case.judges_code)
    if not verdict.passed:
        message = re.sub(
            r'--option arithmetic=(\w+) or arithmetic="\w+"',
            r'case={"arithmetic": "\1"}',
            verdict.message,
        )
        for words, as_keyword in _AS_FLAGS.items():
            message = message.replace(words, as_keyword)
        raise AssertionError(f"{verdict.status}: {message}")
