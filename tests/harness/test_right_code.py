"""Kernels that are right, though they are not written as their references are."""

from importlib.util import find_spec

import ml_dtypes
import numpy as np
import pytest
import torch

from perfpar.core.arrays import as_array
from perfpar.harness.catalogue import inputs, references
from perfpar.originals.quantise import int8_blocks
from tests.harness import backward_passes as passes
from tests.harness.own_case import fails, matrix, verdict_on
from tests.harness.specimens import as_tensors, plain_softmax
from tests.scratch import perfpar

F32, BF16 = np.float32, ml_dtypes.bfloat16
KEYS = {"shapes": [{"queries": 8, "keys": 24, "size": 32}], "axes": {"keys": [1, 2, 3, 24]}}
PRODUCT = {"shapes": [{"m": 8, "k": 256, "n": 32}], "axes": {"m": [1, 8], "k": [32, 256]}}


def with_upstream(rng, queries, keys, size):
    return passes.qkv(rng, queries, keys, size) | {"do": rng.normal(size=(1, 2, queries, size))}


def dq_by_autograd(attention):
    def dq(q, k, v, do):
        q = q.detach().requires_grad_()
        return torch.autograd.grad(attention(q, k, v), q, do)[0]

    return dq


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
def test_a_gradient_that_is_exactly_zero_is_judged_by_the_terms_that_cancelled(dtype):
    def verdict(kernel):
        shapes, reference = [{"queries": 8, "keys": 1, "size": 32}], passes.plain_attention
        options = {"shapes": shapes, "axes": None, "dtypes": [dtype]}
        options["probes"] = {"magnitudes": False, "patterns": False, "lean": False}
        return verdict_on(kernel, as_tensors(with_upstream), dq_by_autograd(reference), **options)

    dq = dq_by_autograd(torch.nn.functional.scaled_dot_product_attention)
    assert verdict(dq).passed
    error = {"float64": 1e-9, "float32": 1e-4, "bfloat16": 0.5}[dtype]
    assert fails(verdict(lambda q, k, v, do: dq(q, k, v, do) + error))


def dq_as_written(q, k, v, do):
    weights = plain_softmax(q @ k.swapaxes(2, 3) * q.shape[-1] ** -0.5)
    of_weights = do @ v.swapaxes(2, 3)
    of_scores = weights * (of_weights - (weights * of_weights).sum(-1, keepdims=True))
    return of_scores @ k * q.shape[-1] ** -0.5


def dq_from_the_stored_output(q, k, v, do, factor=1.0):
    stored, (q, k, v, do) = q.dtype, (each.astype(F32) for each in (q, k, v, do))
    weights = plain_softmax(q @ k.swapaxes(2, 3) * F32(q.shape[-1] ** -0.5))
    sums = (do * (weights @ v).astype(stored).astype(F32)).sum(-1, keepdims=True) * F32(factor)
    return (weights * (do @ v.swapaxes(2, 3) - sums) @ k * q.shape[-1] ** -0.5).astype(stored)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_flash_attention_2_may_sum_over_the_stored_output(dtype):
    def verdict(kernel):
        return verdict_on(kernel, with_upstream, dq_as_written, dtypes=[dtype], **KEYS)

    assert verdict(dq_from_the_stored_output).passed
    assert fails(verdict(lambda q, k, v, do: dq_from_the_stored_output(q, k, v, do, 0.9)))


def last_of_ties_first(x, k=None):
    ids = x.shape[-1] - 1 - np.argsort(-x.astype(F32)[:, ::-1], kind="stable")[:, :k]
    return np.take_along_axis(x, ids, -1), ids


WIDE = {"shapes": [{"rows": 8, "size": 2048}], "axes": None, "dtypes": ["bfloat16"]}


@pytest.mark.parametrize(
    "reference, k, in_torch",
    [
        (lambda x: (-np.sort(-x)[:, :16], np.argsort(-x)[:, :16]), 16, False),
        (lambda x: (np.sort(x)[:, ::-1], x.argsort()[:, ::-1]), None, False),
        (lambda x: tuple(x.topk(16)), 16, True),
        (lambda x: tuple(torch.sort(x, dim=1, descending=True)), None, True),
        (lambda x: tuple(x.max(-1, keepdim=True)), 1, True),
    ],
)
def test_a_tie_may_go_either_way_but_not_to_another_value(reference, k, in_torch):
    def verdict(change):
        def kernel(x):
            values, ids = last_of_ties_first(as_array(x), k)
            return values, change(ids)

        return verdict_on(kernel, as_tensors(matrix) if in_torch else matrix, reference, **WIDE)

    assert verdict(lambda ids: ids).passed
    assert fails(verdict(lambda ids: np.where(np.arange(ids.shape[1]) == 0, ids ^ 1, ids)))
    assert fails(verdict(lambda ids: ids - 2048))


def test_a_stable_sort_keeps_its_order_and_no_id_comes_twice():
    def verdict(kernel, **order):
        return verdict_on(kernel, matrix, lambda x: np.argsort(-x, **order), **WIDE)

    def first_of_each_tie(x):
        keys = -x.astype(F32)
        ids = np.argsort(keys)
        return np.stack(
            [i[np.searchsorted(row[i], row[i])] for row, i in zip(keys, ids, strict=True)]
        )

    assert fails(verdict(lambda x: last_of_ties_first(x)[1], kind="stable"))
    assert fails(verdict(first_of_each_tie))


