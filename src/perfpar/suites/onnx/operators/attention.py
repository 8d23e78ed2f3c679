"""ONNX Runtime's fused attention. Inside, an array is [batch, heads, positions, head size]."""

from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.suites.onnx.operators.rows import softmax


def _heads(x: Array, count: int) -> Array:
    return x.reshape(*x.shape[:2], count, x.shape[2] // count).swapaxes(1, 2)


def _joined(x: Array) -> Array:
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


def _attend(q: Array, k: Array, v: Array, bias: Any, scale: float, softcap: float = 0.0) -> Array:
    k, v = (np.repeat(each, q.shape[1] // each.shape[1], axis=1) for each in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if softcap:
        scores = softcap * np.tanh(scores / softcap)
    return _joined(softmax(scores + np.asarray(bias, scores.dtype)) @ v)


def _kept_keys(mask: Array, batch: int, keys: int) -> Any:
    """From a mask, or from a list of each sentence's end and perhaps one of their starts."""
    if mask.shape in ((batch,), (2 * batch,)):
        ends, *starts = mask.reshape(-1, batch, 1, 1, 1)
        return (np.arange(keys) < ends) & (np.arange(keys) >= sum(starts))
    if mask.ndim not in (2, 3):
        raise NotImplementedError
    return mask.reshape(len(mask), 1, -1, mask.shape[-1]) > 0


def multi_head_attention(
    q: Array,
    k: Array,
    v: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    added: Array | None = None,
    past_k: Array | None = None,
    past_v: Any = None,
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Array, Array, Array]:
    if q.ndim != 3:
        raise NotImplementedError
    biases = [0, 0, 0] if bias is None else np.split(bias, [q.shape[2], 2 * q.shape[2]])
    q, k, v = (
        _heads(x + shift, num_heads) if x.ndim == 3 else x
        for x, shift in zip((q, k, v), biases, strict=True)
    )
    past = 0 if past_k is None else past_k.shape[2]
    if past_k is not None:
        k, v = np.concatenate([past_k, k], 2), np.concatenate([past_v, v], 2)
    queries, keys = q.shape[2], k.shape[2]
    total: Any = 0.0 if added is None else added
    if mask is not None:
        total = total + np.where(_kept_keys(mask, len(q), keys), 0, mask_filter_value)
    if unidirectional:
        if past + queries != keys:  # where the diagonal then lies is not documented
            raise NotImplementedError
        total = total + np.where(np.tri(queries, keys, past, bool), 0, -np.inf)
    return _attend(q, k, v, total, scale), k, v


def attention(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    past: Any = None,
    added: Array | None = None,
    *,
    qkv_hidden_sizes: Any = None,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    **settings: Any,
) -> tuple[Array, Array | None]:
    if do_rotary or past_present_share_buffer:
        raise NotImplementedError
    projected = x @ weights + (0 if bias is None else bias)
    q, k, v = np.split(projected, np.cumsum(qkv_hidden_sizes[:2]) if qkv_hidden_sizes else 3, -1)
    past_k, past_v = (None, None) if past is None else past
    y, k, v = multi_head_attention(q, k, v, None, mask, added, past_k, past_v, **settings)
    return y, np.stack([k, v]) if k.shape == v.shape else None


def _rotated(x: Array, positions: Array, cos: Array, sin: Array, interleaved: int) -> Array:
    half = cos.shape[1]
    cos, sin = cos[positions][:, None], sin[positions][:, None]
    first = slice(0, 2 * half, 2) if interleaved else slice(half)
    second = slice(1, 2 * half, 2) if interleaved else slice(half, 2 * half)
    y = x.copy()
    y[..., first] = x[..., first] * cos - x[..., second] * sin
    y[..., second] = x[..., first] * sin + x[..., second] * cos
    return y


def rotary_embedding(
    x: Array,
    positions: Array,
    cos: Array,
    sin: Array,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Array:
    if scale != 1:
        raise NotImplementedError
    if rotary_embedding_dim:
        cos, sin = (each[:, : rotary_embedding_dim // 2] for each in (cos, sin))
    heads = x if x.ndim == 4 else _heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    if positions.size == 1:  # that of the first token
        positions = positions.reshape(1, 1) + np.arange(heads.shape[2])
    y = _rotated(heads, positions, cos, sin, interleaved)
    return y if x.ndim == 4 else _joined(y)


def group_query_attention(
    q: Array,
    k: Any,
    v: Any,
    past_k: Array | None,
    past_v: Array | None,
    last_keys: Array,
    total_length: Array,
    cos: Any = None,
    sin: Any = None,
    position_ids: Array | None = None,
    added: Array | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
) -> tuple[Array, Array, Array]:
    queries, total = q.shape[1], total_length.item()
    # Releases of ONNX Runtime differ by one in the keys that a window holds.
    if smooth_softmax > 0 or 0 <= local_window_size < total:
        raise NotImplementedError
    if k is None:
        packed = _heads(q, num_heads + 2 * kv_num_heads)
        q, k, v = np.split(packed, [num_heads, num_heads + kv_num_heads], 1)
    else:
        q, k, v = _heads(q, num_heads), _heads(k, kv_num_heads), _heads(v, kv_num_heads)
    lengths = last_keys.reshape(-1, 1) + 1
    starts = 0 * lengths if queries == total else lengths - queries
    if starts.min() < 0:
        raise NotImplementedError
    places = starts + np.arange(queries)
    if do_rotary:
        positions = places if position_ids is None else position_ids
        q, k = (_rotated(x, positions, cos, sin, rotary_interleaved) for x in (q, k))

    def cached(past: Array | None, new: Array) -> Array:
        room = total if past is None else max(total, past.shape[2])
        cache = np.zeros((*new.shape[:2], room, new.shape[3]), new.dtype)
        for row, start in enumerate(starts[:, 0]):
            if past is not None:
                cache[row, :, :start] = past[row, :, :start]
            cache[row, :, start : start + queries] = new[row]
        return cache

    k, v = cached(past_k, k), cached(past_v, v)
    is_seen = np.arange(total) <= np.minimum(places, lengths - 1)[:, None, :, None]
    bias = np.where(is_seen, 0 if added is None else added, -np.inf)
    return _attend(q, k[:, :, :total], v[:, :, :total], bias, scale, softcap), k, v
