"""A kernel case as it was declared, and the inputs that follow from that."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.precision import Precision
from perfpar.core.verdict import Verdict
from perfpar.errors import Cause
from perfpar.harness.operands import Operand, Operands, as_operands, listed, mapped
from perfpar.parity.outputs import Kind, Outputs

PROBES = ("shapes", "magnitudes", "guards", "refill", "repeats", "lean", "strides", "signs")
USUAL_PROBES = frozenset(PROBES) - {"strides", "signs"}
INT8 = "int8"
DOMAINS = ("positive", "index", "probability", "fixed")
Domain = str | tuple[float, float]
_SHORTEST_LOUD_AXIS = 8
_LOUDEST = 64
_SUM_OF_A_DISTRIBUTION = 2.0**-7  # how far from 1 it may lie
_ROW_PADDING = 8  # elements, which keeps rows aligned to 16 bytes


class PassedOver(Exception):
    """These inputs say nothing about the kernel. `cause` is None if the machine is too small."""

    def __init__(self, message: str, cause: Cause | None = Cause.REFERENCE) -> None:
        super().__init__(message)
        self.cause = cause


@dataclass(frozen=True)
class Stress:
    """What is done to a draw of the inputs before it is rounded."""

    factor: float = 1.0
    names: Sequence[str] = ()  # the inputs that it scales
    # The last element of a long sum is lost in 16-bit rounding, unless it weighs as the rest do.
    loud_ends: bool = False
    padded_rows: bool = False
    centred: bool = False  # so that inputs of one sign get both

    @property
    def changes_values(self) -> bool:
        return bool(self.names) or self.loud_ends or self.centred

    def leaves_unit_range(self, scaled: Operands) -> bool:
        """Whether it has enlarged an input that lay within 0 to 1, and may be a probability."""
        factor = _LOUDEST if self.loud_ends else self.factor
        return any(
            each.is_floating
            and each.values.min(initial=0) >= 0
            and 1 < each.values.max(initial=0) <= factor
            for name, each in listed(scaled)
            if self.loud_ends or name in self.names
        )


NO_STRESS = Stress()


def floats_of(dtype: str) -> Precision:
    """Beside int8 inputs, which `inputs` makes itself, the floating ones are float32."""
    return Precision.named("float32" if dtype == INT8 else dtype)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled code has no signature
        return {}


def is_whole_numbers(operand: Operand) -> bool:
    """Such as positions, or a mask of 0 and -inf, which any scaling or shaking would spoil."""
    sample = operand.memory[:: max(1, operand.memory.size // 4096)].astype(np.float64)
    return bool(
        (sample == np.rint(sample)).all() and np.abs(sample[sample > -1e4]).max(initial=0) < 2**24
    )


def _is_distribution(values: Array) -> bool:
    """Probabilities or log-probabilities, along the last axis, as exact as 16 bits leave them."""
    rows = np.atleast_1d(values)
    if not rows.size or rows.min() < 0 < rows.max():
        return False
    rows = rows.astype(np.float64)
    sums = (np.exp(rows) if rows.min() < 0 else rows).sum(axis=-1)
    return bool((np.abs(sums - 1) < _SUM_OF_A_DISTRIBUTION).all())


def _probabilities(operands: Operands) -> set[str]:
    """Distributions; and beside one, inputs within 0 to 1, such as uniform draws or a top-p."""
    arrays = [(name, each.values) for name, each in listed(operands) if each.is_floating]
    with np.errstate(invalid="ignore"):
        found = {name for name, values in arrays if _is_distribution(values)}
        return found and found | {name for name, v in arrays if ((v >= 0) & (v <= 1)).all()}


@dataclass(frozen=True)
class Example:
    """One draw that a suite has made itself, with its own way to compare outputs."""

    arguments: Mapping[str, Any]
    answer: Callable[[], Outputs]
    judge: Callable[[Outputs], Verdict]


@dataclass(frozen=True)
class Kernel:
    """See `define_case`. The fields after `updates` serve bundled suites and problem files."""

    inputs: Callable[..., Mapping[str, Any]] = dict
    reference: Callable[..., Any] = dict
    kind: Kind = "tensor"
    baseline: Callable[..., Any] | None = None
    shapes: Sequence[Shape] = ({},)
    axes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    flops: Callable[..., float] | None = None
    bytes_moved: Callable[..., float] | None = None
    probes: frozenset[str] = frozenset({"lean"})
    domains: Mapping[str, Domain] = field(default_factory=dict)
    input_dtypes: Mapping[str, str] = field(default_factory=dict)
    out: Sequence[str] = ()
    updates: Sequence[str] = ()
    # From the placed arguments to a call, where that is not `target(**given)`.
    bind: Callable[[Context, Shape, dict[str, Any]], Callable[[], Any]] | None = None
    # In place of `reference`, where it depends on the precision's name.
    reference_for: Callable[[str], Callable[..., Any]] | None = None
    constants: Sequence[str] = ()  # inputs that `bind` may keep, so that they are not refilled
    memory: Callable[[Shape], float] | None = None  # the bytes that judging a shape needs
    arrays: str | None = None  # "numpy" or "torch": what the kernel gets, if not what `inputs` made
    siblings: Sequence["Kernel"] = ()  # the cases that the same implementation is to serve
    optional: Sequence[Shape] = ()  # those of `shapes` that it may refuse
    # In place of `inputs` and `reference`, where a contract fixes both; by the number of the draw.
    # Each shape is then judged on one draw, and `axes` serves only to shrink a failure.
    example: Callable[[Context, Shape, int], Example] | None = None
    described: Callable[[Shape], str] = str  # the example at that shape, for messages
    seed: int = 0
    name: str = ""

    @property
    def has_sizes(self) -> bool:
        """Which `--shape` could hold."""
        return bool(self.shapes[0]) and not self.example

    def scalable(self, operands: Operands) -> list[str]:
        """The arguments whose size may be changed."""
        kept = {name for name, domain in self.domains.items() if domain in DOMAINS[1:]}
        kept |= _probabilities(operands) - self.domains.keys()
        return list(
            dict.fromkeys(
                name
                for name, operand in listed(operands)
                if operand.is_floating
                and name not in (*kept, *self.out)
                and not is_whole_numbers(operand)
            )
        )

    def draw(self, shape: Shape, dtype: str, number: int, stress: Stress) -> Operands:
        """Seeded by the shape, so that `--shape` repeats what a sweep found."""
        random = np.random.default_rng([number, *shape.values(), self.seed])
        offered = {"dtype": dtype} if "dtype" in parameters_of(self.inputs) else {}
        drawn = self.inputs(random, **shape, **offered)
        if not isinstance(drawn, Mapping):
            raise TypeError(f"inputs must return a dict of arguments, not {type(drawn).__name__}")
        for name in (*self.domains, *self.input_dtypes, *self.updates):
            if name not in drawn:
                raise TypeError(f"the case names {name!r}, which is not one of its inputs")
        operands = as_operands(drawn)
        scaled = stress.names or (self.scalable(operands) if stress.changes_values else ())

        def finished(name: str, operand: Operand) -> Operand:
            if stress.padded_rows and len(operand.shape) > 1:
                operand = _padded(operand)
            if self.input_dtypes.get(name) == INT8:
                return replace(operand, memory=np.rint(operand.memory).clip(-128, 127)).cast(INT8)
            if not operand.is_floating:
                return operand
            own = operand.memory.dtype.name if operand.memory.itemsize == 1 else dtype
            precision = floats_of(self.input_dtypes.get(name, own))
            if name in scaled:
                operand = _stressed(operand, stress, self.domains.get(name), precision)
            return operand.cast(precision.storage)

        return mapped(operands, finished)


def _padded(operand: Operand) -> Operand:
    *rows, columns = operand.shape
    filler = np.nan if operand.is_floating else operand.memory.max(initial=0)
    wider = np.full((*rows, columns + 2 * _ROW_PADDING), filler, operand.memory.dtype)
    (inner := wider[..., _ROW_PADDING:-_ROW_PADDING])[...] = operand.values
    return replace(Operand.of(inner), is_tensor=operand.is_tensor)


def _loudness(shape: Sequence[int]) -> Array:
    factors = np.ones(shape, np.float32)
    for axis, size in enumerate(shape):
        if size >= _SHORTEST_LOUD_AXIS:
            last = np.moveaxis(factors, axis, 0)[-1:]
            np.maximum(last, min(_LOUDEST, 2 ** (size.bit_length() // 2)), out=last)
    return factors


def _stressed(
    operand: Operand, stress: Stress, domain: Domain | None, stored: Precision
) -> Operand:
    operand = operand.cast(np.float64)
    values = operand.values * (_loudness(operand.shape) if stress.loud_ends else stress.factor)
    if stress.centred and values.size:  # zeros stay, as a triangular matrix needs
        values = np.where(values == 0, 0.0, values - values[np.isfinite(values)].mean())
    if domain == "positive":
        values = np.maximum(values, float(stored.limits.tiny))
    elif isinstance(domain, tuple | list):
        values = np.clip(values, *domain)
    largest = float(stored.limits.max)
    if ((np.abs(values) > largest) & (np.abs(operand.values) <= largest / 2)).any():
        raise PassedOver("the inputs leave the precision's range")
    return operand.holding(values)
