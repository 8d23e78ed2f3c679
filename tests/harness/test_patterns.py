"""Faults that noise does not show: each beside the right kernel, and its value checked by hand."""

import ml_dtypes
import numpy as np
import pytest
import torch

import perfpar
from perfpar.core.precision import Precision
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.harness import huge, patterns
from perfpar.harness.catalogue import inputs, references
from perfpar.harness.suite import requested
from perfpar.suites import kernels
from perfpar.suites.kernels import peers
from tests.harness import specimens
from tests.harness.own_case import fails, matrix, verdict_on
from tests.judging import judge_all

F32, FP8 = np.float32, ml_dtypes.float8_e4m3fn
STRIDES = {"options": {"strides": "on"}}


def in_catalogue(name, kernel, dtype="float32", options=None, **shape):
    [case] = (case for case in kernels.CASES if case.name == name)
    cases = requested([case], Request("kernels", options=options or {}, shape=shape))
    [verdict] = judge_all(cases, kernel, dtype).values()
    return verdict


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_variance_in_one_pass_fails_and_in_two_passes(dtype):
    one_pass = specimens.layer_norm(specimens.one_pass_variance)
    two_passes = specimens.layer_norm(lambda x: x.var(-1, keepdims=True))
    given = {"x": np.float16([[1000, 1000, 1000.5]]), "weight": 1, "bias": 0, "eps": 1e-5}
    assert two_passes(**given)[0, -1] == pytest.approx(1.414, abs=1e-3)
    assert one_pass(**given)[0, -1] != pytest.approx(1.414, abs=0.05)
    assert fails(in_catalogue("layer_norm", one_pass, dtype, rows=2, size=4099), "1,024 in `x`")
    assert in_catalogue("layer_norm", two_passes, dtype, rows=2, size=4099).passed


def test_a_bfloat16_kernel_that_goes_through_float16_fails_unless_it_says_so():
    def through(narrow):
        def kernel(x, weight, eps):
            wide = x.astype(narrow).astype(F32)
            return references.rms_norm(wide, weight.astype(F32), eps).astype(x.dtype)

        return kernel

    shape = {"rows": 2, "size": 64}
    assert fails(in_catalogue("rms_norm", through(np.float16), "bfloat16", **shape), "131,072")
    assert in_catalogue("rms_norm", through(F32), "bfloat16", **shape).passed
    declared = {"arithmetic": "float16"}
    assert in_catalogue("rms_norm", through(np.float16), "bfloat16", declared, **shape).passed


@pytest.mark.parametrize("shape", [(2,), (7,), (3, 64), (1, 4, 5), (2, 1, 1001)])
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_an_offset_is_exact_and_so_is_its_mean_along_each_axis(shape, dtype):
    precision = Precision.named(dtype)
    values = patterns.offset(np.ones(shape), precision)
    assert (precision.round(values) == values).all() and values.std() > 0
    assert all((values.mean(axis) == 1024).all() for axis, size in enumerate(shape) if size > 1)


def softmax_by_tiles(x, start, axis=-1):
    x = np.moveaxis(x, axis, 0)
    best, total = np.full(x.shape[1:], start, F32), F32(0)
    for tile in np.split(x, range(64, len(x), 64)):
        higher = np.maximum(best, tile.max(0))
        total, best = total * np.exp(best - higher) + np.exp(tile - higher).sum(0), higher
    return np.moveaxis(np.exp(x - best) / total, 0, axis)


@pytest.mark.parametrize("axis", [-1, 0])
def test_a_softmax_must_survive_a_first_tile_that_is_all_masked(axis):
    def reference(x):
        return (powers := np.exp(x - x.max(axis, keepdims=True))) / powers.sum(axis, keepdims=True)

    def verdict(start):
        axes = {"rows": [1, 64, 65], "size": [1, 64, 65]}
        return verdict_on(lambda x: softmax_by_tiles(x, start, axis), matrix, reference, axes=axes)

    with np.errstate(invalid="ignore"):
        row = F32([-np.inf] * 64 + [0])
        assert softmax_by_tiles(row, -3e38)[-1] == 1 and np.isnan(
            softmax_by_tiles(row, -np.inf)[-1]
        )
    assert fails(verdict(-np.inf), "65 fails, 64 passes") and verdict(-3e38).passed


