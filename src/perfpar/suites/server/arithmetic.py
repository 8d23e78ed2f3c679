"""Whether the server computes the original: by its greedy text, and by its log-probabilities."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count, islice

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Refused
from perfpar.parity.logits import quantisation_loss
from perfpar.suites.server import penalty, suspicion, texts
from perfpar.suites.server.client import NotText, ServerError
from perfpar.suites.server.logprobs import judge_logprobs
from perfpar.suites.server.margin import cut_short, judge_text, within_margin
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading

REPLY_TOKENS = 48
_TOKENS_ALONE, _TOKENS_BESIDE_LOGPROBS = 512, 128
_LONG_PROMPT_TOKENS = 384
_SCORED_PROMPTS, _SCORED_TOKENS = 5, 24
_FITTED_REPLIES = 32
_LATE_PROMPT_TOKENS, _LATE_REPLY_TOKENS = (200, 270, 340, 410), 64


def _prompts(session: ServerSession) -> Iterator[str]:
    """The long one shows faults of position. Numbers make the openings last for ever."""
    yield texts.OPENINGS[0]
    yield session.original.cut(texts.LONG, _LONG_PROMPT_TOKENS)
    yield from texts.OPENINGS[1:]
    yield from (f"{number}. {texts.OPENINGS[number % len(texts.OPENINGS)]}" for number in count(1))


def answered(session: ServerSession, questions: Iterator[Question]) -> Iterator[Reply]:
    """Without those that a server cannot answer: the long one, if its context is short."""
    for question in questions:
        try:
            yield session.ask_once(question)
        except NotText:
            continue
        except Refused:
            if not texts.LONG.startswith(question.text):
                raise


def _hint(session: ServerSession, readings: Sequence[Reading]) -> str:
    counted, expected = readings[0].reply.prompt_tokens, len(readings[0].prompt)
    if counted not in (None, expected):
        return f". It counted {counted} tokens in a prompt of {expected}: see prompt_template"
    return f". {penalty.CAUSE}" if penalty.is_penalised(session, readings) else ""


def _explained(session: ServerSession, verdict: Verdict, readings: Sequence[Reading]) -> Verdict:
    """A quantised server's distance from the original is what quantising has lost."""
    hint = _hint(session, readings) if verdict.status is Status.FAIL else ""
    loss = quantisation_loss(verdict.metrics) if session.declared.hides_its_weights else {}
    return replace(verdict, message=verdict.message + hint, metrics={**verdict.metrics, **loss})


def _scored(session: ServerSession) -> Verdict | None:
    with suppress(ServerError):  # which their own case reports
        if scored := first_logprobs(session):
            return scored[1]
    return None


def _vouches(session: ServerSession, scored: Verdict | None) -> bool:
    """Right log-probabilities vouch for the arithmetic, and leave only the choice of tokens."""
    return bool(scored and scored.passed and not suspicion.is_blind(session, scored))


