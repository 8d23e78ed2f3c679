import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.verdict import Status, Verdict
from perfpar.parity.fitting import Choices, Effect, ValueErrors, with_suspects

PASS = Verdict(Status.PASS, error_ratio=0.3)


def arrays(seed, count, shape=(128, 40)):
    return np.random.default_rng(seed).normal(size=(count, *shape))


@given(st.integers(0, 1000), st.floats(-2, 2))
def test_a_fit_finds_its_share_whatever_each_row_is_shifted_by(seed, share):
    want, effect, noise, shifts = arrays(seed, 4)
    fit = ValueErrors(want + share * effect + noise + 9 * shifts[:, :1], want, 1).fit(effect)
    assert abs(fit.share - share) < 5 * fit.uncertainty < 0.15


@given(st.integers(0, 1000), st.floats(-4, 1))
def test_noise_accuses_no_suspect_of_any_size(seed, size):
    want, noise, *values = arrays(seed, 8)
    effects = [Effect("setting", str(n), each * 10**size) for n, each in enumerate(values)]
    assert with_suspects(PASS, ValueErrors(want + noise, want, 1), effects, list).passed


def test_a_fault_below_the_noise_turns_a_pass_into_a_fail():
    want, noise, effect = arrays(0, 3)
    errors, effects = (
        ValueErrors(want + noise + effect / 3, want, 1),
        [Effect("a", "b", effect / 3)],
    )
    verdict = with_suspects(PASS, errors, effects, list)
    assert (verdict.status, verdict.evidence["suspect"]) == (Status.FAIL, "a is b")


def test_of_two_suspects_that_fit_the_one_that_leaves_less_is_named():
    want, effect, other = arrays(0, 3)
    effects = [Effect("alike", "b", effect + 0.15 * other), Effect("true", "b", effect)]
    verdict = with_suspects(PASS, ValueErrors(want + effect, want, 0.01), effects, list)
    assert verdict.evidence["suspect"] == "true is b"


@pytest.mark.parametrize("share", [0, 1])
def test_an_engines_own_choice_of_tokens_does_not_bias_the_fit(share):
    want, effect, noise = arrays(0, 3, (400, 300))
    got = 2 * want + share * effect + noise
    got[got < np.sort(got)[:, [-5]]] = np.nan
    fit = ValueErrors(got, 2 * want, 1, is_selected=True).fit(effect)
    assert fit.share == pytest.approx(share, abs=0.1)
    by_choices = Choices(np.nanargmax(got, 1), 2 * want, 1).fit(effect)
    assert (by_choices.accuses, by_choices.acquits) == (share == 1, share == 0)
