"""Kernels as they are written: with buffers, updates, and narrow and strided inputs."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import torch
from scipy import special

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.harness.suite import requested
from perfpar.suites.kernels import CASES
from tests.harness.own_case import fails, verdict_on
from tests.judging import judge_all


@pytest.mark.parametrize(
    "reference",
    [
        lambda a, b: a @ b,
        lambda a, b: np.dot(a, b),
        lambda a, b: np.tensordot(a, b, 1),
        lambda a, b: np.einsum("mk,kn->mn", a, b),
        lambda a, b: (a[:, :, None] * b).sum(1),
    ],
)
@pytest.mark.slow
def test_the_spelling_of_a_reference_changes_no_verdict(reference):
    def inputs(rng):
        return {"a": rng.random((8, 16_384)), "b": rng.random((16_384, 8))}

    def term_by_term(a, b):
        return np.cumsum(a[:, :, None] * b, axis=1)[:, -1]

    released = {"inputs": inputs, "reference": reference, "shapes": (), "axes": None}
    assert verdict_on(term_by_term, **released).passed
    assert fails(verdict_on(lambda a, b: a[:, 8:] @ b[8:], **released))


@pytest.mark.parametrize("library", [np, torch])
def test_a_slice_keeps_its_strides(library):
    def inputs(rng):
        return {"x": library.asarray([[1.0, 9], [-1, 9]])[:, :1]}

    def norm(x):
        return x / library.sqrt((x * x).mean(-1)[:, None])

    def as_if_dense(x):
        if library is torch:
            return norm(x.as_strided(x.shape, (1, 1)))
        return norm(np.lib.stride_tricks.as_strided(x, strides=(4, 4)))

    assert verdict_on(norm, inputs, norm, shapes=(), axes=None).passed
    assert fails(verdict_on(as_if_dense, inputs, norm, shapes=(), axes=None))


def test_strided_inputs_come_on_request():
    def dense_only(x):
        return 2 * np.lib.stride_tricks.as_strided(x, strides=(4 * x.shape[1], 4))

    assert verdict_on(dense_only).passed
    assert fails(verdict_on(dense_only, probes={"strides": True}), "gaps between the rows")
    assert fails(verdict_on(dense_only, request={"options": {"strides": "on"}}))


@pytest.mark.parametrize("declared", [{}, {"out": "out"}])
def test_an_output_buffer_must_be_filled(declared):
    def whole(x, out):
        out[...] = 2 * x

    def short(x, out):
        out[:, :32] = 2 * x[:, :32]

    assert verdict_on(whole, **declared).passed
    verdict = verdict_on(short, **declared)
    assert fails(verdict, "size 33 fails, 8 passes") and "the last column" in verdict.message
    assert verdict.evidence["shape"] == {"rows": 1, "size": 33}


def test_a_cache_is_judged_where_it_is_updated_and_where_it_is_not():
    def inputs(rng, rows, size):
        cache, new = rng.normal(size=(9, size)), rng.normal(size=(rows, size))
        return {"cache": cache, "new": new, "slots": rng.permutation(8)[:rows]}

    def store(cache, new, slots):
        cache[slots] = new

    def store_and_spill(cache, new, slots):
        cache[slots], cache[8] = new, 0

    assert verdict_on(store, inputs, store, updates="cache").passed
    assert fails(verdict_on(store_and_spill, inputs, store, updates="cache"), "`cache`")
    assert fails(verdict_on(lambda cache, new, slots: None, inputs, store, updates="cache"))


@pytest.mark.parametrize("narrow", ["float8_e4m3fn", "float8_e5m2"])
def test_float8_goes_in_and_comes_out(narrow):
    def scaled(x):
        assert x.dtype == narrow
        return (x.astype(np.float32) * 3).astype(ml_dtypes.bfloat16)

    def widened(x):
        return x.astype(np.float32) * 3

    for options in ({"dtypes": [narrow]}, {"dtypes": ["bf16"], "input_dtypes": {"x": narrow}}):
        assert verdict_on(scaled, reference=widened, **options).passed
        assert fails(verdict_on(lambda x: scaled(x) * 1.02, reference=widened, **options))

    def quantised(x, scale=1 / 3):
        return (x * scale).astype(narrow)

    assert verdict_on(quantised, reference=quantised).passed
    assert fails(verdict_on(lambda x: quantised(x, 0.35), reference=quantised))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_quantiser_may_land_on_either_side_of_a_tie(dtype):
    def by_quotient(x):
        x = x.astype(np.float32)
        return np.rint(x / (abs(x).max(-1, keepdims=True) / 7)).astype(np.int8)

    def by_product(x, to_whole=np.rint):
        x = x.astype(np.float32)
        return to_whole(x * (7 / abs(x).max(-1, keepdims=True))).astype(np.int8)

    case = {"reference": by_quotient, "dtypes": [dtype], "shapes": [{"rows": 512, "size": 64}]}
    assert verdict_on(by_product, **case).passed
    assert fails(verdict_on(lambda x: by_product(x, np.trunc), **case))

    def and_back(quantise):
        return lambda x: (abs(x).max(-1, keepdims=True) * (quantise(x) / 7)).astype(x.dtype)

    case["reference"] = lambda x: abs(x).max(-1, keepdims=True) * by_quotient(x) / 7
    assert verdict_on(and_back(by_product), **case).passed
    assert fails(verdict_on(lambda x: x.copy(), **case))


def test_a_router_may_break_a_tie_either_way_but_not_name_an_expert_twice():
    def route(logits, k, last_first=False, by_value=False):
        wide = logits.astype(np.float32)
        ids = (
            np.argsort(wide, stable=True)[:, ::-1] if last_first else np.argsort(-wide, stable=True)
        )
        best = np.take_along_axis(wide, ids := ids[:, :k], 1)
        if by_value:
            ids = (wide[:, None] == best[..., None]).argmax(-1)
        return special.softmax(best, -1).astype(logits.dtype), ids

    cases = requested(CASES, Request("kernels", shape={"tokens": 64, "experts": 16, "k": 4}))
    verdicts = [
        judge_all(cases, partial(route, **how), "bfloat16")["top_k_routing/bfloat16"].status
        for how in ({}, {"last_first": True}, {"by_value": True})
    ]
    assert verdicts == [Status.PASS, Status.PASS, Status.FAIL]


def test_a_mistake_in_a_case_is_named():
    with pytest.raises(ValueError, match=r"range\(1, 4097\)"):
        verdict_on(abs, axes={"size": (1, 4096)})
    assert verdict_on(lambda x: x, reference=lambda x: x * np.nan).is_unjudged
    message = verdict_on(lambda x: x, lambda rng, rows, size: [rows]).message
    assert "must return a dict" in message and "kernel.py" not in message


def test_an_int8_product_is_exact():
    def inputs(rng, rows, size):
        return {name: rng.integers(-128, 128, (rows, size), np.int8) for name in "ab"}

    def product(a, b, kept=np.int32):
        return (a.astype(kept) @ b.T.astype(kept)).astype(np.int32)

    assert verdict_on(product, inputs, product, dtypes=["int8"]).passed
    assert fails(verdict_on(lambda a, b: product(a, b, np.int16), inputs, product, dtypes=["int8"]))


def test_a_probe_can_be_turned_off_and_an_input_kept_in_its_domain():
    def clamped(x):
        return 2 * x.clip(-20, 20)

    assert fails(verdict_on(clamped), "`x` × 16")
    assert verdict_on(clamped, probes={"magnitudes": False}).passed
    assert verdict_on(clamped, domains={"x": (-20, 20)}).passed
    assert fails(verdict_on(clamped, axes=None), "declare domains=")


def test_the_flags_of_a_failure_repeat_it():
    def wrong(x):
        return 2 * x * (x.shape != (2, 33))

    first = verdict_on(wrong)
    assert first.message.endswith("--shape rows=2 --shape size=33")
    again = verdict_on(wrong, request={"shape": first.evidence["shape"]})
    assert fails(again) and again.error_ratio == first.error_ratio
    assert verdict_on(wrong, request={"shape": {"size": 8}}).passed


def test_a_kernel_with_names_of_its_own_gets_the_arguments_in_order():
    def inputs(rng, rows, size):
        return {"a": rng.normal(size=size), "b": rng.normal(size=size)}

    assert verdict_on(lambda left, right: left - right, inputs, lambda a, b: a - b).passed
    assert verdict_on(lambda b, a: a - b, inputs, lambda a, b: a - b).passed
    assert verdict_on(lambda b, c: b - c, inputs, lambda a, b: a - b).status is Status.ERROR
