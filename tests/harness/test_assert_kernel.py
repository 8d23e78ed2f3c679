import numpy as np
import pytest
import torch
from torch.nn import functional

from perfpar import assert_kernel
from tests.harness import backward_passes as passes
from tests.harness import specimens


def normal(*shape, dtype=torch.bfloat16, **options):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype, **options)


def rms_norm(x, weight, eps=1e-5):
    return functional.rms_norm(x, weight.shape, weight, eps)


def reference(x, weight, eps=1e-5):
    return passes.plain_rms_norm(x, weight, eps)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.float16, torch.bfloat16])
def test_a_right_kernel_passes_and_the_callers_tensors_stay_as_they_were(dtype):
    x, weight = (normal(*shape, dtype=dtype, requires_grad=True) for shape in [(8, 96), (96,)])
    before = x.detach().clone()
    assert_kernel(rms_norm, reference, x, weight, eps=1e-6)
    assert torch.equal(x, before) and x.grad is None and weight.grad is None


def test_the_kernel_gets_the_callers_types_strides_and_values_first():
    x, weight, seen = normal(96, 16).T[1:], normal(96, dtype=torch.float32), []

    def kernel(a, b, /, *, eps):
        seen.append((a.clone(), a.dtype, a.stride(), a.storage_offset() % 128, b.dtype, eps))
        return reference(a.float(), b, eps).to(a.dtype)

    assert_kernel(kernel, reference, x, weight, eps=1e-3)
    assert torch.equal(seen[0][0], x)
    assert {each[1:] for each in seen} == {(x.dtype, x.stride(), 1, weight.dtype, 1e-3)}


@pytest.mark.parametrize(
    "kernel, says",
    [
        (lambda x, w: rms_norm(x, w, 0), "with `x` × 2\\^-9"),
        (lambda x, w: rms_norm(x, w) * 1.01, "as if"),
        (lambda x, w: rms_norm(x, w) * (torch.arange(96) < 64), "columns from 64"),
        (lambda x, w: rms_norm(x.mul_(2), w), "modified its argument `x`"),
        (lambda x, w: x.missing, r"ERROR: AttributeError.*test_assert_kernel.py:\d+"),
    ],
)
def test_a_failure_says_what_check_says(kernel, says):
    with pytest.raises(AssertionError, match=says):
        assert_kernel(kernel, reference, normal(32, 96), normal(96))


def test_only_the_gradients_that_are_required_are_judged():
    def kernel(x, weight):
        return rms_norm(x, weight.detach())

    x = normal(8, 96, requires_grad=True)
    with torch.no_grad():
        assert_kernel(kernel, reference, x, normal(96))
    with pytest.raises(AssertionError, match="the gradient of `weight`"):
        assert_kernel(kernel, reference, x, torch.ones(96, dtype=x.dtype, requires_grad=True))
    with pytest.raises(AssertionError, match="autograd cannot go back through the output"):
        assert_kernel(lambda x, w: rms_norm(x, w).detach(), reference, x, normal(96))


def test_a_narrow_sum_of_gradients_is_shown_by_ones():
    given = {
        name: normal(*shape, requires_grad=True)
        for name, shape in {"x": (1024, 8), "weight": (8,), "bias": (8,)}.items()
    }
    with pytest.raises(AssertionError, match=r"with ones in all inputs.*expected 1024, got 256"):
        assert_kernel(
            passes.norm(total=passes.running_sum), passes.plain_layer_norm, **given, eps=1e-5
        )


def test_numpy_arrays_and_a_kernel_that_works_in_place():
    x, total = np.random.default_rng(0).normal(size=(2, 4, 32)).astype(np.float32)

    def add(total, x, factor=1):
        total += factor * x

    assert_kernel(add, add, total, x)
    with pytest.raises(AssertionError, match="`total`"):
        assert_kernel(lambda total, x: add(total, x, 1.001), add, total, x)


def test_cosines_and_sines_stay_a_pair():
    angles = normal(8, 16, dtype=torch.float32)
    tables = [each(angles).repeat(1, 2) for each in (torch.cos, torch.sin)]

    def rope(x, cos, sin):
        return x * cos + torch.cat([-x[:, 16:], x[:, :16]], -1) * sin

    def from_halves(x, cos, sin):
        return rope(x, cos[:, :16].repeat(1, 2), sin[:, :16].repeat(1, 2))

    assert_kernel(from_halves, rope, normal(8, 32, dtype=torch.float32), *tables)


def test_the_advice_of_a_failure_is_in_its_own_terms_and_works():
    def product(a, b):
        return specimens.tf32(a) @ specimens.tf32(b)

    given = normal(8, 64, dtype=torch.float32), normal(64, 16, dtype=torch.float32)
    with pytest.raises(AssertionError, match=r'declare that with case={"arithmetic": "tf32"}'):
        assert_kernel(product, torch.matmul, *given)
    assert_kernel(product, torch.matmul, *given, case={"arithmetic": "tf32"})


def test_what_cannot_be_judged_is_no_pass():
    def refuse(x):
        raise NotImplementedError("not on Tuesdays")

    with pytest.raises(AssertionError, match=r"SKIP.*Tuesdays"):
        assert_kernel(refuse, torch.exp, normal(4))
    with pytest.raises(TypeError, match="at least one array"):
        assert_kernel(abs, abs, 3.0)
    with pytest.raises(ValueError, match=r"case takes any of .* not 'shapes'"):
        assert_kernel(torch.exp, torch.exp, normal(4), case={"shapes": []})
