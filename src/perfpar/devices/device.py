"""What every device offers."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.devices.timing import OWN_CLOCK, WALL_CLOCK, Timer
from perfpar.errors import missing_extra


@dataclass(frozen=True)
class Device:
    name: str
    hardware: Callable[[], str]  # its model. Raises OSError, with the reason, if there is none
    free_memory: Callable[[], int]  # the bytes that this process can still take
    peak_memory: Callable[[], int]  # the most bytes that this process has held
    prepare: Callable[[str | None], None] = lambda runtime: None  # before a case is loaded
    synchronize: Callable[[], None] = lambda: None
    timer_class: type[Timer] = Timer
    torch_device: str | None = None  # what torch calls it, unless it is the CPU
    onnxruntime_lacks: Callable[[], str | None] | None = None  # why it cannot use the device
    numbered: "Callable[[int], Device] | None" = None  # `name:N`, where there may be several

    def unavailable(self, runtime: str | None) -> str | None:
        """What this machine lacks. A driver that is there and refuses raises `Skip`."""
        try:
            self.hardware()
        except OSError as absence:
            return f"no {self.name} device: {absence}"
        if runtime not in ("onnxruntime", "torch", "triton"):
            return None
        if not find_spec(runtime):
            return missing_extra(runtime)
        if runtime == "onnxruntime":
            lacks = self.onnxruntime_lacks
            return lacks() if lacks else f"onnxruntime cannot use {self.name}"

        import torch

        if self.torch_device and torch.get_device_module(self.torch_device).is_available():
            return None
        return self.lack_in_torch(torch)

    def lack_in_torch(self, torch: Any) -> str:
        return f"torch {torch.__version__} cannot use {self.name}"

    def place(self, tensor: Any) -> Any:
        """A torch tensor on the device, with the same strides and storage offset."""
        if self.torch_device is None:
            return tensor
        # `tensor.to` alone would make a slice dense, and hide code that ignores strides.
        length = tensor.untyped_storage().nbytes() // tensor.element_size()
        storage = tensor.as_strided((length,), (1,), 0).to(self.torch_device, copy=True)
        return storage.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())

    def timer_name(self, warm_cache: bool) -> str:
        """Known without touching the device. Its times start a new history when this changes."""
        return WALL_CLOCK

    def timer(self, prepared: PreparedCase, context: Context, warm_cache: bool = False) -> Timer:
        """An implementation's own way to wait, and its own clock, come before the device's."""
        synchronize = context.hook("synchronize") or self.synchronize
        if clock := context.hook("clock"):
            return self.timer_class(prepared, synchronize, clock, OWN_CLOCK)
        return self.timer_class(prepared, synchronize)
