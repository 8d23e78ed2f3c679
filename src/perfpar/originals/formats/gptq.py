"""GPTQ, as AutoGPTQ and GPTQModel save it: transposed, with a word for several inputs."""

from collections.abc import Mapping

import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals.formats import packing
from perfpar.originals.formats.packing import Grid, Raws, Settings, parts, take
from perfpar.originals.formats.stored import Encoding, Shape, StoredTensor, Tensors


def _matrix(raws: Raws, layer: str, settings: Settings, is_v1: bool) -> StoredTensor:
    words = take(raws, f"{layer}.qweight", "int32")  # [inputs × bits / 32, outputs]
    zeros = take(raws, f"{layer}.qzeros", "int32")  # [groups, outputs × bits / 32]
    if any(len(each.shape) != 2 or 0 in each.shape for each in (words, zeros)):
        raise ValueError(f"{layer}.qweight or its qzeros is not a matrix")
    # A layer may have settings of its own, so they are taken from its shapes.
    rows, groups = words.shape[1], zeros.shape[0]
    bits = zeros.shape[1] * 32 // rows
    shown = f"the shapes of {layer} mean {bits} bits"
    if bits not in (2, 3, 4, 8):
        raise ValueError(f"{shown}, and only 2, 3, 4 and 8 are read")
    if bits != settings["bits"] and not settings.get("dynamic"):
        raise ValueError(f"{shown}, but its setting `bits` is {settings['bits']!r}")
    length, group = words.shape[0] * 32 // bits, settings.get("group_size", -1)
    if group < 1 or parts(length, group) != groups:
        group = parts(length, groups)
    scales = take(raws, f"{layer}.scales", shape=(groups, rows))
    if settings.get("desc_act") and groups > 1 and f"{layer}.g_idx" not in raws:
        raise KeyError(f"{layer}.g_idx")

    def zero_words(start: int, stop: int) -> Array:
        # Version 1 stores a zero point less 1. GPTQModel subtracts from whole words, so that a 0
        # borrows from its neighbour, except in 3 bits.
        ones = 0xFFFFFFFF // ((1 << bits) - 1) if is_v1 and bits != 3 else 0
        return zeros.columns(start, stop).view(np.uint32) + np.uint32(ones)

    points = packing.unpacked_down(zero_words, bits)
    return packing.dequantised(
        (rows, length),
        Encoding(f"GPTQ {bits}-bit", bits),
        lambda start, stop: packing.unpacked(words.columns(start, stop), bits),
        Grid(scales.columns, group),
        zeros=(lambda start, stop: (points(start, stop) + 1) & 7)
        if is_v1 and bits == 3
        else points,
        order=packing.take_order(raws, f"{layer}.g_idx", length, group),
    )


def read_gptq(raws: Raws, settings: Settings) -> dict[str, StoredTensor]:
    layout = settings.get("checkpoint_format") or settings.get("format") or "gptq"
    layout = "marlin" if settings.get("is_marlin_format") else layout.lower()
    if layout not in ("gptq", "gptq_v2"):
        raise ValueError(f"GPTQ in the layout {layout} is not read, only gptq and gptq_v2")
    if settings.get("rotation") or settings.get("adapter"):
        raise ValueError("GPTQ with a rotation or an adapter is not read")
    return {
        f"{layer}.weight": _matrix(raws, layer, settings, is_v1=layout == "gptq")
        for layer in packing.stems(raws, ".qweight")
    }


def without_idle_biases(tensors: Tensors, config: Settings, wanted: Mapping[str, Shape]) -> Tensors:
    """AutoGPTQ saves a bias of zeros for a layer that has none."""
    # Prefixes may still be renamed, and a tensor that is wanted must not be lost over that.
    endings = {tuple(name.split(".")[-3:]) for name in wanted}

    def is_idle(name: str) -> bool:
        is_spare = name.endswith(".bias") and tuple(name.split(".")[-3:]) not in endings
        return is_spare and not tensors[name].whole().any()

    return {name: tensor for name, tensor in tensors.items() if not is_idle(name)}
