"""The tensors of a GGUF file, which the `gguf` package dequantises as they are read."""

import math
import re
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import BLOCK
from perfpar.errors import Cause
from perfpar.originals.formats.gguf.header import Header
from perfpar.originals.formats.raw import RawTensor
from perfpar.originals.formats.stored import Encoding, Shape, StoredTensor
from perfpar.system.files import reading
from perfpar.system.tensor_files import dtype_named

_FLOATS = {"F64": "float64", "F32": "float32", "F16": "float16", "BF16": "bfloat16"}
# Blocks that are cut into groups, each with a scale. Any other has one scale.
_GROUPS = {
    **dict.fromkeys(["Q2_K", "Q3_K", "Q6_K", "IQ1_M", "IQ2_XS", "IQ2_S", "NVFP4"], 16),
    **dict.fromkeys(["Q4_K", "Q5_K", "IQ1_S", "IQ2_XXS", "IQ3_XXS", "IQ3_S", "IQ4_XS"], 32),
}
_SUPER_BLOCK = 256  # types with such blocks are multiplied by Q8_K activations
_AT_ONCE = 1 << 17  # values: enough to hide NumPy's overheads, with temporaries that stay cached


def _quantised(blocks: RawTensor, shape: Shape, codec: Any) -> StoredTensor:
    name, block = codec.qtype.name, codec.block_size
    per_row, step = shape[-1] // block, _AT_ONCE // block

    def read(start: int, stop: int) -> Array:
        # `gguf.dequantize` takes 16 rows at a time however short they are, and copies them twice.
        codec.init_grid()
        packed = blocks[start * per_row : stop * per_row]
        values = np.empty((len(packed), block), np.float32)
        for at in range(0, len(packed), step):
            values[at : at + step] = codec.dequantize_blocks(packed[at : at + step])
        return values.reshape(-1, shape[-1])

    encoding = Encoding(
        name,
        bits=int(re.findall(r"\d", name)[0]),
        group=_GROUPS.get(name, block),
        is_float="FP" in name,
        input_block=block if block == _SUPER_BLOCK else BLOCK,
    )
    return StoredTensor(shape, encoding, read)


def stored_tensors(header: Header) -> dict[str, StoredTensor]:
    import gguf

    types = {each.value: each.name for each in gguf.GGMLQuantizationType}
    tensors = {}
    with reading(header.path, Cause.MODEL_FILES):
        size = header.path.stat().st_size
        for name, place in header.placements.items():
            kind, shape = types.get(place.ggml_type, f"number {place.ggml_type}"), place.shape
            if kind in _FLOATS:
                raw = RawTensor(header.path, place.offset, dtype_named(_FLOATS[kind]), shape)
                tensors[name] = raw.plain()
            elif codec := getattr(gguf.quants, kind, None):
                if not shape or shape[-1] % codec.block_size:
                    raise ValueError(f"the rows of {name} are not whole blocks of {kind}")
                blocks = (math.prod(shape) // codec.block_size, codec.type_size)
                raw = RawTensor(header.path, place.offset, np.dtype(np.uint8), blocks)
                tensors[name] = _quantised(raw, shape, codec)
            else:
                raise ValueError(f"{name} has the type {kind}, which cannot be dequantised")
            if raw.offset + math.prod(raw.shape) * raw.dtype.itemsize > size:
                raise ValueError(f"it is cut off: {name} does not end within its {size:,} bytes")
    return tensors
