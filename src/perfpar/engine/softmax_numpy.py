"""Softmax with temperature, bias, masks and entropy, in NumPy."""

from collections.abc import Sequence

import numpy as np
from numpy import ndarray as Array


@np.errstate(over="ignore")  # a logit masked with the lowest value may become -inf
def softmax(
    logits: Array | Sequence[Array],
    *,
    vocab_size: int,
    bias: Array | None,
    temperature: Array | None,
    end_ids: Array,
    finished: Array,
    beam_widths: Array,
    batch_slots: Array,
    normalize: bool,
) -> tuple[Array, Array | None]:
    """Return probabilities and entropy or, unless `normalize`, the processed logits and None."""
    first = logits[0][None] if isinstance(logits, Sequence) else logits
    dtype = first.dtype
    out = np.full((len(logits), *first.shape[1:]), 0 if normalize else -np.inf, dtype)
    entropy = np.zeros(finished.shape, np.float32)
    if bias is not None:
        bias = bias.astype(np.float32)
    # One beam at a time, so that its temporaries stay in the CPU's cache.
    for row, slot in enumerate(batch_slots):
        for beam in range(beam_widths[slot]):
            if finished[slot, beam]:
                out[row, beam, end_ids[slot]] = 1 if normalize else np.finfo(dtype).max
                continue
            scores = logits[row][beam, :vocab_size].astype(np.float32)
            if temperature is not None:
                scores /= temperature[slot]
            if bias is not None:
                scores += bias
            if normalize:
                scores, entropy[slot, beam] = _normalize(scores)
            out[row, beam, :vocab_size] = scores
    return out, entropy if normalize else None


def _normalize(scores: Array) -> tuple[Array, float]:
    # exp is already 0 at the floor, which keeps 0 × -inf out of the entropy.
    shifted = np.maximum(scores - scores.max(), -1e4)
    weights = np.exp(shifted)
    total = weights.sum()
    probabilities = weights / total
    return probabilities, np.log(total) - (probabilities * shifted).sum()


softmax.accepts_row_buffers = True  # type: ignore[attr-defined]
