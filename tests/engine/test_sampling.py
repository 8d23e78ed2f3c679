"""What the suites cannot ask of the Numba kernels: threads, forks, bad arguments, the cache."""

import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.context import Context
from perfpar.engine import numba_cache, sampler_numpy, sampler_torch, sampling, softmax_numpy
from perfpar.engine.sampling import shared_numba as sampling_numba
from perfpar.harness.cases import prepare_kernel
from perfpar.suites.sampler import draws, rows
from perfpar.suites.sampler.reference import LogitRow, distribution
from perfpar.suites.softmax.inputs import Recipe
from perfpar.suites.softmax.kernel import kernel_of

SAMPLERS = (sampling.sample, sampler_numpy.sample, sampler_torch.sample)


def softmax_arguments(**recipe):
    return dict(vars(Recipe(**recipe).make("float32")))


def sampler_arguments(vocab, batch=16):
    sampler = draws.SamplerUnderTest(Context(sampler_numpy.sample))
    return sampler.batch_of(rows.mixed(vocab, "float32")[:batch]) | {"seeds": np.arange(batch)}


@given(
    st.builds(
        Recipe,
        batch=st.integers(4, 6),
        beams=st.integers(1, 4),
        vocab=st.integers(30, 700),
        padding=st.integers(0, 70),
        **dict.fromkeys(["bias", "temperature", "normalize", "row_buffers"], st.booleans()),
    ),
    st.sampled_from(["float32", "float16"]),
)
@pytest.mark.slow
def test_the_softmax_is_right_at_any_size(recipe, dtype):
    verdict = prepare_kernel(kernel_of([recipe]), Context(sampling.softmax, dtype)).judge()
    assert verdict.passed, verdict


@given(
    st.lists(st.sampled_from([-np.inf, -2, -0.0, 0, 0.5, 1, 3]), max_size=40),
    st.sampled_from([1, 30]),
    st.sampled_from([0, 0.01, 1, 7]),
    st.integers(0, 50),
    st.floats(0.01, 1),
    st.sampled_from([0, 0.1, 1]),
)
@pytest.mark.slow
def test_samplers_stay_in_the_allowed_set(logits, repeats, heat, k, p, floor):
    row = LogitRow("any", np.array([*logits, -1] * repeats, "f4"), heat, k, p, floor)
    expected = distribution(row)
    for sample in SAMPLERS:
        ids = draws.SamplerUnderTest(Context(sample)).draw([row] * 32, np.arange(32, dtype="u8"))
        assert set(ids) <= set(expected.ids[: expected.may_keep])


@pytest.mark.parametrize("sample", SAMPLERS)
@pytest.mark.slow
def test_ties_at_p_are_cut_from_the_highest_id(sample):
    row = LogitRow("flat", np.zeros(1000, "f4"), top_p=0.0025)
    assert set(
        draws.SamplerUnderTest(Context(sample)).draw([row] * 99, np.arange(99, dtype="u8"))
    ) == {0, 1, 2}


@pytest.mark.slow
def test_every_sampler_turns_a_seed_into_the_same_number():
    row = LogitRow("flat", np.zeros(4096, "f4"))
    seeds = np.random.default_rng(0).integers(0, 2**64, 40, np.uint64)
    first, *others = (
        draws.SamplerUnderTest(Context(f)).draw([row] * 40, seeds).tolist() for f in SAMPLERS
    )
    assert others == [first, first]


@pytest.mark.slow
def test_exp_is_within_three_roundings_and_zero_at_the_floor():
    powers = np.linspace(-87, 0, 20_001, dtype="f4")
    exp = numba.njit(lambda x: sampling_numba.exp(sampling_numba.floored(x)))
    errors = np.array([exp(power) for power in powers]) / np.exp(powers.astype("f8")) - 1
    assert np.abs(errors).max() < 3 * 2.0**-24
    assert [exp(np.float32(x)) for x in (0, -88, -np.inf)] == [1, 0, 0]


@pytest.mark.parametrize("softmax", [sampling.softmax, softmax_numpy.softmax])
def test_a_batch_may_be_empty(softmax):
    arguments = softmax_arguments(batch=1, vocab=8, padding=0)
    out, _ = softmax(**arguments | {key: arguments[key][:0] for key in ("logits", "batch_slots")})
    assert out.shape == (0, 1, 8)


def both_kernels():
    arguments = softmax_arguments(batch=5, beams=3)
    arguments["logits"] = list(arguments["logits"])
    return [*sampling.softmax(**arguments), sampling.sample(**sampler_arguments(32_000))]


def equal(ours, theirs):
    return all(map(np.array_equal, ours, theirs))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.slow
def test_threads_callers_and_forks_change_nothing(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    alone = both_kernels()
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 3)
    with ThreadPoolExecutor(2) as callers:
        assert all(equal(alone, ours) for ours in callers.map(lambda _: both_kernels(), range(2)))
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert equal(alone, child.apply_async(both_kernels).get(timeout=120))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"vocab_size": 99, "bias": None}, "vocab_size"),
        ({"bias": np.zeros(3, "f4")}, "bias"),
        ({"batch_slots": np.array([0, 4])}, "batch_slots"),
        ({"end_ids": np.full(4, 8), "finished": np.ones((4, 1), bool)}, "end id"),
        ({"logits": [np.zeros((1, 8), "f4"), np.zeros((1, 7), "f4")]}, "row buffers"),
    ],
)
def test_the_softmax_refuses_what_would_leave_its_arrays(change, named):
    with pytest.raises(ValueError, match=named):
        sampling.softmax(**softmax_arguments(batch=2, vocab=8, padding=0) | change)


@pytest.mark.parametrize("poison", [[np.nan, 0], [0, np.inf], [-np.inf, -np.inf]])
def test_the_sampler_refuses_a_row_with_no_distribution(poison):
    arguments = sampler_arguments(2, batch=3)
    arguments["logits"][1] = poison
    with pytest.raises(ValueError, match="row 1"):
        sampling.sample(**arguments)


def test_compiled_code_is_found_by_its_source_not_its_place(tmp_path, monkeypatch):
    folder = numba_cache._cache_folder.__wrapped__
    before = folder()
    copy = shutil.copytree(Path(numba_cache.__file__).parent, tmp_path / "engine")
    monkeypatch.setattr(numba_cache, "__file__", str(copy / "numba_cache.py"))
    assert folder() == before
    with (copy / "sampling/philox.py").open("a") as callee:
        callee.write("LOW = 0\n")
    assert folder() != before
