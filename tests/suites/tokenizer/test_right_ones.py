"""No false alarms: tokenizers that are right, however they are written, pass."""

from functools import partial
from types import SimpleNamespace

import pytest

from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.engine import byte_bpe_numba, tokenizer
from perfpar.runner.judging import judge
from perfpar.suites.tokenizer import CASES, CHECKS, checks, growth, texts
from perfpar.suites.tokenizer.growth import judge_runs
from perfpar.suites.tokenizer.implementations import IMPLEMENTATIONS
from perfpar.suites.tokenizer.models import (
    GPT2,
    SMOLLM2,
    T5,
    sample_characters,
    sample_sentencepiece,
)
from perfpar.suites.tokenizer.peers import load_sentencepiece, load_tiktoken
from tests.suites.tokenizer.ports import Textbook, beside_original, wrapping

SOME_SCALARS = texts.scalars()[:0x300] + texts.scalars()[0x300::499]
SHORTENED = CHECKS | {
    "growth": partial(judge_runs, characters="a"),
    "long_texts": partial(checks.long_texts, longest=20_000),
    "unicode_alone": partial(checks.unicode_alone, characters=SOME_SCALARS),
    "unicode_between": partial(checks.unicode_between, characters=SOME_SCALARS),
}


@pytest.mark.parametrize(
    ("load", "model"),
    [
        (Textbook, GPT2),
        (load_tiktoken, GPT2),
        (byte_bpe_numba.load, SMOLLM2),
        (load_sentencepiece, sample_sentencepiece),
        (tokenizer.load, sample_sentencepiece),
        (tokenizer.load, sample_characters),
    ],
    ids=["textbook", "tiktoken", "numba", "sentencepiece", "bundled BPE", "bundled characters"],
)
@pytest.mark.slow
def test_every_check_passes(load, model):
    both = beside_original(
        load, model if isinstance(model, str) else model(), entries=slice(0, None, 40)
    )
    for name, check in SHORTENED.items():
        verdict = check(both)
        assert verdict.passed, f"{name}: {verdict.message}"


@pytest.mark.parametrize(
    "variant",
    variants("tokenizer", CASES, IMPLEMENTATIONS, "smoke")
    + [v for v in variants("tokenizer", CASES, IMPLEMENTATIONS) if "dialects" in v.case.name],
    ids=lambda variant: str(variant.name),
)
@pytest.mark.slow
def test_benchmarks_pass(variant):
    verdict = judge(variant).verdict
    if verdict.status is Status.SKIP:
        pytest.skip(verdict.message)
    assert verdict.passed, verdict.message


def test_no_variant_is_bound_twice_and_every_case_is_bound():
    bound = variants("tokenizer", CASES, IMPLEMENTATIONS)
    assert len({variant.name for variant in bound}) == len(bound)
    assert {variant.case.name for variant in bound} == {case.name for case in CASES}


@pytest.mark.slow
def test_the_sweep_holds_every_scalar_once():
    assert len(set(texts.scalars())) == len(texts.scalars().encode("utf-32-le")) // 4 == 1_112_064


@pytest.fixture
def simulated(monkeypatch):
    """Makes a right tokenizer with a scripted wall clock. Its own clock stands still."""

    def make(seconds_for):
        elapsed = []
        monkeypatch.setattr(growth, "time", SimpleNamespace(perf_counter=lambda: sum(elapsed)))

        def encode(right, text):
            elapsed.append(seconds_for(len(text), elapsed))
            return right.encode(text)

        def load(model):
            return SimpleNamespace(**vars(wrapping(encode)(model)), clock=lambda: 1.0)

        return beside_original(load, sample_characters())

    return make


@pytest.mark.parametrize(("stalls", "stall"), [(2, 10.0), (12, 0.05)])
def test_stalls_in_the_long_run_are_no_alarm(simulated, stalls, stall):
    def seconds_for(length, elapsed):
        stalled = length > 100_000 and sum(seconds > stall for seconds in elapsed) < stalls
        return length * 5e-8 + stall * stalled

    assert judge_runs(simulated(seconds_for), "a").passed


def test_slow_linear_code_passes_and_a_small_quadratic_term_fails(simulated):
    assert judge_runs(simulated(lambda n, _: n * 1e-3), "a").passed
    assert not judge_runs(simulated(lambda n, _: n * 1e-6 + n * n * 2e-11), "a").passed


def test_batches_are_used_only_if_asked_for_and_a_crash_in_one_names_its_text():
    batches = []

    def load(model, asks):
        right = wrapping(lambda right, text: right.encode(text * (1 // (text != "\t"))))(model)
        right.encode_batch = lambda texts: batches.append(texts) or [*map(right.encode, texts)]
        right.decode_batch = lambda id_lists: [*map(right.decode, id_lists)]
        right.batches_calls = asks
        return right

    for asks in (False, True):
        verdict = checks.edges(beside_original(partial(load, asks=asks), sample_characters()))
        assert 'encoding "<U+0009 TAB>": ZeroDivisionError' in verdict.message
        assert bool(batches) == asks


@pytest.mark.slow
def test_live_fault_t5_differs_on_one_code_point():
    verdict = checks.unicode_between(
        beside_original(load_sentencepiece, T5), texts.scalars()[:0x3400]
    )
    assert verdict.status is Status.FAIL
    assert verdict.metrics["wrong_encode"] == 1
    assert "U+0085" in verdict.message


@pytest.mark.slow
def test_live_fault_xlm_roberta_stands_as_a_known_failure():
    (variant,) = [v for v in variants("t", CASES, IMPLEMENTATIONS) if "xlm" in v.case.name]
    record = judge(variant)
    if record.verdict.status is Status.SKIP:
        pytest.skip(record.verdict.message)
    assert record.verdict.status is Status.FAIL
    assert "HANGUL" in record.verdict.message
    assert variant.known_failure
