"""Finding the elements of an input on which the answer does not depend, by asking the reference."""

from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.harness.baseline.runs import ReferenceRunner
from perfpar.harness.operands import Operand, Operands

_STARTS = 12
# NaN alone would not do: `where(x > 0, x, 0)` hides it, although its answer depends on x.
_FILLINGS = (np.nan, 1e4, -1e4)
Box = tuple[slice, ...]


def unused_elements(runner: ReferenceRunner, operands: Operands, name: str) -> Array:
    """Some of them, as a mask. Each one that is met by chance is grown into a box."""
    operand: Operand = operands[name].cast(np.float64)
    if not operand.is_tensor:  # which is quicker; a torch reference may hold narrow weights
        runner = replace(runner, follows=False)
    answer, unused = runner.exact(operands).outputs, np.zeros(operand.shape, bool)

    def is_unused(box: Box) -> bool:
        (tried := unused.copy())[box] = True
        for filling in _FILLINGS:
            filled = operand.holding(np.where(tried, filling, operand.values))
            try:
                found = runner.exact(operands | {name: filled}).outputs
            except Exception:  # so it looks at them
                return False
            if not all(np.array_equal(found.get(key, ()), want) for key, want in answer.items()):
                return False
        return True

    random = np.random.default_rng(0)
    for _ in range(_STARTS):
        # What lies unused is mostly the end of an axis.
        start = [
            size - 1 if random.random() < 0.5 else random.integers(size) for size in unused.shape
        ]
        box = tuple(slice(index, index + 1) for index in start)
        if unused[box].all() or not is_unused(box):
            continue
        for axis in reversed(range(unused.ndim)):
            wider = (slice(None), slice(start[axis], None), slice(start[axis] + 1))
            grown = ((*box[:axis], each, *box[axis + 1 :]) for each in wider)
            box = next(filter(is_unused, grown), box)
        unused[box] = True
    return unused
