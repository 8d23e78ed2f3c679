"""The values that a `random` input's name promises, which SOL-ExecBench's solutions rely on."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.special import softmax

from perfpar.core.arrays import Array
from perfpar.core.precision import FLOATS
from perfpar.harness.kernel import Domain
from perfpar.suites.problems.definition_files import Definition

Lengths = Sequence[int]

# SOL-ExecBench gives a norm ones and zeros, on which a kernel that ignores them would pass.
_SPREAD_OF_A_NORM = 0.25
_BINARY_MASKS = ("x_mask", "text_mask", "aspect_ratio_mask", "drop_mask", "attention_mask")
_SAYS_BINARY = ("binary", "{0, 1}", "0 or 1", "1.0 for valid", "0.0 for masked")
_DECAYS = {"A": (-1.0, -0.001), "A_log": (-5.0, -1.0), "g": (-5.0, 0.0)}
_EXPONENTIAL = re.compile(r"\bexp(2|m1)?_?\b")
_SOFTMAX_OUTPUTS = ("attn_weights", "attention_weights", "routing_weights")
_WEIGHT_MATRIX = re.compile(r"(weight|.*_(weights?|projs?|weight_matrix))\d*")


@dataclass(frozen=True)
class InputDistribution:
    draw: Callable[[Generator, Lengths], Array]
    domain: Domain | None = None  # None: the probes may put any value there
    is_causal_mask: bool = False


def _normal(rng: Generator, lengths: Lengths) -> Array:
    return rng.standard_normal(lengths, np.float32)


NORMAL = InputDistribution(_normal)
PROBABILITIES = InputDistribution(lambda rng, n: softmax(_normal(rng, n), -1), "probability")


def _binary_mask(rng: Generator, lengths: Lengths, fills_rows: bool) -> Array:
    """Long rows are never all 0, so the short ones of a sweep may not be either."""
    mask = rng.integers(0, 2, lengths).astype(np.float32)
    if fills_rows and mask.size:
        np.put_along_axis(mask, rng.integers(0, lengths[-1], (*lengths[:-1], 1)), 1, -1)
    return mask


def _causal_mask(
    rng: Generator, lengths: Lengths, dtype: str, otherwise: InputDistribution | None
) -> Array:
    if lengths[-1] == lengths[-2]:
        return np.triu(np.full(lengths, float(FLOATS[dtype].limits.min)), 1)
    if not otherwise:
        raise ValueError("a causal mask must be square")
    return otherwise.draw(rng, lengths)


def _mask(
    name: str, description: str, dtype: str, declared: Sequence[Lengths]
) -> InputDistribution | None:
    binary = None
    says_binary = name.endswith("_mask") and any(words in description for words in _SAYS_BINARY)
    if name in _BINARY_MASKS or says_binary:
        fills_rows = any(len(lengths) > 1 and lengths[-1] > 1 for lengths in declared)
        binary = InputDistribution(partial(_binary_mask, fills_rows=fills_rows), "fixed")
    square = [len(lengths) > 1 and lengths[-1] == lengths[-2] for lengths in declared]
    says_causal = name == "causal_mask" or (
        "causal" in description and (name == "attention_mask" or "attention mask" in description)
    )
    # A padding mask of [batch, keys] stays one where those two sizes happen to be equal.
    if (says_causal and any(square)) or (name == "attention_mask" and all(square)):
        otherwise = None if all(square) else binary or NORMAL
        draw = partial(_causal_mask, dtype=dtype, otherwise=otherwise)
        return InputDistribution(draw, "fixed", is_causal_mask=True)
    return binary


def by_name(definition: Definition, name: str, declared: Sequence[Lengths]) -> InputDistribution:
    """For a floating tensor of 16 bits or more, whose lengths in the workloads are `declared`."""
    spec = definition.inputs[name]
    description = " ".join(spec.description.lower().split())
    if norm := re.fullmatch(r".*norm\d*_(weight|bias)", name):
        mean = 1 if norm[1] == "weight" else 0
        return InputDistribution(lambda rng, n: mean + _SPREAD_OF_A_NORM * _normal(rng, n))
    if mask := _mask(name, description, spec.dtype, declared):
        return mask
    if rope := re.fullmatch(r"(cos|sin)(?:_cached)?|rope_(cos|sin)", name):
        wave = getattr(np, rope[1] or rope[2])
        return InputDistribution(lambda rng, n: wave(_normal(rng, n).clip(-np.pi, np.pi)), "fixed")
    if re.fullmatch(r"(.*_)?(r?std|variance|var)\d*", name):
        return InputDistribution(lambda rng, n: np.abs(_normal(rng, n)) + 0.1, "positive")
    if name == "A_cumsum":
        return InputDistribution(lambda rng, n: rng.uniform(-0.1, 0, n).cumsum(-1), "fixed")
    # SOL-ExecBench takes any `A` for a decay, but a GEMM must be right on both signs.
    if name == "A_log" or (name in _DECAYS and _EXPONENTIAL.search(definition.reference)):
        low, high = _DECAYS[name]
        return InputDistribution(lambda rng, n: rng.uniform(low, high, n), (low, high))
    if name in _SOFTMAX_OUTPUTS or ("softmax" in description and "output" in description):
        return PROBABILITIES
    if len(declared[0]) > 1 and _WEIGHT_MATRIX.fullmatch(name):
        return InputDistribution(lambda rng, n: _normal(rng, n) / max(n[-1], 1) ** 0.5)
    return NORMAL
