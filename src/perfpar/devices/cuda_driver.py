"""One NVIDIA GPU, through its driver, so that any library may compute on it."""

import ctypes
import sys
from contextlib import suppress
from functools import cache, cached_property
from typing import Any

import numpy as np

from perfpar.errors import Cause, Skip, Stopped

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE, _INVALID_CONTEXT, _NOT_READY = 3, 34, 100, 201, 600
# Fences came with 12.5, but cuda-bindings 13 asks for the cuEventElapsedTime of 12.8.
_FIRST_DRIVER_TO_TIME = 12080
_LEAST_FLUSH_BYTES = 64 << 20
_LEGACY_STREAM = 1
# Keeps one thread busy for that many nanoseconds. The driver compiles it for any GPU.
SPIN = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 %until, %now;
    .reg .pred %early;
    ld.param.u64 %until, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %until, %until, %now;
AGAIN:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %early, %now, %until;
    @%early bra AGAIN;
    ret;
}
"""


def _refusal(what: str) -> Skip:
    return Skip(f"the NVIDIA driver is installed, but refused {what}", Cause.DRIVER)


@cache
def _driver() -> Any:
    """Raises OSError if there is no GPU, and `Skip` if there may be one that is out of reach."""
    try:
        status = ctypes.CDLL(_LIBRARY).cuInit(0)
    except OSError:
        status = _STUB_LIBRARY
    if status == _STUB_LIBRARY:
        raise OSError("no NVIDIA driver is installed")
    if status == _NO_DEVICE:
        raise OSError("the NVIDIA driver sees none")
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise Skip(f"a GPU needs the package cuda-bindings: {error}", Cause.DRIVER) from error
    if status:
        names = {int(each): each.name for each in driver.CUresult}
        raise _refusal(f"to start: {names.get(status, status)}")
    return driver


def _call(function: str, *arguments: object) -> Any:
    try:
        status, *results = getattr(_driver(), function)(*arguments)
    except RuntimeError as error:  # how the bindings say that it lacks a function
        raise _refusal(f"{function}, and may be too old: {error}") from error
    if status:
        spoilt = fault()
        raise Stopped(spoilt, Cause.CRASHED) if spoilt else _refusal(f"{function}: {status.name}")
    return results[0] if results else None


def fault() -> str | None:
    """Waits for the GPU, if one is in use. After a fault, every CUDA call of the process fails."""
    if _driver.cache_info().currsize or torch_in_use():
        with suppress(OSError, Skip, RuntimeError):  # torch's "cuda" may be AMD's
            (status,) = _driver().cuCtxSynchronize()
            if status and status not in (_NOT_INITIALIZED, _INVALID_CONTEXT):
                return f"a kernel crashed on the GPU with {status.name}"
    return None


def torch_in_use() -> Any:
    torch = sys.modules.get("torch")
    return torch if torch and torch.cuda.is_initialized() else None


class Gpu:
    """`spin`, `flush_cache` and `record` queue work on the current stream, and return at once."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.own_bytes = 0  # of device memory, taken for `flush_cache`

    @cached_property
    def _context(self) -> Any:
        """The context that torch, Triton and ONNX Runtime all share."""
        return _call("cuDevicePrimaryCtxRetain", _call("cuDeviceGet", self.index))

    def _call(self, function: str, *arguments: object) -> Any:
        _call("cuCtxSetCurrent", self._context)
        return _call(function, *arguments)

    def _stream(self) -> int:
        torch = torch_in_use()
        return (torch and torch.cuda.current_stream(self.index).cuda_stream) or _LEGACY_STREAM

    def model(self) -> str:
        if self.index >= (count := _call("cuDeviceGetCount")):
            raise OSError(f"the NVIDIA driver sees {count}, and numbers them from 0")
        name: bytes = _call("cuDeviceGetName", 256, _call("cuDeviceGet", self.index))
        return name.partition(b"\0")[0].decode()

    def free_memory(self) -> int:
        return int(self._call("cuMemGetInfo"))

    def synchronize(self) -> None:
        """Wait for every stream."""
        self._call("cuCtxSynchronize")

    def can_time(self) -> bool:
        """Whether the driver has `hold_all_streams`, `join_all_streams` and `seconds_between`."""
        return int(_call("cuDriverGetVersion")) >= _FIRST_DRIVER_TO_TIME

    def new_event(self) -> Any:
        return self._call("cuEventCreate", 0)

    def record(self, event: Any) -> None:
        self._call("cuEventRecord", event, self._stream())

    def has_reached(self, event: Any) -> bool:
        """Any other error shows in the next call too."""
        return bool(_driver().cuEventQuery(event)[0] != _NOT_READY)

    def seconds_between(self, start: Any, end: Any) -> float:
        return float(self._call("cuEventElapsedTime", start, end)) / 1e3

    def hold_all_streams(self, event: Any) -> None:
        """What any stream is given from now on starts after `event`."""
        self._call("cuCtxWaitEvent", self._context, event)

    def join_all_streams(self, event: Any) -> None:
        """The current stream goes on when all are done with what they have been given."""
        self._call("cuCtxRecordEvent", self._context, event)
        self._call("cuStreamWaitEvent", self._stream(), event, 0)

    @cached_property
    def _spin(self) -> Any:
        source = np.frombuffer(SPIN + b"\0", np.uint8)
        module = self._call("cuModuleLoadData", source.ctypes.data)
        return self._call("cuModuleGetFunction", module, b"spin")

    def spin(self, seconds: float) -> None:
        nanoseconds = np.array([round(seconds * 1e9)], np.uint64)
        arguments = np.array([nanoseconds.ctypes.data], np.uint64)
        one_thread = (1, 1, 1, 1, 1, 1)
        self._call(
            "cuLaunchKernel", self._spin, *one_thread, 0, self._stream(), arguments.ctypes.data, 0
        )

    @cached_property
    def _flush_buffer(self) -> Any:
        attribute = _driver().CUdevice_attribute.CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE
        cache_bytes = _call("cuDeviceGetAttribute", attribute, _call("cuDeviceGet", self.index))
        size = max(4 * cache_bytes, _LEAST_FLUSH_BYTES)
        buffer, self.own_bytes = self._call("cuMemAlloc", size), size
        return buffer

    def flush_cache(self) -> None:
        """Push everything out of the L2 cache, by writing several times its size."""
        buffer = self._flush_buffer
        self._call("cuMemsetD8Async", buffer, 0, self.own_bytes, self._stream())
