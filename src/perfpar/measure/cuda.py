"""What NVIDIA's driver says about the first visible GPU, whichever library computes on it."""

import ctypes
import sys
from functools import cache


@cache
def _driver() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError as error:
        raise OSError("no NVIDIA driver is installed") from error


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        reason = ctypes.c_char_p(b"unknown error")
        _driver().cuGetErrorString(status, ctypes.byref(reason))
        raise OSError(f"the NVIDIA driver refused {function}: {(reason.value or b'').decode()}")


@cache
def _device() -> ctypes.c_int:
    device = ctypes.c_int()
    _call("cuInit", 0)
    _call("cuDeviceGet", ctypes.byref(device), 0)
    return device


@cache
def _primary_context() -> ctypes.c_void_p:
    """The context that torch, Triton and ONNX Runtime all share."""
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), _device())
    return context


def name() -> str:
    """The GPU's model. Raises OSError if there is none."""
    text = ctypes.create_string_buffer(256)
    _call("cuDeviceGetName", text, len(text), _device())
    return text.value.decode()


def free_memory() -> int:
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    _call("cuCtxSetCurrent", _primary_context())
    _call("cuMemGetInfo_v2", ctypes.byref(free), ctypes.byref(total))
    return free.value


def synchronize() -> None:
    """Wait for every stream."""
    _call("cuCtxSetCurrent", _primary_context())
    _call("cuCtxSynchronize")
