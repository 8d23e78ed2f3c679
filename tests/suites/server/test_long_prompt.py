"""Prompts past 512 tokens."""

import pytest

from perfpar.core.verdict import Status
from perfpar.suites.server import long_prompt
from tests.suites.server.checking import check
from tests.suites.server.tiny import write_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def roomy(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("roomy"), positions=2200)


def judged(model, habits, **options):
    return check(model, habits, "long_prompt", tokens="64", **options)["long_prompt"]


@pytest.mark.parametrize(
    ("habits", "says"),
    [("", "2,178 tokens were judged"), ("context_700 text_only", "577 tokens were judged")],
)
def test_a_right_server_is_judged_as_far_as_it_accepts(roomy, habits, says):
    verdict = judged(roomy, habits)
    assert verdict.passed, verdict.message
    assert says in verdict.message


@pytest.mark.parametrize(
    ("habits", "context", "says"),
    [
        ("keeps_last_800", "1100", "cut a prompt of 1,100 tokens to 800"),
        ("keeps_last_2048", "600", "tokens to 2,048, and answered with no error"),
        ("keeps_last_800 no_usage text_only", "1100", "left the margin"),
        ("drops_middle no_usage text_only", "1100", "left the margin"),
        ("cuts_chats", "700", "in a chat: it cut"),
        ("cuts_chats no_usage", "700", "left the margin"),
        ("wide_window", "1100", "though not after short ones"),
        ("deaf_chunks text_only", "600", "though not after short ones"),
    ],
)
def test_a_fault_past_512_tokens_fails(roomy, habits, context, says):
    verdict = judged(roomy, habits, context=context)
    assert verdict.status is Status.FAIL, verdict
    assert says in verdict.message


def test_a_crash_is_no_refusal(roomy):
    assert judged(roomy, "overflows", context="600").status is Status.ERROR


def test_too_little_memory_for_the_whole_length_is_no_pass(roomy, monkeypatch):
    monkeypatch.setattr(long_prompt, "needed_bytes", lambda _, length: 10**15 * (length > 600))
    assert judged(roomy, "").is_unjudged
