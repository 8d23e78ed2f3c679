"""Per-slot random streams in Numba."""

import numpy as np
from numpy import ndarray as Array

from .sampling import philox
from .sampling.shared_numba import exact, kernel

_block = exact(philox.block)


@kernel
def _fill(by_row: Array, words: Array) -> None:
    seeds, positions, subsequences = by_row
    for row, seed in enumerate(seeds):
        for number in range(words.shape[1]):
            for place, word in enumerate(_block(seed, positions[row] + number, subsequences[row])):
                words[row, number, place] = word


def random_words(
    seeds: Array, *, batch_slots: Array, positions: Array, subsequences: Array, count: int
) -> Array:
    """`count` 32-bit words for each slot; slot `batch_slots[i]` is seeded with `seeds[i]`."""
    by_row = np.array([seeds, positions[batch_slots], subsequences[batch_slots]], np.uint64)
    words = np.empty((len(seeds), -(-count // 4), 4), np.uint32)
    _fill(by_row.view(np.int64), words)
    out = np.zeros((len(positions), count), np.uint32)
    out[batch_slots] = words.reshape(len(seeds), -1)[:, :count]
    return out
