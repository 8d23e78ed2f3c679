"""Right servers pass, and each wrong one fails in the case that is meant for it."""

from types import SimpleNamespace

import psutil
import pytest

from perfpar.compare.gates import exit_of_check
from perfpar.core.implementation import Implementation
from perfpar.core.record import Record
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.runner.judging import VariantRun
from perfpar.suites.server import SUITE, session, timing
from perfpar.suites.server.launching import Address
from tests.suites.server.checking import check, check_at
from tests.suites.server.loopback import serving
from tests.suites.server.tiny import write_model

pytestmark = pytest.mark.slow


def not_passed(verdicts):
    return {name: verdict.status for name, verdict in verdicts.items() if not verdict.passed}


@pytest.mark.parametrize(
    ("habits", "dtype", "skipped"),
    [
        (
            "vllm busy_at_times default_penalty default_cuts gumbel context_128",
            "float32",
            ["tool_calls", "long_prompt"],
        ),
        ("text_only no_usage no_done strips_reply indented sorts_keys", "float32", ["logprobs"]),
        (
            "bfloat16 jitter refuses_prompt refuses_stream_options strict",
            "bfloat16",
            [],
        ),
        (
            "int4 ollama refuses_stream refuses_stop refuses_tools refuses_response_format",
            "int4",
            ["streaming", "stopping_strings", "tool_calls", "json_schema"],
        ),
    ],
)
def test_a_right_server_passes_all_that_it_offers(tiny, habits, dtype, skipped):
    verdicts = check(tiny, habits, dtype=dtype, tokens="128")
    assert not_passed(verdicts) == dict.fromkeys(skipped, Status.SKIP), verdicts
    assert verdicts["first_token_x1"].metrics["first_token_seconds"] > 0
    figures = verdicts["tokens_x4"].metrics
    assert figures["tokens_per_second"] > 0
    assert "streaming" not in skipped or "between_tokens_p99" not in figures
    assert ("quantisation_kl" in figures) == (dtype == "int4")


def test_the_times_between_tokens_need_no_reference(tiny, monkeypatch):
    monkeypatch.delattr(session, "_reference")
    cases = SUITE.cases_for(Request("server", str(tiny)))
    with serving(tiny, "paced") as server:
        given = Implementation("url", Address(server.url), cases="tokens_x1")
        with VariantRun(*variants("server", cases, [given])) as run:
            assert run.time_calls(2) > 0
            figures = run.costs()["figures"]
    assert 0 <= figures["between_tokens_median"] <= figures["between_tokens_p99"]


def test_a_model_with_byte_fallback_passes_on_its_text_alone(tmp_path):
    model = write_model(tmp_path, sentencepiece=True)
    assert not not_passed(check(model, "text_only", "greedy|template|streaming", tokens="128"))


@pytest.mark.parametrize(
    ("habits", "case", "says"),
    [
        ("int4 text_only", "greedy_text", "left the margin"),
        ("int8 text_only", "greedy_text", "left the margin"),
        ("rope_base text_only", "greedy_text", "left the margin"),
        ("window text_only", "greedy_text", "left the margin"),
        ("sampling text_only", "greedy_text", "left the margin"),
        ("penalty", "greedy_text", "The cause is a repetition penalty"),
        ("penalty text_only", "greedy_text", "PARAMETER repeat_penalty 1"),
        ("epsilon", "logprobs", "the values are off"),
        ("bfloat16", "logprobs", "the values are off"),
        ("raw_logits", "logprobs", "the values are off"),
        ("late_values", "logprobs", "fit the step before"),
        ("first_entry_lost", "logprobs", "belong to other steps"),
        ("misnamed_rivals", "logprobs", "name no token"),
        ("unlikely_rivals", "logprobs", "lacks the likeliest"),
        ("no_default_system", "logprobs", "in a chat"),
        ("chats_after_sampling", "logprobs", "in a chat"),
        ("gives_up", "greedy_text", "the original would go on"),
        ("no_default_system", "prompt_template", "a lost default system prompt"),
        ("no_default_system no_usage text_only", "prompt_template", "a lost default system"),
        ("double_bos", "prompt_template", "a doubled BOS"),
        ("no_bos", "prompt_template", "a missing BOS"),
        ("no_generation_prompt", "prompt_template", "no generation prompt"),
        ("other_template", "prompt_template", "a wrong chat template"),
        ("template_space", "prompt_template", "a wrong chat template"),
        ("split_characters", "streaming", "split across tokens"),
        ("last_chunk_lost", "streaming", "do not join"),
        ("every_other_stream_stutters", "streaming", "do not join"),
        ("stop_kept", "stopping_strings", "was kept"),
        ("stop_ignored", "stopping_strings", "was missed"),
        ("stop_in_token", "stopping_strings", "across tokens, was missed"),
        ("stop_not_held", "stopping_strings", "a part of the stop string"),
        ("first_stop_only", "stopping_strings", "second in the list"),
        ("stops_in_list_order", "stopping_strings", "listed after a later one"),
        ("last_stop_wins", "stopping_strings", "listed before a later one"),
        ("last_token_unchecked", "stopping_strings", "in the last token, was missed"),
        ("held_back_lost_at_end", "stopping_strings", "when the end token comes"),
        ("held_back_lost", "stopping_strings", "was lost"),
        ("held_back_lost_in_streams", "stopping_strings", "was lost"),
        ("stop_repeats", "stopping_strings", "change the text"),
        ("stop_says_length", "stopping_strings", "finish_reason"),
        ("one_more", "stopping_length", "max_tokens is"),
        ("one_less no_usage", "stopping_length", "max_tokens is"),
        ("always_stop", "stopping_length", "finish_reason"),
        ("end_says_length", "stopping_length", "finish_reason"),
        ("end_kept", "stopping_length", "end token"),
        ("whole_blocks", "no_leak_prefix", "shares its first"),
        ("short_key text_only", "no_leak_prefix", "share"),
        ("batch text_only", "no_leak_concurrent", "beside 3 other requests"),
        ("int4", "tokens_x1", "its speed does not count"),
        ("gives_up", "first_token_x1", "since greedy_text fails"),
        ("counts_the_prompt", "tokens_x1", "max_tokens is 32, but it counted"),
    ],
)
def test_a_fault_fails_its_case(tiny, habits, case, says):
    verdict = check(tiny, habits, case)[case]
    assert verdict.status is Status.FAIL, verdict
    assert says in verdict.message


