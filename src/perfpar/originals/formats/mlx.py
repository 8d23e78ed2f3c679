"""MLX's quantised matrices: `weight` in 32-bit words, beside `scales` and perhaps `biases`."""

from dataclasses import replace

from perfpar.originals.formats import packing
from perfpar.originals.formats.packing import E4M3, Grid, Raws, Settings, rows_of, take
from perfpar.originals.formats.raw import E8M0
from perfpar.originals.formats.stored import Encoding, StoredTensor

_FLOAT_MODES = {"mxfp4": E8M0, "mxfp8": E8M0, "nvfp4": E4M3}  # and the type of their scales


def _matrix(raws: Raws, layer: str, settings: Settings) -> StoredTensor:
    bits, group, mode = settings["bits"], settings["group_size"], settings.get("mode", "affine")
    if mode not in ("affine", *_FLOAT_MODES) or bits not in (2, 3, 4, 5, 6, 8):
        raise ValueError(f"MLX's mode {mode} in {bits} bits is not read")
    words = take(raws, f"{layer}.weight", "uint32")
    shape = (*words.shape[:-1], words.shape[-1] * 32 // bits)
    groups = (*shape[:-1], packing.parts(shape[-1], group))
    if mode == "affine":
        scales = take(raws, f"{layer}.scales", "float32", "float16", "bfloat16", shape=groups)
        return packing.dequantised(
            shape,
            Encoding(f"MLX {bits}-bit", bits),
            packing.int_levels(words, bits, shape[-1]),
            Grid(rows_of(scales), group),
            biases=rows_of(take(raws, f"{layer}.biases", shape=groups)),
        )
    scales = replace(take(raws, f"{layer}.scales", "uint8", shape=groups), dtype=_FLOAT_MODES[mode])
    return packing.dequantised(
        shape,
        Encoding(f"MLX {mode}", bits, is_float=True),
        rows_of(replace(words, dtype=E4M3, shape=shape))
        if bits == 8
        else packing.fp4_levels(words),
        Grid(rows_of(scales), group),
    )


def read_mlx(raws: Raws, settings: Settings) -> dict[str, StoredTensor]:
    tensors = {}
    for layer in packing.stems(raws, ".scales"):
        own = settings.get(layer)
        tensors[f"{layer}.weight"] = _matrix(
            raws, layer, own if isinstance(own, dict) else settings
        )
    return tensors
