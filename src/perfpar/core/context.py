"""The code under test, as a case sees it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.core.arrays import as_array, is_tensor
from perfpar.errors import Refused

Progress = Callable[[int, int], None]  # the steps that are done, and all the steps
StatusLine = Callable[[str, float], None]  # what is being done, and the share that is done

_DLPACK_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 7: "vulkan", 8: "mps", 10: "rocm", 15: "vulkan"}
_CUDA, _CUDA_MANAGED = 2, 13


@dataclass
class Context:
    target: Any
    dtype: str = "float32"
    device: str = "cpu"
    progress: Progress = lambda done, total: None
    loaded: Any = None
    output_devices: set[str] = field(default_factory=set)
    place_tensor: Callable[[Any], Any] = lambda tensor: tensor  # the device's `place`

    def accepts(self, keyword: str) -> bool:
        """Whether the target names this keyword, which its contract does not demand."""
        return keyword in inspect.signature(self.target).parameters

    def load(self, model: str) -> Any:
        """Call a `load(model)` target, with `dtype` and `device` if it takes them."""
        offered = {"dtype": self.dtype, "device": self.device}
        try:
            self.loaded = self.target(
                model, **{k: v for k, v in offered.items() if self.accepts(k)}
            )
        except Refused:
            raise
        except NotImplementedError as refusal:
            raise Refused(f"refused to load {model}: {refusal}") from refusal
        return self.loaded

    def hook(self, name: str) -> Any:
        """One of the optional attributes that `Implementation` lists, or None."""
        return getattr(self.loaded, name, None) or getattr(self.target, name, None)

    def place(self, value: Any) -> Any:
        """An input as the implementation wants it. Call this outside the timed call.

        A `to_device` hook gets NumPy arrays only. With no hook, the device takes torch tensors.
        """
        if to_device := self.hook("to_device"):
            return to_device(value, self.device) if isinstance(value, np.ndarray) else value
        return self.place_tensor(value) if is_tensor(value) else value

    def fetch(self, output: Any) -> NDArray[Any]:
        """A NumPy copy of an output, which may share its buffer with the next call."""
        if hasattr(output, "__dlpack_device__"):
            self.output_devices.add(self._device_named(*output.__dlpack_device__()))
        return np.array(as_array(output))

    def _device_named(self, kind: int, index: int) -> str:
        if kind == _CUDA_MANAGED:  # which belongs to no one GPU
            return self.device if self.device.startswith("cuda") else "cuda"
        name = _DLPACK_DEVICES.get(int(kind), f"DLPack device {int(kind)}")
        return f"{name}:{index}" if kind == _CUDA and index else name
