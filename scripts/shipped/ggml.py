"""ggml's operations on the CPU, as llama.cpp runs them."""

from functools import partial

import numpy as np
import torch

from scripts.shipped import Fault, Operation, entry
from scripts.shipped import operations as ops
from scripts.shipped.ggml_binding import BLOCK, run
from scripts.shipped.operations import EPS, ROPE_BASE, by_rows, normal

NEOX = 2  # the rope that pairs i with i + head_size / 2
ASCENDING = 0


def unary(operation, *settings, **options):
    return lambda x: run(operation, x, *settings, shape=x.shape, **options)


def swiglu(gate, up):
    return run("swiglu_split", gate, up, shape=gate.shape)


def rope(x, positions):
    no_yarn = 1.0, 0.0, 1.0, 0.0, 0.0
    settings = None, x.shape[-1], NEOX, 0, ROPE_BASE, *no_yarn
    return run("rope_ext", x, positions, *settings, shape=x.shape)


def mul_mat(x, weight, quantised=None):
    return run("mul_mat", weight, x, shape=(len(x), len(weight)), quantised=quantised)


def quantised_mul_mat(bits, x, levels, scales):
    """A block is its float16 scale and then its levels. In 4 bits, i and i + 16 share a byte."""
    if bits == 4:
        low, high = (levels + 8).view(torch.uint8).chunk(2, -1)
        levels = low | high << 4
    blocks = torch.cat([scales.contiguous().view(torch.uint8), levels.view(torch.uint8)], -1)
    return mul_mat(x, blocks.flatten(1), f"q{bits}_0")


def flash_attention(q, k, v):
    scale, shape = q.shape[-1] ** -0.5, q.transpose(1, 2).shape
    return run("flash_attn_ext", q, k, v, None, scale, 0.0, 0.0, shape=shape).transpose(1, 2)


def rope_inputs(rng, tokens, heads, head_size):
    positions = torch.from_numpy(rng.integers(0, 4096, tokens, dtype=np.int32))
    return {"x": normal(rng, tokens, heads, head_size), "positions": positions}


def plain_rope(x, positions):
    angles = ops.angles(positions, x.shape[-1])[:, None]
    return ops.rotated(x, angles.cos(), angles.sin())


def quantised_linear(bits):
    def inputs(rng, m, k, n):
        x, weight = ops.LINEAR.inputs(rng, m, k, n).values()
        blocks = weight.view(n, -1, BLOCK)
        scales = blocks.abs().amax(-1, keepdim=True) / (2 ** (bits - 1) - 1)
        return {"x": x, "levels": (blocks / scales).round().to(torch.int8), "scales": scales}

    operation = Operation(
        inputs,
        lambda x, levels, scales: x @ (levels * scales).flatten(1).T,
        ops.LINEAR.shape,
        ops.LINEAR.axes | {"k": range(BLOCK, 4097, BLOCK)},
        # ggml rounds `x` to 8 bits too, so as to multiply whole numbers.
        {"input_dtypes": {"scales": "float16"}, "arithmetic": "int8"},
    )
    return operation, partial(quantised_mul_mat, bits)


def mean_of_4096_ones(kernel):
    ones = torch.ones(1, 1, 4096, 64, dtype=torch.float16)
    return kernel(torch.zeros(1, 1, 1, 64), ones, ones)[0, 0, 0, 0], 1


NARROW_SUM = Fault(
    "The values are summed in float16. Take even attention over 4,096 values that are all 1.",
    mean_of_4096_ones,
)
ROPE = Operation(
    rope_inputs,
    plain_rope,
    {"tokens": 16, "heads": 4, "head_size": 128},
    {"tokens": range(1, 65), "heads": range(1, 9), "head_size": range(2, 257, 2)},
)
ARGSORT = by_rows(lambda x: x.argsort())


def through_float16(name, operation, kernel, *stored, fault=None):
    """Its arrays are float32 but for those `stored` in float16, to which it rounds the others."""
    dtypes = dict.fromkeys(stored, "float16")
    return entry(name, operation, kernel, fault=fault, arithmetic="float16", input_dtypes=dtypes)


ENTRIES = [
    entry("ggml soft_max", ops.SOFTMAX, unary("soft_max")),
    entry("ggml rms_norm", by_rows(lambda x: ops.unit_rms(x)), unary("rms_norm", EPS)),
    entry("ggml norm", by_rows(lambda x: ops.standardised(x)), unary("norm", EPS)),
    through_float16("ggml gelu", ops.GELU_TANH, unary("gelu")),
    entry("ggml silu", ops.SILU, unary("silu")),
    entry("ggml swiglu", ops.SWIGLU, swiglu),
    entry("ggml rope", ROPE, rope),
    entry("ggml argsort", ARGSORT, unary("argsort", ASCENDING, dtype=np.int32)),
    entry("ggml mul_mat_f32", ops.LINEAR, mul_mat),
    through_float16("ggml mul_mat_f16", ops.LINEAR, mul_mat, "weight"),
    entry("ggml mul_mat_q8_0", *quantised_linear(8)),
    entry("ggml mul_mat_q4_0", *quantised_linear(4)),
    through_float16(
        "ggml flash_attn_ext",
        ops.ATTENTION.over({}, keys=range(1, 4097)),
        flash_attention,
        "k",
        "v",
        fault=NARROW_SUM,
    ),
]
