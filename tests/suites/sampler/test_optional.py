"""Penalties and bias, and samplers that have only some of the settings."""

import sys
from functools import wraps
from types import SimpleNamespace

import numpy as np
import pytest

from perfpar.core.context import Context
from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.runner.command import Command
from perfpar.runner.judging import judge
from perfpar.suites.sampler import SUITE, cases, optional_cases
from perfpar.suites.sampler.implementations import PENALTIES
from perfpar.suites.sampler.reference import LogitRow, penalised
from tests.judging import judge_all
from tests.suites.sampler import penalising, samplers

SHORT = "filters|range_ends|nothing_left|ties|seeds|special_seeds|batch_independence|top_k"


def statuses(verdicts):
    return {key.partition("/")[0]: verdict.status for key, verdict in verdicts.items()}


def chosen(names):
    return [case for case in cases() + optional_cases() if case.name in names.split("|")]


def served(kind):
    line = f"{sys.executable} -m tests.suites.sampler.penalising {kind}"
    return Implementation("served", Command("sampler", line))


def test_the_reference_by_hand():
    row = LogitRow(
        "any",
        np.array([1, 1, -1, 3], "f4"),
        history=[0, 1, 0, 2],
        repetition_penalty=2,
        presence_penalty=0.25,
        frequency_penalty=1,
        logit_bias=np.array([3, -2, 0, 1], "f4"),
    )
    assert penalised(row).tolist() == [4 / 2 - 2.25, -1 * 2 - 1.25, -1 * 2 - 1.25, 4]


@pytest.mark.parametrize(
    ("sampler", "dtype"), [(penalising.in_steps(), "float32"), (penalising.at_once, "float16")]
)
@pytest.mark.slow
def test_right_ones_pass(sampler, dtype):
    verdicts = judge_all([*optional_cases(), *chosen("seeds")], sampler, dtype)
    assert {(v.status, v.message) for v in verdicts.values()} == {(Status.PASS, "")}


@pytest.mark.slow
def test_transformers_passes_with_the_two_that_it_has():
    assert statuses(judge_all(optional_cases(), PENALTIES, "float32")) == {
        "logit_bias": Status.PASS,
        "repetition_penalty": Status.PASS,
        "presence_penalty": Status.SKIP,
        "frequency_penalty": Status.SKIP,
        "penalties_together": Status.PASS,
    }


@pytest.mark.parametrize("fault", penalising.WRONG)
def test_a_fault_fails_its_case(fault):
    case, sampler = penalising.WRONG[fault]
    assert statuses(judge_all(chosen(case), sampler, "float32")) == {case: Status.FAIL}


def test_a_sampler_that_does_not_name_them_never_gets_them():
    assert set(statuses(judge_all(optional_cases(), samplers.right)).values()) == {Status.SKIP}


def test_a_part_that_is_named_and_refused_is_skipped():
    def refuse(x, row):
        if row["presence_penalty"]:
            raise NotImplementedError
        return x

    sampler = penalising.in_steps(presence=refuse)
    verdicts = judge_all(chosen("presence_penalty|penalties_together"), sampler, "float32")
    assert list(statuses(verdicts).values()) == [Status.SKIP, Status.PASS]


@pytest.mark.slow
def test_a_program_gets_the_penalties_only_if_it_lists_them():
    found = judge_all(chosen("penalties_together|seeds"), served("all"), "float32")
    assert set(statuses(found).values()) == {Status.PASS}
    found = statuses(judge_all(chosen("logit_bias|filters|ties"), served("top_p"), "float32"))
    assert found == {"filters": Status.PASS, "ties": Status.SKIP, "logit_bias": Status.SKIP}


def only_top_p(logits, *, temperature, top_p, seeds):
    off = np.zeros(len(logits), int)
    given = {"temperature": temperature, "top_p": top_p, "seeds": seeds}
    return samplers.right(logits, top_k=off, min_p=off, **given)


