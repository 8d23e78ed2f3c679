"""Per-slot random streams in NumPy."""

import numpy as np
from numpy import ndarray as Array

from .sampling.philox import block


def random_words(
    seeds: Array, *, batch_slots: Array, positions: Array, subsequences: Array, count: int
) -> Array:
    """`count` 32-bit words for each slot; slot `batch_slots[i]` is seeded with `seeds[i]`."""
    places = positions[batch_slots, None] + np.arange(-(-count // 4), dtype=np.uint64)
    words = np.stack(block(seeds[:, None], places, subsequences[batch_slots, None]), axis=2)
    out = np.zeros((len(positions), count), np.uint32)
    out[batch_slots] = words.reshape(len(seeds), -1)[:, :count]
    return out
