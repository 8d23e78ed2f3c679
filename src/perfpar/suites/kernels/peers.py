"""The catalogue, by torch's own operations."""

import torch
from torch import Tensor
from torch.nn import functional


def rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return functional.rms_norm(x, weight.shape, weight, eps)


def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    return functional.layer_norm(x, weight.shape, weight, bias, eps)


def rope_half(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    a, b = x.chunk(2, dim=-1)
    cos, sin = (table.repeat(1, 2)[:, None] for table in (cos, sin))
    return x * cos + torch.cat([-b, a], dim=-1) * sin


def rope_interleaved(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    pairs = torch.complex(x[..., 0::2].float(), x[..., 1::2].float())
    turns = torch.complex(cos.float(), sin.float())[:, None]
    return torch.view_as_real(pairs * turns).flatten(-2).to(x.dtype)


def silu_mul(gate: Tensor, up: Tensor) -> Tensor:
    return functional.silu(gate) * up


def gelu(x: Tensor) -> Tensor:
    return functional.gelu(x)


def gelu_tanh(x: Tensor) -> Tensor:
    return functional.gelu(x, approximate="tanh")


def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def int4_matmul(
    x: Tensor, packed: Tensor, scales: Tensor, zero_points: Tensor, group_size: int
) -> Tensor:
    levels = torch.stack([packed & 15, packed >> 4], dim=-1).view(len(packed), -1, group_size)
    weights = (levels.to(x.dtype) - zero_points[..., None]) * scales[..., None]
    return functional.linear(x, weights.flatten(1))


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
    queries, keys = q.shape[2], k.shape[2]
    seen = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)
    return functional.scaled_dot_product_attention(q, k, v, seen, scale=scale, enable_gqa=True)


def paged_attention(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, page_table: Tensor, lengths: Tensor, scale: float
) -> Tensor:
    k, v = (cache[page_table].flatten(1, 2).transpose(1, 2) for cache in (k_cache, v_cache))
    seen = torch.arange(k.shape[2], device=q.device) < lengths[:, None, None, None]
    k, v = (each.masked_fill_(~seen.mT, 0) for each in (k, v))  # a mask does not stop NaN
    return functional.scaled_dot_product_attention(
        q[:, :, None], k, v, seen, scale=scale, enable_gqa=True
    )[:, :, 0]


def top_k_routing(logits: Tensor, k: int) -> tuple[Tensor, Tensor]:
    best, ids = logits.topk(k)
    return best.softmax(-1), ids
