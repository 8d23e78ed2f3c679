"""A call on more elements than a 32-bit offset reaches, judged on chosen rows.

The rows of a small draw are repeated on the device, so the reference never meets the large array.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar import devices
from perfpar.core.arrays import Array, is_floating, is_tensor
from perfpar.core.formatting import quantity
from perfpar.core.verdict import Verdict
from perfpar.harness.calls import KernelCall
from perfpar.harness.comparing import compare
from perfpar.harness.draws import Draw
from perfpar.harness.gradients import backward_pass
from perfpar.harness.kernel import PassedOver
from perfpar.harness.operands import Operand, listed, mapped, rebuilt

OFFSET_LIMIT = 1 << 31
_ROOM_FOR_TEMPORARIES = 2
_NO_ROWS = "the inputs have no first axis of independent rows"


def rows_of(draw: Draw) -> int:
    """The length of the first axis of its first input that has several."""
    return next((each.shape[0] for _, each in listed(draw.operands) if len(each.shape) > 1), 0)


def _outputs_by_row(draw: Draw, rows: int, period: int) -> list[str]:
    """Those of which each row depends on that row of the inputs alone."""
    picks = np.arange(rows + 1)[::-1] % period

    def picked(_: str, each: Operand) -> Operand:
        if each.shape[:1] != (rows,):
            return each
        other = Operand.of(each.values[picks])
        return replace(each, memory=other.memory, shape=other.shape, strides=other.strides)

    try:
        found = draw.with_operands(mapped(draw.operands, picked)).answer.outputs
    except Exception as error:
        raise PassedOver(_NO_ROWS) from error

    def follows(want: Array, got: Array) -> bool:
        if want.shape[:1] != (rows,) or got.shape != want[picks].shape:
            return False
        if not is_floating(want):
            return np.array_equal(got, want[picks])
        return np.allclose(got.astype(float), want[picks].astype(float), 1e-9, 1e-12)

    return [name for name, want in draw.answer.outputs.items() if follows(want, found[name])]


def _repeated(array: Any, period: int, repeats: int) -> Any:
    ones = [1] * (array.ndim - 1)
    if is_tensor(array):
        return array.detach()[:period].repeat(repeats, *ones).requires_grad_(array.requires_grad)
    return np.tile(array[:period], (repeats, *ones))


def verdicts_on_huge(draw: Draw) -> Iterator[Verdict]:
    rows, call, context = rows_of(draw), KernelCall(draw), draw.context
    period = rows - 1 + rows % 2  # odd, so that an offset that wraps around meets another row
    if period < 3 or not (judged := _outputs_by_row(draw, rows, period)):
        raise PassedOver(_NO_ROWS)
    small = call.outputs()
    arrays = [each.values for _, each in listed(call.operands)] + [small[name] for name in judged]
    by_row = [each[0] for each in arrays if each.shape[:1] == (rows,)]
    repeats = OFFSET_LIMIT // max(1, *(row.size for row in by_row)) // period + 2
    needed = _ROOM_FOR_TEMPORARIES * repeats * period * sum(row.nbytes for row in by_row)
    if needed > devices.find(context.device).free_memory():
        raise PassedOver(f"it needs {quantity(needed, 'bytes')} of memory", None)

    def enlarged(value: Any) -> Any:
        has_rows = tuple(getattr(value, "shape", ()))[:1] == (rows,)
        return _repeated(value, period, repeats) if has_rows else value

    call.restore()
    given = call.arguments.given
    given |= rebuilt(given, enlarged)
    # Offsets in bytes run out sooner than those in elements, and both before the last rows.
    starts = [period * (share * (repeats - 1) // 4) for share in range(5)]
    chosen = np.add.outer(starts, range(period)).ravel().tolist()

    def fetch(value: Any) -> Array:
        return context.fetch(value[chosen] if value.shape[:1] == (repeats * period,) else value)

    found = call.fetched(returned := call.run(), fetch)
    if draw.kernel.backward:
        found |= {name: fetch(each) for name, each in backward_pass(returned, given)().items()}
    for block, start in enumerate(starts):
        got = {name: each.copy() for name, each in small.items()}
        for name in judged:
            got[name][:period] = found[name][block * period : (block + 1) * period]
        yield compare(got, draw).about(f"counting from row {start:,} of {repeats * period:,}")