@pytest.mark.parametrize(
    "frequencies",
    [
        lambda n: 10_000.0 ** (-np.arange(n) / n),
        lambda n: 1 / 10_000 ** (np.arange(0, 2 * n, 2) / (2 * n)),
        lambda n: np.exp(np.arange(n) * (-np.log(10_000) / n)),
    ],
)
def test_a_rope_may_make_its_angles_by_repeated_multiplication(frequencies):
    def positioned(rng, rows, size):
        return matrix(rng, rows, size) | {"positions": rng.integers(0, 4096, rows)}

    def rotated(x, angles):
        return references.rope_interleaved(x[:, None], np.cos(angles), np.sin(angles))

    def verdict(base):
        def kernel(x, positions):
            steps = np.full((len(x), x.shape[1] // 2), base ** (-2 / x.shape[1]), F32)
            steps[:, 0] = positions
            return rotated(x, steps.cumprod(-1))

        def reference(x, positions):
            return rotated(x, positions[:, None] * frequencies(x.shape[1] // 2))

        axes = {"rows": [1, 16], "size": [64, 80, 96, 128, 256]}
        return verdict_on(
            kernel, positioned, reference, shapes=[{"rows": 16, "size": 128}], axes=axes
        )

    assert verdict(10_000).passed and fails(verdict(10_001))


def w8a8(a, b):
    return (int8_blocks(a, a.shape[1]) @ int8_blocks(b.T, len(b)).T).astype(a.dtype)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_kernel_may_be_its_own_baseline(dtype):
    def kernel(a, b):
        return w8a8(a.astype(F32), b.astype(F32)).astype(a.dtype)

    options = {"baseline": kernel, "dtypes": [dtype], **PRODUCT}
    assert verdict_on(kernel, inputs.matmul, references.matmul, **options).passed


def gelu_in_float16(x):
    return references.gelu_tanh(x.astype(np.float16).astype(F32)).astype(np.float16).astype(F32)


@pytest.mark.parametrize(
    "kernel, make, reference, arithmetic, options",
    [
        (gelu_in_float16, inputs.gelu, references.gelu_tanh, "float16", {}),
        (lambda x: (2 * x).astype(BF16).astype(F32), matrix, lambda x: 2 * x, "bfloat16", {}),
        (w8a8, inputs.matmul, references.matmul, "int8", PRODUCT),
    ],
)
def test_a_narrower_arithmetic_is_named_and_one_option_declares_it(
    kernel, make, reference, arithmetic, options
):
    def verdict(kernel, **asked):
        return verdict_on(kernel, make, reference, {"options": asked}, **options)

    assert fails(verdict(kernel), f"--option arithmetic={arithmetic}")
    assert verdict(kernel, arithmetic=arithmetic).passed
    wrong = verdict(lambda **given: kernel(**given) * F32(1.03), arithmetic=arithmetic)
    assert fails(wrong) and "arithmetic" not in wrong.message


@pytest.mark.slow
def test_a_result_of_jax_may_be_in_bfloat16(tmp_path):
    if not find_spec("jax"):  # in a process of its own, since its threads do not bear a fork
        pytest.skip("jax is not installed")
    (tmp_path / "k.py").write_text(
        "import jax\ngelu_tanh = lambda x: jax.nn.gelu(jax.numpy.float32(x)).astype(x.dtype)"
    )
    shape = ["--shape", "rows=2", "--shape", "size=64"]
    done = perfpar(
        tmp_path, "check", "kernels", "--impl", "k.py:gelu_tanh", "--dtype", "bf16", *shape
    )
    assert done.returncode == 0, done.stdout


@pytest.mark.parametrize("in_torch", [False, True])
@pytest.mark.parametrize("narrow", ["float8_e4m3fn", "float8_e4m3fnuz", "float8_e8m0fnu"])
def test_narrow_inputs_reach_the_kernel_as_they_are_and_a_reference_may_compute_with_them(
    narrow, in_torch
):
    def make(rng, m, k, n):
        return {"a": rng.normal(size=(m, k)), "b": rng.uniform(0.1, 4, (k, n))}

    def verdict(factor):
        def kernel(a, b):
            assert as_array(b).dtype.name == narrow
            return as_array(a) @ as_array(b).astype(F32) * F32(factor)

        options = {"input_dtypes": {"b": narrow}, **PRODUCT}
        return verdict_on(
            kernel, as_tensors(make) if in_torch else make, lambda a, b: a @ b, **options
        )

    assert verdict(1).passed and fails(verdict(1.001))


@pytest.mark.parametrize("in_torch", [False, True])
def test_float4_comes_packed_to_a_kernel_in_torch(in_torch):
    def verdict(order):
        def kernel(x):
            if in_torch:
                assert x.dtype == torch.float4_e2m1fn_x2
                pairs = x.view(torch.uint8).numpy()
                codes = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(x), -1)
                x = codes.view(ml_dtypes.float4_e2m1fn)
            return 2 * x.astype(F32).reshape(len(x), -1, 2)[..., ::order].reshape(x.shape)

        options = {"input_dtypes": {"x": "float4_e2m1fn"}, "axes": {"size": [2, 16]}}
        return verdict_on(kernel, as_tensors(matrix) if in_torch else matrix, **options)

    assert verdict(1).passed and fails(verdict(-1))
