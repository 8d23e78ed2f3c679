"""Tools, and replies in a JSON schema."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.suites.server.schemas import may_become_an_object
from tests.suites.server.checking import check
from tests.suites.server.tiny import write_model

VALUES = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=25)
@given(st.dictionaries(st.text(max_size=3), VALUES, max_size=2), st.sampled_from([None, 2]))
def test_every_start_of_an_object_may_become_one(value, indent):
    text = json.dumps(value, indent=indent)
    assert all(may_become_an_object(text[:end]) for end in range(len(text) + 1))


@pytest.mark.parametrize("text", ["Sure", "```json\n{", "{ the ship sailed on and on", "[1, "])
def test_other_texts_may_not(text):
    assert not may_become_an_object(text)


@pytest.mark.slow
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
        ("more_keys", "json_schema", "'note' was unexpected"),
    ],
)
def test_a_fault_fails_its_case(tiny, habits, case, says):
    verdict = check(tiny, habits, case, tokens="64")[case]
    assert verdict.status is Status.FAIL, verdict
    assert says in verdict.message


@pytest.mark.slow
def test_no_pass_without_a_finished_reply(tiny):
    assert check(tiny, "endless_space", "json_schema")["json_schema"].is_unjudged
    assert not check(tiny, "ignores_tool_choice", "tool_calls")["tool_calls"].passed


@pytest.mark.slow
def test_a_server_may_refuse_to_force_a_call(tiny):
    verdict = check(tiny, "refuses_tool_choice", "tool_calls")["tool_calls"]
    assert verdict.passed, verdict.message
    assert "no call was forced" in verdict.message


@pytest.mark.slow
def test_a_model_with_no_place_for_tools_need_not_call_one(tmp_path):
    file = write_model(tmp_path) / "tokenizer_config.json"
    file.write_text(file.read_text().replace("tools or []", "[]"))
    verdict = check(tmp_path, "loses_tools ignores_tool_choice", "tool_calls")["tool_calls"]
    assert (verdict.status, verdict.cause) == (Status.SKIP, Cause.REFUSED)
