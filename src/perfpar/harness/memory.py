"""The memory that judging a shape needs, known before it is allocated."""

import math
from contextlib import suppress

import numpy as np

from perfpar import devices
from perfpar.core.case import Shape
from perfpar.core.context import Context
from perfpar.core.formatting import quantity
from perfpar.harness.drawing import Drawer
from perfpar.harness.kernel import Kernel, PassedOver
from perfpar.harness.operands import listed

# The answer and each baseline hold float64 copies, and comparing them makes more.
BYTES_AN_INPUT, BYTES_A_RESULT = 32, 80
_SMALL_SIZE = 128
_HARMLESS_SIZE, _HARMLESS_PRODUCT = 1 << 12, 1 << 24  # even if an array grows as the square


def _elements(drawer: Drawer, shape: Shape) -> list[int]:
    """Of each input, and last of the reference's largest result."""
    draw = drawer.draw(shape)
    largest = max(
        draw.answer.arithmetic.largest_result, *(a.size for a in draw.answer.outputs.values())
    )
    return [*(each.memory.size for _, each in listed(draw.operands)), largest]


def _extrapolated(kernel: Kernel, context: Context, shape: Shape) -> float:
    """From small shapes, by how each array grows when an axis doubles. 0 if they are refused."""
    sizes = shape.values()
    if max(sizes, default=0) <= _HARMLESS_SIZE and math.prod(sizes) <= _HARMLESS_PRODUCT:
        return 0.0
    small, drawer = (
        {a: min(size, _SMALL_SIZE) for a, size in shape.items()},
        Drawer(kernel, context),
    )
    with suppress(Exception):
        counts = base = np.maximum(_elements(drawer, small), 1.0)
        for axis in (axis for axis in shape if shape[axis] > _SMALL_SIZE):
            doubled = np.maximum(_elements(drawer, {**small, axis: 2 * _SMALL_SIZE}), 1.0)
            counts = counts * (shape[axis] / _SMALL_SIZE) ** np.log2(doubled / base)
        return float(BYTES_AN_INPUT * counts[:-1].sum() + BYTES_A_RESULT * counts[-1])
    return 0.0


def require_memory(kernel: Kernel, context: Context, shape: Shape) -> None:
    """A swept shape needs no estimate, since the sweep keeps its work small."""
    if kernel.memory:
        needed = kernel.memory(shape)
    else:
        is_declared = shape in kernel.shapes and not kernel.example
        needed = _extrapolated(kernel, context, shape) if is_declared else 0.0
    if needed and needed > (free := devices.find("cpu").free_memory()):
        raise PassedOver(
            f"too little memory: it needs about {quantity(needed, 'bytes')}, and"
            f" {quantity(free, 'bytes')} are free; make it smaller with --shape NAME=VALUE",
            None,
        )
