"""Enough of ggml 0.12, through ctypes, to run one operation on one CPU thread."""

import ctypes
import os
import sys
from ctypes import c_bool, c_float, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import torch

TYPES = {"float32": 0, "float16": 1, "q4_0": 2, "q8_0": 8, "int32": 26}  # enum ggml_type
BLOCK = 32  # weights that share a scale
_BLOCK_BYTES = {"q4_0": 2 + BLOCK // 2, "q8_0": 2 + BLOCK}
_SPARE_BYTES = 1 << 22  # for the graph and the tensors' headers

_path = Path(os.environ.get("LLAMA_PREFIX", ""), "lib", "libggml-cpu.so").absolute()
if not _path.exists():
    sys.exit("ggml is not installed: set LLAMA_PREFIX to a conda environment that has llama.cpp")
_library = ctypes.CDLL(str(_path))


class _InitParams(ctypes.Structure):
    _fields_ = (("mem_size", c_size_t), ("mem_buffer", c_void_p), ("no_alloc", c_bool))


def _call(name, *arguments, returns=c_void_p):
    function = getattr(_library, f"ggml_{name}")
    function.restype = returns
    result = function(*(c_float(each) if isinstance(each, float) else each for each in arguments))
    return c_void_p(result) if returns is c_void_p else result


def _tensor(context, array, kind):
    sizes = list(array.shape[::-1])  # ggml counts from the innermost axis
    if kind in _BLOCK_BYTES:
        sizes[0] = sizes[0] // _BLOCK_BYTES[kind] * BLOCK

    tensor = _call("new_tensor", context, TYPES[kind], len(sizes), (c_int64 * len(sizes))(*sizes))
    ctypes.memmove(_call("get_data", tensor), array.ctypes.data, array.nbytes)
    return tensor


def run(operation, *arguments, shape, dtype=np.float32, quantised=None):
    """`ggml_<operation>(context, *arguments)`. A tensor of bytes holds blocks of `quantised`."""
    output = np.empty(shape, dtype)
    held = output.nbytes + sum(each.nbytes for each in arguments if torch.is_tensor(each))
    context = _call("init", _InitParams(4 * held + _SPARE_BYTES, None, False))

    def converted(argument):
        if not torch.is_tensor(argument):
            return argument
        array = argument.contiguous().numpy()
        return _tensor(context, array, quantised if array.dtype == np.uint8 else array.dtype.name)

    try:
        result = _call(operation, context, *map(converted, arguments))
        graph = _call("new_graph", context)
        _call("build_forward_expand", graph, result, returns=None)
        if status := _call("graph_compute_with_ctx", context, graph, 1, returns=c_int):
            raise RuntimeError(f"ggml_{operation} ended with status {status}")
        assert _call("nbytes", result, returns=c_size_t) == output.nbytes
        ctypes.memmove(output.ctypes.data, _call("get_data", result), output.nbytes)
    finally:
        _call("free", context, returns=None)
    return torch.from_numpy(output)
