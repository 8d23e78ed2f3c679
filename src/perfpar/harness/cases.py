"""From a kernel's declaration to the cases that time and judge it."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from perfpar.core.arrays import Array
from perfpar.core.case import Case, PreparedCase, Shape
from perfpar.core.context import Context
from perfpar.core.naming import WORD
from perfpar.core.precision import INPUT_TYPES, PRECISIONS, canonical_name
from perfpar.core.profile import Profile
from perfpar.errors import Skip
from perfpar.harness.calls import keep_compiling
from perfpar.harness.kernel import (
    ARITHMETICS,
    DOMAINS,
    PROBES,
    USUAL_PROBES,
    Domain,
    Kernel,
    PassedOver,
)
from perfpar.harness.memory import require_memory
from perfpar.harness.operands import listed
from perfpar.harness.served import ServedKernel
from perfpar.harness.shapes import at_least
from perfpar.harness.sweep import Sweep
from perfpar.harness.timed import TimedCalls
from perfpar.parity import judge_ids
from perfpar.parity.outputs import Kind, check_kind
from perfpar.system.untouched import make_known

_USUAL_SIZE = 64  # of an axis that no shape gives a size


def prepare_kernel(kernel: Kernel, context: Context) -> PreparedCase:
    if isinstance(context.target, ServedKernel):
        context.target.start(kernel.name)
    keep_compiling()
    shape, sweep = kernel.shapes[0], Sweep(kernel, context)
    try:
        require_memory(kernel, context, shape)
        timed = TimedCalls(sweep.probes.drawer, draw := sweep.probes.drawer.draw(shape))
    except Exception as error:  # the sweep meets it again, and knows what it means
        reason = Skip(str(error), error.cause) if isinstance(error, PassedOver) else error
        return PreparedCase(partial(_raise, reason), sweep.judge)

    def bytes_moved() -> float:
        if kernel.bytes_moved:
            return kernel.bytes_moved(**shape)
        read = (each for name, each in listed(draw.operands) if name not in kernel.out)
        # A broadcast array is read once, and the gaps in a slice not at all.
        inputs = sum(min(each.values.nbytes, each.memory.nbytes) for each in read)
        return inputs + sum(output.nbytes for output in timed.kernel_call.outputs().values())

    return PreparedCase(
        timed.timed_call(),
        lambda: sweep.judge(sweep.probes.timed(timed)),
        before=timed.before,
        after=timed.after,
        group=lambda: timed.group,
        flops=kernel.flops(**shape) if kernel.flops else None,
        bytes_moved=bytes_moved,
    )


def _raise(error: Exception) -> None:
    raise error


def kernel_case(name: str, kernel: Kernel, **described: Any) -> Case:
    """`described` are further fields of the `Case`, such as its workload and precisions."""
    kernel = replace(kernel, name=name)
    return with_kernel(Case(name, partial(prepare_kernel, kernel), **described), kernel)


def with_kernel(case: Case, kernel: Kernel) -> Case:
    def of_one(shape: Shape, backward: bool) -> Case:
        parts = [f"{axis}{size}" for axis, size in shape.items()]
        alone = replace(
            kernel, shapes=[shape], axes={}, probes=kernel.probes & {"lean"}, siblings=()
        )
        if backward:  # the work that the case declares is the forward pass's
            alone, parts = replace(alone, flops=None, bytes_moved=None), ["backward", *parts]
        alone = replace(alone, backward=backward)
        name = "_".join([case.name, *(parts or ["forward"])])
        own = {"name": name, "shape": shape, "by_shape": (), "kernel": alone}
        return replace(case, has_reference_code=True, prepare=partial(prepare_kernel, alone), **own)  # type: ignore[arg-type]

    make_known(kernel.judges_code)
    passes = (False, True) if kernel.backward else (False,)
    timed = [shape for shape in kernel.shapes if shape or kernel.backward]
    return replace(
        case,
        prepare=partial(prepare_kernel, kernel),
        shape=kernel.shapes[0],
        by_shape=[of_one(shape, backward) for backward in passes for shape in timed],
        has_reference_code=True,
        kernel=kernel,
    )


def copying_case(make: Callable[[str], Array], workload: str, dtypes: Sequence[str]) -> Case:
    """A yardstick for a suite's times: `copy(array)`, on what `make` gives for a precision."""

    def prepare(context: Context) -> PreparedCase:
        want = make(context.dtype)
        call = partial(context.target, context.place(want.copy()))
        return PreparedCase(call, lambda: judge_ids(context.fetch(call()), want), work=want.nbytes)

    return Case("copy", prepare, workload, dtypes, rate_unit="B/s")