@pytest.mark.parametrize("habits", ["rope_base text_only", "sampling"])
def test_other_faults_are_not_taken_for_a_penalty(tiny, habits):
    assert "penalty" not in check(tiny, habits, "greedy_text")["greedy_text"].message


@pytest.mark.parametrize("may_not_show", [False, True])
def test_streams_with_no_text_are_not_timed(tiny, monkeypatch, may_not_show):
    if may_not_show:  # as the first token after some of the random prompts does
        monkeypatch.setattr(timing, "cut_short", lambda *_: None)
    verdicts = check(tiny, "empty_streams", "_x1")
    assert not_passed(verdicts) == dict.fromkeys(["first_token_x1", "tokens_x1"], Status.ERROR)


def test_empty_replies_pass_neither_streaming_nor_stop_strings(tiny):
    verdicts = check(tiny, "mute", "streaming|stopping_strings")
    assert verdicts["streaming"].status is Status.ERROR
    assert verdicts["stopping_strings"].is_unjudged


def test_a_fault_of_one_case_is_not_blamed_on_the_others(tiny):
    verdicts = check(tiny, "no_default_system one_more", "^(?!first|tokens|tool|json)", tokens="64")
    wrong = ["logprobs", "prompt_template", "stopping_length"]
    assert not_passed(verdicts) == dict.fromkeys(wrong, "FAIL") | {"sampling": "SKIP"}


def exit_code_of(verdicts):
    return exit_of_check([(name, Record(verdict)) for name, verdict in verdicts.items()]).code


def test_an_original_that_does_not_fit_in_memory_passes_no_gate_and_no_time(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    verdicts = check(write_model(tmp_path), "rope_base", "greedy|streaming|first_token_x1")
    assert not_passed(verdicts) == dict.fromkeys(["greedy_text", "first_token_x1"], Status.SKIP)
    assert exit_code_of(verdicts) == 2


def test_a_case_that_wrong_arithmetic_keeps_from_being_judged_passes_no_gate(tiny):
    verdicts = check(tiny, "rope_base", "streaming|no_leak_concurrent")
    assert not_passed(verdicts) == {"no_leak_concurrent": Status.SKIP}
    assert exit_code_of(verdicts) == 2


def test_a_server_may_refuse_everything_but_not_some_short_prompts(tiny):
    for verdict in check(tiny, "context_24", "greedy_text|tokens_x").values():
        assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFUSED)
    verdict = check(tiny, "refuses_prompt refuses_messages", "greedy_text")["greedy_text"]
    assert (verdict.status, verdict.cause) == (Status.SKIP, Cause.REFUSED)


@pytest.mark.parametrize("habit", ["stream_stops_crash", "cut"])
def test_stop_strings_do_not_pass_on_streams_that_broke(tiny, habit):
    assert not_passed(check(tiny, habit, "stopping_strings")) == {"stopping_strings": Status.ERROR}


def test_a_key_is_sent_only_when_its_variable_is_named(tiny, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-for-someone-else")
    monkeypatch.setenv("MY_KEY", "sk-for-this-server")
    with serving(tiny, "wants_key") as server:

        def verdict(**options):
            return check_at(server.url, tiny, "streaming", **options)["streaming"]

        assert "--option api_key_env=NAME" in verdict().message
        assert verdict(api_key_env="MY_KEY").passed
        mistaken = verdict(api_key_env="sk-typed-in-its-place")
    assert mistaken.is_unjudged
    assert "sk-" not in mistaken.message
    assert {key for _, key, _ in server.engine.requests} == {None, "Bearer sk-for-this-server"}


@pytest.fixture(scope="module")
def untamed(tmp_path_factory):
    """The tame model's head is ruined by 8 bits already."""
    return write_model(tmp_path_factory.mktemp("untamed"), tame=False)


@pytest.mark.parametrize(("habits", "dtype"), [("int4", "int8"), ("rope_base", "bfloat16")])
def test_a_coarse_precision_does_not_excuse_everything(untamed, habits, dtype):
    assert check(untamed, dtype, "logprobs", dtype)["logprobs"].passed
    assert check(untamed, habits, "logprobs", dtype)["logprobs"].status is Status.FAIL
