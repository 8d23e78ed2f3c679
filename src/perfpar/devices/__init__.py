"""One file a device, with its presence, memory, placing, waiting and timer.

A `runtime` is the library that runs the device, or None if that is not known. Ask about a device
only in the process that will compute: a fork after CUDA has started fails.
"""

import os
import re
from importlib import import_module
from itertools import count, takewhile
from typing import TYPE_CHECKING, Any

from perfpar.errors import Skip

if TYPE_CHECKING:
    from perfpar.devices.device import Device

# Each of these files offers its device as `DEVICE`.
DEVICES = (
    "cpu",
    "cuda",
    "vulkan",
    "mps",
)
_NAME = re.compile(r"(\w+)(?::([0-9]{1,3}))?")

# ONNX Runtime reads this when it is imported, which may be before any device is asked about.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def find(name: str) -> "Device":
    kind, _, index = name.partition(":")
    device: Device = import_module(f"perfpar.devices.{kind}").DEVICE
    return device.numbered(int(index)) if index and device.numbered else device


def place(name: str, tensor: Any) -> Any:
    """A torch tensor on that device. Unlike the device's own method, this can be pickled."""
    return find(name).place(tensor)


def names() -> list[str]:
    """Every kind of device, each followed by the further ones of its kind that are here."""
    found = []
    for kind in DEVICES:
        further = (f"{kind}:{index}" for index in count(1))
        found += [kind, *takewhile(lambda name: not unavailable(name, None), further)]
    return found


def canonical(name: str) -> str:
    """The name under which results are stored: `cuda:0` is `cuda`, and any CPU is `cpu`."""
    match = _NAME.fullmatch(name)
    return find(name).name if match and match[2] and match[1] in DEVICES else name


def unknown(name: str) -> str | None:
    """Why this names no device; None if it does."""
    match = _NAME.fullmatch(name)
    if match and match[1] in DEVICES and (not int(match[2] or 0) or find(match[1]).numbered):
        return None
    return f"unknown device {name!r}; there is: {', '.join(DEVICES)}, and cuda:N for another GPU"


def unavailable(name: str, runtime: str | None) -> str | None:
    """Why `runtime` cannot compute on this device here; None if it can."""
    if mistake := unknown(name):
        return mistake
    try:
        require(name, runtime)
    except Skip as reason:
        return str(reason)
    return None


def require(name: str, runtime: str | None) -> None:
    """Raises `Skip`, with a cause that no gate passes if a driver is there and refuses."""
    if name != "cpu" and (reason := find(name).unavailable(runtime)):
        raise Skip(reason)


def fault() -> str | None:
    """How a kernel has left the GPU of no more use to this process; None if none has."""
    from perfpar.devices import cuda_driver

    return cuda_driver.fault()
