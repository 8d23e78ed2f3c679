"""Samplers that are written differently pass, and each wrong one fails with its cause."""

import numpy as np
import pytest

from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.suites.server import draws
from perfpar.suites.server.draws import LogitNoise, Setting
from tests.suites.server.checking import check
from tests.suites.server.tiny import write_model

SETTINGS = (Setting(0.5), Setting(1.4), Setting(2.0, top_k=3), Setting(1.0, top_p=0.5))


def sampled(model, habits, dtype="float32"):
    return check(model, habits, "sampling", dtype, tokens="64")["sampling"]


def chances(logits, setting):
    order = np.argsort(-logits)[: setting.top_k]
    weights = np.exp((logits[order] - logits.max()) / setting.temperature)
    weights *= (weights.cumsum() - weights) / weights.sum() < (setting.top_p or 2)
    whole = np.zeros(len(logits))
    whole[order] = weights
    return whole


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("noise", [LogitNoise(), LogitNoise(0.3, 0.02)])
def test_no_bet_gains_on_average_against_a_right_sampler(setting, noise):
    """This is all that the budget for false alarms rests on."""
    random = np.random.default_rng(0)
    for scale in (0.5, 3, 40):
        logits, is_scored = random.normal(0, scale, 90), random.random(90) > 0.2
        is_scored[logits.argmax()] = True
        right = chances(logits, setting) * is_scored
        paid = sum(
            right[id]
            * np.exp(draws.evidence([draws.draw(logits, [id], is_scored, setting, noise)]))
            for id in np.flatnonzero(right)
        )
        assert (paid <= right.sum() * (1 + 1e-9)).all()


def test_logits_that_are_off_by_the_allowed_noise_raise_no_alarm():
    random, shown = np.random.default_rng(1), np.ones(300, bool)
    for setting in SETTINGS:
        steps = []
        for logits in random.normal(0, 2.5, (200, 300)):
            own = chances(logits + random.normal(0, 0.3, 300), setting)
            id = random.choice(300, p=own / own.sum())
            steps.append(draws.draw(logits, [id], shown, setting, LogitNoise(0.5, 0.02)))
        assert draws.evidence(steps).max() < draws.enough_evidence(1) / 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habits", "says"),
    [
        ("temperature_last default_cuts", ""),
        ("gumbel text_only four_a_chunk refuses_seed", "it takes no seed"),
        ("text_only refuses_stream refuses_messages", ""),
        ("strict hangs_up_on_min_p", "top_k 3 was not tried"),
    ],
)
def test_a_right_sampler_passes(tiny, habits, says):
    verdict = sampled(tiny, habits)
    assert verdict.passed, verdict.message
    assert says in verdict.message


@pytest.mark.slow
def test_a_right_sampler_passes_where_a_space_is_stripped(tmp_path):
    verdict = sampled(write_model(tmp_path, sentencepiece=True), "text_only strips_reply")
    assert verdict.passed, verdict.message


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habits", "says"),
    [
        ("greedy", "it is greedy"),
        ("greedy text_only refuses_stream", "it is greedy"),
        ("greedy_streams", "in a stream"),
        ("samples_once", "the likeliest"),
        ("ignores_temperature", "at temperature 0.5"),
        ("temperature_twice", "they fit a temperature"),
        ("temperature_inverted text_only", "at temperature"),
        ("ignores_top_k", "top_k is ignored"),
        ("top_k_one_more", "keeps too many"),
        ("top_k_one_less", "keeps too few"),
        ("chats_ignore_top_p", "in a chat"),
        ("ignores_top_p text_only", "top_p is ignored"),
        ("top_p_drops_last", "keeps too few"),
        ("always_top_20", "is a default top_k"),
        ("chats_ignore_seed", "the seed is ignored in a chat"),
        ("cuts_drop_temperature", "at temperature 0.5"),
        ("top_k_beats_top_p", "beside a wide top_k or top_p"),
        ("streams_ignore_seed", "no stream for"),
        ("seed_0_is_none", "with the seed 0"),
        ("one_seed", "its random numbers repeat"),
        ("reseeds", "at temperature"),
    ],
)
def test_a_wrong_sampler_fails(tiny, habits, says):
    verdict = sampled(tiny, habits)
    assert verdict.status is Status.FAIL, verdict
    assert says in verdict.message


@pytest.mark.slow
def test_a_quantisers_loss_does_not_hide_a_setting_that_is_ignored(tiny):
    verdict = sampled(tiny, "int4 ignores_top_p", "int4")
    assert verdict.status is Status.FAIL, verdict
    assert "top_p" in verdict.message


@pytest.mark.slow
def test_wrong_arithmetic_is_not_blamed_on_the_sampler(tiny):
    verdict = sampled(tiny, "small_rope_base text_only")
    assert (verdict.status, verdict.cause) == (Status.SKIP, Cause.REFERENCE)
