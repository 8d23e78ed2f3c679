"""Whether the server computes the original: by its greedy text, and by its log-probabilities."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import count, islice

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Refused
from perfpar.parity.logits import quantisation_loss
from perfpar.suites.server import texts
from perfpar.suites.server.client import NotText, ServerError
from perfpar.suites.server.logprobs import judge_logprobs
from perfpar.suites.server.margin import cut_short, judge_text, looks_penalised
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading

REPLY_TOKENS = 48
_TOKENS_ALONE, _TOKENS_BESIDE_LOGPROBS = 512, 128
_LONG_PROMPT_TOKENS = 384
_SCORED_PROMPTS, _SCORED_TOKENS = 5, 24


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


def _hint(readings: Sequence[Reading]) -> str:
    counted, expected = readings[0].reply.prompt_tokens, len(readings[0].prompt)
    if counted not in (None, expected):
        return f". It counted {counted} tokens in a prompt of {expected}: see prompt_template"
    if looks_penalised(readings):
        return ". It passes over only tokens that it has seen: is a repetition penalty on?"
    return ""


def _explained(session: ServerSession, verdict: Verdict, readings: Sequence[Reading]) -> Verdict:
    """A quantised server's distance from the original is what quantising has lost."""
    hint = _hint(readings) if verdict.status is Status.FAIL else ""
    loss = quantisation_loss(verdict.metrics) if session.declared.is_quantised else {}
    return replace(verdict, message=verdict.message + hint, metrics={**verdict.metrics, **loss})


def _tokens_needed(session: ServerSession) -> int:
    """Right log-probabilities vouch for the arithmetic, and leave only the choice of tokens."""
    with suppress(ServerError):  # which their own case reports
        if (scored := first_logprobs(session)) and scored[1].passed:
            return _TOKENS_BESIDE_LOGPROBS
    return _TOKENS_ALONE


@lru_cache(maxsize=1)
def greedy_text(session: ServerSession) -> Verdict:
    wanted, readings = session.settings.tokens or _tokens_needed(session), []
    most = 8 * -(-wanted // REPLY_TOKENS)  # prompts, for a model that ends its replies early
    questions = (session.question(text, REPLY_TOKENS) for text in islice(_prompts(session), most))

    def read() -> Iterator[Reading]:
        judged = 0
        for reply in answered(session, questions):
            readings.append(session.read(reply))
            yield readings[-1]
            judged += len(readings[-1].steps)
            if judged >= wanted:
                return

    remaining = read()
    verdict = judge_text(session, remaining)
    if verdict.status is Status.FAIL:
        list(islice(remaining, 5))  # a few more departures show a pattern
    elif short := cut_short(session, (r for r in readings if r.reply.finish == "stop")):
        return short
    elif verdict.passed and verdict.metrics["tokens"] < wanted / 4:
        message = f"too little was compared: {len(readings)} replies gave only"
        return Verdict(Status.ERROR, f"{message} {verdict.metrics['tokens']} tokens")
    elif verdict.passed and not any(texts.LONG.startswith(r.reply.question.text) for r in readings):
        verdict = replace(verdict, message="only short prompts were judged")
    return _explained(session, verdict, readings)


def _scored_readings(session: ServerSession, is_chat: bool) -> list[Reading]:
    prompts = [texts.WIDE[1], *islice(_prompts(session), _SCORED_PROMPTS)]
    questions = (
        session.question(text, _SCORED_TOKENS, is_chat, logprobs=True)
        for text in prompts[: 2 if is_chat and not session.completions_refusal else None]
    )
    readings: list[Reading] = []
    for reply in answered(session, questions):
        if reply.text and not reply.scored and not readings:
            break
        readings.append(session.read(reply))
    return readings


@lru_cache(maxsize=2)
def logprobs_at(session: ServerSession, is_chat: bool) -> Verdict:
    try:
        readings = _scored_readings(session, is_chat)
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
    return _explained(session, verdict, readings)


def first_logprobs(session: ServerSession) -> tuple[bool, Verdict] | None:
    """The first endpoint that gives any, with the verdict on them."""
    verdicts = ((is_chat, logprobs_at(session, is_chat)) for is_chat in session.endpoints())
    return next((each for each in verdicts if each[1].status is not Status.SKIP), None)


def left_unjudged(why: str) -> Verdict:
    """For a case that the original cannot settle, since the server does not compute it."""
    return Verdict(Status.SKIP, f"{why}: see greedy_text and logprobs", cause=Cause.REFERENCE)


def is_sound(session: ServerSession) -> bool:
    """Whether a reply outside the margin says something about what was asked, and how."""
    if not greedy_text(session).passed:
        return False
    scored = first_logprobs(session)
    return not (scored and scored[1].status is Status.FAIL and scored[1].metrics.get("top1", 1) < 1)
