"""The tools that a server is offered, and whether they reach its prompt as the original's do."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Skip
from perfpar.suites.server import arithmetic
from perfpar.suites.server.logprobs import judge_reading
from perfpar.suites.server.replies import CALL, Chat, Reply
from perfpar.suites.server.schemas import strict_object
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.tokens import ChatTokenizer, Ids

# A character that is not ASCII, or that means something in HTML, shows a wrong `tojson`.
FUNCTIONS: dict[str, dict[str, Any]] = {
    "get_weather": {
        "description": "A city's forecast in °C, for <7 days.",
        "parameters": strict_object(city={"type": "string"}, days={"type": "integer"}),
    },
    "ring_bell": {
        "description": "Ring the bell.",
        "parameters": strict_object(volume={"type": "string", "enum": ["soft", "loud"]}),
    },
}
ASKING: Chat = (("user", "Get the weather for the next 3 days in Zürich, and also in Oslo."),)
ANSWERED: Chat = (
    ("user", "Will it rain in Köln?"),
    (CALL, json.dumps([{"name": "get_weather", "arguments": {"city": "Köln", "days": 1}}])),
    ("tool", "Hail, 4 °C"),
)


def offered(**more: Any) -> list[dict[str, Any]]:
    functions = ({"name": name, **each, **more} for name, each in FUNCTIONS.items())
    return [{"type": "function", "function": function} for function in functions]


def asking_ids(original: ChatTokenizer) -> Ids:
    return original.encode(original.render(ASKING, tools=offered()))


def written(original: ChatTokenizer, calls: Sequence[tuple[str, Any]]) -> str | None:
    """Calls, by name and arguments, as the template writes them straight after the prompt."""
    made = json.dumps([{"name": name, "arguments": arguments} for name, arguments in calls])
    prompt = original.render(ASKING, tools=offered())
    try:
        whole = original.render((*ASKING, (CALL, made)), False, offered())
    except Skip:  # it takes one call at a time
        return None
    is_whole = whole.startswith(prompt) and calls[0][0] in whole[len(prompt) :]
    return whole[len(prompt) :].rstrip() if is_whole else None


def _renderings(original: ChatTokenizer, chat: Chat) -> Iterator[tuple[str, str]]:
    """The right ones, which have no name, and then known mistakes.

    JSON's keys have no order, and a server may fill in a default.
    """
    right = original.render(chat, tools=offered())
    yield "", right
    for tools in (offered(), offered(strict=False)):
        by_name = [{**each, "function": dict(sorted(each["function"].items()))} for each in tools]
        for same in (tools, by_name, json.loads(json.dumps(tools, sort_keys=True))):
            yield "", original.render(chat, tools=same)
    yield "the tools are lost", original.render(chat)
    yield "only the first tool is there", original.render(chat, tools=offered()[:1])
    packed = right.replace('": ', '":').replace(', "', ',"')
    yield "their JSON has lost its spaces", packed
    yield "their JSON is escaped", right.replace("°C, for", "\\u00b0C, for")
    yield "their JSON is escaped", right.replace("<7", "\\u003c7").replace("y's", "y\\u0027s")
    yield "their JSON is escaped and has lost its spaces", packed.replace("<7", "\\u003c7")


def judge_prompt(session: ServerSession, chat: Chat, reply: Reply) -> Verdict:
    """By the server's count of it, and by the text that comes before any call."""
    original, counted = session.original, reply.prompt_tokens if session.counts_prompts else None
    if reply.calls:  # its log-probabilities go on past the text
        reply = replace(reply, scored=(), text=reply.text.rstrip())
    if not (counted or reply.text):
        return Verdict(Status.PASS, "a prompt was not judged: it gave neither a count nor a text")
    prompts: dict[Ids, str] = {}
    for name, text in _renderings(original, chat):
        prompts.setdefault(original.encode(text), name)
    mistake, failures = "", []
    for ids, name in prompts.items():
        if counted in (None, len(ids)):
            verdict = judge_reading(session, session.read_all([reply], [ids])[0])
            if verdict.passed and not name:
                return Verdict(Status.PASS)
            if verdict.passed:
                mistake = f": it looks like {name}"
                break
            failures.append(verdict.message)
    if counted and not any(len(ids) == counted for ids, name in prompts.items() if not name):
        expected = len(next(iter(prompts)))
        failures = [f"it counted {counted} tokens where the original makes {expected}"]
    elif not (mistake or arithmetic.is_sound(session)):
        return arithmetic.left_unjudged("its reply beside tools is wrong, but so are others")
    what = "a call and its result" if chat == ANSWERED else "tools"
    message = f"the prompt with {what} is not the original's{mistake}; {failures[0]}"
    return Verdict(Status.FAIL, message)
