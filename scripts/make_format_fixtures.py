"""Has the makers' own code pack small seeded matrices, for tests/originals/formats/fixtures.

A file holds one layer, `a`. Its metadata has the settings, and a digest of what the makers' code
dequantises from it in float32. Their packages are too heavy for CI, so install them apart:

    pip install --no-deps --target /tmp/makers auto-gptq==0.7.1 autoawq==0.2.9 \\
        compressed-tensors==0.21.0 loguru
    PYTHONPATH=/tmp/makers python scripts/make_format_fixtures.py

Later releases of compressed-tensors have no `g_idx`, so that one file needs an older one:

    pip install --no-deps --target /tmp/older compressed-tensors==0.12.2 frozendict loguru
    PYTHONPATH=/tmp/older python scripts/make_format_fixtures.py --older
"""

import hashlib
import importlib.util
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file

FOLDER = Path(__file__).parent.parent / "tests/originals/formats/fixtures"
ROWS, LENGTH = 64, 96


def write(name, tensors, settings, expected):
    assert expected.dtype == torch.float32
    values = (expected + 0.0).contiguous().numpy()  # with no negative zeros
    facts = {"settings": settings, "shape": values.shape}
    facts["sha256"] = hashlib.sha256(values.tobytes()).hexdigest()
    tensors = {f"a.{key}": x.detach().contiguous() for key, x in tensors.items() if x is not None}
    save_file(tensors, FOLDER / f"{name}.safetensors", {"facts": json.dumps(facts)})


def without_its_start(package):
    """Its `__init__` imports every model that it supports, from a transformers of its own day."""
    sys.modules[package] = importlib.util.module_from_spec(importlib.util.find_spec(package))


def layer_on_a_grid(bits, groups, lowest_zero):
    """`groups` names each column's."""
    shape = (ROWS, int(groups.max()) + 1)
    scales = (torch.rand(shape) / 50 + 0.01).half().float()
    zeros = torch.randint(lowest_zero, 2**bits, shape).float()
    linear = torch.nn.Linear(LENGTH, ROWS, bias=False)
    levels = torch.randint(2**bits, (ROWS, LENGTH))
    linear.weight.data = (levels - zeros[:, groups]) * scales[:, groups]
    return linear, scales, zeros


def gptq(bits, group, is_shuffled):
    from auto_gptq.nn_modules.qlinear.qlinear_cuda import QuantLinear

    layer = QuantLinear(bits, group, LENGTH, ROWS, bias=False, weight_dtype=torch.float32)
    groups = layer.g_idx[torch.randperm(LENGTH)] if is_shuffled else layer.g_idx
    layer.pack(*layer_on_a_grid(bits, groups, lowest_zero=1), groups)  # it cannot pack a 0
    tensors = layer.state_dict() | {"scales": layer.scales.half()}
    settings = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": is_shuffled}
    name = f"gptq-{bits}bit-{'rows' if group < 0 else group}{'-act-order' * is_shuffled}"
    write(name, tensors, settings, layer(torch.eye(LENGTH)).T)


