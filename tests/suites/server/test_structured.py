"""Tools, and replies in a JSON schema."""

import re

import pytest

from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.suites.server.scoring import Scorer
from perfpar.suites.server.tokens import ChatTokenizer
from perfpar.suites.server.tool_prompts import asking_ids
from tests.suites.server.checking import check
from tests.suites.server.tiny import write_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("habits", "case", "says"),
    [
        ("loses_tools", "tool_calls", "it looks like the tools are lost"),
        ("loses_tools no_usage", "tool_calls", "it looks like the tools are lost"),
        ("one_tool", "tool_calls", "only the first tool"),
        ("packs_tools", "tool_calls", "lost its spaces"),
        ("escapes_tools", "tool_calls", "is escaped"),
        ("requotes", "tool_calls", "the prompt with a call and its result"),
        ("loses_results no_usage text_only", "tool_calls", "the prompt with a call and its result"),
        ("no_brace", "tool_calls", "is not JSON"),
        ("object_arguments", "tool_calls", "is not JSON"),
        ("quotes_numbers", "tool_calls", "breaks its schema at $.days"),
        ("prefixed", "tool_calls", "none of the tools"),
        ("one_id", "tool_calls", "an id of their own"),
        ("calls_say_stop", "tool_calls", "the finish_reason is 'stop', not 'tool_calls'"),
        ("cut_calls_look_whole", "tool_calls", "max_tokens has cut"),
        ("calls_as_text no_usage", "tool_calls", "left in the text"),
        ("streams_say_stop", "tool_calls", "fragments join to"),
        ("one_index", "tool_calls", "fragments join to"),
        ("last_fragment_lost", "tool_calls", "fragments join to"),
        ("growing_fragments", "tool_calls", "fragments join to"),
        ("repeats_names", "tool_calls", "fragments join to"),
        ("ignores_response_format", "json_schema", "JSON"),
        ("masks_only_greedy", "json_schema", "the sampled reply"),
        ("fences", "json_schema", "is not JSON"),
        ("writes_nan", "json_schema", "NaN is no number"),
        ("no_enums", "json_schema", "$.colour"),
        ("no_bounds", "json_schema", "$.year"),
        ("no_max_items", "json_schema", "$.even"),
        ("no_refs", "json_schema", "$.ship"),
        ("no_patterns", "json_schema", "runs on for longer"),
        ("more_keys", "json_schema", "'note' was unexpected"),
    ],
)
def test_a_fault_fails_its_case(tiny, habits, case, says):
    verdict = check(tiny, habits, case, tokens="64")[case]
    assert verdict.status is Status.FAIL, verdict
    assert says in verdict.message


@pytest.fixture
def caller(tiny, monkeypatch):
    """Makes the reference write what it is told after the request for two calls."""

    def script(text):
        original, logits = ChatTokenizer(str(tiny)), Scorer.logits
        prompt = asking_ids(original)
        whole = prompt + original.encode(text)

        def scripted(self, asked, **settings):
            for each, rows in zip(asked, logits(self, asked, **settings), strict=True):
                ids = each.context + each.following
                for at in range(len(each.context), len(ids) + 1):
                    if len(prompt) <= at < len(whole) and ids[:at] == whole[:at]:
                        rows[at - len(each.context), whole[at]] = 99
                yield rows

        monkeypatch.setattr(Scorer, "logits", scripted)

    return script


CALLS = 'get_weather{"city": "Zürich", "days": 3}get_weather{"city": "Oslo", "days": 3}<|end|>'


@pytest.mark.parametrize(
    ("writes", "habits", "status", "says"),
    [
        (CALLS, "fills_in_strict", "PASS", "^$"),
        (CALLS.replace("ü", "\\u00fc"), "", "PASS", "^$"),
        (CALLS.replace(": ", ":"), "", "PASS", "not held to the original"),
        (CALLS.replace("3", '"3"'), "quotes_numbers", "PASS", "^$"),
        (CALLS, "quotes_numbers", "FAIL", "breaks its schema"),
        (CALLS, "first_call_only", "FAIL", "goes on to another call"),
        (CALLS, "mojibake", "FAIL", "is not what the model writes"),
        (CALLS, "same_city", "FAIL", "is not what the model writes"),
    ],
)
def test_calls_are_held_to_what_the_model_writes(tiny, caller, writes, habits, status, says):
    caller(writes)
    verdict = check(tiny, habits, "tool_calls", tokens="64")["tool_calls"]
    assert verdict.status == status, verdict.message
    assert re.search(says, verdict.message)


def test_no_pass_without_a_finished_reply(tiny):
    assert check(tiny, "endless_space", "json_schema")["json_schema"].is_unjudged
    assert not check(tiny, "ignores_tool_choice", "tool_calls")["tool_calls"].passed


def test_a_server_may_refuse_to_force_a_call(tiny):
    verdict = check(tiny, "refuses_tool_choice", "tool_calls")["tool_calls"]
    assert verdict.passed, verdict.message
    assert "no call was forced" in verdict.message


def test_a_model_with_no_place_for_tools_need_not_call_one(tmp_path):
    file = write_model(tmp_path) / "tokenizer_config.json"
    file.write_text(file.read_text().replace("tools or []", "[]"))
    verdict = check(tmp_path, "loses_tools ignores_tool_choice", "tool_calls")["tool_calls"]
    assert (verdict.status, verdict.cause) == (Status.SKIP, Cause.REFUSED)
