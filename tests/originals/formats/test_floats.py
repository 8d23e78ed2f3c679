"""FP8 and MXFP4, against the dequantising that transformers ships."""

import ml_dtypes
import numpy as np
import pytest
import torch
from transformers.integrations.finegrained_fp8 import Fp8Dequantize
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from perfpar.errors import Skip
from perfpar.originals.formats.stored import Encoding
from tests.originals.formats.checkpoints import assert_reads_as, opened

FP8 = {"quant_method": "fp8", "weight_block_size": [8, 16]}


def drawn(shape, dtype):
    return np.random.default_rng(0).uniform(-100, 100, shape).astype(dtype)


def by_transformers(levels, scales):
    levels, scales = torch.tensor(levels.astype(np.float32)), torch.tensor(scales)
    return Fp8Dequantize(None)._dequantize_one(levels, scales, torch.float32).numpy()


@pytest.mark.parametrize(
    ("name", "shape", "scale", "grid", "group"),
    [
        ("a.weight", (24, 32), "_scale_inv", (3, 2), 16),
        ("a.weight", (24, 32), "_scale", (24, 1), None),
        ("a.weight", (24, 32), "_scale", (), None),
        ("experts.down_proj", (3, 24, 32), "_scale_inv", (3, 3, 2), 16),
        ("experts.down_proj", (3, 24, 32), "_scale_inv", (3, 1, 1), None),
    ],
)
def test_fp8_weights_are_those_of_transformers(tmp_path, name, shape, scale, grid, group):
    levels, scales = drawn(shape, ml_dtypes.float8_e4m3fn), drawn(grid, np.float32)
    tensors = {name: levels, name + scale: scales, "a.activation_scale": np.float32(1)}
    checkpoint = opened(tmp_path, tensors | {"norm": drawn(2, ml_dtypes.bfloat16)}, FP8)
    assert (set(checkpoint.tensors), checkpoint.arithmetic) == ({name, "norm"}, "bfloat16")
    assert checkpoint.tensors[name].encoding == Encoding("FP8", 8, group, is_float=True)
    assert_reads_as(checkpoint.tensors[name], by_transformers(levels, scales))


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.float8_e8m0fnu])
def test_last_blocks_may_be_short_and_scales_may_be_exponents(tmp_path, dtype):
    levels = drawn((2, 24, 32), ml_dtypes.float8_e4m3fn)
    exponents = np.arange(120, 132, dtype=np.uint8).reshape(2, 3, 2)
    tensors = {"a": levels[:, :19, :21], "a_scale_inv": exponents.view(dtype)}
    expected = by_transformers(levels, exponents)[:, :19, :21]
    assert_reads_as(opened(tmp_path, tensors, FP8).tensors["a"], expected)


def test_mxfp4_experts_are_those_of_transformers(tmp_path):
    random = np.random.default_rng(0)
    blocks = random.integers(256, size=(3, 10, 2, 16), dtype=np.uint8)
    scales = random.integers(110, 135, size=(3, 10, 2), dtype=np.uint8)
    tensors = {"down_proj_blocks": blocks, "down_proj_scales": scales}
    tensor = opened(tmp_path, tensors, {"quant_method": "mxfp4"}).tensors["down_proj"]
    expected = convert_moe_packed_tensors(*map(torch.tensor, (blocks, scales)), dtype=torch.float32)
    assert tensor.encoding == Encoding("MXFP4", 4, 32, is_float=True)
    assert_reads_as(tensor, expected.numpy())


@pytest.mark.parametrize(
    ("method", "shapes", "message"),
    [
        ("fp8", {"a.weight": (24, 32)}, "it lacks 'a.weight_scale_inv'"),
        ("fp8", {"a.weight": (24, 32), "a.weight_scale_inv": (2, 3)}, r"in blocks of \[8, 16\]"),
        ("mxfp4", {"up_proj_blocks": (1, 2, 3, 16)}, "it lacks 'up_proj_scales'"),
        ("mxfp4", {"up_proj_scales": (1, 2, 3)}, "not part of a whole quantised matrix"),
        ("mxfp4", {"up_proj_blocks": (1, 2, 3, 16), "up_proj_scales": (1, 3, 2)}, "has the shape"),
    ],
)
def test_scales_that_are_missing_or_do_not_fit_are_refused(tmp_path, method, shapes, message):
    tensors = {
        name: np.ones(shape, ml_dtypes.float8_e4m3fn if name == "a.weight" else np.uint8)
        for name, shape in shapes.items()
    }
    with pytest.raises(Skip, match=message):
        opened(tmp_path, tensors, FP8 | {"quant_method": method})
