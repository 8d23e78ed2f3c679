"""Gaussian inputs, and references as plain formulas in torch."""

import math

import torch

from scripts.shipped import Operation

EPS = 1e-5
GROUPS = 2
ROPE_BASE = 10_000.0


def normal(rng, *shape, spread=1.0):
    return torch.from_numpy(rng.normal(0, spread, shape))


def by_rows(reference, matrices="x", vectors=""):
    def inputs(rng, rows, size):
        drawn = {name: normal(rng, rows, size) for name in matrices.split()}
        return drawn | {name: normal(rng, size) for name in vectors.split()}

    axes = {"rows": range(1, 65), "size": range(1, 4097)}
    return Operation(inputs, reference, {"rows": 16, "size": 1024}, axes)


def by_channels(reference):
    def inputs(rng, batch, channels, length):
        x = normal(rng, batch, channels, length)
        return {"x": x, "weight": normal(rng, channels), "bias": normal(rng, channels)}

    axes = {"batch": range(1, 9), "channels": range(GROUPS, 65, GROUPS), "length": range(2, 1025)}
    return Operation(inputs, reference, {"batch": 4, "channels": 16, "length": 256}, axes)


def softmax(x):
    powers = (x - x.detach().amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def log_softmax(x):
    shifted = x - x.detach().amax(-1, keepdim=True)
    return shifted - shifted.exp().sum(-1, keepdim=True).log()


def logsumexp(x):
    best = x.detach().amax(-1)
    return best + (x - best[:, None]).exp().sum(-1).log()


def unit_rms(x, axes=-1):
    return x * ((x * x).mean(axes, keepdim=True) + EPS).rsqrt()


def standardised(x, axes=-1):
    return unit_rms(x - x.mean(axes, keepdim=True), axes)


def layer_norm(x, weight, bias):
    return standardised(x) * weight + bias


def group_norm(x, weight, bias):
    return standardised(x.reshape(len(x), GROUPS, -1)).view_as(x) * weight[:, None] + bias[:, None]


def batch_norm(x, weight, bias):
    return standardised(x, (0, 2)) * weight[:, None] + bias[:, None]


def instance_norm(x, weight, bias):
    return standardised(x) * weight[:, None] + bias[:, None]


def gelu_tanh(x):
    return x / 2 * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def attention(q, k, v):
    return softmax(q @ k.mT * q.shape[-1] ** -0.5) @ v


def angles(positions, head_size):
    return positions[:, None] * ROPE_BASE ** (-torch.arange(0, head_size, 2) / head_size)


def rotated(x, cos, sin):
    a, b = x.chunk(2, -1)
    return torch.cat([a * cos - b * sin, a * sin + b * cos], -1)


def _labelled(rng, rows, size):
    return {"x": normal(rng, rows, size), "labels": torch.from_numpy(rng.integers(0, size, rows))}


def _factors(rng, m, k, n):
    return {"x": normal(rng, m, k), "weight": normal(rng, n, k, spread=k**-0.5)}


def _qkv(rng, heads, queries, keys, head_size):
    k, v = normal(rng, 2, 1, heads, keys, head_size)
    return {"q": normal(rng, 1, heads, queries, head_size), "k": k, "v": v}


SOFTMAX = by_rows(softmax)
LOG_SOFTMAX = by_rows(log_softmax)
RMS_NORM = by_rows(lambda x, weight: unit_rms(x) * weight, vectors="weight")
LAYER_NORM = by_rows(layer_norm, vectors="weight bias")
GROUP_NORM = by_channels(group_norm)
INSTANCE_NORM = by_channels(instance_norm)
GELU = by_rows(lambda x: x / 2 * (1 + torch.erf(x / math.sqrt(2))))
GELU_TANH = by_rows(gelu_tanh)
SILU = by_rows(lambda x: x * x.sigmoid())
SWIGLU = by_rows(lambda gate, up: gate * gate.sigmoid() * up, "gate up")
CUMSUM = by_rows(lambda x: x.cumsum(-1))
TOP_8 = by_rows(lambda x: tuple(x.topk(8))).over({}, size=range(8, 4097))
CROSS_ENTROPY = Operation(
    _labelled,
    lambda x, labels: -log_softmax(x).gather(1, labels[:, None])[:, 0],
    SOFTMAX.shape,
    SOFTMAX.axes,
)
LINEAR = Operation(
    _factors,
    lambda x, weight: x @ weight.T,
    {"m": 16, "k": 1024, "n": 64},
    {"m": range(1, 129), "k": range(1, 4097), "n": range(1, 129)},
)
ATTENTION = Operation(
    _qkv,
    attention,
    {"heads": 2, "queries": 32, "keys": 128, "head_size": 64},
    {
        "heads": range(1, 5),
        "queries": range(1, 129),
        "keys": range(1, 1025),
        "head_size": [64, 128],
    },
)
