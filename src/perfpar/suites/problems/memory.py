"""The memory that judging a torch problem needs, found without allocating it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from perfpar.harness.memory import BYTES_A_RESULT, BYTES_AN_INPUT

# Beyond these the inputs decide, and torch takes seconds to start computing on shapes alone.
_FEW_ELEMENTS, _VERY_MANY_ELEMENTS = 1 << 15, 1 << 30


class _LargestResult(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.elements: int = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result._base is None:
            self.elements = max(self.elements, result.numel())
        return result


def needed(inputs: Iterable[Any], run: Callable[[], Any]) -> float:
    """`run` calls the reference on `inputs`, whose tensors lie on torch's meta device."""
    given: int = sum(each.numel() for each in inputs if isinstance(each, torch.Tensor))
    if not _FEW_ELEMENTS < given < _VERY_MANY_ELEMENTS:
        return BYTES_AN_INPUT * given
    # A reference that reads a value stops there, since meta tensors have none.
    with suppress(Exception), torch.device("meta"), _LargestResult() as largest:
        run()
    return BYTES_AN_INPUT * given + BYTES_A_RESULT * int(largest.elements)
