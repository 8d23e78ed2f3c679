"""A kernel case as it was declared."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.precision import INPUT_TYPES, Precision
from perfpar.core.verdict import Verdict
from perfpar.errors import Cause
from perfpar.parity.outputs import Kind, Outputs

PROBES = {
    "shapes": "other sizes of each axis",
    "magnitudes": "much larger and smaller inputs",
    "patterns": "zeros, masks, outliers and the like",
    "guards": "NaN around the arguments",
    "refill": "new values in the same buffers",
    "repeats": "several calls on the same inputs",
    "lean": "many inputs, to find a small steady error",
    "strides": "arguments with gaps between their rows",
    "signs": "inputs centred on zero",
    "huge": "more than 2³¹ elements",
}
USUAL_PROBES = frozenset(PROBES) - {"strides", "signs"}
INT8 = "int8"
ARITHMETICS = ("tf32", "float16", "bfloat16", INT8)  # from the finest
DOMAINS = ("positive", "index", "probability", "fixed")
Domain = str | tuple[float, float]


class PassedOver(Exception):
    """These inputs say nothing about the kernel. `cause` is None if the machine is too small."""

    def __init__(self, message: str, cause: Cause | None = Cause.REFERENCE) -> None:
        super().__init__(message)
        self.cause = cause


def floats_of(dtype: str) -> Precision:
    """Beside int8 inputs, which `inputs` makes itself, the floating ones are float32."""
    return INPUT_TYPES.get(dtype) or Precision.named("float32" if dtype == INT8 else dtype)


def is_required(parameter: inspect.Parameter) -> bool:
    several = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not several


@dataclass(frozen=True)
class Example:
    """One draw that a suite has made itself, with its own way to compare outputs."""

    arguments: Mapping[str, Any]
    answer: Callable[[], Outputs]
    judge: Callable[[Outputs], Verdict]
    given: Callable[[Mapping[str, Any]], "Example"]  # the same with other values in its arguments


@dataclass(frozen=True)
class Kernel:
    """See `define_case`. The fields after `arithmetic` serve bundled suites and problem files."""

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
    backward: bool = False
    arithmetic: str | None = None
    # From the placed arguments to a call, where that is not `target(**given)`.
    bind: Callable[[Context, Shape, dict[str, Any]], Callable[[], Any]] | None = None
    # In place of `reference`, where it depends on the precision's name.
    reference_for: Callable[[str], Callable[..., Any]] | None = None
    constants: Sequence[str] = ()  # inputs that `bind` may keep, so that they are not refilled
    memory: Callable[[Shape], float] | None = None  # the bytes that judging a shape needs
    in_torch: bool = False  # the reference gets tensors too, whatever `inputs` made
    keeps_types: bool = False  # each input keeps the type that `inputs` gave it
    insists_on_huge: bool = False  # which runs on a CPU only if it is asked for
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

    @property
    def judges_code(self) -> tuple[Any, ...]:
        """The functions that say what is right."""
        return self.inputs, self.reference, self.reference_for, self.baseline
