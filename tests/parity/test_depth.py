"""The tolerance where there is no baseline."""

import re

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from torch.nn import functional

from perfpar import assert_parity

BFLOAT16 = ml_dtypes.bfloat16
X = np.random.default_rng(0).normal(size=(64, 256))


def in_numpy(function):
    return lambda *tensors: function(*(tensor.numpy() for tensor in tensors))


OPERATIONS = {
    "matmul": (torch.matmul, (32, 4096), (4096, 32)),
    "softmax": (lambda x: (4 * x).softmax(-1), (2, 50_257)),
    "layer_norm": (lambda x, w: functional.layer_norm(x, w.shape, w), (16, 4096), (4096,)),
    "rms_norm": (lambda x, w: functional.rms_norm(x, w.shape, w, 1e-5), (16, 4096), (4096,)),
    "attention": (functional.scaled_dot_product_attention, *[(1, 2, 128, 64)] * 3),
    "gelu": (functional.gelu, (16, 4096)),
    "numpy matmul": (in_numpy(np.matmul), (16, 1024), (1024, 16)),
    "numpy softmax": (in_numpy(lambda x: softmax(x, -1)), (16, 4096)),
    "numpy norm": (in_numpy(lambda x: x / x.std(-1, keepdims=True)), (16, 4096)),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_real_operations_pass(name):
    function, *shapes = OPERATIONS[name]
    torch.manual_seed(0)
    for dtype in [torch.float32, torch.float16, torch.bfloat16][: 2 if "numpy" in name else 3]:
        inputs = [torch.randn(shape).to(dtype) for shape in shapes]
        got, want = function(*inputs), function(*(each.double() for each in inputs))
        for kind in ("tensor", "probs") if "softmax" in name else ("tensor",):
            assert_parity(got, want, kind=kind)


@pytest.mark.parametrize(
    ("dtype", "factor"), [(BFLOAT16, 1.02), (np.float16, 1.003), (np.float32, 1.00001)]
)
@pytest.mark.parametrize(("kind", "want"), [("tensor", X), ("probs", softmax(X, -1))])
def test_a_few_roundings_too_many_fail_unless_a_depth_is_given(dtype, factor, kind, want):
    got = (want * factor).astype(dtype)
    with pytest.raises(AssertionError, match="passes with depth="):
        assert_parity(got, want.astype(dtype), kind=kind)
    assert_parity(got, want, kind=kind, depth=30)


def test_a_depth_that_no_real_code_has_is_not_offered_as_a_remedy():
    with pytest.raises(AssertionError, match="rounding in this precision is not the cause"):
        assert_parity((X * 1.03).astype(np.float32), X)


def test_one_wrong_row_is_not_diluted_by_the_others():
    got = X.copy()
    got[7] *= 1.03
    with pytest.raises(AssertionError, match="FAIL"):
        assert_parity(got.astype(BFLOAT16), X)


@given(
    st.sampled_from([np.float64, np.float32, np.float16, BFLOAT16]),
    st.sampled_from(["tensor", "probs", "logits", "logprobs"]),
    st.floats(0.05, 0.15),
)
def test_the_depth_that_a_failure_names_passes_every_output(dtype, kind, error):
    want = softmax(X[:2], -1) if kind == "probs" else np.log(softmax(X[:2], -1))
    got = tuple((want * (1 + share * error)).astype(dtype) for share in (0.5, 1))
    with pytest.raises(AssertionError) as failure:
        assert_parity(got, (want, want), kind=kind, depth=1)
    assert_parity(got, (want, want), kind=kind, depth=named_depth(failure))


def named_depth(failure):
    return int(re.search(r"depth=(\d+)", str(failure.value))[1])


def test_no_depth_is_named_where_none_would_pass():
    for got in (np.zeros_like(X, BFLOAT16), X * np.nan):
        with pytest.raises(AssertionError) as failure:
            assert_parity(got, X)
        assert "depth" not in str(failure.value)


@pytest.mark.parametrize(
    "options", [{"depth": 0}, {"depth": "2"}, {"depth": 2, "baseline": X + 0}, {"baseline": X}]
)
def test_a_tolerance_that_makes_no_sense_is_refused(options):
    with pytest.raises(ValueError, match=r"depth|its own baseline"):
        assert_parity(X, X + 0, **options)
