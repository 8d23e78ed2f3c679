"""The catalogue's operations in plain NumPy. A signature with its docstring is the contract."""

from typing import Any

import numpy as np

from perfpar.core.arrays import Array


def rms_norm(x: Array, weight: Array, eps: float) -> Any:
    """x [rows, size], weight [size]
    -> [rows, size]: x / sqrt(mean(x²) + eps) * weight, row by row
    """
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def layer_norm(x: Array, weight: Array, bias: Array, eps: float) -> Any:
    """x [rows, size], weight and bias [size]
    -> [rows, size]: (x - mean) / sqrt(variance + eps) * weight + bias; the variance divides by size
    """
    return rms_norm(x - x.mean(-1, keepdims=True), weight, eps) + bias


def _rotated(a: Array, b: Array, cos: Array, sin: Array) -> list[Array]:
    cos, sin = cos[:, None], sin[:, None]
    return [a * cos - b * sin, a * sin + b * cos]


def rope_half(x: Array, cos: Array, sin: Array) -> Any:
    """x [tokens, heads, head_size], cos and sin [tokens, head_size / 2]
    -> as x: the pair (a, b) at i and i + head_size / 2 becomes (a cos - b sin, a sin + b cos)
    """
    half = x.shape[-1] // 2
    return np.concatenate(_rotated(x[..., :half], x[..., half:], cos, sin), axis=-1)


def rope_interleaved(x: Array, cos: Array, sin: Array) -> Any:
    """x [tokens, heads, head_size], cos and sin [tokens, head_size / 2]
    -> as x: the pair (a, b) at 2i and 2i + 1 becomes (a cos - b sin, a sin + b cos)
    """
    return np.stack(_rotated(x[..., 0::2], x[..., 1::2], cos, sin), axis=-1).reshape(x.shape)


def silu_mul(gate: Array, up: Array) -> Any:
    """gate and up [rows, size]
    -> [rows, size]: gate / (1 + exp(-gate)) * up
    """
    return gate / (1 + np.exp(-gate)) * up


def gelu(x: Array) -> Any:
    """x [rows, size]
    -> [rows, size]: x / 2 * (1 + erf(x / sqrt(2)))
    """
    from scipy.special import erf

    return x / 2 * (1 + erf(x * 0.5**0.5))


def gelu_tanh(x: Array) -> Any:
    """x [rows, size]
    -> [rows, size]: x / 2 * (1 + tanh(sqrt(2 / π) * (x + 0.044715 x³)))
    """
    return x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x * x * x)))


def matmul(a: Array, b: Array) -> Any:
    """a [m, k], b [k, n]
    -> [m, n]: a @ b
    """
    return a @ b


def dequantise(packed: Array, scales: Array, zero_points: Array) -> Any:
    levels = np.stack([packed & 15, packed >> 4], axis=-1).reshape(*scales.shape, -1)
    steps = levels.astype(np.int8) - zero_points.astype(np.int8)[..., None]
    return (scales[..., None] * steps).reshape(len(packed), -1)


def int4_matmul(x: Array, packed: Array, scales: Array, zero_points: Array, group_size: int) -> Any:
    """x [m, k], packed uint8 [n, k / 2], scales and uint8 zero_points [n, k / group_size]
    -> [m, n]: x @ w.T, with w = (level - zero_point) * scale; a byte holds an even column's level
    in its low four bits, and the next column's in its high four
    """
    return x @ dequantise(packed, scales, zero_points).T


def _softmax(scores: Array) -> Any:
    powers = np.exp(scores - scores.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def masked_attention(q: Array, k: Array, v: Array, scale: float, seen: Array) -> Any:
    batch, _, queries, head_size = q.shape
    grouped = q.reshape(batch, k.shape[1], -1, queries, head_size)
    scores = grouped @ k[:, :, None].swapaxes(-1, -2) * scale
    return (_softmax(np.where(seen, scores, -np.inf)) @ v[:, :, None]).reshape(q.shape)


def attention(q: Array, k: Array, v: Array, scale: float) -> Any:
    """q [batch, heads, queries, head_size], k and v [batch, kv_heads, keys, head_size]
    -> as q: softmax(q @ k.T * scale) @ v; head h reads the kv head h // (heads / kv_heads), and
    query i sees the keys up to keys - queries + i, since the cache comes first
    """
    queries, keys = q.shape[2], k.shape[2]
    return masked_attention(q, k, v, scale, np.tri(queries, keys, keys - queries, dtype=bool))


def paged_attention(
    q: Array, k_cache: Array, v_cache: Array, page_table: Array, lengths: Array, scale: float
) -> Any:
    """q [batch, heads, head_size], k_cache and v_cache [pages, page_size, kv_heads, head_size],
    page_table int32 [batch, most_pages], lengths int32 [batch]
    -> as q: attention of each query over its sequence's first lengths[b] tokens; token t lies at
    [page_table[b, t // page_size], t % page_size], and head h reads h // (heads / kv_heads);
    a length of 0 gives zeros
    """
    rows = []
    for query, pages, length in zip(q, page_table, lengths, strict=True):
        k, v = (
            cache[pages].reshape(1, -1, *cache.shape[2:])[:, :length].swapaxes(1, 2)
            for cache in (k_cache, v_cache)
        )
        rows.append(attention(query[None, :, None], k, v, scale)[0, :, 0] if length else 0 * query)
    return np.stack(rows)


def top_k_routing(logits: Array, k: int) -> Any:
    """logits [tokens, experts]
    -> (weights, ids), both [tokens, k]: the softmax over the k largest logits, and their experts
    as integers, the largest first
    """
    ids = np.argsort(-logits, axis=-1)[:, :k]
    return _softmax(np.take_along_axis(logits, ids, axis=-1)), ids.astype(np.int32)
