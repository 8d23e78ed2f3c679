"""Whether the calls that a server reports are those that the original writes.

Only the template shows how a call is written, and a model may space or order it otherwise. So a
token outside the margin counts only inside a value, or where the calls end.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from perfpar.core.verdict import Status, Verdict
from perfpar.suites.server.margin import quoted
from perfpar.suites.server.replies import LOST, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.tool_prompts import asking_ids, written

_UNSURE = Verdict(Status.SKIP, "the values in its calls were not held to the original")
_MOST_SPACES = 2


def _values(arguments: Any) -> Iterator[str]:
    for value in arguments.values() if isinstance(arguments, dict) else ():
        yield str(value)
        yield json.dumps(value).strip('"')


def _goes_on(session: ServerSession, reply: Reply, text: str) -> bool:
    """Whether the original, after any white space, opens another call as it opened the first."""
    original, opening = session.original, text.lstrip()
    for _ in range(_MOST_SPACES + 1):
        (reading,) = session.read_all([replace(reply, text=text)], [asking_ids(original)])
        if not reading.after or reading.could_go_on_with(
            original.ends.__contains__, session.allowance.margin
        ):
            return False
        piece = original.token(next(iter(reading.after)))["piece"]
        if piece.strip():
            return opening.startswith(piece.strip())
        text += piece
    return False


def _judge_text(session: ServerSession, reply: Reply, text: str, values: set[str]) -> Verdict:
    original = session.original
    (reading,) = session.read_all([replace(reply, text=text)], [asking_ids(original)])
    step = next((x for x in reading.steps if x.gap > session.allowance.margin), None)
    if step is None:
        return _UNSURE if reading.after is None else Verdict(Status.PASS)
    shown, best = text.replace(LOST, ""), original.token(step.best)["piece"]
    if not any(map(str.isalnum, rest := original.without_markup(shown[step.start :]))):
        if not rest.strip() and _goes_on(session, reply, shown[: step.start]):
            return Verdict(Status.FAIL, "the original goes on to another call")
        return Verdict(Status.PASS)
    values = {value.replace(LOST, "") for value in values}
    starts = ((at, x) for x in values for at in range(step.end) if shown.startswith(x, at))
    is_in_a_value = any(x and at + len(x) > step.start for at, x in starts)
    if is_in_a_value and best.strip(" \n\t\"'") and step.best not in original.markup:
        return Verdict(
            Status.FAIL, f"after {quoted(shown[: step.start])} the original has {best!r}"
        )
    return _UNSURE


def judge_values(session: ServerSession, reply: Reply) -> Verdict:
    """Of calls whose arguments are JSON. SKIP if it is not known how the model wrote them."""
    calls = [(call.name, json.loads(call.arguments)) for call in reply.calls]
    if reply.text.strip() or not (text := written(session.original, calls)):
        return _UNSURE
    escaped = "".join(x if x.isascii() else json.dumps(x)[1:-1] for x in text)
    values = {value for _, arguments in calls for value in _values(arguments)}
    verdicts = []
    for each in dict.fromkeys([text, escaped]):
        verdicts.append(_judge_text(session, replace(reply, scored=()), each, values))
        if verdicts[-1].passed:
            return verdicts[-1]
    return verdicts[0] if all(each.status is Status.FAIL for each in verdicts) else _UNSURE
