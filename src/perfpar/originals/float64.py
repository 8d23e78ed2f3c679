"""Making torch code compute in float64, whatever types it asks for."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


class _Widen(TorchFunctionMode):
    """Turns each request for float32 into one for float64.

    Whatever a model's dtype, transformers computes norms, rotary angles and softmax in float32.
    """

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def widened(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        function = Tensor.double if func is Tensor.float else func
        return function(*map(widened, args), **{k: widened(v) for k, v in (kwargs or {}).items()})


@contextmanager
def all_in_float64() -> Iterator[None]:
    before = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Widen():
            yield
    finally:
        torch.set_default_dtype(before)
