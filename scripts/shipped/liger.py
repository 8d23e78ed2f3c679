"""Liger's Triton kernels with their gradients, on the CPU under Triton's interpreter.

The interpreter is slow, so the sizes are few. It is no guide to bfloat16, which is left out.
"""

import math
import os
import warnings
from functools import partial

os.environ["TRITON_INTERPRET"] = "1"  # read as each kernel is defined

import torch
import torch.distributed.tensor  # Liger uses it without importing it
import triton
import triton.language as tl
from liger_kernel import ops as liger
from triton.runtime import interpreter

from scripts.shipped import Fault, Operation, entry
from scripts.shipped import operations as ops
from scripts.shipped.operations import EPS, GROUPS, by_rows, normal

# NumPy warns of the infinities in masked lanes, which a GPU passes over in silence.
warnings.filterwarnings("ignore", category=RuntimeWarning, module="triton")


@triton.jit
def rsqrt(x):
    return tl.rsqrt(x)


@triton.jit
def tanh(x):
    return (2 * tl.sigmoid(2 * x.to(tl.float64)) - 1).to(x.dtype)  # in float32 it would cancel


def as_compiled(argument, convert=interpreter._implicit_cvt):
    """The compiler makes a float argument a float32 scalar, and the interpreter does not."""
    return tl.full((), argument, tl.float32) if isinstance(argument, float) else convert(argument)


interpreter._implicit_cvt = as_compiled
# The interpreter has no libdevice.
for module in (liger.rms_norm, liger.layer_norm, liger.group_norm, liger.fused_add_rms_norm):
    module.rsqrt = rsqrt
liger.geglu.tanh = tanh


def on_copies(kernel):
    """For a kernel that by design writes over its inputs or its upstream gradients."""

    def spared(**given):
        outputs = kernel(*(tensor.clone() for tensor in given.values()))
        # A product's backward pass makes a new gradient, where a clone's hands on the same one.
        return tuple(each * 1 for each in outputs) if isinstance(outputs, tuple) else outputs * 1

    return spared


def rms_norm(x, weight):
    return liger.LigerRMSNormFunction.apply(x, weight, EPS, 0.0, "llama", False)


def add_rms_norm(x, skip, weight):
    return liger.LigerFusedAddRMSNormFunction.apply(x, skip, weight, EPS, 0.0, "llama", False)


def layer_norm(x, weight, bias):
    return liger.LigerLayerNormFunction.apply(x, weight, bias, EPS)


def group_norm(x, weight, bias):
    return liger.LigerGroupNormFunction.apply(x, weight, bias, len(weight), GROUPS, EPS)


def softmax(x):
    return liger.LigerSoftmaxFunction.apply(x)


def relu_squared(x):
    return liger.LigerReLUSquaredFunction.apply(x)


def cross_entropy(x, labels):
    return liger.LigerCrossEntropyFunction.apply(x, labels, None, -100, 0.0, 0.0, "none")[0]


def rope(q, k, cos, sin):
    return liger.LigerRopeFunction.apply(q, k, cos, sin, None, 1, q.shape[-1])


def rope_inputs(rng, heads, tokens, head_size):
    q, k = normal(rng, 2, 1, heads, tokens, head_size)
    angles = ops.angles(torch.from_numpy(rng.integers(0, 4096, tokens)), head_size)
    return {"q": q, "k": k, "cos": angles.cos(), "sin": angles.sin()}


def few(operation, sizes=(1, 37, 256, 1000, 4096)):
    return operation.over({"rows": 4, "size": 256}, rows=[1, 2, 4, 7], size=list(sizes))


def norm_of_an_offset_group(kernel):
    x = torch.tensor([[[1000, 1000, 1000.5]] * GROUPS])
    return kernel(x, torch.ones(GROUPS), torch.zeros(GROUPS))[0, 0, -1], math.sqrt(2)


def softmax_after_a_masked_tile(kernel):
    return kernel(torch.tensor([[-math.inf] * 65_536 + [0]]))[0, -1], 1


def loss_after_a_masked_tile(kernel):
    x = torch.tensor([[-math.inf] * 32_768 + [0, 0]])
    return kernel(x=x, labels=torch.tensor([32_768]))[0], math.log(2)


ONE_PASS = Fault(
    "The variance is taken in one pass. Take the last value of the norm of [1000, 1000, 1000.5].",
    norm_of_an_offset_group,
)
MASKED_TILE = Fault(
    "A first tile that is all -inf spoils the row. Take a 0 that follows 65,536 times -inf.",
    softmax_after_a_masked_tile,
)
MASKED_LOSS = Fault(
    "A first tile that is all -inf spoils the loss. Take [0, 0] after 32,768 times -inf.",
    loss_after_a_masked_tile,
)
VOCABULARIES = (1, 37, 256, 1000, 32_000, 50_257, 131_072)
GROUP_NORM = ops.GROUP_NORM.over(
    {"batch": 2, "channels": 4}, batch=[1, 2, 3], channels=[2, 4, 6], length=[2, 37, 256, 1000]
)
ADD_RMS_NORM = by_rows(
    lambda x, skip, weight: (ops.unit_rms(x + skip) * weight, x + skip), "x skip", "weight"
)
CROSS_ENTROPY = few(ops.CROSS_ENTROPY, VOCABULARIES)
GEGLU = by_rows(lambda gate, up: ops.gelu_tanh(gate) * up, "gate up")
ROPE = Operation(
    rope_inputs,
    lambda q, k, cos, sin: (ops.rotated(q, cos, sin), ops.rotated(k, cos, sin)),
    {"heads": 4, "tokens": 4, "head_size": 64},
    {"heads": [1, 3, 4], "tokens": [1, 4, 7], "head_size": [64, 80, 128]},
    {"domains": {"cos": "fixed", "sin": "fixed"}},
)
both = partial(entry, backward=True)

ENTRIES = [
    both("liger rms_norm", few(ops.RMS_NORM), rms_norm, "float16"),
    both("liger fused_add_rms_norm", few(ADD_RMS_NORM), add_rms_norm),
    both("liger layer_norm", few(ops.LAYER_NORM), layer_norm),
    both("liger group_norm", GROUP_NORM, group_norm, fault=ONE_PASS),
    both("liger softmax", few(ops.SOFTMAX, VOCABULARIES), softmax, fault=MASKED_TILE),
    both("liger cross_entropy", CROSS_ENTROPY, on_copies(cross_entropy), fault=MASKED_LOSS),
    both("liger swiglu", few(ops.SWIGLU), on_copies(liger.LigerSiLUMulFunction.apply), "float16"),
    both("liger geglu", few(GEGLU), on_copies(liger.LigerGELUMulFunction.apply)),
    both("liger relu_squared", few(by_rows(lambda x: x.relu().square())), relu_squared, "float16"),
    both("liger rope", ROPE, on_copies(rope)),
]
