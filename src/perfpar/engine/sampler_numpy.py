"""Greedy, temperature, top-k, top-p and min-p sampling in NumPy."""

import numpy as np
from numpy import ndarray as Array

from .sampling.philox import FEW_STREAMS, first_53_bits

_ELEMENTS_IN_CACHE = 1 << 16
_BLOCK = 256


def sample(
    logits: Array, *, temperature: Array, top_k: Array, top_p: Array, min_p: Array, seeds: Array
) -> Array:
    """One id a row. Ties at rank k are kept; of ties at p, those with the lowest ids."""
    ids = np.empty(len(logits), np.int64)
    few = len(seeds) <= FEW_STREAMS
    bits = np.array([*map(first_53_bits, seeds.tolist())]) if few else first_53_bits(seeds)
    uniforms = bits * 2.0**-53
    step = max(1, _ELEMENTS_IN_CACHE // logits.shape[1])
    for start in range(0, len(logits), step):
        rows = slice(start, start + step)
        scores = logits[rows].astype(np.float32, copy=False)
        ids[rows] = scores.argmax(axis=1)
        if temperature[rows].any():
            settings = (values[rows, None] for values in (temperature, top_k, top_p, min_p))
            drawn = _draw(_filtered_weights(scores, *settings), uniforms[rows, None])
            ids[rows] = np.where(temperature[rows] > 0, drawn, ids[rows])
    return ids


@np.errstate(over="ignore")
def _weights(scores: Array, temperature: Array) -> Array:
    """Probabilities relative to the likeliest token's."""
    shifted = scores - scores.max(axis=1, keepdims=True)
    shifted /= np.where(temperature > 0, temperature, 1)
    return np.asarray(np.exp(shifted, out=shifted))


def _filtered_weights(
    scores: Array, temperature: Array, top_k: Array, top_p: Array, min_p: Array
) -> Array:
    weights = _weights(scores, temperature)
    if top_k.any() or (top_p < 1).any():
        weights *= _within_k_and_p(scores, temperature, top_k, top_p)
    if min_p.any():
        weights *= weights >= min_p
    return weights


def _within_k_and_p(scores: Array, temperature: Array, top_k: Array, top_p: Array) -> Array:
    vocab = scores.shape[1]
    ranked = -np.sort(-scores, axis=1)
    k = np.where(top_k > 0, np.minimum(top_k, vocab), vocab)
    kth = np.take_along_axis(ranked, k - 1, 1)
    if (top_p >= 1).all():
        return np.asarray(scores >= kth)
    within_k = ranked >= kth
    columns = np.count_nonzero(within_k.any(axis=0))
    weights = _weights(ranked[:, :columns], temperature) * within_k[:, :columns]
    mass = weights.astype(np.float64).cumsum(axis=1)
    crossing = (mass >= np.minimum(top_p, 1) * mass[:, -1:]).argmax(axis=1, keepdims=True)
    last = np.where(top_p < 1, np.take_along_axis(ranked, crossing, 1), kth)
    keep = scores >= last
    following = np.take_along_axis(ranked, np.minimum(crossing + 1, vocab - 1), 1)
    for row in np.flatnonzero((top_p < 1) & (following == last)):
        room = crossing[row, 0] + 1 - np.count_nonzero(scores[row] > last[row])
        keep[row, np.flatnonzero(scores[row] == last[row])[room:]] = False
    return np.asarray(keep)


def _draw(weights: Array, uniforms: Array) -> Array:
    """Invert the distribution function: first over blocks, since a running sum is slow."""
    vocab = weights.shape[1]
    starts = np.arange(0, vocab, _BLOCK)
    edges = np.zeros((len(weights), len(starts) + 1))
    np.add.reduceat(weights, starts, axis=1).cumsum(axis=1, dtype=np.float64, out=edges[:, 1:])
    target = uniforms * edges[:, -1:]
    block = (edges[:, 1:] <= target).sum(axis=1, keepdims=True)
    low, high = (np.take_along_axis(edges, block + side, 1) for side in (0, 1))
    columns = starts[block] + np.arange(min(_BLOCK, vocab))
    inside = np.take_along_axis(weights, columns.clip(max=vocab - 1), 1) * (columns < vocab)
    mass = inside.cumsum(axis=1, dtype=np.float64)
    # A share of the block's own sum, so that no rounding leads past its last live token.
    share = np.minimum((target - low) / (high - low), 1 - 2.0**-52)
    return np.asarray(columns[:, 0] + (mass <= share * mass[:, -1:]).sum(axis=1))
