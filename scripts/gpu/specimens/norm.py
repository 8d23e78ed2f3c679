"""A norm with its gradients."""

import torch

import perfpar

_EPSILON = 1e-6


def plain(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + _EPSILON) * weight


def fused(x, weight):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, _EPSILON)


def with_a_wrong_gradient(x, weight):
    wide = x.float()
    scale = torch.rsqrt(wide.square().mean(-1, keepdim=True) + _EPSILON).detach()
    return (wide * scale * weight).to(x.dtype)


case = perfpar.define_case(
    "norm",
    lambda rng, rows, size: {
        "x": torch.from_numpy(rng.normal(size=(rows, size))),
        "weight": torch.from_numpy(rng.normal(size=size)),
    },
    plain,
    dtypes=["float32", "bfloat16"],
    shapes=[{"rows": 64, "size": 1000}],
    backward=True,
)
