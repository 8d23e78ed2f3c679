"""MXFP4, as gpt-oss stores its experts: blocks of 32 levels in E2M1, each with a power of two."""

from dataclasses import replace

from perfpar.originals.formats import packing
from perfpar.originals.formats.packing import Grid, Raws, Settings, take
from perfpar.originals.formats.raw import E8M0
from perfpar.originals.formats.stored import Encoding, StoredTensor


def read_mxfp4(raws: Raws, settings: Settings) -> dict[str, StoredTensor]:
    tensors = {}
    for name in packing.stems(raws, "_blocks"):
        scales = take(raws, f"{name}_scales", "uint8", E8M0.name)  # [experts, outputs, blocks]
        blocks = take(raws, f"{name}_blocks", "uint8", shape=(*scales.shape, 16))
        *rows, count = scales.shape
        tensors[name] = packing.dequantised(
            (*rows, count * 32),
            Encoding("MXFP4", 4, is_float=True),
            packing.fp4_levels(blocks.reshaped(*rows, count * 16)),
            Grid(packing.rows_of(replace(scales, dtype=E8M0)), 32),
        ).transposed()
    return tensors
