"""The hooks by which perfpar keeps copies to a torch device outside the timer."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

Kernel = TypeVar("Kernel", bound=Callable[..., Any])


def _to_device(array: NDArray[Any], device: str) -> torch.Tensor:
    return torch.from_numpy(array).to(device)


def _synchronize() -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def on_torch_device(kernel: Kernel) -> Kernel:
    """Declare that `kernel` takes tensors and computes where they lie."""
    vars(kernel).update(to_device=_to_device, synchronize=_synchronize)
    return kernel
