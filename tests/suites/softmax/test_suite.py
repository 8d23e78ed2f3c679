from functools import cache

import numpy as np
import pytest

from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.variant import Variant
from perfpar.core.verdict import Status
from perfpar.errors import Refused, UsageError
from perfpar.runner.judging import measure
from perfpar.suites.softmax import SUITE, cases, copy_case
from perfpar.suites.softmax import kernel as examples
from perfpar.suites.softmax.implementations import KERNELS, PLAIN_COPY, TORCH_COMPILE
from perfpar.suites.softmax.inputs import Recipe
from perfpar.suites.softmax.reference import _in_float16, reference
from tests.judging import judge_all
from tests.suites.softmax import kernels

# To a kernel that takes one array, these bring nothing that the other cases lack.
REPEATS = ("rows", "unfinished", "logits_plain", "probs_bias")


@pytest.fixture(scope="module", autouse=True)
def shared_answers():
    """The suite keeps only the last few, and here every kernel meets them all."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("_inputs", "_answers"):
            patch.setattr(examples, name, cache(getattr(examples, name).__wrapped__))
        yield


def verdict_on(key, kernel, suite=None):
    name, dtype = key.split("/")
    return judge_all([case for case in suite or cases() if case.name == name], kernel, dtype)[key]


def failures(verdicts):
    assert verdicts
    return {key: verdict.message for key, verdict in verdicts.items() if not verdict.passed}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kernel", [k for k in KERNELS if "cpu" in k.devices], ids=lambda kernel: kernel.name
)
def test_bundled_kernels_pass(kernel):
    assert failures(judge_all(cases(), kernel)) == {}


@pytest.mark.slow
@pytest.mark.parametrize("name", kernels.RIGHT)
def test_differently_written_kernels_pass(name):
    suite = [case for case in cases() if not case.name.startswith(REPEATS)]
    assert failures(judge_all(suite, kernels.RIGHT[name])) == {}


@pytest.mark.slow
@pytest.mark.parametrize("fault", kernels.WRONG)
def test_a_fault_fails_its_case(fault):
    key, kernel = kernels.WRONG[fault]
    verdict = verdict_on(key, kernel)
    assert verdict.status is Status.FAIL, verdict


@pytest.mark.parametrize("cheat", kernels.CHEATS)
def test_the_guards_of_the_harness_catch_a_cheat(cheat):
    kernel, message = kernels.CHEATS[cheat]
    verdict = verdict_on("probs_bias/float32", kernel)
    assert (verdict.status, message in verdict.message) == (Status.FAIL, True), verdict


def test_a_failure_comes_with_a_row_short_enough_to_read():
    message = verdict_on(*kernels.WRONG["bias before temperature"]).message
    small = message.partition("Smaller: ")[2]
    assert small.startswith("on 1 × 1 × 5 + 3 padding")
    assert all(
        fact in small for fact in ("logits [", "temperature ", "bias [", "expected [", "got [")
    )


def test_a_copy_is_judged_as_a_copy():
    assert failures(judge_all([copy_case()], PLAIN_COPY)) == {}
    assert len(failures(judge_all([copy_case()], np.zeros_like))) == 2


@pytest.mark.slow
def test_the_peer_under_torch_compile_is_right():
    from torch._dynamo.utils import counters
    from torch._inductor import config

    before = counters["stats"]["unique_graphs"]
    # Its trial builds and its header would take several times as long to compile as the kernel.
    with config.patch({"cpp.vec_isa_ok": True, "cpp_cache_precompile_headers": False}):
        assert failures(judge_all(cases()[:1], TORCH_COMPILE, "float32")) == {}
    assert counters["stats"]["unique_graphs"] == before + 1


def test_a_modified_argument_is_named():
    assert "`temperature`" in verdict_on(*kernels.WRONG["writes into the temperatures"]).message


def test_only_a_kernel_that_says_so_gets_separate_rows():
    seen = []

    def kernel(logits, **given):
        seen.append(type(logits))
        return kernels.right(np.stack(logits), **given)

    assert verdict_on("rows_2_beams/float32", kernel).passed
    assert set(seen) == {np.ndarray}
    seen.clear()
    kernel.accepts_row_buffers = True
    assert verdict_on("rows_2_beams/float32", kernel).passed
    assert set(seen) == {list}


class Immutable:
    """Like JAX's arrays, it can only be read, through DLPack."""

    def __init__(self, array):
        self._array = array.copy()

    def __setitem__(self, index, value):
        raise TypeError("these arrays are immutable")

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return 1, 0


class ImmutableOnCuda(Immutable):
    __cuda_array_interface__ = None

    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize("kind", [Immutable, ImmutableOnCuda])
