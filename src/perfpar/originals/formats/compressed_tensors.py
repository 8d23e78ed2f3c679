"""compressed-tensors, which llm-compressor writes and vLLM loads."""

import re
from dataclasses import replace

from perfpar.core.arrays import Array
from perfpar.core.precision import BLOCK, FLOAT8
from perfpar.originals.formats import packing
from perfpar.originals.formats.packing import Raws, Rows, Settings, floats, parts, take, take_grid
from perfpar.originals.formats.stored import Encoding, Shape, StoredTensor

_KINDS = ("pack", "int", "float", "naive", "nvfp4-pack", "mxfp4-pack", "mxfp8")
_FORMATS = (*(f"{kind}-quantized" for kind in _KINDS), "mixed-precision", "dense")


def _scheme(layer: str, schemes: list[Settings]) -> Settings:
    """A target is a layer's name, a pattern or a class, and they count in that order."""
    targets = {target: scheme for scheme in schemes for target in scheme["targets"]}
    patterns = [x for x in sorted(targets) if x.startswith("re:") and re.match(x[3:], layer)]
    for target in (layer, *patterns, "Embedding" if "embed_" in layer else "Linear"):
        if target in targets:
            return targets[target]
    if len(schemes) != 1:
        raise ValueError(f"{layer} is quantised, but is the target of no config group")
    return schemes[0]


def _signed(levels: Rows, bits: int) -> Rows:
    """Integers are packed with half their range added, which uint8's wrapping takes off."""
    return lambda start, stop: (levels(start, stop) - (1 << bits - 1)).view("int8")


def _levels(raws: Raws, name: str, bits: int, is_float: bool) -> tuple[Shape, Rows]:
    if f"{name}_packed" not in raws:
        raws.pop(f"{name}_shape", None)
        levels = take(raws, name, *(FLOAT8 if is_float else ["int8"]))
        return levels.shape, packing.rows_of(levels)
    if is_float:
        if bits != 4:
            raise ValueError(f"packed floats of {bits} bits are not read")
        pairs = take(raws, f"{name}_packed", "uint8")
        return (*pairs.shape[:-1], pairs.shape[-1] * 2), packing.fp4_levels(pairs)
    *rows, length = map(int, raws.pop(f"{name}_shape")[:])
    words = take(raws, f"{name}_packed", "int32", shape=(*rows, parts(length * bits, 32)))
    return (*rows, length), _signed(packing.int_levels(words, bits, length), bits)


def _matrix(raws: Raws, name: str, scheme: Settings) -> StoredTensor:
    weights, inputs = scheme["weights"], scheme.get("input_activations") or {}
    bits, kind = weights["num_bits"], weights.get("type", "int")
    if kind not in ("int", "float"):
        raise ValueError(f"compressed-tensors' type {kind} is not read")
    shape, levels = _levels(raws, name, bits, kind == "float")
    length, group = shape[-1], weights.get("group_size") or -1
    height, width = weights.get("block_structure") or (1, group if group > 0 else length)
    scales = take_grid(raws, f"{name}_scale", shape, (height, width))
    if bits == 4 and kind == "float" and width == 16:  # NVFP4
        local, divisor = scales.read, floats(raws.pop(f"{name}_global_scale").reshaped(1)[:])

        def divided(start: int, stop: int) -> Array:
            return floats(local(start, stop)) / divisor

        scales = replace(scales, read=divided)

    zeros, point = None, f"{name}_zero_point"
    if point in raws and raws[point].dtype == "int32":
        packed = (parts(shape[0] * bits, 32), parts(length, scales.width))
        words = packing.rows_of(take(raws, point, shape=packed))
        zeros = _signed(packing.unpacked_down(words, bits), bits)
    elif point in raws or not weights.get("symmetric", True):
        zeros = take_grid(raws, point, shape, (height, width)).read

    if weights.get("actorder") in (True, "group", "dynamic") and f"{name}_g_idx" not in raws:
        raise KeyError(f"{name}_g_idx")
    order = packing.take_order(raws, f"{name}_g_idx", length, scales.width)
    is_int8 = (inputs.get("type", "int"), inputs.get("num_bits")) == ("int", 8)
    encoding = Encoding(
        f"compressed-tensors {'FP' if kind == 'float' else 'INT'}{bits}",
        bits,
        is_float=kind == "float",
        input_block=length if is_int8 and inputs.get("strategy") in ("token", "tensor") else BLOCK,
    )
    return packing.dequantised(shape, encoding, levels, scales, zeros=zeros, order=order)


def read_compressed_tensors(raws: Raws, settings: Settings) -> dict[str, StoredTensor]:
    schemes = [x for x in (settings.get("config_groups") or {}).values() if x.get("weights")]
    for each in (settings, settings.get("sparsity_config") or {}, *schemes):
        if (layout := each.get("format") or "dense") not in _FORMATS:
            raise ValueError(f"compressed-tensors' format {layout} is not read")
    if settings.get("transform_config"):
        raise ValueError("compressed-tensors with a transform_config, or rotations, is not read")
    layers = [
        name.rpartition(".")[0]
        for name, raw in raws.items()
        if name.endswith(".weight_packed")
        or (name.endswith(".weight") and raw.dtype.name in ("int8", *FLOAT8))
    ]
    return {f"{x}.weight": _matrix(raws, f"{x}.weight", _scheme(x, schemes)) for x in layers}
