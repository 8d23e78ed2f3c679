"""Two of the catalogue's kernels in the layouts that the bundled decoders give them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.case import Case, Shape
from perfpar.core.context import Context
from perfpar.core.precision import INT4, Precision
from perfpar.harness.cases import copying_case, kernel_case
from perfpar.harness.catalogue import inputs as drawn
from perfpar.harness.catalogue.references import dequantise, masked_attention
from perfpar.harness.kernel import USUAL_PROBES, Kernel
from perfpar.originals.quantise import quantise_inputs

_SMOLLM2_PACKED_BYTES = 86_000_000  # nibbles, scales and zero points
_TILE_EDGES = [1, 2, 7, 31, 32, 33, 64, 65]


def _matmul_inputs(
    rng: np.random.Generator, rows: int, outputs: int, inputs: int, group_size: int, symmetric: int
) -> dict[str, Any]:
    groups = -(-inputs // group_size)
    whole_groups = drawn.int4_matmul(rng, rows, outputs, groups, group_size)
    x, packed, scales, zero_points, _ = whole_groups.values()
    return {
        "x": x[:, :inputs].copy(),
        "nibbles": packed.reshape(outputs, groups, -1),
        "scales": scales,
        "zero_points": np.full_like(zero_points, 8) if symmetric else zero_points,
    }


def _product(x: Array, nibbles: Array, scales: Array, zero_points: Array) -> Any:
    return x @ dequantise(nibbles, scales, zero_points)[:, : x.shape[1]].T


def _plain_product(x: Array, nibbles: Array, scales: Array, zero_points: Array, dtype: str) -> Any:
    """Summed term by term in float32, which no right kernel does worse than."""
    scheme = Precision.named(dtype)
    operands = quantise_inputs(x, scheme), dequantise(nibbles, scales, zero_points)[:, : x.shape[1]]
    x, weights = (a.astype(scheme.storage).astype(np.float32) for a in operands)
    return np.stack([(row * weights).cumsum(axis=1)[:, -1] for row in x]).astype(scheme.storage)


def _bind_matrix(context: Context, shape: Shape, given: dict[str, Any]) -> Callable[[], Any]:
    keywords = {"dtype": context.dtype} if context.accepts("dtype") else {}
    matrix = given["nibbles"], given["scales"], given["zero_points"], shape["inputs"]
    try:
        multiply = context.target(*matrix, **keywords)
    except NotImplementedError as refusal:
        if shape == _INT4_MATMUL.shapes[0]:
            raise RuntimeError(f"every kernel must take groups of 32: {refusal!r}") from refusal
        raise
    return lambda: multiply(given["x"])


_INT4_MATMUL = Kernel(
    _matmul_inputs,
    _product,
    baseline=_plain_product,
    shapes=[{"rows": 1, "outputs": 1536, "inputs": 576, "group_size": 32, "symmetric": 0}],
    axes={
        "rows": _TILE_EDGES,
        "outputs": [33, 64, 70, 128, 192],
        "inputs": [100, 160, 256, 576, 1536],
        "group_size": [16, 32, 64, 128],
        "symmetric": [0, 1],  # 1: every zero point is 8
    },
    flops=lambda rows, outputs, inputs, **_: 2 * rows * outputs * inputs,
    probes=USUAL_PROBES,
    domains={"scales": "fixed"},
    input_dtypes={"x": "float32", "scales": "float32"},
    bind=_bind_matrix,
    constants=["nibbles", "scales", "zero_points"],
)


def _attention_inputs(
    rng: np.random.Generator,
    queries: int,
    cached: int,
    kv_heads: int,
    group: int,
    head_size: int,
    masked_row: int,
    left_padding: int,
    window: int,
) -> dict[str, Any]:
    keys = cached + queries
    mask: Array = np.tri(queries, keys, cached, dtype=bool) & (np.arange(keys) >= left_padding)
    if window:
        mask &= ~np.tri(queries, keys, cached - window, dtype=bool)
    if masked_row:
        mask[queries // 2] = False
    q, k, v, _ = drawn.attention(rng, 1, kv_heads, group, queries, cached, head_size).values()
    return {"q": q[0], "k": k[0], "v": v[0], "mask": mask}


def _plain_attention(q: Array, k: Array, v: Array, mask: Array) -> Any:
    mixed = masked_attention(q[None], k[None], v[None], q.shape[2] ** -0.5, mask)[0]
    return np.where(mask.any(axis=1, keepdims=True), mixed, 0.0)


_CAUSAL = {"masked_row": 0, "left_padding": 0, "window": 0}  # a window of 0 is none
_ATTENTION = Kernel(
    _attention_inputs,
    _plain_attention,
    shapes=[{"queries": 96, "cached": 64, "kv_heads": 2, "group": 3, "head_size": 64, **_CAUSAL}],
    axes={
        "queries": range(1, 258),
        "cached": range(1026),
        "kv_heads": [1, 2, 3],
        "group": [1, 2, 3, 4],
        "head_size": [16, 32, 64, 80, 96, 128, 256],
        "masked_row": [0, 1],
        "left_padding": [0, 1, 40],
        "window": [0, 1, 24],
    },
    probes=USUAL_PROBES,
    bind=lambda context, shape, given: lambda: context.target(*given.values()),
)


def copy_case() -> Case:
    """No decoder, but a yardstick: each token must read all of the weights."""
    workload = "a new array the size of SmolLM2 in 4 bits"
    return copying_case(lambda dtype: np.arange(_SMOLLM2_PACKED_BYTES // 8), workload, ["float32"])


def kernel_cases() -> list[Case]:
    matmul = "one row times 576 × 1536, groups of 32"
    cases = [
        kernel_case("int4_matmul", _INT4_MATMUL, workload=matmul, dtypes=INT4),
        kernel_case("attention", _ATTENTION, workload="96 queries on 160 keys, 6 heads of 64"),
    ]
    return [replace(case, by_shape=()) for case in cases]  # timed under their own names
