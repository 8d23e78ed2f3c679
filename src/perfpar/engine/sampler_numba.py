"""Greedy, temperature, top-k, top-p and min-p sampling that never sorts.

Top-k bisects for the k-th score, among the few tokens that the blocks' maxima leave in question.
Top-p is rejection sampling: a drawn token is kept if the tokens ahead of it weigh less than p;
if not, it and all behind it are outside the nucleus, and the next draw is among those ahead.
"""

from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import ndarray as Array

from .sampling import philox
from .sampling.shared_numba import (
    exact,
    exp,
    floored,
    in_threads,
    inverse_of,
    kernel,
    larger,
    storage,
    vectorised,
    widen,
)

_BLOCK = 256
_NO_TOKEN = -1
_philox_block = exact(philox.block)


@exact
def _uniform(seed: int, attempt: int) -> float:
    low, high, _, _ = _philox_block(seed, attempt, 0 * seed)
    return float((high << 21) | (low >> 11)) * 2.0**-53


@exact
def _block(values: Array, number: int) -> Array:
    return values[number * _BLOCK : (number + 1) * _BLOCK]


@exact
def _blocks_in(values: Array) -> int:
    return (len(values) + _BLOCK - 1) // _BLOCK


@vectorised
def _load(logits: Array, scores: Array, maxima: Array) -> tuple[Any, int]:
    """Fill `scores` and each block's maximum; return the largest, and the first block with it."""
    top, top_block = f32(-np.inf), 0
    for number in range(len(maxima)):
        source, target = _block(logits, number), _block(scores, number)
        most, numbers = f32(-np.inf), True
        for i in range(len(source)):
            target[i] = score = widen(source[i])
            most = larger(most, score)
            numbers &= score == score
        if not numbers:
            return f32(np.nan), 0
        maxima[number] = most
        if most > top:
            top, top_block = most, number
    return top, top_block


@exact
def _kth_largest(values: Array, k: int) -> Any:
    """Settle its 32 bits from the highest down, in the order that floats compare."""
    key, found = 0, f32(-np.inf)
    for bit in range(31, -1, -1):
        guess = key | (1 << bit)
        limit = np.uint32(guess ^ (0x80000000 if guess >> 31 else 0xFFFFFFFF)).view(np.float32)
        count = np.int32(0)
        for i in range(len(values)):
            count = np.int32(count + (values[i] >= limit))
        if count >= k:
            key, found = guess, limit
    return found


@exact
def _keep_top_k(scores: Array, maxima: Array, k: int, ids: Array) -> int:
    """Move the top k and their ties to the front of `scores`, in order; return their number."""
    # k blocks hold a score this large, so the k-th score is no smaller.
    least = _kth_largest(maxima if k <= len(maxima) else scores, k)
    least, count = larger(least, f32(-3.4028235e38)), 0
    for number in range(len(maxima)):
        if maxima[number] >= least:
            for i in range(number * _BLOCK, min((number + 1) * _BLOCK, len(scores))):
                scores[count], ids[count] = scores[i], i
                count += scores[i] >= least
    if k > len(maxima):
        return count
    least, kept = _kth_largest(scores[:count], k), 0
    for i in range(count):
        scores[kept], ids[kept] = scores[i], ids[i]
        kept += scores[i] >= least
    return kept


@vectorised
def _weigh(scores: Array, top: Any, scale: Any, min_p: Any, weights: Array, sums: Array) -> float:
    """Fill `weights` and each block's sum, without what min-p cuts; return the total with it."""
    total = np.float64(0)
    for number in range(len(sums)):
        source, target = _block(scores, number), _block(weights, number)
        whole, passing = f32(0), f32(0)
        for i in range(len(source)):
            weight = exp(floored((source[i] - top) * scale))
            target[i] = kept = weight if weight >= min_p else f32(0)
            whole += weight
            passing += kept
        sums[number] = passing
        total += whole
    return total


@vectorised
def _keep_from(scores: Array, least: Any, weights: Array) -> Any:
    mass = f32(0)
    for i in range(len(scores)):
        weight = weights[i]
        weights[i] = kept = weight if scores[i] >= least else f32(0)
        mass += kept
    return mass