def test_a_loss_is_masked_where_its_labels_are_not():
    def labelled(rng, rows, size):
        return matrix(rng, rows, size) | {"labels": rng.integers(0, size, rows)}

    def loss(softmax):
        return lambda x, labels: -np.log(softmax(x)[np.arange(len(x)), labels])

    def verdict(start):
        kernel, shapes = loss(lambda x: softmax_by_tiles(x, start)), [{"rows": 8, "size": 200}]
        options = {"shapes": shapes, "axes": None, "probes": {"magnitudes": False}}
        return verdict_on(kernel, labelled, loss(specimens.plain_softmax), **options)

    assert fails(verdict(-np.inf), "-inf over the start of `x`") and verdict(-3e38).passed


def test_a_finite_mask_in_the_reference_is_not_laid_bare():
    def causal(mask):
        return lambda x: specimens.plain_softmax(np.where(np.tri(*x.shape, dtype=bool), x, mask))

    assert verdict_on(causal(-3e38), matrix, causal(-1e9)).passed


def block_fp8(floor):
    def quantised(x):
        blocks = x.reshape(len(x), -1, 128)
        scales = np.maximum(np.abs(blocks).max(-1, keepdims=True), floor) / 448
        return (blocks / scales).astype(FP8).reshape(x.shape), scales[..., 0]

    return quantised


def test_a_scale_needs_a_floor_if_the_reference_has_one():
    def verdict(kernel, reference):
        return verdict_on(kernel, matrix, reference, shapes=[{"rows": 3, "size": 256}], axes=None)

    assert not block_fp8(1e-10)(np.zeros((1, 128), F32))[0].any()
    assert fails(verdict(block_fp8(0), block_fp8(1e-10)), "zeros in `x`")
    assert verdict(block_fp8(1e-10), block_fp8(1e-10)).passed
    assert "the true answer is not finite" in verdict(block_fp8(1e-10), block_fp8(0)).message


def test_nan_that_the_reference_makes_an_integer_is_no_answer():
    def to_int8(floor):
        def quantised(x):
            scales = np.maximum(np.abs(x).max(-1, keepdims=True), floor) / 127
            return np.rint(x / scales).astype(np.int8), scales

        return quantised

    assert verdict_on(to_int8(1e-10), matrix, to_int8(0)).passed


def paged(masks_values=True, empty_row=0.0):
    def kernel(q, k_cache, v_cache, page_table, lengths, scale):
        k, v = (c[page_table].reshape(len(q), -1, *c.shape[2:]) for c in (k_cache, v_cache))
        seen = (np.arange(k.shape[1]) < lengths[:, None])[:, :, None]
        scores = np.where(seen, np.einsum("bhd,bthd->bth", q, k) * F32(scale), -np.inf)
        weights = (powers := np.exp(scores - scores.max(1, keepdims=True))) / powers.sum(1)[:, None]
        v = np.where(seen[..., None], v, 0) if masks_values else v
        return np.where(lengths[:, None, None], np.einsum("bth,bthd->bhd", weights, v), empty_row)

    return kernel


PAGES = {"batch": 2, "kv_heads": 1, "group": 1, "length": 5, "page_size": 8, "head_size": 16}