def _greedy_readings(session: ServerSession, wanted: int, at_once: int) -> list[Reading]:
    """Replies of so many tokens are gathered first, and then read together."""
    most = 8 * -(-wanted // REPLY_TOKENS)  # prompts, for a model that ends its replies early
    questions = (session.question(text, REPLY_TOKENS) for text in islice(_prompts(session), most))
    readings: list[Reading] = []
    gathered: list[Reply] = []
    for reply in answered(session, questions):
        gathered.append(reply)
        lacking = wanted - sum(len(each.steps) for each in readings)
        counts = (x.completion_tokens or len(session.original.encode(x.text)) for x in gathered)
        if sum(counts) >= min(lacking, at_once):
            readings, gathered = readings + session.read_all(gathered), []
            is_enough = sum(len(each.steps) for each in readings) >= wanted
            if is_enough or not all(within_margin(session, each) for each in readings):
                break
    return readings + session.read_all(gathered)


@lru_cache(maxsize=1)
def greedy_text(session: ServerSession) -> Verdict:
    scored = _scored(session)
    is_vouched_for = _vouches(session, scored)
    wanted = session.settings.tokens or (
        _TOKENS_BESIDE_LOGPROBS if is_vouched_for else _TOKENS_ALONE
    )
    # Where the values are wrong, they have had their say on the cause, and few replies may do.
    is_off = bool(scored and (scored.mismatch or "suspect" in scored.evidence))
    readings = _greedy_readings(session, wanted, 2 * REPLY_TOKENS if is_off else _TOKENS_ALONE)
    verdict = judge_text(session, readings)
    ended = (each for each in readings if each.reply.finish == "stop")
    if verdict.status is not Status.FAIL and (short := cut_short(session, ended)):
        return short
    if verdict.passed and verdict.metrics["tokens"] < wanted / 4:
        message = f"too little was compared: {len(readings)} replies gave only"
        return Verdict(Status.ERROR, f"{message} {verdict.metrics['tokens']} tokens")
    if verdict.passed:
        verdict = replace(verdict, message=f"the margin is {session.allowance.margin:.2g} nats")
        if not any(texts.LONG.startswith(each.reply.question.text) for each in readings):
            verdict = replace(verdict, message=f"{verdict.message}; only short prompts were judged")
    verdict = _explained(session, verdict, readings)
    if not (is_vouched_for or is_off or verdict.message.endswith(penalty.CAUSE)):
        verdict = suspicion.by_choices(session, verdict, readings[:_FITTED_REPLIES])
    return verdict


def unless_blind(session: ServerSession, verdict: Verdict) -> Verdict:
    """No PASS where neither the log-probabilities nor the text could have shown a gross fault."""
    if not (verdict.passed and session.declared.hides_its_weights):
        return verdict
    if _vouches(session, _scored(session)):
        return verdict
    by_text = greedy_text(session)
    return suspicion.unjudged(verdict) if suspicion.is_blind(session, by_text) else verdict


def _scored_readings(session: ServerSession, is_chat: bool, count: int | None) -> list[Reading]:
    prompts = [texts.WIDE[1], *islice(_prompts(session), _SCORED_PROMPTS)][:count]
    questions = (session.question(text, _SCORED_TOKENS, is_chat, logprobs=True) for text in prompts)
    replies: list[Reply] = []
    for reply in answered(session, questions):
        if reply.text and not reply.scored and not replies:
            break
        replies.append(reply)
    return session.read_all(replies)


def _late_readings(session: ServerSession, is_chat: bool) -> list[Reading]:
    """At late positions, where a wrong rope stands out even from a quantiser's loss."""
    prompts = (session.original.cut(texts.LONG, length) for length in _LATE_PROMPT_TOKENS)
    questions = (session.question(x, _LATE_REPLY_TOKENS, is_chat, logprobs=True) for x in prompts)
    return session.read_all([*answered(session, iter(dict.fromkeys(questions)))])


@lru_cache(maxsize=2)
def logprobs_at(session: ServerSession, is_chat: bool) -> Verdict:
    """The second endpoint that gives any has only its own code left to show."""
    is_second = (
        is_chat
        and not session.completions_refusal
        and logprobs_at(session, False).status is not Status.SKIP
    )
    try:
        readings = _scored_readings(session, is_chat, 2 if is_second else None)
    except Refused as refusal:
        return Verdict(Status.SKIP, str(refusal), cause=Cause.REFUSED)
    verdict = judge_logprobs(session, readings)
    may_be_float16 = session.declared.name == "float32" and verdict.metrics.get("kl", 1) < 1e-3
    if (
        may_be_float16
        and not verdict.passed
        and judge_logprobs(session.as_if("float16"), readings).passed
    ):
        hint = (
            ". They would pass as float16, in which many servers keep their cache; "
            "llama-server, for one, needs -ctk f32 -ctv f32 -fa off"
        )
        verdict = replace(verdict, message=verdict.message + hint)
    verdict = _explained(session, verdict, readings)
    if is_second:
        return verdict
    verdict = suspicion.by_logprobs(session, verdict, readings)
    if verdict.passed and suspicion.is_blind(session, verdict):
        readings += _late_readings(session, is_chat)
        verdict = _explained(session, judge_logprobs(session, readings), readings)
        verdict = suspicion.by_logprobs(session, verdict, readings)
    return verdict


def first_logprobs(session: ServerSession) -> tuple[bool, Verdict] | None:
    """The first endpoint that gives any, with the verdict on them."""
    verdicts = ((is_chat, logprobs_at(session, is_chat)) for is_chat in session.endpoints())
    return next((each for each in verdicts if each[1].status is not Status.SKIP), None)


def sharpest_way(session: ServerSession) -> tuple[bool | None, bool]:
    """The endpoint to use, and whether its log-probabilities have been found right."""
    scored = first_logprobs(session)
    return (scored[0], True) if scored and scored[1].passed else (None, False)


def left_unjudged(why: str) -> Verdict:
    """For a case that the original cannot settle, since the server does not compute it."""
    return Verdict(
        Status.SKIP, f"{why}: see greedy_text, logprobs and prompt_template", cause=Cause.REFERENCE
    )


def is_sound(session: ServerSession) -> bool:
    """Whether a reply outside the margin says something about what was asked, and how."""
    if not greedy_text(session).passed:
        return False
    scored = first_logprobs(session)
    return not (scored and scored[1].status is Status.FAIL and scored[1].metrics.get("top1", 1) < 1)
