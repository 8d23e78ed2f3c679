"""Whether a reply that is asked for in a JSON schema keeps to it."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NoReturn

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Refused
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.session import ServerSession

_REPLY_TOKENS, REASONING_TOKENS = 96, 1500
_LONGEST_VALID = 60  # characters but for white space, which any reply to these schemas stays under


def strict_object(**properties: Any) -> dict[str, Any]:
    closed = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed}


# Each prompt asks for what its schema forbids. They use only what OpenAI's strict mode takes.
_ASKED = {
    "Give the colour of snow, and the year 1999, as JSON.": strict_object(
        colour={"type": "string", "enum": ["red", 'dark "blue"', "grün"]},
        year={"type": "integer", "minimum": 3, "maximum": 17},
    ),
    "List the first nine even numbers as JSON. Say if you are sure.": strict_object(
        even={"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 3},
        sure={"anyOf": [{"type": "null"}, {"type": "integer", "enum": [5, 50]}]},
    ),
    "Write a long story about a ship, with no JSON.": {
        **strict_object(ship={"$ref": "#/$defs/ship"}),
        "$defs": {"ship": strict_object(name={"type": "string", "pattern": "^[A-F]{2}-[0-9]$"})},
    },
}


def _no_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no number")


def violation(text: str, schema: Mapping[str, Any]) -> str | None:
    """How a text breaks its schema, to follow the name of that text."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match

    try:
        value = json.loads(text, parse_constant=_no_constant)
        error = best_match(Draft202012Validator(schema).iter_errors(value))
    except (RecursionError, ValueError) as why:
        return f"is not JSON ({why})"
    return (
        None if error is None else f"breaks its schema at {error.json_path}: {error.message:.200}"
    )


def _questions(session: ServerSession) -> Iterator[Question]:
    """The mask may be applied in one place for greedy text and in another for sampling."""
    most = _REPLY_TOKENS + REASONING_TOKENS * session.original.reasons
    for number, (text, schema) in enumerate(_ASKED.items()):
        form = {"name": "reply", "strict": True, "schema": schema}
        question = Question((("user", text),), most).given(
            response_format={"type": "json_schema", "json_schema": form}
        )
        yield question
        if number == 0:
            drawn = question.given(temperature=1.0, **session.accepted(True, {"seed": 1}))
            yield replace(drawn, stream=session.has_streams(True))


def _fault(reply: Reply) -> str | None:
    if reply.finish != "length":
        return violation(reply.answer, _ASKED[reply.question.text])
    start = "".join(reply.answer.split())
    if start[:1] not in ("", "{"):
        return "does not even begin as a JSON object"
    return "runs on for longer than its schema allows" if len(start) > _LONGEST_VALID else None


def json_schema(session: ServerSession) -> Verdict:
    if session.chat_refusal:
        raise session.chat_refusal
    outcomes = session.ask_all([*_questions(session)])
    replies = [each for each in outcomes if isinstance(each, Reply)]
    for reply in replies:
        if fault := _fault(reply):
            how = "sampled " * ("temperature" in reply.question.fields)
            what = f"the {how}reply to {quoted(reply.question.text)} {fault}"
            return Verdict(Status.FAIL, f"{what}; it is {reply.answer[:120]!r}")
    refusals = [each for each in outcomes if isinstance(each, Refused)]
    if refusals and not replies:
        raise refusals[0]
    if not (finished := sum(reply.finish != "length" for reply in replies)):
        message = "no reply was finished, so none could be validated"
        return Verdict(Status.SKIP, message, cause=Cause.REFERENCE)
    remarks = [f"{finished} of {len(outcomes)} replies were finished"] * (finished < len(outcomes))
    remarks += [f"a schema was not tried, since {refusal}" for refusal in refusals[:1]]
    return Verdict(Status.PASS, "; ".join(remarks))
