"""FP8 weights, with a scale for each block, row or matrix."""

from perfpar.core.precision import FLOAT8
from perfpar.originals.formats import packing
from perfpar.originals.formats.packing import Raws, Settings
from perfpar.originals.formats.stored import Encoding, StoredTensor


def read_fp8(raws: Raws, settings: Settings) -> dict[str, StoredTensor]:
    height, width = settings.get("weight_block_size") or (128, 128)
    tensors = {}
    for name in [name for name, raw in raws.items() if raw.dtype.name in FLOAT8]:
        levels = raws.pop(name)
        # Whichever its name, a scale multiplies.
        scale = f"{name}_scale" if f"{name}_scale" in raws else f"{name}_scale_inv"
        tensors[name] = packing.dequantised(
            levels.shape,
            Encoding("FP8", 8, is_float=True),
            packing.rows_of(levels),
            packing.take_grid(raws, scale, levels.shape, (height, width)),
        )
    return tensors