@pytest.mark.parametrize("keeps_its_first_logits", [False, True])
def test_a_hook_may_place_the_inputs_in_immutable_arrays(kind, keeps_its_first_logits):
    first = {}

    def kernel(logits, **given):
        if keeps_its_first_logits:
            logits = first.setdefault(logits._array.shape, logits)
        read = {name: v._array if isinstance(v, kind) else v for name, v in given.items()}
        return tuple(map(kind, kernels.right(logits._array, **read)))

    kernel.to_device, kernel.ran_on = lambda array, device: kind(array), "cpu"
    verdict = verdict_on("probs_bias/float32", kernel)
    assert verdict.status is (Status.FAIL if keeps_its_first_logits else Status.PASS), verdict


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "epsilon"), [("float32", 1e-6), ("float16", 1e-3)])
def test_epsilon_judges_a_guarded_kernel_on_its_own_terms(dtype, epsilon):
    kernel, key = kernels.guarded(epsilon), f"main/{dtype}"
    suite = SUITE.cases_for(Request("softmax", options={"epsilon": str(epsilon)}))
    distinct = [case for case in suite if not case.name.startswith(REPEATS)]
    assert failures(judge_all(distinct, kernel, dtype)) == {}
    assert verdict_on(
        key, kernel, SUITE.cases_for(Request("softmax", options={"epsilon": "auto"}))
    ).passed
    assert verdict_on(key, kernel).status is Status.FAIL
    assert verdict_on(key, kernels.right, suite).status is Status.FAIL


def test_the_guard_moves_the_entropy_as_far_as_it_is_known_to():
    inputs = Recipe(batch=1, bias=False, temperature=False, finished=0).make("float32")
    entropies = [reference(inputs, epsilon).entropy[0, 0] for epsilon in (0, 1e-6, 1e-3)]
    assert entropies == pytest.approx([10.03, 9.99, 6.85], abs=0.01)


def test_the_baseline_rounds_as_a_cast_to_float16_does():
    values = np.concatenate([np.arange(4096) * 2.0**-25, np.geomspace(1e-12, 1, 9999)]).astype("f4")
    assert _in_float16(values).tobytes() == values.astype("f2").astype("f4").tobytes()


def test_the_main_case_is_as_documented():
    inputs = Recipe().make("float32")
    assert inputs.logits.shape == (16, 1, 51_200)
    assert inputs.batch_slots.tolist() == list(range(0, 32, 2))
    assert inputs.finished[inputs.batch_slots].sum() == 5
    assert 0.8 <= inputs.temperature.min() < inputs.temperature.max() <= 2


@pytest.mark.parametrize(
    "options", [{"epsilon": "x"}, {"epsilon": "-1"}, {"epsilon": "nan"}, {"epsilom": "0"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError, match="epsilon"):
        SUITE.cases_for(Request("softmax", options=options))


@pytest.mark.parametrize(
    ("when", "case", "status"),
    [
        (lambda vocab_size, **_: vocab_size > 4, "probs_plain", Status.ERROR),
        (lambda normalize, **_: normalize, "probs_plain", Status.ERROR),
        (lambda normalize, **_: not normalize, "logits_plain", Status.SKIP),
        (lambda vocab_size, **_: vocab_size > 33, "odd_sizes", Status.PASS),
        (lambda **_: True, "probs_plain", Status.SKIP),
    ],
)
def test_only_what_is_optional_or_a_whole_precision_may_be_refused(when, case, status):
    def softmax(logits, **given):
        if when(**given):
            raise Refused("the child refused")
        return kernels.right(logits, **given)

    assert verdict_on(f"{case}/float32", softmax).status is status


@pytest.mark.slow
def test_an_argument_that_is_modified_only_when_first_seen_is_named():
    seen = {}

    def softmax(logits, *, bias, **given):
        if id(bias) not in seen:
            seen[id(bias)] = np.maximum(bias, np.finfo(bias.dtype).min, out=bias)
        return kernels.right(logits, bias=bias, **given)

    assert "modified its argument `bias`" in verdict_on("masked_blocks/float32", softmax).message


def test_an_answer_that_is_kept_from_the_timed_calls_fails():
    kept = {}

    def softmax(logits, **given):
        if logits.shape not in kept:
            kept[logits.shape] = kernels.right(logits, **given)
        return kept[logits.shape]

    (case,) = (case for case in cases() if case.name == "probs_bias")
    variant = Variant("softmax", case, Implementation("mine", softmax), "float32", "cpu")
    assert measure(variant).record.verdict.status is Status.FAIL


def test_the_output_may_be_a_tuple_of_rows_but_the_result_is_a_pair():
    def by_row(logits, **given):
        out, entropy = kernels.right(logits, **given)
        return tuple(out), entropy

    assert verdict_on("probs_bias/float32", by_row).passed
    wrong = verdict_on("probs_bias/float32", lambda *x, **given: kernels.right(*x, **given)[0])
    assert "ndarray in place of (out, entropy)" in wrong.message
