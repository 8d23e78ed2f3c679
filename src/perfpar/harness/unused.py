"""Finding the elements of an input on which the answer does not depend, by asking the reference."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.harness.baseline.runs import ReferenceRunner
from perfpar.harness.gradients import UPSTREAM
from perfpar.harness.kernel import PassedOver
from perfpar.harness.operands import Operand, Operands
from perfpar.parity.outputs import Outputs

_STARTS = 12
_FILLINGS = (1e4, -1e4)
Box = tuple[slice, ...]


def _is_alike(runner: ReferenceRunner, operands: Operands, answer: Outputs) -> bool:
    try:
        found = runner.exact(operands).outputs
    except Exception:  # so it looks at them
        return False
    return all(np.array_equal(found.get(key, ()), want) for key, want in answer.items())


def filled(operand: Operand, where: Array, filling: float) -> Operand:
    return operand.holding(np.where(where, filling, operand.values.astype(np.float64)))


def _unused_in(runner: ReferenceRunner, operands: Operands, name: str, answer: Outputs) -> Array:
    """Each one that is met by chance is grown into a box."""
    operand: Operand = operands[name].cast(np.float64)
    unused, random = np.zeros(operand.shape, bool), np.random.default_rng(0)

    def is_unused(box: Box) -> bool:
        (tried := unused.copy())[box] = True
        changed = (operands | {name: filled(operand, tried, each)} for each in _FILLINGS)
        return all(_is_alike(runner, each, answer) for each in changed)

    for _ in range(min(_STARTS, 2 * unused.size)):
        # What lies unused is mostly the end of an axis.
        start = [n - 1 if random.random() < 0.5 else random.integers(n) for n in unused.shape]
        box = tuple(slice(index, index + 1) for index in start)
        if unused[box].all() or not is_unused(box):
            continue
        for axis in reversed(range(unused.ndim)):
            wider = (slice(None), slice(start[axis], None), slice(start[axis] + 1))
            grown = ((*box[:axis], each, *box[axis + 1 :]) for each in wider)
            box = next(filter(is_unused, grown), box)
        unused[box] = True
    return unused


def unused_elements(runner: ReferenceRunner, operands: Operands, names: Sequence[str]) -> Outputs:
    """Some of them, as a mask for each of these inputs that has any."""
    operands = {name: each for name, each in operands.items() if name != UPSTREAM}
    with suppress(Exception):  # which is quicker, but a reference may hold narrow weights
        (unfollowed := replace(runner, follows=False)).exact(operands)
        runner = unfollowed
    answer = runner.exact(operands).outputs
    found = {name: _unused_in(runner, operands, name, answer) for name in names}
    found = {name: unused for name, unused in found.items() if unused.any()}
    if found.keys() == set(names) and all(unused.all() for unused in found.values()):
        return {}  # a shape at which everything is masked, and which no real call has
    with_nan = {
        n: filled(operands[n].cast(np.float64), where, np.nan) for n, where in found.items()
    }
    if found and not _is_alike(runner, operands | with_nan, answer):
        raise PassedOver("the reference itself masks by multiplying")
    return found
