import numpy as np
import pytest
from scipy import special

import perfpar
from perfpar.core.verdict import Status
from tests.judging import judge_all


def verdict_on(target, reference, shape=(16, 256), scale=1.0, **options):
    case = perfpar.define_case(
        "own", lambda rng: {"x": scale * rng.normal(size=shape)}, reference, **options
    )
    [verdict] = judge_all([case], target).values()
    return verdict


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def norm(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True))


def norm_in_a_loop(x):
    return x / np.sqrt(np.cumsum(x * x, -1)[:, -1:] / x.shape[-1])


def widened(function, factor=1.0):
    return lambda x: (factor * function(x.astype(np.float32))).astype(x.dtype)


@pytest.mark.parametrize("length", [256, 4096])
def test_numpys_narrow_sums_excuse_nothing(length):
    options = {"shape": (16, length), "dtypes": ["bf16"]}
    assert verdict_on(widened(softmax), softmax, **options).passed
    assert verdict_on(widened(softmax, 1.1), softmax, **options).status is Status.FAIL


def test_a_baseline_that_overflows_is_not_needed():
    assert verdict_on(widened(norm), norm, scale=300, dtypes="float16").passed


def test_narrow_code_may_magnify_rounding_as_its_inputs_do():
    def steep(x):
        return np.sin(x * 100)

    assert verdict_on(steep, steep, scale=0.1, dtypes=["float16"]).passed


@pytest.mark.parametrize(
    ("reference", "dtype"), [(norm, "float64"), (lambda x: norm(x.astype("f4")), "float32")]
)
def test_the_reference_is_not_its_own_baseline(reference, dtype):
    options = {"shape": (16, 4096), "dtypes": [dtype]}
    assert verdict_on(norm_in_a_loop, reference, **options).passed
    assert verdict_on(lambda x: norm(x) * 1.001, reference, **options).status is Status.FAIL


@pytest.mark.parametrize("shape", [(1, 16384), (64, 4096), (16, 16384)])
def test_a_long_plain_loop_passes_and_hides_no_wrong_constant(shape):
    def reference(x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)

    def loop(epsilon):
        return lambda x: x / np.sqrt(np.cumsum(x * x, -1)[:, -1:] / x.shape[-1] + epsilon)

    assert verdict_on(loop(1e-5), reference, shape).passed
    assert verdict_on(loop(1e-6), reference, shape).status is Status.FAIL


def test_a_plain_loop_passes_against_scipy_and_blas():
    def softmax_in_a_loop(x):
        powers = np.exp(x - x.max(-1, keepdims=True))
        return powers / np.cumsum(powers, -1)[:, -1:]

    def products_in_a_loop(x):
        return np.cumsum(x[:4, None] * x[4:], -1)[..., -1]

    shape = (32, 16384)
    assert verdict_on(softmax_in_a_loop, lambda x: special.softmax(x, -1), shape).passed
    assert verdict_on(products_in_a_loop, lambda x: x[:4] @ x[4:].T, shape).passed


def opaque_norm(x):
    return norm(np.frombuffer(x.tobytes()).reshape(x.shape))


def test_a_pass_says_when_the_reference_could_not_be_followed():
    assert verdict_on(norm, lambda x: norm(np.ascontiguousarray(x, np.float64))).passed
    verdict = verdict_on(norm_in_a_loop, opaque_norm, (16, 16384))
    assert verdict.passed, verdict.message
    assert "assumed" in verdict.message


def test_a_given_baseline_sets_the_tolerance_in_float32():
    options = {"shape": (16, 16384), "reference": opaque_norm}
    assert verdict_on(norm_in_a_loop, baseline=norm_in_a_loop, **options).passed
    assert verdict_on(norm_in_a_loop, baseline=norm, **options).status is Status.FAIL
    wrong = verdict_on(lambda x: norm(x) * 1.0001, baseline=norm_in_a_loop, **options)
    assert wrong.status is Status.FAIL


def test_an_answer_left_in_memory_by_an_earlier_call_does_not_pass():
    left_behind = norm(np.random.default_rng(0).normal(size=(16, 256)).astype(np.float32))
    verdict = verdict_on(lambda x: left_behind, norm)
    assert (verdict.status, "second draw" in verdict.message) == (Status.FAIL, True)


