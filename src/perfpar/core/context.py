"""The code under test, as a case sees it."""

import inspect
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from perfpar.core.arrays import as_array, is_tensor
from perfpar.errors import Refused

StatusLine = Callable[[str, float], None]  # what is being done, and the share that is done

_DLPACK_DEVICES = {1: "cpu", 2: "cuda", 3: "cpu", 7: "vulkan", 8: "mps", 10: "rocm", 15: "vulkan"}
_CUDA, _CUDA_MANAGED = 2, 13
_SECONDS_BETWEEN_REPORTS = 0.5


class Progress(Protocol):
    def __call__(self, done: int, total: int, doing: str = "", /) -> None:
        """The steps that are done, all the steps, and a few words on work that takes long."""


def no_progress(done: int, total: int, doing: str = "") -> None:
    pass


class Countdown:
    """Tells how far some long work is, and the time that is left."""

    def __init__(self, what: str, progress: Progress) -> None:
        self._what, self._progress = what, progress
        self._began = self._told = time.monotonic()

    def tell(self, share: float) -> None:
        if (now := time.monotonic()) > self._told + _SECONDS_BETWEEN_REPORTS:
            self._told, words = now, f"{self._what}, {share:.0%} done"
            if share > 0.01:
                left = (now - self._began) * (1 - share) / share
                amount = f"{left / 60:.0f} min" if left > 100 else f"{left:.0f} s"
                words += f", about {amount} left"
            self._progress(round(1000 * share), 1000, words)


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # compiled code has no signature
        return {}


def call_here(function: Callable[..., Any], /, *arguments: Any) -> Any:
    return function(*arguments)


@dataclass
class Context:
    target: Any
    dtype: str = "float32"
    device: str = "cpu"
    progress: Progress = no_progress
    loaded: Any = None
    output_devices: set[str] = field(default_factory=set)
    place_tensor: Callable[[Any], Any] = lambda tensor: tensor  # the device's `place`
    # Calls a part of the judge, where it can in a process that the code under test has not touched.
    out_of_reach: Callable[..., Any] = call_here

    @cached_property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        return parameters_of(self.target)

    def accepts(self, keyword: str) -> bool:
        """Whether the target names this keyword, which its contract does not demand."""
        return keyword in self.parameters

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