def as_siblings(cases: Sequence[Case]) -> list[Case]:
    """An implementation that answers one of these cases may not refuse another."""

    def among_them(case: Case) -> Case:
        others = [each.kernel for each in cases if each.kernel and each is not case]
        kernel = replace(case.kernel, siblings=others)
        return replace(case, prepare=partial(prepare_kernel, kernel), kernel=kernel)

    return [among_them(case) if case.kernel else case for case in cases]


def _size(axis: str, size: Any) -> int:
    if not (isinstance(axis, str) and WORD.fullmatch(axis)):
        raise ValueError(f"the axis {axis!r} may hold only letters, digits and underscores")
    if not hasattr(size, "__index__") or size < 0:
        raise ValueError(f"shapes and axes take whole numbers from 0 up; {axis} has {size!r}")
    return operator.index(size)


def checked_axes(axes: Mapping[str, Any]) -> dict[str, Sequence[int]]:
    checked: dict[str, Sequence[int]] = {}
    for axis, sizes in axes.items():
        if isinstance(sizes, tuple) and len(sizes) == 2 and sizes[1] > 8 * sizes[0]:
            low, high = sizes
            raise ValueError(
                f"in axes, write range({low}, {high + 1}) or [{low}, {high}] for {axis}"
            )
        if isinstance(sizes, range):
            checked[axis] = sizes if sizes.step > 0 else sizes[::-1]
        elif hasattr(sizes, "__iter__") and not isinstance(sizes, str):
            checked[axis] = sorted({_size(axis, size) for size in sizes})
        if not checked.get(axis):
            raise ValueError(f"axes takes a range or a list of sizes; {axis} has {sizes!r}")
        _size(axis, checked[axis][0])
    return checked


def checked_shapes(shapes: Any, axes: Mapping[str, Sequence[int]]) -> list[Shape]:
    """Without repeats, and each with every axis, in one order."""
    given = [shapes] if isinstance(shapes, Mapping) else list(shapes) or [{}]
    if not all(isinstance(shape, Mapping) for shape in given):
        raise ValueError(f'shapes takes a list of dicts, such as [{{"rows": 16}}], not {shapes!r}')
    usual = {axis: at_least(sizes, _USUAL_SIZE) for axis, sizes in axes.items()}
    names = list(dict.fromkeys(axis for shape in (*given, axes) for axis in shape))
    whole: dict[tuple[int, ...], Shape] = {}
    for shape in given:
        if lacking := [axis for axis in names if axis not in shape and axis not in usual]:
            raise ValueError(f"in shapes, {dict(shape)} gives no size to {', '.join(lacking)}")
        sizes = {axis: _size(axis, shape.get(axis, usual.get(axis))) for axis in names}
        whole[tuple(sizes.values())] = sizes
    return list(whole.values())


def switched(kernel: Kernel, switches: Mapping[str, bool]) -> Kernel:
    if not isinstance(switches, Mapping) or not switches.keys() <= set(PROBES):
        raise ValueError(f"probes takes True or False for any of {', '.join(PROBES)}")
    probes = frozenset(name for name in PROBES if switches.get(name, name in kernel.probes))
    return replace(
        kernel, probes=probes, insists_on_huge=switches.get("huge", kernel.insists_on_huge)
    )


def checked_arithmetic(spelling: Any) -> str | None:
    if (name := spelling and canonical_name(spelling)) not in (None, *ARITHMETICS):
        raise ValueError(f"arithmetic takes one of {', '.join(ARITHMETICS)}, not {spelling!r}")
    return name and str(name)


