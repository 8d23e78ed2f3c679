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
    assert_kernel(kernel, reference, x, normal(96))
    with torch.no_grad():
        assert_kernel(kernel, reference, x, normal(96, requires_grad=True))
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


def test_a_weight_of_ones_or_a_bias_of_zeros_may_not_be_ignored():
    x = normal(8, 96)
    given = x, torch.ones_like(x[0]), torch.zeros_like(x[0]), 1e-5
    plain = passes.plain_layer_norm
    assert_kernel(lambda x, w, b, eps: functional.layer_norm(x, w.shape, w, b, eps), plain, *given)
    with pytest.raises(AssertionError, match="values that differ in `weight`"):
        assert_kernel(lambda x, w, b, eps: plain(x, 1, b, eps), plain, *given)
    with pytest.raises(AssertionError, match="values that differ in `bias`"):
        assert_kernel(lambda x, w, b, eps: plain(x, w, 0, eps), plain, *given)


def log_of_the_sum_by_tiles(x, start):
    best, total = torch.full_like(x[:, :1], start), 0
    for tile in x.split(32, -1):
        higher = torch.maximum(best, tile.amax(-1, keepdim=True))
        total = total * (best - higher).exp() + (tile - higher).exp().sum(-1, keepdim=True)
        best = higher
    return best, total.log()


@pytest.mark.parametrize(
    "mask, hide",
    [
        (torch.tensor(0.0), lambda x, mask: x),
        (torch.ones(8, 96, dtype=torch.bool), lambda x, mask: x.masked_fill(~mask, -torch.inf)),
        (torch.zeros(8, 96, dtype=torch.bool), lambda x, mask: x.masked_fill(mask, -torch.inf)),
        (
            torch.ones(8, 96, dtype=torch.int64),
            lambda x, mask: x.masked_fill(mask == 0, -torch.inf),
        ),
        (torch.zeros(8, 96), lambda x, mask: x + mask),
    ],
)
def test_a_first_tile_may_be_hidden_by_a_mask_of_any_kind(mask, hide):
    def plain(x, mask):
        logs = hide(x, mask).log_softmax(-1)
        return logs.exp() if mask.ndim else logs

    def judge(start):
        def kernel(x, mask):
            best, log_of_sum = log_of_the_sum_by_tiles(x := hide(x, mask), start)
            return (x - best - log_of_sum).exp() if mask.ndim else x - best - log_of_sum

        case = {"domains": {"x": "fixed"} if mask.ndim else {}}
        assert_kernel(kernel, plain, normal(8, 96, dtype=torch.float32), mask, case=case)

    judge(-3e38)
    with pytest.raises(AssertionError, match="over the start of"):
        judge(-torch.inf)


def test_a_maximum_may_not_start_at_zero():
    def kernel(x):
        best, log_of_sum = log_of_the_sum_by_tiles(x, 0)
        return (x - best - log_of_sum).exp()

    with pytest.raises(AssertionError, match="far below zero"):
        assert_kernel(kernel, lambda x: x.softmax(-1), normal(8, 96, dtype=torch.float32))


def test_a_floor_that_float16_cannot_hold_is_told_from_no_floor():
    def unit(floor):
        return lambda x: x / x.norm(dim=-1, keepdim=True).clamp(min=floor)

    x = normal(8, 96, dtype=torch.float16)
    assert_kernel(unit(1e-12), unit(1e-12), x)
    with pytest.raises(AssertionError, match="with zeros in `x`"):
        assert_kernel(unit(0), unit(1e-12), x)


def test_a_block_of_zeros_must_give_its_answer_and_not_just_a_finite_one():
    def kernel(x):
        return torch.where(x.any(-1, keepdim=True), 2 * x, 1e-3)

    with pytest.raises(AssertionError, match="with zeros in `x`"):
        assert_kernel(kernel, lambda x: 2 * x, normal(8, 96))


@pytest.mark.parametrize(
    "kernel, plain",
    [
        (functional.relu, lambda x: x.clamp(min=0)),
        (functional.softplus, lambda x: x.relu() + (-x.abs()).exp().log1p()),
        (lambda x: x.max(-1).values, lambda x: x.amax(-1)),
        (lambda x: functional.interpolate(x[None], 144, mode="linear"),) * 2,
    ],
)
def test_gradients_on_kinks_and_ties_and_rounded_coordinates_raise_no_alarm(kernel, plain):
    assert_kernel(kernel, plain, normal(8, 96, dtype=torch.float32, requires_grad=True))


def test_probabilities_stay_within_1_when_they_are_shaken():
    p = normal(8, 96).mul(4).sigmoid().clamp(max=0.99)
    loss = functional.binary_cross_entropy
    assert_kernel(lambda p, y: 1.002 * loss(p, y), loss, p, normal(96, 8).T.mul(8).sigmoid())


def test_beside_quantised_inputs_the_output_tells_the_precision():
    def scaled(a, scale):
        return a.float() * scale

    a, scale = normal(8, 96).to(torch.float8_e4m3fn), normal(96, dtype=torch.float32)
    assert_kernel(lambda a, scale: scaled(a, scale).bfloat16(), scaled, a, scale)
    with pytest.raises(AssertionError, match="× the tolerance"):
        assert_kernel(lambda a, scale: scaled(a, scale).bfloat16(), scaled, a.float(), scale)


def test_an_error_of_the_reference_is_said_to_be_its_own():
    with pytest.raises(AssertionError, match="raised by the reference"):
        assert_kernel(torch.exp, lambda x: x[100], normal(4))


def test_a_peaked_softmax_over_a_whole_vocabulary_is_judged_sharply():
    def softmax(x):
        return x.softmax(-1)

    x, probes = 4 * normal(1, 151_936, dtype=torch.float32), {"probes": {"patterns": False}}
    assert_kernel(softmax, softmax, x, case=probes)
    with pytest.raises(AssertionError, match="FAIL"):
        assert_kernel(lambda x: (p := softmax(x)) * (p > 1e-10), softmax, x, case=probes)


def test_gradients_are_judged_beside_running_statistics_and_not_asked_of_ids():
    def norm(x, mean, variance):
        return functional.batch_norm(x, mean, variance, training=True)

    def halved_gradient(x, mean, variance):
        return norm(x / 2 + x.detach() / 2, mean, variance)

    x = normal(32, 8, dtype=torch.float32, requires_grad=True)
    statistics = torch.zeros(8), torch.ones(8)
    assert_kernel(norm, norm, x, *statistics)
    with pytest.raises(AssertionError, match="the gradient of `x`"):
        assert_kernel(halved_gradient, norm, x, *statistics)
    assert_kernel(torch.argmax, torch.argmax, x, dim=-1)
