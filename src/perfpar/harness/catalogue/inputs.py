"""Inputs for the catalogue's operations, in the order of their contracts."""

from typing import Any

import numpy as np
from numpy.random import Generator

Arguments = dict[str, Any]
_LAST_POSITION = 8192


def rms_norm(rng: Generator, rows: int, size: int) -> Arguments:
    # Each row has its own mean and spread, so that no row's statistics serve for another.
    x = rng.normal(size=(rows, size)) + rng.uniform(-0.5, 0.5, (rows, 1))
    x *= rng.uniform(0.5, 2, (rows, 1))
    return {"x": x, "weight": rng.normal(size=size), "eps": 1e-6 if size % 2 else 1e-5}


def layer_norm(rng: Generator, rows: int, size: int) -> Arguments:
    x, weight, eps = rms_norm(rng, rows, size).values()
    return {"x": x, "weight": weight, "bias": rng.normal(size=size), "eps": eps}


def rope(rng: Generator, tokens: int, heads: int, head_size: int) -> Arguments:
    if head_size % 2:
        raise ValueError("head_size must be even")
    frequencies = 10_000.0 ** (-np.arange(0, head_size, 2) / head_size)
    angles = rng.integers(0, _LAST_POSITION, (tokens, 1)) * frequencies
    x = rng.normal(size=(tokens, heads, head_size))
    return {"x": x, "cos": np.cos(angles), "sin": np.sin(angles)}


def silu_mul(rng: Generator, rows: int, size: int) -> Arguments:
    return {"gate": rng.normal(0, 2, (rows, size)), "up": rng.normal(size=(rows, size))}


def gelu(rng: Generator, rows: int, size: int) -> Arguments:
    return {"x": rng.normal(0, 2, (rows, size))}


def matmul(rng: Generator, m: int, k: int, n: int) -> Arguments:
    return {"a": rng.normal(size=(m, k)), "b": rng.normal(0, k**-0.5, (k, n))}


def int4_matmul(rng: Generator, m: int, n: int, groups: int, group_size: int) -> Arguments:
    if group_size % 2:
        raise ValueError("group_size must be even")
    k = groups * group_size
    return {
        "x": rng.normal(size=(m, k)),
        "packed": rng.integers(0, 256, (n, k // 2), dtype=np.uint8),
        "scales": rng.uniform(0.002, 0.03, (n, groups)),
        "zero_points": rng.integers(0, 16, (n, groups), dtype=np.uint8),
        "group_size": group_size,
    }


def _scale(head_size: int, length: int) -> float:
    """Not always the usual one, so that a kernel must read it."""
    return float((0.75 if length % 2 else 1) * head_size**-0.5)


def attention(
    rng: Generator, batch: int, kv_heads: int, group: int, queries: int, cached: int, head_size: int
) -> Arguments:
    k, v = rng.normal(size=(2, batch, kv_heads, cached + queries, head_size))
    q = rng.normal(size=(batch, kv_heads * group, queries, head_size))
    return {"q": q, "k": k, "v": v, "scale": _scale(head_size, queries)}


def paged_attention(
    rng: Generator,
    batch: int,
    kv_heads: int,
    group: int,
    length: int,
    page_size: int,
    head_size: int,
) -> Arguments:
    """One sequence has `length` tokens. Past the others' ends lie stale, ordinary values."""
    most_pages = -(-length // page_size)
    pages = batch * most_pages + 1
    k_cache, v_cache = rng.normal(size=(2, pages, page_size, kv_heads, head_size))
    lengths = rng.integers(1, length + 1, batch, dtype=np.int32)
    lengths[rng.integers(batch)] = length
    return {
        "q": rng.normal(size=(batch, kv_heads * group, head_size)),
        "k_cache": k_cache,
        "v_cache": v_cache,
        "page_table": rng.permutation(pages)[1:].reshape(batch, most_pages).astype(np.int32),
        "lengths": lengths,
        "scale": _scale(head_size, length),
    }


def top_k_routing(rng: Generator, tokens: int, experts: int, k: int) -> Arguments:
    """The leading logits stay apart even in bfloat16, but for one tie in a row of four.

    They lie near whole numbers of steps, up to 256. In one row of three, exp overflows float32.
    """
    if k > experts:
        raise ValueError("k must not exceed experts")
    below_best = rng.integers(1, 4, (tokens, experts)).cumsum(axis=1)
    step, best = np.array([(1 / 16, 40), (1 / 2, 250), (1 / 4, -20)])[rng.integers(0, 3, tokens)].T
    steps = best[:, None] - below_best + rng.uniform(-0.2, 0.2, below_best.shape)
    tied = np.flatnonzero(rng.random(tokens) < 0.25 * (experts > 1))
    rank = rng.integers(0, max(1, min(k, experts - 1)), len(tied))
    steps[tied, rank + 1] = steps[tied, rank]
    return {"logits": rng.permuted(steps * step[:, None], axis=1), "k": k}