def _checked_domains(domains: Mapping[str, Domain]) -> Mapping[str, Domain]:
    for name, domain in domains.items():
        if not (domain in DOMAINS or (isinstance(domain, tuple | list) and len(domain) == 2)):
            known = ", ".join(DOMAINS)
            raise ValueError(f"domains takes {known} or (low, high); {name} has {domain!r}")
    return domains


def precisions(argument: str, spellings: Sequence[Any], *others: str) -> list[str]:
    names = [canonical_name(spelling) for spelling in spellings]
    known = [*PRECISIONS, *others]
    if not names or not all(name in known for name in names):
        raise ValueError(f"{argument} takes any of {', '.join(known)}, not {spellings!r}")
    return names


def _listed(names: str | Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def define_case(
    name: str,
    inputs: Callable[..., Mapping[str, Any]],
    reference: Callable[..., Any],
    *,
    kind: Kind = "tensor",
    dtypes: Sequence[str] = ("float32",),
    baseline: Callable[..., Any] | None = None,
    profile: Profile = "smoke",
    version: str = "1",
    shapes: Sequence[Shape] = (),
    axes: Mapping[str, Sequence[int]] | None = None,
    flops: Callable[..., float] | None = None,
    bytes_moved: Callable[..., float] | None = None,
    warm_cache: bool = False,
    probes: Mapping[str, bool] | None = None,
    domains: Mapping[str, Domain] | None = None,
    input_dtypes: Mapping[str, str] | None = None,
    out: str | Sequence[str] = (),
    updates: str | Sequence[str] = (),
    backward: bool = False,
    arithmetic: str | None = None,
) -> Case:
    """A kernel case. `inputs(rng, **shape)` makes the keyword arguments, in NumPy or in torch.

    Floating-point arrays are rounded to each of `dtypes`, or to their own in `input_dtypes`.
    `reference` runs on them in float64 for the answer, and again with each operation rounded,
    which sets the tolerance. `baseline` is plain code of your own to set it by.

    Each of `shapes` is timed and judged. `axes` gives the sizes that are only judged. `probes`
    turns probes off or on by name. `domains` keeps an input "positive" or within (low, high), or
    leaves it alone as an "index", a "probability" or "fixed".
    `out` names the arguments that receive the outputs, and `updates` those changed in place.
    With `backward`, the reference is in torch, and the inputs' gradients are judged and timed too.
    `arithmetic` is a narrower precision in which the kernel computes by design.

    `flops` and `bytes_moved` take a shape and give the work of one call. With `warm_cache`, a GPU
    times the kernel with its inputs in the cache. Change `version` with the inputs, to start the
    timing history afresh.

    >>> import perfpar
    >>> case = perfpar.define_case(
    ...     "row_sum",
    ...     inputs=lambda rng, rows, size: {"x": rng.normal(size=(rows, size))},
    ...     reference=lambda x: x.sum(-1),
    ...     dtypes=["float32", "bfloat16"],
    ...     shapes=[{"rows": 16, "size": 1024}],
    ...     axes={"size": range(1, 4097)},
    ... )
    >>> case.name, list(case.dtypes)
    ('row_sum', ['float32', 'bfloat16'])
    """
    check_kind(kind)
    if backward and out:
        raise ValueError(
            "autograd cannot go through out=, so backward= needs outputs that are returned"
        )
    ranges = checked_axes(axes or {})
    usual = USUAL_PROBES if ranges else USUAL_PROBES - {"shapes"}
    own_dtypes = input_dtypes or {}
    kernel = Kernel(
        inputs,
        reference,
        kind,
        baseline,
        checked_shapes(shapes, ranges),
        ranges,
        flops,
        bytes_moved,
        usual,
        _checked_domains(domains or {}),
        {
            key: precisions("input_dtypes", [dtype], *INPUT_TYPES)[0]
            for key, dtype in own_dtypes.items()
        },
        _listed(out),
        _listed(updates),
        bool(backward),
        checked_arithmetic(arithmetic),
        in_torch=bool(backward),
    )
    kernel = switched(kernel, probes or {})
    names = precisions("dtypes", _listed(dtypes))
    workload = f"{name} {version}"
    return kernel_case(
        name, kernel, workload=workload, dtypes=names, profile=profile, warm_cache=warm_cache
    )
