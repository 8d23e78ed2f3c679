import numpy as np
import pytest

from perfpar.plain_loops import looping


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(),
        lambda x: x.mean((0, -1), keepdims=True),
        lambda x: np.var(x, axis=1),
        lambda x: np.where(x > 0, x, 0).sum(-1),
        lambda x: x.sum(-1, where=x > 0, initial=1),
        lambda x: x[:, :0].sum(1),
        lambda x: x @ x.swapaxes(1, 2),
        lambda x: x @ x[0, 0],
        lambda x: x[0, :, 0] @ x,
        lambda x: x[0, 0] @ x[0, 1],
    ],
)
def test_only_the_order_of_the_sums_changes(function):
    x = np.random.default_rng(0).normal(size=(2, 3, 5)).astype(np.float32)
    got = np.asarray(function(looping(x)))
    np.testing.assert_allclose(got, function(x), atol=1e-5, strict=True)


def test_terms_are_added_one_by_one():
    x = np.float32([2**24] + [1] * 255)  # each 1 is lost on its own, but not in pairs
    assert x.sum() > 2**24
    assert looping(x).sum() == looping(x) @ np.ones_like(x) == 2**24