@exact
def _keep_ahead_of(token: int, scores: Array, weights: Array, sums: Array) -> float:
    """Zero the weights of a token and of all ranked behind it; return what the rest weigh."""
    level, mass = scores[token], 0.0
    above = np.nextafter(level, f32(np.inf))  # of tied tokens, the lower id is ahead
    for number in range(len(sums)):
        source, target = _block(scores, number), _block(weights, number)
        split = max(0, token - number * _BLOCK)
        sums[number] = _keep_from(source[:split], level, target[:split])
        sums[number] += _keep_from(source[split:], above, target[split:])
        mass += sums[number]
    return mass


@exact
def _pick(weights: Array, share: float) -> tuple[int, float]:
    """The entry at this share of the total, never one of weight 0, and the share within it."""
    total = 0.0
    for weight in weights:
        total += weight
    target, before, last = share * total, 0.0, 0
    for i, weight in enumerate(weights):
        if weight > 0:
            if before + weight > target:
                return i, (target - before) / weight
            before, last = before + weight, i
    return last, 1.0


@kernel
def _rows(
    logits: Array,
    drawn: Array,
    floats: Array,
    ids: Array,
    part: int,
    parts: int,
    temperature: Array,
    top_k: Array,
    top_p: Array,
    min_p: Array,
    seeds: Array,
) -> None:
    vocab = logits.shape[1]
    for row in range(part, len(logits), parts):
        scores = floats[0]
        maxima = floats[1][: _blocks_in(scores)]
        top, top_block = _load(logits[row], scores, maxima)
        if not np.isfinite(top):
            drawn[row] = _NO_TOKEN
            continue
        if temperature[row] == 0:
            drawn[row] = top_block * _BLOCK
            while scores[drawn[row]] < top:
                drawn[row] += 1
            continue
        cuts_at_k = 0 < top_k[row] < vocab
        if cuts_at_k:
            scores = scores[: _keep_top_k(scores, maxima, top_k[row], ids)]
        weights, sums = floats[2][: len(scores)], maxima[: _blocks_in(scores)]
        total = _weigh(scores, top, inverse_of(temperature[row]), min_p[row], weights, sums)
        for attempt in range(vocab):
            number, share = _pick(sums, _uniform(seeds[row], attempt))
            token = number * _BLOCK + _pick(_block(weights, number), share)[0]
            drawn[row] = ids[token] if cuts_at_k else token
            if top_p[row] >= 1:
                break
            ahead = _keep_ahead_of(token, scores, weights, sums)
            if ahead == 0 or ahead < top_p[row] * total:
                break


def sample(
    logits: Array, *, temperature: Array, top_k: Array, top_p: Array, min_p: Array, seeds: Array
) -> Array:
    """One id a row. Ties at rank k are kept; of ties at p, those with the lowest ids."""
    source = storage(logits)
    batch, vocab = source.shape
    settings: dict[str, Array] = {
        "temperature": np.ascontiguousarray(temperature, np.float32),
        "top_k": np.ascontiguousarray(top_k, np.int64),
        "top_p": np.ascontiguousarray(top_p, np.float32),
        "min_p": np.ascontiguousarray(min_p, np.float32),
        "seeds": np.ascontiguousarray(seeds, np.uint64).view(np.int64),
    }
    for name, values in settings.items():
        if values.shape != (batch,):
            raise ValueError(f"{name} has the shape {values.shape}, expected {(batch,)}")
    if not ((settings["temperature"] >= 0) & (settings["min_p"] <= 1)).all():
        raise ValueError("a temperature must be at least 0, and min_p at most 1")
    drawn = np.empty(batch, np.int64)

    def work(part: int, parts: int) -> None:
        floats, ids = np.empty((3, vocab), np.float32), np.empty(vocab, np.int32)
        _rows(source, drawn, floats, ids, part, parts, *settings.values())

    in_threads(work, batch, vocab)
    if (drawn == _NO_TOKEN).any():
        raise ValueError(f"row {drawn.argmin()} holds NaN or +inf, or no finite logit")
    return drawn