@pytest.mark.parametrize("sampler", [only_top_p, penalising.refusing_k_and_min_p(samplers.right)])
@pytest.mark.slow
def test_a_sampler_with_only_temperature_and_top_p_is_judged_on_those(sampler):
    verdicts = judge_all(chosen(SHORT), sampler, "float32")
    skipped = {name for name, status in statuses(verdicts).items() if status is not Status.PASS}
    assert skipped == {"ties", "top_k"}
    assert verdicts["top_k/float32"].status is Status.SKIP
    assert "were refused, and are not judged" in verdicts["filters/float32"].message


@pytest.mark.parametrize(
    "fault",
    ["top-p keeps one more", "p = 0 is off", "the first row's temperature", "seeds cut to 32 bits"],
)
def test_refusals_hide_no_fault_in_the_rest(fault):
    case, sampler = samplers.WRONG[fault]
    verdicts = judge_all(chosen(case), penalising.refusing_k_and_min_p(sampler), "float32")
    assert statuses(verdicts) == {case: Status.FAIL}


def test_a_sampler_that_takes_one_row_a_call_is_judged_row_by_row():
    def sample(logits, **given):
        if len(logits) > 1:
            raise NotImplementedError("no batches")
        return samplers.right(logits, **given)

    found = statuses(judge_all(chosen("seeds|batch_independence"), sample, "float32"))
    assert found == {"seeds": Status.PASS, "batch_independence": Status.SKIP}


@pytest.mark.parametrize("sampler", [only_top_p, penalising.refusing_k_and_min_p(samplers.right)])
def test_a_case_whose_timed_rows_are_refused_is_still_timed(sampler):
    (case,) = chosen("seeds")
    (prepared := case.prepare(Context(sampler))).before()
    assert len(prepared.call()) == 16


def test_check_states_the_rate_that_it_sees():
    (variant,) = variants("sampler", chosen("top_k"), [Implementation("x", samplers.right)])
    advice = SUITE.summarise(Request("sampler"), [(variant.name, judge(variant))]).advice
    assert "48 draws" in advice
    assert "1 draw in 16 " in advice


def refusing(when):
    def sample(logits, **given):
        if when(logits.shape[1], SimpleNamespace(**given)):
            raise NotImplementedError("not these")
        return samplers.right(logits, **given)

    return sample


@pytest.mark.parametrize(
    ("case", "when"),
    [
        ("greedy", lambda vocab, given: vocab > 4),
        ("temperature", lambda vocab, given: given.temperature.any()),
        ("top_k", lambda vocab, given: vocab > 100 and given.top_k.any()),
        ("special_seeds", lambda vocab, given: given.seeds.max() >= 2**32),
    ],
)
def test_a_refusal_of_the_core_is_an_error(case, when):
    (verdict,) = judge_all(chosen(case), refusing(when), "float32").values()
    assert (verdict.status, verdict.cause) == (Status.ERROR, "refused")


def test_a_sampler_that_refuses_a_whole_precision_is_skipped():
    verdicts = judge_all(chosen("greedy|ties"), refusing(lambda *_: True), "float32")
    assert set(statuses(verdicts).values()) == {Status.SKIP}


def test_ids_that_cannot_be_read_are_no_refusal():
    class Lazy:
        def __array__(self, *_, **__):
            raise NotImplementedError("no copy to the host")

    right = refusing(lambda *_: False)

    @wraps(right)
    def sample(logits, **settings):
        return Lazy() if (settings["top_p"] < 1).any() else right(logits, **settings)

    (verdict,) = judge_all(chosen("filters"), sample, "float32").values()
    assert (verdict.status, "Lazy cannot be read" in verdict.message) == (Status.ERROR, True)


def test_a_failure_for_ids_that_are_no_tokens_says_where_it_ran():
    mine = Implementation("mine", lambda logits, **_: np.full(len(logits), -1), ["float32"])
    record = judge(*variants("own", chosen("filters"), [mine]))
    assert (record.verdict.status, record.ran_on) == (Status.FAIL, "cpu")
