"""A product in float32, and one in TF32."""

import torch

import perfpar

case = perfpar.define_case(
    "product",
    lambda rng, n: {name: torch.from_numpy(rng.normal(size=(n, n))) for name in "ab"},
    lambda a, b: a @ b,
    dtypes=["float32", "tf32"],
    shapes=[{"n": 1024}],
    flops=lambda n: 2 * n**3,
    probes={"patterns": False, "magnitudes": False},
)


def plain(a, b):
    torch.set_float32_matmul_precision("highest")
    return a @ b


def in_tf32(a, b):
    torch.set_float32_matmul_precision("high")
    return a @ b
