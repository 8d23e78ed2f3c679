"""Cases without axes get the probes, and these keep to the inputs' natural domain."""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from scipy import special

from tests.harness.own_case import SHAPE, fails, matrix, verdict_on


@pytest.mark.parametrize("shapes", [(), SHAPE])
def test_a_case_with_no_axes_gets_the_probes(shapes):
    def verdict(kernel):
        inputs = matrix if shapes else partial(matrix, rows=4, size=16)
        return verdict_on(kernel, inputs, lambda x: np.logaddexp(0, x), shapes=shapes, axes=None)

    assert verdict(lambda x: np.logaddexp(0, x)).passed
    assert fails(verdict(lambda x: np.log1p(np.exp(x))), "with `x` ×")
    calls = itertools.count()
    assert fails(verdict(lambda x: np.logaddexp(0, x) + (next(calls) == 9)), "the same inputs")


def test_a_reference_that_refuses_a_nudged_input_is_no_false_alarm():
    def inputs(rng):
        return {name: torch.from_numpy(rng.random((8, 256))) for name in ("x", "y")}

    def loss(x, y):
        return torch.nn.functional.binary_cross_entropy(x, y, reduction="none")

    assert verdict_on(loss, inputs, loss, shapes=(), axes=None).passed


NATURAL_DOMAINS = {  # inputs, reference, and a kernel that is right only on such inputs
    "logit": (
        lambda rng: {"p": rng.uniform(0.01, 0.99, (4, 64))},
        lambda p: np.log(p / (1 - p)),
        lambda p: special.logit(p.clip(0, 1)),
    ),
    "checked": (
        lambda rng: {"p": rng.random(64)},
        lambda p: p * p,
        lambda p: np.testing.assert_array_less(p, 1.001) or p * p,
    ),
    "root": (lambda rng: {"x": rng.random(64)}, lambda x: x**0.5, lambda x: np.sqrt(abs(x))),
    "coordinates": (
        lambda rng: {"table": rng.normal(size=64), "at": rng.integers(0, 64, 32) + 0.5},
        lambda table, at: table[at.astype(int)],
        lambda table, at: table[at.astype(int) % 64],
    ),
    "mean": (
        lambda rng: {"p": rng.dirichlet(np.ones(32), 64), "v": rng.random((32, 8)) + 1},
        lambda p, v: p @ v / p.sum(-1, keepdims=True),
        lambda p, v: p @ v,
    ),
    "log-probabilities": (
        lambda rng: {"x": np.log(rng.dirichlet(np.ones(32), 8))},
        lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True),
        lambda x: np.exp(x),
    ),
    "draw": (
        lambda rng: {"p": rng.dirichlet(np.ones(8), 4), "u": rng.random((4, 1)) * 0.9},
        lambda p, u: (p.cumsum(-1) < u).sum(-1),
        lambda p, u: (p.cumsum(-1) >= u).argmax(-1),
    ),
}


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", NATURAL_DOMAINS)
def test_inputs_keep_to_a_natural_domain_that_was_not_declared(name, dtype):
    inputs, reference, kernel = NATURAL_DOMAINS[name]
    verdict = verdict_on(kernel, inputs, reference, shapes=(), axes=None, dtypes=[dtype])
    assert verdict.passed, verdict.message
