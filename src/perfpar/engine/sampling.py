"""The fastest CPU kernels for the softmax and sampler contracts. They need Numba."""

from .sampler_numba import sample
from .softmax_numba import softmax

__all__ = ["sample", "softmax"]
