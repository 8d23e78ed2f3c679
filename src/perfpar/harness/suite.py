"""Kernel cases as a suite, which takes `--shape` and the probes' options."""

from collections.abc import Sequence
from dataclasses import replace

from perfpar.core.case import Case
from perfpar.core.suite import Request, Suite
from perfpar.errors import UsageError
from perfpar.harness.cases import (
    as_siblings,
    checked_arithmetic,
    checked_shapes,
    switched,
    with_kernel,
)
from perfpar.harness.kernel import ARITHMETICS, PROBES, Kernel
from perfpar.harness.served import ADAPTER

OPTIONS = {
    **{probe: f"on or off: try {tried}" for probe, tried in PROBES.items()},
    "seed": "a whole number, for other inputs and other mixtures of sizes",
    "arithmetic": f"{', '.join(ARITHMETICS)}: a narrower precision that the kernel computes in",
    "arrays": "numpy or torch: the kind of array that the kernel gets",
}


def _as_asked(kernel: Kernel, request: Request) -> Kernel:
    held = request.shape
    switches = {name: bool(request.switch(name)) for name in PROBES if name in request.options}
    if (arrays := request.options.get("arrays", kernel.arrays)) not in (None, "numpy", "torch"):
        raise UsageError(f"the option arrays takes numpy or torch; got {arrays!r}")
    axes = {axis: sizes for axis, sizes in kernel.axes.items() if axis not in held}
    try:
        arithmetic = checked_arithmetic(request.options.get("arithmetic", kernel.arithmetic))
    except ValueError as error:
        raise UsageError(f"the option {error}") from error
    return replace(
        switched(kernel, switches),
        shapes=checked_shapes([{**shape, **held} for shape in kernel.shapes], axes),
        axes=axes,
        arithmetic=arithmetic,
        seed=request.number("seed", 0, 2**64 - 1) or 0,
        arrays=arrays,
    )


def requested(cases: Sequence[Case], request: Request) -> list[Case]:
    """The cases that have each size that the request holds, with its options applied."""
    chosen = [case for case in cases if request.shape.keys() <= case.shape.keys()]
    if not chosen:
        sizes = "".join(f"\n  {case.name}: {', '.join(case.shape) or 'none'}" for case in cases)
        raise UsageError(f"--shape: no case has {', '.join(request.shape)}; the sizes are:{sizes}")
    return [
        with_kernel(case, _as_asked(case.kernel, request)) if case.kernel else case
        for case in chosen
    ]


def kernel_suite(name: str, cases: Sequence[Case], is_catalogue: bool = False) -> Suite:
    cases = cases if is_catalogue else as_siblings(cases)
    return Suite(
        name,
        lambda request: requested(cases, request),
        options=OPTIONS,
        adapter=ADAPTER,
        takes_shape=True,
        is_catalogue=is_catalogue,
    )