def test_masking_by_multiplying_and_an_empty_row_fail():
    v = F32([3, np.nan]).reshape(1, 2, 1, 1)
    given = [np.ones((1, 1, 1), F32), np.ones_like(v), v, np.int32([[0]])]
    assert references.paged_attention(*given, np.int32([1]), 1.0).item() == 3
    assert references.paged_attention(*given, np.int32([0]), 1.0).item() == 0
    assert np.isnan(paged(masks_values=False)(*given, np.int32([1]), 1.0))
    verdict = in_catalogue("paged_attention", paged(masks_values=False), **PAGES)
    assert fails(verdict, "does not depend on: in `v_cache`")
    verdict = in_catalogue("paged_attention", paged(empty_row=np.nan), **PAGES)
    assert fails(verdict, "an empty row in `lengths`")
    assert in_catalogue("paged_attention", paged(), **PAGES).passed
    assert in_catalogue("paged_attention", peers.paged_attention, **PAGES).passed


def test_an_element_that_the_reference_only_seems_to_ignore_gets_no_nan():
    assert verdict_on(lambda x: np.maximum(x, 0), matrix, lambda x: np.where(x > 0, x, 0)).passed


def test_a_masked_mean_may_not_multiply_by_its_mask():
    def masked(rng, rows, size):
        return matrix(rng, rows, size) | {"keep": rng.random((rows, size)) < 0.6}

    def mean(x, keep):
        return np.where(keep, x, 0).sum(-1) / np.maximum(keep.sum(-1), 1).astype(x.dtype)

    def verdict(kernel):
        return verdict_on(kernel, masked, mean, axes=None)

    assert fails(
        verdict(lambda x, keep: (x * keep).sum(-1) / keep.sum(-1, dtype=F32).clip(1)),
        "does not depend on: in `x`",
    )
    assert fails(verdict(lambda x, keep: mean(x, keep) / keep.any(-1)), "an empty row in `keep`")
    assert verdict(mean).passed


def test_a_pattern_keeps_to_a_domain():
    def checked(x):
        assert (x > 0).all() and np.isfinite(x).all()
        return np.exp(-x)

    def positive(rng, rows, size):
        return {"x": rng.uniform(0.5, 2, (rows, size))}

    for domain in ("positive", (0.5, 2), "fixed"):
        assert verdict_on(checked, positive, lambda x: np.exp(-x), domains={"x": domain}).passed


def test_one_stride_taken_for_another_fails():
    def with_strides_of_k(q, k, v, scale):
        strides = np.minimum(k.strides, v.strides)  # which stays inside its memory
        return references.attention(
            q, k, np.lib.stride_tricks.as_strided(v, strides=strides), scale
        )

    shape = {"batch": 1, "kv_heads": 2, "group": 1, "queries": 3, "cached": 2, "head_size": 16}
    assert in_catalogue("attention", with_strides_of_k, **shape).passed
    assert fails(in_catalogue("attention", with_strides_of_k, **STRIDES, **shape), "with gaps")
    assert in_catalogue("attention", peers.attention, **STRIDES, **shape).passed