@pytest.mark.parametrize("kind", ["tensor", "ids"])
@pytest.mark.parametrize("nothing", [None, [], {}])
def test_functions_that_return_nothing_do_not_pass(kind, nothing):
    assert verdict_on(lambda x: nothing, lambda x: nothing, kind=kind).status is Status.ERROR


def test_each_of_several_outputs_is_judged():
    def both(x):
        return norm(x), x.argmax(-1)

    assert verdict_on(both, both).passed
    assert verdict_on(lambda x: (norm(x), x.argmin(-1)), both).message.startswith("output 1: ")
    assert verdict_on(norm, both).message == "expected output 0, output 1; got one output"
    assert verdict_on(lambda x: {"a": x}, lambda x: {"a": -x}).status is Status.FAIL


@pytest.mark.parametrize(
    ("got", "want"),
    [
        (None, None),
        (np.ones(4), np.ones(4) + 1j),
        (np.float32([1_000_001]), np.array([1_000_000])),
        ([1_000_001], [1_000_000]),
    ],
)
def test_assert_parity_does_not_pass(got, want):
    with pytest.raises(AssertionError):
        perfpar.assert_parity(got, want)


def test_outputs_may_be_nested_or_a_list_of_several_shapes():
    keys, values = np.linspace(1, 2, 6), np.linspace(1, 2, 4)
    perfpar.assert_parity([keys, values], [keys, values])
    perfpar.assert_parity({"kv": [keys, values]}, {"kv": (keys, values)})
    with pytest.raises(AssertionError, match=r"output 'kv'\[1\]: "):
        perfpar.assert_parity({"kv": (keys, -values)}, {"kv": (keys, values)})
    with pytest.raises(ValueError, match="same outputs"):
        perfpar.assert_parity({"keys": keys}, {"keys": keys}, baseline=keys)


def test_a_widened_output_is_pointed_to_dtype():
    want = np.linspace(1, 2, 100)
    with pytest.raises(AssertionError, match="give dtype="):
        perfpar.assert_parity(want.astype("f4").tolist(), want)


def test_tensors_and_lists_of_arrays_are_rounded_too():
    torch = pytest.importorskip("torch")

    def inputs(rng):
        return {"x": torch.tensor(rng.normal(size=(8, 512))).float(), "scales": [rng.random(1)]}

    def kernel(x, scales, epsilon=1e-5):
        assert x.element_size() == scales[0].itemsize
        return x / ((x * x).mean(-1, keepdim=True) + epsilon).sqrt()

    def statuses(target):
        case = perfpar.define_case("own", inputs, kernel, dtypes=["float32", "bfloat16"])
        return [verdict.status for verdict in judge_all([case], target).values()]

    assert statuses(kernel) == [Status.PASS, Status.PASS]
    assert statuses(lambda x, scales: kernel(x, scales, 1e-6))[0] is Status.FAIL
    assert statuses(lambda x, scales: x.copy_(kernel(x, scales))) == [Status.FAIL, Status.FAIL]


def test_a_typed_whole_number_is_a_real_one():
    perfpar.assert_parity(np.float32(0.99999994), 1)


@pytest.mark.parametrize("dtype", ["f16", "fp16", np.float16, np.dtype("f2"), "torch.float16"])
def test_types_are_spelled_as_in_diff(dtype):
    want = np.linspace(1, 2, 100)
    perfpar.assert_parity(want.astype("f2").astype("f4"), want, dtype=dtype)


@pytest.mark.parametrize("options", [{"kind": "prob"}, {"dtypes": ["uint16"]}, {"dtypes": []}])
def test_a_mistyped_case_is_refused_where_it_is_defined(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        perfpar.define_case("own", dict, norm, **options)


def test_a_reference_that_cannot_be_followed_gets_the_tolerance_of_one_operation():
    def noisy(x):
        return (widened(norm)(x) * (1 + 0.04 * (-1) ** np.arange(x.shape[1]))).astype(x.dtype)

    options = {"dtypes": ["bfloat16"], "probes": {"lean": False}}
    assert verdict_on(widened(norm), opaque_norm, **options).passed
    verdict = verdict_on(noisy, opaque_norm, **options)
    assert verdict.status is Status.FAIL and "baseline=" in verdict.message
