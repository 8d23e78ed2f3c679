"""Whether tools reach the prompt as the original writes them, and calls come back whole."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Refused, Skip
from perfpar.suites.server import arithmetic
from perfpar.suites.server.client import ServerError
from perfpar.suites.server.logprobs import judge_reading
from perfpar.suites.server.replies import CALL, Chat, Question, Reply, ToolCall
from perfpar.suites.server.schemas import REASONING_TOKENS, strict_object, violation
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.tokens import Ids

_CALL_TOKENS, _TOKENS_WITH_NO_TEMPLATE, _ANSWER_TOKENS = 128, 40, 16
_TRIES = 3

# A character that is not ASCII, or that means something in HTML, shows a wrong `tojson`.
_FUNCTIONS: dict[str, dict[str, Any]] = {
    "get_weather": {
        "description": "A city's forecast in °C, for <7 days.",
        "parameters": strict_object(city={"type": "string"}, days={"type": "integer"}),
    },
    "ring_bell": {
        "description": "Ring the bell.",
        "parameters": strict_object(volume={"type": "string", "enum": ["soft", "loud"]}),
    },
}
_ASKING: Chat = (("user", "Get the weather for the next 3 days in Zürich, and also in Oslo."),)
_ANSWERED: Chat = (
    ("user", "Will it rain in Köln?"),
    (CALL, json.dumps({"name": "get_weather", "arguments": {"city": "Köln", "days": 1}})),
    ("tool", "Hail, 4 °C"),
)


def _tools(**more: Any) -> list[dict[str, Any]]:
    functions = ({"name": name, **each, **more} for name, each in _FUNCTIONS.items())
    return [{"type": "function", "function": function} for function in functions]


def _shown(reply: Reply) -> str:
    return ", ".join(f"{call.name}({call.arguments:.120})" for call in reply.calls) or "no call"


def _prompts(session: ServerSession, chat: Chat) -> Iterator[tuple[str, Ids]]:
    """The right ones, which have no name, and then known mistakes. JSON's keys have no order."""
    original = session.original
    right = original.render(chat, tools=_tools())
    reordered = json.loads(json.dumps(_tools(), sort_keys=True))
    texts = [("", right), ("", original.render(chat, tools=reordered))]
    texts += [("the tools are lost", original.render(chat))]
    texts += [("only the first tool is there", original.render(chat, tools=_tools()[:1]))]
    packed = right.replace('": ', '":').replace(', "', ',"')
    texts += [("their JSON has lost its spaces", packed)]
    texts += [("their JSON is escaped", right.replace("°C, for", "\\u00b0C, for"))]
    texts += [
        ("their JSON is escaped", right.replace("<7", "\\u003c7").replace("'s f", "\\u0027s f"))
    ]
    for name, text in texts:
        yield name, original.encode(text)


def _judge_prompt(session: ServerSession, chat: Chat, reply: Reply) -> Verdict:
    """By the server's count of it, and by the text that comes before any call."""
    counted = reply.prompt_tokens if session.counts_prompts else None
    prompts = dict(reversed([(ids, name) for name, ids in _prompts(session, chat)]))
    fitting = [
        (ids, name) for ids, name in reversed(prompts.items()) if counted in (None, len(ids))
    ]
    verdicts = []
    for ids, name in fitting:
        if reply.calls:  # its log-probabilities go on past the text
            reply = replace(reply, scored=(), text=reply.text.rstrip())
        verdict = judge_reading(session, session.read_all([reply], [ids])[0])
        if verdict.passed and not name:
            return verdict
        verdicts.append((name, verdict))
        if verdict.passed:
            break
    what = "a call and its result" if chat == _ANSWERED else "tools"
    why = next((f": it looks like {name}" for name, verdict in verdicts if verdict.passed), "")
    if counted not in (None, expected := len(next(_prompts(session, chat))[1])):
        evidence = f"it counted {counted} tokens where the original makes {expected}"
    elif why or arithmetic.is_sound(session):
        evidence = verdicts[0][1].message
    else:
        return arithmetic.left_unjudged("its reply beside tools is wrong, but so are others")
    return Verdict(Status.FAIL, f"the prompt with {what} is not the original's{why}; {evidence}")


def _is_the_models_own(session: ServerSession, reply: Reply, call: ToolCall) -> bool | None:
    """Whether the original writes such arguments. None if it has another way to write a call."""
    original = session.original
    with suppress(ValueError, RecursionError, Skip):
        made = json.dumps({"name": call.name, "arguments": json.loads(call.arguments)})
        prompt = original.render(_ASKING, tools=_tools())
        whole = original.render((*_ASKING, (CALL, made)), False, _tools())
        text = whole.removeprefix(prompt).rstrip()
        if call is not reply.calls[0] or text == whole.rstrip() or call.name not in text:
            return None
        written = replace(reply, text=text, scored=())
        (reading,) = session.read_all([written], [original.encode(prompt)])
        off = [step.start for step in reading.steps if step.gap > session.allowance.margin]
        if not off or not any(map(str.isalnum, original.without_markup(text[off[0] :]))):
            return True
        return False if off[0] > text.index(call.name) else None
    return False


