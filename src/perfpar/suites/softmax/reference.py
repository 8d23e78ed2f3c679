"""The right answer in float64, and the plain baseline whose error sets the tolerance.

Both take one beam's logits and return its outputs over the vocabulary, without the padding.
`epsilon` is the guard that some kernels add to the temperature, the denominator and the log.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from perfpar.core.arrays import Array
from perfpar.suites.softmax.inputs import SoftmaxInputs


class SoftmaxOutputs(NamedTuple):
    out: Array  # [batch, beams, padded_vocab]; masked logits are -inf, unused beams 0
    entropy: Array  # [slots, beams]; 0 where unused


def _keep_eleven_bits(values: Array) -> Array:
    """Round float32 values to float16's digits, but not to its range."""
    return np.asarray((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


def _in_float16(probabilities: Array) -> Array:
    """As a cast there and back, which NumPy makes very slowly for subnormal values."""
    subnormal = (probabilities + np.float32(0.5)) - np.float32(0.5)  # in steps of 2**-24
    normal = np.maximum(probabilities, 2.0**-14).astype(np.float16)
    return np.where(probabilities < 2.0**-14, subnormal, normal)


def _entropy_terms(probabilities: Array, epsilon: float) -> Array:
    guarded = probabilities + epsilon
    return np.asarray(-probabilities * np.log(np.where(guarded > 0, guarded, 1)))


def _exact_softmax(scores: Array, epsilon: float) -> tuple[Array, float]:
    weights = np.exp(scores - scores.max())
    probabilities = weights / (weights.sum() + epsilon)
    return probabilities, _entropy_terms(probabilities, epsilon).sum()


def _by_beam(
    inputs: SoftmaxInputs,
    epsilon: float,
    working: type[np.floating],
    rounded: Callable[[Array], Array],
    normalized: Callable[[Array, float], tuple[Array, float]],
) -> SoftmaxOutputs:
    out = np.zeros(inputs.logits.shape, working)
    entropy = np.zeros(inputs.finished.shape, working)
    vocab = inputs.vocab_size
    bias = None if inputs.bias is None else inputs.bias.astype(working)
    for row, beam in np.argwhere(inputs.in_use):
        slot = inputs.batch_slots[row]
        scores = inputs.logits[row, beam, :vocab].astype(working)
        with np.errstate(over="ignore"):
            if inputs.temperature is not None:
                scores = rounded(scores / (working(inputs.temperature[slot]) + epsilon))
            if bias is not None:
                scores = rounded(scores + bias)
        if inputs.finished[slot, beam]:
            scores[:] = -np.inf
            scores[inputs.end_ids[slot]] = np.finfo(inputs.logits.dtype).max
        if inputs.normalize:
            out[row, beam, :vocab], entropy[slot, beam] = normalized(scores, epsilon)
        else:
            out[row, beam, :vocab], out[row, beam, vocab:] = scores, -np.inf
    return SoftmaxOutputs(out, entropy)


def reference(inputs: SoftmaxInputs, epsilon: float = 0.0) -> SoftmaxOutputs:
    return _by_beam(inputs, epsilon, np.float64, lambda values: values, _exact_softmax)


def baseline(inputs: SoftmaxInputs, epsilon: float = 0.0) -> SoftmaxOutputs:
    """The least careful code that is still right at the logits' precision.

    It rounds to that precision after every step, adds one term after another in float32 as a
    C loop does, and takes the denominator through its logarithm as `exp(x - logsumexp(x))` does.
    """
    dtype = inputs.logits.dtype
    rounded = _keep_eleven_bits if dtype == np.float16 else np.asarray

    def normalized(scores: Array, epsilon: float) -> tuple[Array, float]:
        top = scores.max()
        weights = rounded(np.exp(rounded(scores - top)))
        total = weights.cumsum()[-1] + epsilon
        # A finished beam's largest value would swallow the logarithm, and with it the guard.
        offset = top if abs(top) < 1e4 else np.float32(0)
        probabilities = weights * np.exp(offset - (offset + np.log(total)))
        stored = _in_float16(probabilities) if dtype == np.float16 else probabilities
        return stored, _entropy_terms(stored, epsilon).cumsum()[-1]

    return _by_beam(inputs, epsilon, np.float32, rounded, normalized)
