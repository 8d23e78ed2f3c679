"""torch's operations on the CPU, with their gradients."""

import math
from functools import partial

import torch
from torch.nn import functional

from scripts.shipped import Fault, Operation, entry
from scripts.shipped import operations as ops
from scripts.shipped.operations import EPS, GROUPS, by_rows, normal

torch.set_num_threads(1)  # threads share out the sums, so their number changes the answers


def layer_norm(x, weight, bias):
    return functional.layer_norm(x, x.shape[-1:], weight, bias, EPS)


def rms_norm(x, weight):
    return functional.rms_norm(x, x.shape[-1:], weight, EPS)


def group_norm(x, weight, bias):
    return functional.group_norm(x, GROUPS, weight, bias, EPS)


def batch_norm(x, weight, bias):
    return functional.batch_norm(x, None, None, weight, bias, training=True, eps=EPS)


def attention(q, k, v):
    return functional.scaled_dot_product_attention(q, k, v)


def cross_entropy(x, labels):
    return functional.cross_entropy(x, labels, reduction="none")


def convolution(function, dimensions, lengths):
    """Its reference is the library's function, since the formula is long."""

    def inputs(rng, channels, filters, length, width):
        window = (channels, *[width] * dimensions)
        weight = normal(rng, filters, *window, spread=math.prod(window) ** -0.5)
        return {"x": normal(rng, 2, channels, *[length] * dimensions), "weight": weight}

    def convolve(x, weight):
        return function(x, weight, padding=weight.shape[-1] // 2)

    shape = {"channels": 16, "filters": 16, "length": 16, "width": 3}
    axes = {"channels": range(1, 65), "filters": range(1, 65), "length": lengths}
    return Operation(inputs, convolve, shape, axes | {"width": [1, 3, 5]}), convolve


def table_and_ids(rng, tokens, vocabulary, size):
    ids = torch.from_numpy(rng.integers(0, vocabulary, tokens))
    return {"table": normal(rng, vocabulary, size), "ids": ids}


def bias_gradient_of_258_rows(kernel):
    x = torch.tensor([[-1, 1]] * 258, dtype=torch.bfloat16)
    weight, bias = (torch.ones_like(x[0], requires_grad=True) for _ in range(2))
    kernel(x, weight, bias).sum().backward()
    return bias.grad[0], 258


def gradient_of_two_large_scores(kernel):
    x = torch.full((1, 2), 2048, dtype=torch.float16, requires_grad=True)
    kernel(x).sum().backward()
    return x.grad[0, 0], 0.5


NARROW_LSE = Fault(
    "The gradient is exp(x - lse) with lse in float16. Take either of [2048, 2048].",
    gradient_of_two_large_scores,
)
NARROW_SUM = Fault(
    "The bias's gradient is summed in bfloat16. Over 258 rows of ones, it stops at 256.",
    bias_gradient_of_258_rows,
)
LAYER_NORM = ops.LAYER_NORM.over({}, rows=range(1, 1025))
EMBEDDING = Operation(
    table_and_ids,
    lambda table, ids: table[ids],
    {"tokens": 64, "vocabulary": 256, "size": 64},
    {"tokens": range(1, 513), "vocabulary": range(1, 1025), "size": range(1, 257)},
)
SOFTPLUS = by_rows(lambda x: torch.logaddexp(x, torch.zeros_like(x)))
MISH = by_rows(lambda x: x * SOFTPLUS.reference(x).tanh())
GLU = by_rows(lambda gate, up: up * gate.sigmoid(), "gate up")
VARIANCE = by_rows(lambda x: (x - x.mean(-1, keepdim=True)).square().mean(-1))
F16, BF16 = "float16", "bfloat16"
both = partial(entry, backward=True)

ENTRIES = [
    both("torch softmax", ops.SOFTMAX, lambda x: x.softmax(-1), BF16),
    both("torch log_softmax", ops.LOG_SOFTMAX, lambda x: x.log_softmax(-1)),
    both("torch logsumexp", by_rows(ops.logsumexp), lambda x: x.logsumexp(-1), F16, NARROW_LSE),
    both("torch cross_entropy", ops.CROSS_ENTROPY, cross_entropy),
    both("torch layer_norm", LAYER_NORM, layer_norm),
    both("torch layer_norm", LAYER_NORM, layer_norm, BF16, NARROW_SUM),
    both("torch rms_norm", ops.RMS_NORM, rms_norm, BF16),
    both("torch group_norm", ops.GROUP_NORM, group_norm),
    both("torch batch_norm", ops.by_channels(ops.batch_norm), batch_norm),
    both("torch var", VARIANCE, lambda x: x.var(-1, correction=0)),
    both("torch gelu", ops.GELU, lambda x: functional.gelu(x)),
    both("torch gelu_tanh", ops.GELU_TANH, lambda x: functional.gelu(x, approximate="tanh"), BF16),
    both("torch silu", ops.SILU, lambda x: functional.silu(x), F16),
    both("torch softplus", SOFTPLUS, lambda x: functional.softplus(x)),
    both("torch mish", MISH, lambda x: functional.mish(x), BF16),
    both("torch glu", GLU, lambda gate, up: functional.glu(torch.cat([up, gate], -1)), F16),
    both("torch sdpa", ops.ATTENTION, attention),
    both("torch sdpa", ops.ATTENTION, attention, BF16),
    both("torch linear", ops.LINEAR, lambda x, weight: functional.linear(x, weight), BF16),
    both("torch conv1d", *convolution(functional.conv1d, 1, range(1, 513))),
    both("torch conv2d", *convolution(functional.conv2d, 2, range(1, 34))),
    both("torch embedding", EMBEDDING, lambda table, ids: functional.embedding(ids, table)),
    both("torch cumsum", ops.CUMSUM, ops.CUMSUM.reference, BF16),
    # At a tie the gradient may go to either element, so these go forward only.
    entry("torch topk", ops.TOP_8, ops.TOP_8.reference, BF16),
    entry("torch sort", by_rows(lambda x: tuple(x.sort())), lambda x: tuple(x.sort()), F16),
]