def _fault_of_calls(session: ServerSession, reply: Reply) -> str | None:
    is_forced = "tool_choice" in reply.question.fields
    if reply.finish == "length":
        return None
    if reply.finish != (finish := "tool_calls" if reply.calls else "stop"):
        return f"the finish_reason is {reply.finish!r}, not {finish!r}, after {_shown(reply)}"
    for call in reply.calls:
        if call.name not in _FUNCTIONS:
            return f"it calls {call.name!r:.80}, which is none of the tools"
        if broken := violation(call.arguments, _FUNCTIONS[call.name]["parameters"]):
            is_own = _is_the_models_own(session, reply, call)
            if not (is_own or (is_own is None and not is_forced)):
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
    written = len(session.original.encode(whole.text + "".join(whole.calls[0][:2])))
    try:
        cut = session.ask(replace(whole.question, max_tokens=written + 2))
    except ServerError as error:  # which passes for nothing
        if error.cause:
            raise
        return None
    broken = (call for call in cut.calls if violation(call.arguments, {}))
    if cut.finish != "length" and next(broken, None):
        return f"max_tokens has cut {_shown(cut)}, but the finish_reason is {cut.finish!r}"
    return None


def _faults(session: ServerSession, replies: list[Reply], remarks: list[str]) -> Iterator[Any]:
    yield from (_fault_of_calls(session, reply) for reply in replies)
    for reply in replies:
        try:
            if reply.calls and reply.finish != "length":
                yield _fault_of_stream(session, reply)
                yield reply is replies[0] and _fault_when_cut(session, reply)
        except Refused as refusal:
            remarks.append(f"no stream was tried, since {refusal}")


def _uncalled(replies: list[Reply]) -> str | None:
    """Where the template has tools."""
    for reply in replies:
        if reply.finish == "stop" and not reply.calls:
            if any(
                f'"{name}"' in reply.answer or f"={name}>" in reply.answer for name in _FUNCTIONS
            ):
                return f"a call was left in the text: {reply.answer[:120]!r}"
            if "tool_choice" in reply.question.fields:
                return f"tool_choice is 'required', but it only wrote {reply.answer[:120]!r}"
    return None


def tool_calls(session: ServerSession) -> Verdict:
    if session.chat_refusal:
        raise session.chat_refusal
    original = session.original
    has_tools = original.render(_ASKING, tools=_tools()) != original.render(_ASKING)
    most = _CALL_TOKENS if has_tools else _TOKENS_WITH_NO_TEMPLATE
    free = Question(_ASKING, most + REASONING_TOKENS * original.reasons).given(tools=_tools())
    forced = free.given(tools=_tools(strict=True), tool_choice="required")
    replies, remarks = [session.ask(free)] if has_tools else [], []
    try:
        replies.append(session.ask(forced))
    except Refused as refusal:
        if not replies:
            raise
        remarks.append(f"no call was forced, since {refusal}")

    if has_tools and (fault := _uncalled(replies)):
        return Verdict(Status.FAIL, fault)
    prompts = [_judge_prompt(session, _ASKING, replies[0])] if has_tools else []
    if has_tools and prompts[0].passed:
        answering = replace(free, prompt=_ANSWERED, max_tokens=_ANSWER_TOKENS)
        try:
            prompts.append(_judge_prompt(session, _ANSWERED, _ask_sharply(session, answering)))
        except Skip as refusal:
            remarks.append(f"a tool's result was not tried, since {refusal}")
    if prompts and prompts[-1].status is Status.FAIL:
        return prompts[-1]
    if fault := next(filter(None, _faults(session, replies, remarks)), None):
        return Verdict(Status.FAIL, fault)
    if prompts and not prompts[-1].passed:
        return prompts[-1]
    if not any(reply.calls and reply.finish != "length" for reply in replies):
        why = "" if has_tools else ", and the original's chat template has no place for tools"
        return Verdict(Status.SKIP, f"it finished no call{why}", cause=Cause.REFUSED)
    remarks += ["its prompt was not judged: the original's template has no tools"] * (not has_tools)
    return Verdict(Status.PASS, "; ".join(dict.fromkeys(remarks)))


def _ask_sharply(session: ServerSession, question: Question) -> Reply:
    """With log-probabilities, if they are right elsewhere and may be had beside tools."""
    if arithmetic.logprobs_at(session, True).passed:
        with suppress(Refused):
            return session.ask(replace(question, logprobs=True))
    return session.ask(question)