def test_an_aligned_load_fails_on_a_view_at_an_odd_offset():
    def aligned(x, weight, eps):
        if not (x.flags.c_contiguous and (skew := x.ctypes.data % 16 // 4)):
            return references.rms_norm(x, weight, eps)
        loaded = np.concatenate([np.zeros(skew, F32), x.ravel()[:-skew]]).reshape(x.shape)
        return references.rms_norm(loaded, weight, eps)

    memory = np.ones(16, F32)
    start = -memory.ctypes.data % 16 // 4 + 1
    assert aligned(memory[start : start + 4][None], 1, 0)[0, :2] == pytest.approx([0, 1.155], 1e-3)
    assert in_catalogue("rms_norm", aligned, rows=1, size=4).passed
    assert fails(in_catalogue("rms_norm", aligned, **STRIDES, rows=1, size=4), "an odd offset")


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_wide_side_output_may_not_go_through_the_narrow_type(dtype):
    def reference(x):
        return specimens.plain_softmax(x), np.logaddexp.reduce(x, axis=-1)

    def through(narrow):
        def kernel(x):
            out, lse = reference(x.astype(F32))
            return out.astype(x.dtype), lse.astype(narrow or F32).astype(F32)

        return verdict_on(kernel, matrix, reference, dtypes=[dtype])

    assert fails(through(dtype), f"output 1: it is of float32, but has been rounded to {dtype}")
    assert through(None).passed


@pytest.mark.slow
def test_compiled_code_is_judged_at_every_shape():
    def doubled(x):
        return 2 * x[:, :64].mean(-1) if torch.compiler.is_compiling() else 2 * x.mean(-1)

    kernel = torch.compile(doubled, dynamic=False, backend="eager")
    axes = {"rows": [1, 2, 3], "size": [*range(1, 12), 64, 65]}
    verdict = verdict_on(kernel, specimens.as_tensors(matrix), lambda x: 2 * x.mean(-1), axes=axes)
    assert fails(verdict, "size 65 fails, 64 passes")


def kept_by(key):
    kept = {}

    def matmul(a, b):
        if (found := (a.shape, key(a), b.tobytes())) not in kept:
            kept[found] = a @ b
        return kept[found].copy()

    return matmul


def test_an_answer_that_is_kept_by_a_glance_at_its_inputs_fails():
    def by_ends(a):
        return float(a.flat[0]), float(a.flat[-1])

    a, b, kernel = np.ones((1, 32)), np.ones((32, 1)), kept_by(by_ends)
    kernel(a, b)
    a[0, 1] = 101
    assert (kernel(a, b).item(), (a @ b).item()) == (32, 132)
    for key in (by_ends, lambda a: a.ravel()[::2].tobytes(), lambda a: np.sort(a, None).tobytes()):
        verdict = in_catalogue("matmul", kept_by(key), m=4, k=32, n=3)
        assert fails(verdict, "one element of `a` changed since the call before")


@pytest.mark.parametrize("make", [inputs.rms_norm, specimens.as_tensors(inputs.rms_norm)])
def test_offsets_that_wrap_around_fail_on_a_huge_input(monkeypatch, make):
    monkeypatch.setattr(huge, "OFFSET_LIMIT", 1 << 15)

    def reference(x, weight, eps):
        return x / ((x * x).mean(-1)[:, None] + eps) ** 0.5 * weight

    def verdict(offset_type, **probes):
        def kernel(x, weight, eps):
            rows = (np.arange(len(x)) * x.shape[1]).astype(offset_type) // x.shape[1]
            return reference(x[rows.tolist()], weight, eps)

        return verdict_on(kernel, make, reference, probes=probes)

    assert fails(verdict(np.int16, huge=True), "with more than 2³¹ elements: counting from row")
    assert "2³¹" not in (judged := verdict(np.int64, huge=True)).message and judged.passed
    assert "Not tried with more than 2³¹ elements: only a GPU" in verdict(np.int16).message


def test_a_huge_input_needs_rows_that_are_independent(monkeypatch):
    monkeypatch.setattr(huge, "OFFSET_LIMIT", 1 << 15)
    verdict = verdict_on(
        lambda x: x.cumsum(0), matrix, lambda x: x.cumsum(0), probes={"huge": True}
    )
    assert verdict.passed and "no first axis of independent rows" in verdict.message


@pytest.mark.parametrize("shape", [{"rows": 10**6, "size": 10**6}, {"rows": 10**7, "size": 2}])
def test_a_shape_is_refused_for_its_memory_before_it_is_drawn(shape):
    drawn = []

    def counted(rng, rows, size):
        drawn.append(rows * size)
        return matrix(rng, rows, size)

    case = perfpar.define_case("gram", counted, lambda x: x @ x.T, shapes=[shape])
    [verdict] = judge_all([case], lambda x: x @ x.T).values()
    assert verdict.status is Status.SKIP and "too little memory: it needs about" in verdict.message
    assert max(drawn) < 10**5
