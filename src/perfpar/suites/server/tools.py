"""Whether a model's calls of tools come back whole, plainly and in a stream."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import UNJUDGED, Cause, Refused, Skip
from perfpar.suites.server import arithmetic
from perfpar.suites.server.client import ServerError
from perfpar.suites.server.remarks import with_remarks
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.schemas import REASONING_TOKENS, violation
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.tool_prompts import (
    ANSWERED,
    ASKING,
    FUNCTIONS,
    asking_ids,
    judge_prompt,
    offered,
    written,
)
from perfpar.suites.server.tool_values import judge_values

_CALL_TOKENS, _TOKENS_WITH_NO_TEMPLATE, _ANSWER_TOKENS = 128, 40, 16
_TRIES = 3


def _shown(reply: Reply) -> str:
    return ", ".join(f"{call.name}({call.arguments:.120})" for call in reply.calls) or "no call"


def _is_excused(session: ServerSession, reply: Reply) -> bool:
    """A model may break a schema by itself. Where that is not known, only a forced call fails."""
    if any(violation(call.arguments, {}) for call in reply.calls):
        return False
    status = judge_values(session, reply).status
    return status is Status.PASS or (status is Status.SKIP and not _is_forced(reply))


def _is_forced(reply: Reply) -> bool:
    return "tool_choice" in reply.question.fields


def _fault_of_calls(session: ServerSession, reply: Reply) -> str | None:
    if reply.finish == "length":
        return None
    if reply.finish != (finish := "tool_calls" if reply.calls else "stop"):
        return f"the finish_reason is {reply.finish!r}, not {finish!r}, after {_shown(reply)}"
    for call in reply.calls:
        if call.name not in FUNCTIONS:
            return f"it calls {call.name!r:.80}, which is none of the tools"
        broken = violation(call.arguments, FUNCTIONS[call.name]["parameters"])
        if broken and not _is_excused(session, reply):
            return f"the text of the arguments in {_shown(reply)} {broken}"
    if len({call.id for call in reply.calls} - {""}) < len(reply.calls):
        return f"its calls do not each have an id of their own: {_shown(reply)}"
    return None


def _meaning(reply: Reply) -> object:
    def parsed(text: str) -> object:
        with suppress(ValueError, RecursionError):
            return json.dumps(json.loads(text), sort_keys=True)
        return text

    calls = [(call.name, parsed(call.arguments)) for call in reply.calls]
    return calls, reply.answer.strip(), reply.finish


def _fault_of_stream(session: ServerSession, plain: Reply) -> str | None:
    """A cold cache or a near tie may change a right reply, so a difference has to come again."""
    meanings = [_meaning(plain)]
    for _ in range(_TRIES):
        streamed = session.ask(replace(plain.question, stream=True))
        if _meaning(streamed) not in meanings:
            meanings.append(_meaning(plain := session.ask(plain.question)))
        if _meaning(streamed) in meanings:
            return _fault_of_calls(session, streamed)
    what = f"{_shown(streamed)}, {streamed.answer[:60]!r} and {streamed.finish!r}"
    want = f"{_shown(plain)}, {plain.answer[:60]!r} and {plain.finish!r}"
    return f"the stream's fragments join to {what}, and the plain reply has {want}"


def _fault_when_cut(session: ServerSession, whole: Reply) -> str | None:
    """A call that max_tokens has cut must not pass for a finished one."""
    tokens = len(session.original.encode(whole.text + "".join(whole.calls[0][:2])))
    try:
        cut = session.ask(replace(whole.question, max_tokens=tokens + 2))
    except ServerError as error:  # which passes for nothing
        if error.cause:
            raise
        return None
    broken = (call for call in cut.calls if violation(call.arguments, {}))
    if cut.finish != "length" and next(broken, None):
        return f"max_tokens has cut {_shown(cut)}, but the finish_reason is {cut.finish!r}"
    return None


def _uncalled(session: ServerSession, reply: Reply) -> str | None:
    """Where the template has tools. The token that opens a call need not show in the text."""
    original, name = session.original, next(iter(FUNCTIONS))
    if reply.calls or reply.finish != "stop":
        return None
    if _is_forced(reply):
        return f"tool_choice is 'required', but it only wrote {reply.answer[:120]!r}"
    if name in reply.answer and (call := written(original, [(name, {"city": "a"})])):
        (reading,) = session.read_all([reply], [asking_ids(original)])
        spelled = original.decode(tuple(step.id for step in reading.steps if step.id is not None))
        opening = "".join(call[: call.index(name) + len(name) + 1].split())
        if any(opening in "".join(text.split()) for text in (reply.answer, spelled)):
            return f"a call was left in the text: {reply.answer[:120]!r}"
    return None


def _ask_sharply(session: ServerSession, question: Question) -> Reply:
    """With log-probabilities, if they are right elsewhere and may be had beside tools."""
    if arithmetic.logprobs_at(session, True).passed:
        with suppress(Refused):
            return session.ask(replace(question, logprobs=True))
    return session.ask(question)


def _unless(fault: str | None) -> Verdict:
    return Verdict(Status.FAIL, fault) if fault else Verdict(Status.PASS)


def _of_prompts(session: ServerSession, replies: Sequence[Reply]) -> Iterator[Verdict]:
    yield _unless(_uncalled(session, replies[0]))
    yield judge_prompt(session, ASKING, replies[0])
    answering = replace(replies[0].question, prompt=ANSWERED, max_tokens=_ANSWER_TOKENS)
    try:
        yield judge_prompt(session, ANSWERED, _ask_sharply(session, answering))
    except Skip as refusal:
        if refusal.cause in UNJUDGED:
            raise
        yield Verdict(Status.PASS, f"a tool's result was not tried, since {refusal}")
    yield from (_unless(_uncalled(session, reply)) for reply in replies[1:])


def _of_calls(session: ServerSession, replies: Sequence[Reply]) -> Iterator[Verdict]:
    yield from (_unless(_fault_of_calls(session, reply)) for reply in replies)
    whole = [reply for reply in replies if reply.calls and reply.finish != "length"]
    if not whole:
        yield Verdict(Status.SKIP, "it finished no call", cause=Cause.REFUSED)
        return
    if not _is_forced(whole[0]):  # or a grammar may have chosen in the model's place
        values = judge_values(session, whole[0])
        if values.status is Status.FAIL and arithmetic.is_sound(session):
            yield values.about(f"{_shown(whole[0])} is not what the model writes")
        yield Verdict(Status.PASS, values.message if values.status is Status.SKIP else "")
    yield _unless(_fault_when_cut(session, whole[0]))
    try:
        yield from (_unless(_fault_of_stream(session, reply)) for reply in whole)
    except Refused as refusal:
        yield Verdict(Status.PASS, f"no stream was tried, since {refusal}")


def _verdicts(session: ServerSession) -> Iterator[Verdict]:
    """What is not tried is a PASS that says so."""
    original = session.original
    has_tools = asking_ids(original) != original.encode(original.render(ASKING))
    most = _CALL_TOKENS if has_tools else _TOKENS_WITH_NO_TEMPLATE
    free = Question(ASKING, most + REASONING_TOKENS * original.reasons).given(tools=offered())
    if has_tools:  # llama-server allows only one call by default
        free = free.given(**session.accepted(True, {"parallel_tool_calls": True}))
    replies = [session.ask(free)] if has_tools else []
    try:
        replies.append(session.ask(free.given(tools=offered(strict=True), tool_choice="required")))
    except Refused as refusal:
        if not replies:
            raise
        yield Verdict(Status.PASS, f"no call was forced, since {refusal}")
    if has_tools:
        yield from _of_prompts(session, replies)
    else:
        yield Verdict(Status.PASS, "the original's chat template has no place for tools")
    yield from _of_calls(session, replies)


def tool_calls(session: ServerSession) -> Verdict:
    if session.chat_refusal:
        raise session.chat_refusal
    return with_remarks(_verdicts(session))
