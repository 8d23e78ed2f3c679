"""The catalogue: an engine's usual operations, so that a user writes only the kernel.

The timed shapes are those of Llama 3 8B, SmolLM2-135M, GPT-2, Mixtral and Qwen3-30B-A3B.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from perfpar.core.case import Case
from perfpar.core.implementation import Implementation
from perfpar.core.precision import PLAIN
from perfpar.core.suite import Request
from perfpar.harness.cases import define_case
from perfpar.harness.catalogue import inputs, references
from perfpar.harness.suite import kernel_suite

_ROWS = {"rows": range(1, 258), "size": range(1, 16_385)}
_HEAD_SIZES = (16, 32, 64, 80, 96, 128, 256)
_HEADS = {"batch": range(1, 6), "kv_heads": (1, 2, 3, 8), "group": (1, 2, 3, 4, 7, 8)}
_ROPE = {"tokens": range(1, 1026), "heads": range(1, 66), "head_size": _HEAD_SIZES}


def _case(
    reference: Callable[..., Any],
    draw: Callable[..., Mapping[str, Any]],
    axes: Mapping[str, Sequence[int]],
    shapes: Sequence[Sequence[int]],
    flops: Callable[..., float],
    **options: Any,
) -> Case:
    """Each of `shapes` has its sizes in the order of `axes`."""
    return define_case(
        reference.__name__,
        draw,
        reference,
        dtypes=PLAIN,
        shapes=[dict(zip(axes, sizes, strict=True)) for sizes in shapes],
        axes=axes,
        flops=flops,
        **options,
    )


def _per_element(operations: int) -> Callable[..., float]:
    return lambda rows, size: operations * rows * size


def _attention_flops(
    batch: int, kv_heads: int, group: int, queries: int, cached: int, head_size: int
) -> float:
    return 4 * batch * kv_heads * group * queries * (cached + (queries + 1) / 2) * head_size


def _paged_flops(
    batch: int, kv_heads: int, group: int, length: int, head_size: int, **_: int
) -> float:
    """One sequence has the whole length, and the others half of it on average."""
    return 4 * (batch + 1) / 2 * kv_heads * group * length * head_size


_NORMS = [(1, 4096), (16, 4096), (128, 576)]
CASES = [
    _case(references.rms_norm, inputs.rms_norm, _ROWS, _NORMS, _per_element(4)),
    _case(references.layer_norm, inputs.layer_norm, _ROWS, [(1, 768), (128, 768)], _per_element(7)),
    *(
        _case(
            rope,
            inputs.rope,
            _ROPE,
            [(1, 32, 128), (128, 9, 64)],
            lambda tokens, heads, head_size: 3 * tokens * heads * head_size,
            domains={"cos": "fixed", "sin": "fixed"},
        )
        for rope in (references.rope_half, references.rope_interleaved)
    ),
    _case(references.silu_mul, inputs.silu_mul, _ROWS, [(1, 14_336), (64, 1536)], _per_element(5)),
    *(
        _case(gelu, inputs.gelu, _ROWS, [(1, 3072), (32, 3072)], _per_element(8))
        for gelu in (references.gelu, references.gelu_tanh)
    ),
    _case(
        references.matmul,
        inputs.matmul,
        {"m": range(1, 1026), "k": range(1, 14_337), "n": range(1, 4098)},
        [(1, 576, 1536), (64, 1536, 576)],
        lambda m, k, n: 2 * m * k * n,
    ),
    _case(
        references.int4_matmul,
        inputs.int4_matmul,
        {
            "m": range(1, 258),
            "n": range(1, 4098),
            "groups": range(1, 113),
            "group_size": (32, 64, 128),
        },
        [(1, 1536, 18, 32), (16, 576, 12, 128)],
        lambda m, n, groups, group_size: 2 * m * n * groups * group_size,
        domains={"scales": "positive"},
    ),
    _case(
        references.attention,
        inputs.attention,
        {**_HEADS, "queries": range(1, 514), "cached": range(4098), "head_size": _HEAD_SIZES},
        [(1, 3, 3, 128, 0, 64), (1, 8, 4, 4, 256, 128)],
        _attention_flops,
    ),
    _case(
        references.paged_attention,
        inputs.paged_attention,
        {
            **_HEADS,
            "length": range(1, 4098),
            "page_size": (1, 8, 16, 32, 256),
            "head_size": _HEAD_SIZES,
        },
        [(4, 3, 3, 256, 16, 64), (1, 8, 4, 512, 16, 128)],
        _paged_flops,
    ),
    _case(
        references.top_k_routing,
        inputs.top_k_routing,
        {"tokens": range(1, 1026), "experts": range(1, 513), "k": range(1, 9)},
        [(128, 8, 2), (128, 128, 8)],
        lambda tokens, experts, k: tokens * (experts + 3 * k),
        domains={"logits": "fixed"},
    ),
]


def _torch(request: Request) -> list[Implementation]:
    return [
        Implementation(
            "torch",
            f"{__name__}.peers:{case.name}",
            devices=("cpu", "cuda", "mps"),
            requires=["torch"],
            cases=f"^{case.name}$",
        )
        for case in CASES
    ]


SUITE = replace(kernel_suite("kernels", CASES, is_catalogue=True), implementations=_torch, jobs=2)
