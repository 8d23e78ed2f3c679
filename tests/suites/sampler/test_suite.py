import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.errors import UsageError
from perfpar.runner.judging import judge
from perfpar.suites.sampler import SUITE, cases, frequencies
from perfpar.suites.sampler.implementations import KERNELS, MULTINOMIAL, TRANSFORMERS
from perfpar.suites.sampler.reference import LogitRow, distribution
from tests.judging import judge_all
from tests.suites.sampler import samplers


def named(*names):
    return [case for case in cases() if case.name in names]


def verdict_on(key, sampler):
    name, _, dtype = key.partition("/")
    (verdict,) = judge_all(named(name), sampler, dtype or "float32").values()
    return verdict


def assert_all_pass(verdicts):
    assert {verdict.status for verdict in verdicts.values()} == {Status.PASS}, [
        (key, verdict.message) for key, verdict in verdicts.items() if not verdict.passed
    ]


@pytest.mark.parametrize("kernel", [k for k in KERNELS if "cpu" in k.devices], ids=lambda k: k.name)
@pytest.mark.slow
def test_bundled_samplers_pass_within_the_false_alarm_budget(kernel, monkeypatch):
    counted = []
    surprise = frequencies._surprise
    monkeypatch.setattr(frequencies, "_surprise", lambda *t: counted.append(t) or surprise(*t))
    assert_all_pass(judge_all(cases(), kernel))
    assert 0 < len(counted) <= frequencies.MOST_COUNTS - 1500  # the optional cases count the rest


@pytest.mark.parametrize("name", samplers.RIGHT)
@pytest.mark.slow
def test_differently_written_samplers_pass(name):
    assert_all_pass(judge_all(cases(), samplers.RIGHT[name], "float32"))
    assert_all_pass(judge_all(named("filters", "ties"), samplers.RIGHT[name], "float16"))


@pytest.mark.slow
def test_the_processors_of_transformers_pass():
    suite = named("filters", "range_ends", "ties", "seeds", "batch_independence", "all_filters")
    assert_all_pass(judge_all(suite, TRANSFORMERS, "float32"))


@pytest.mark.parametrize(
    "fault",
    [pytest.param(f, marks=pytest.mark.slow if "Gumbel" in f else ()) for f in samplers.WRONG],
)
def test_a_fault_fails_its_case(fault):
    verdict = verdict_on(*samplers.WRONG[fault])
    assert verdict.status is Status.FAIL, verdict


@pytest.mark.slow
def test_torch_multinomial_draws_impossible_tokens_in_float16():
    (variant,) = variants("sampler", cases(), [MULTINOMIAL])
    record = judge(variant)
    assert record.verdict.status is Status.FAIL
    assert "left the allowed set" in record.verdict.message
    assert not record.fails_gate


def test_an_unsorted_sampler_passes_the_special_seeds():
    assert verdict_on("special_seeds", samplers.in_order_of_ids(samplers.uniform)).passed


def test_the_stated_rate_of_fault_is_seen():
    def sample(logits, **given):
        hashed = given["seeds"] * np.uint64(0x9E3779B97F4A7C15)
        return np.where(hashed < 2**64 // 28_000, -1, samplers.right(logits, **given))

    verdicts = judge_all(named("filters", "frequencies"), sample, "float32")
    assert any("which is no token" in verdict.message for verdict in verdicts.values())


def test_a_failure_spells_out_the_row_and_the_seed():
    message = verdict_on(*samplers.WRONG["k is one more"]).message
    assert all(fact in message for fact in ("6 tokens, logits [", "top_k 1", "seed ", "drew "))


def test_a_leak_between_rows_is_shown_on_two_of_them():
    message = verdict_on(*samplers.WRONG["the first row's temperature"]).message
    assert "as row 1 of 2, beside" in message


@given(
    st.lists(st.integers(-8, 8), min_size=1, max_size=30),
    st.sampled_from([0, 0.3, 1, 5]),
    st.integers(0, 40),
    st.floats(0.01, 1),
    st.floats(0, 1),
)
def test_the_reference_brackets_what_a_sorting_sampler_keeps(logits, heat, k, p, floor):
    row = LogitRow("any", np.array(logits, "f4"), heat, k, p, floor)
    expected = distribution(row)
    kept = np.exp((np.sort(logits)[::-1] - max(logits)) / heat) if heat else np.ones(1)
    for cut in (samplers.top_k, samplers.top_p, samplers.min_p):
        kept = cut(kept, vars(row))
    assert expected.must_keep <= len(kept) <= expected.may_keep
    low, high = expected.bounds(np.arange(len(logits)) == 0)
    assert low <= 1 / kept.sum() <= high


def test_an_option_is_refused():
    with pytest.raises(UsageError, match="epsilon"):
        SUITE.cases_for(Request("sampler", options={"epsilon": "1e-6"}))
