"""AWQ, as AutoAWQ saves it for its GEMM kernel: transposed, with a word for eight outputs."""

import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals.formats import packing
from perfpar.originals.formats.packing import Grid, Raws, Rows, Settings, parts, take
from perfpar.originals.formats.raw import RawTensor
from perfpar.originals.formats.stored import Encoding, StoredTensor

# A word holds its four even outputs, and then the odd ones.
_SHIFTS = np.array([4 * (n // 2) + 16 * (n % 2) for n in range(8)], np.int32)


def _levels(words: RawTensor) -> Rows:
    def read(start: int, stop: int) -> Array:
        levels = words.columns(start // 8, parts(stop, 8))[:, None] >> _SHIFTS[:, None]
        levels &= 15
        return levels.reshape(-1, words.shape[0])[start % 8 :][: stop - start]

    return read


def _matrix(raws: Raws, layer: str, group: int) -> StoredTensor:
    words = take(raws, f"{layer}.qweight", "int32")
    length, rows = words.shape[0], words.shape[-1] * 8
    group = group if group > 0 else length
    if length % group:
        raise ValueError(f"{layer}.qweight has {length} inputs, which make no groups of {group}")
    scales = take(raws, f"{layer}.scales", shape=(length // group, rows))
    zeros = take(raws, f"{layer}.qzeros", "int32", shape=(length // group, rows // 8))
    return packing.dequantised(
        (rows, length),
        Encoding("AWQ 4-bit", 4),
        _levels(words),
        Grid(scales.columns, group),
        zeros=_levels(zeros),
    )


def read_awq(raws: Raws, settings: Settings) -> dict[str, StoredTensor]:
    layouts = {
        str(settings.get(key) or "gemm") for key in ("version", "format", "checkpoint_format")
    }
    layouts |= {"llm-awq"} & {settings.get("backend")}
    if others := {each.lower() for each in layouts} - {"gemm"}:
        raise ValueError(f"AWQ in the layout {min(others)} is not read, only gemm")
    if (bits := settings.get("bits", 4)) != 4:
        raise ValueError(f"AWQ in {bits} bits is not read, only in 4")
    return {
        f"{layer}.weight": _matrix(raws, layer, settings.get("group_size", 128))
        for layer in packing.stems(raws, ".qweight")
    }