def awq(group):
    from awq.modules.linear.gemm import WQLinear_GEMM
    from awq.utils.packing_utils import dequantize_gemm

    linear, scales, zeros = layer_on_a_grid(4, torch.arange(LENGTH) // group, lowest_zero=0)
    layer = WQLinear_GEMM.from_linear(linear, 4, group, scales=scales.T, zeros=zeros.T)
    expected = dequantize_gemm(layer.qweight, layer.qzeros, layer.scales.float(), 4, group)
    settings = {"quant_method": "awq", "bits": 4, "group_size": group, "version": "gemm"}
    write(f"awq-{group}", layer.state_dict(), settings, expected.T)


def compressed_settings(layout, scheme):
    groups = {"group_0": json.loads(scheme.model_dump_json())}
    return {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups}


def compressed(name, layout, grid, **weights):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme, dequantize

    args = QuantizationArgs(**weights)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    maker = BaseCompressor.get_value_from_registry(f"{layout}-quantized")
    half = 2 ** (args.num_bits - 1)
    scales = ((torch.rand(grid) + 1.5) / half).bfloat16()
    state = {"weight": torch.randn(40, LENGTH), "weight_scale": scales}
    if layout.startswith("mx"):
        state["weight_scale"] = 2.0 ** torch.randint(-4, 0, grid)
    if layout.startswith("nv"):
        state["weight_scale"] = (scales * 300).to(torch.float8_e4m3fn).float()
        state["weight_global_scale"] = torch.tensor([300.0])
    if not args.symmetric:
        state["weight_zero_point"] = torch.randint(-half, half, grid, dtype=torch.int8)
    tensors = maker.compress(state, scheme)
    if layout.startswith("nv"):  # its `decompress` would round to bfloat16
        from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

        levels = unpack_fp4_from_uint8(tensors["weight_packed"], 40, LENGTH).float()
        scales, divisor = tensors["weight_scale"].float(), tensors["weight_global_scale"]
        expected = dequantize(levels, scales, args=args, global_scale=divisor)
    else:
        wide = {key: x.float() for key, x in tensors.items() if x.dtype == torch.bfloat16}
        expected = maker.decompress(tensors | wide, scheme)["weight"].float()
    settings = compressed_settings(f"{layout}-quantized", scheme)
    write(f"compressed-{name}", tensors, settings, expected)


def compressed_in_act_order():
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    args = QuantizationArgs(num_bits=4, group_size=32, actorder="group")
    tensors = {
        "weight_scale": (torch.rand(40, 3) / 8 + 0.2).half(),
        "weight_g_idx": (torch.randperm(LENGTH) // 32).int(),
    }
    maker, scales = PackedQuantizationCompressor(), tensors["weight_scale"].float()
    tensors |= maker.compress_weight(
        torch.randn(40, LENGTH), scales, args, g_idx=tensors["weight_g_idx"]
    )
    expected = maker.decompress_weight(tensors | {"weight_scale": scales}, args)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    write("compressed-act-order", tensors, compressed_settings("pack-quantized", scheme), expected)


def main():
    torch.manual_seed(0)
    FOLDER.mkdir(exist_ok=True)
    if "--older" in sys.argv:
        compressed_in_act_order()
        return
    without_its_start("auto_gptq")
    without_its_start("awq")
    for bits in (2, 3, 4, 8):
        gptq(bits, 32, is_shuffled=bits in (3, 4))
    gptq(4, -1, is_shuffled=False)
    gptq(4, 64, is_shuffled=False)  # the last group is short
    awq(32)
    compressed("int4", "pack", (40, 3), num_bits=4, group_size=32)
    compressed("int4-zeros", "pack", (40, 3), num_bits=4, group_size=32, symmetric=False)
    compressed("int3-zeros", "pack", (40, 1), num_bits=3, strategy="channel", symmetric=False)
    compressed("int8-packed", "pack", (40, 1), num_bits=8, strategy="channel")
    compressed("int8-channel", "int", (40, 1), num_bits=8, strategy="channel")
    compressed("int8-zeros", "naive", (40, 3), num_bits=8, group_size=32, symmetric=False)
    fp8 = {"num_bits": 8, "type": "float"}
    compressed("fp8-tensor", "float", (1,), **fp8, strategy="tensor")
    compressed("fp8-block", "float", (3, 2), **fp8, strategy="block", block_structure=[16, 64])
    compressed("mxfp8", "mxfp8", (40, 3), **fp8, group_size=32, scale_dtype=torch.uint8)
    fp4 = {"num_bits": 4, "type": "float"}
    compressed("mxfp4", "mxfp4-pack", (40, 3), **fp4, group_size=32, scale_dtype=torch.uint8)
    compressed("nvfp4", "nvfp4-pack", (40, 6), **fp4, group_size=16, strategy="tensor_group")


if __name__ == "__main__":
    main()
