"""Whether the chunks of a stream join to the plain reply."""

import re
from collections.abc import Iterator
from dataclasses import replace

from perfpar.core.verdict import Mismatch, Status, Verdict, worst
from perfpar.errors import Refused
from perfpar.suites.server import arithmetic, texts
from perfpar.suites.server.margin import quoted, within_margin
from perfpar.suites.server.replies import LOST, Reply, shared_length
from perfpar.suites.server.session import ServerSession

_REPLY_TOKENS, _TRIES = 12, 3


def comparable(reply: Reply) -> str:
    """Servers differ in how they show bytes that are no character, above all at the end."""
    text = re.sub(f"{LOST}+", LOST, reply.text).rstrip(LOST)
    return text.strip() if reply.question.is_chat else text


def _is_damage(plain: str, streamed: str) -> bool:
    """Whether one is the other with something lost or added, and not another train of thought."""
    at = shared_length(plain, streamed)
    shorter, longer = sorted([plain, streamed], key=len)
    rest = iter(longer)
    return streamed[at:].startswith(LOST) or all(character in rest for character in shorter)


def _judge(session: ServerSession, first: Reply) -> Verdict:
    """A cold cache or a near tie may change a right reply, so a difference has to come again."""
    question, plain, streamed = first.question, [first], []
    for attempt in range(_TRIES):
        plain += [session.ask(question)] if attempt else []
        streamed.append(session.ask(replace(question, stream=True)))
        if same := [each for each in plain if comparable(each) == comparable(streamed[-1])]:
            if streamed[-1].finish in [each.finish for each in same]:
                return Verdict(Status.PASS)
            finishes = f"{streamed[-1].finish!r}, and the plain reply's {same[0].finish!r}"
            return Verdict(Status.FAIL, f"the stream's finish_reason is {finishes}")
        if _is_damage(comparable(plain[-1]), comparable(streamed[-1])):
            fits = [within_margin(session, session.read(side[-1])) for side in (plain, streamed)]
            if fits == [True, False]:  # which no tie explains, even if the next stream is right
                break
    want, got = comparable(plain[-1]), comparable(streamed[-1])
    repeats = all(len(set(map(comparable, side[1:]))) == 1 for side in (plain, streamed))
    if not (repeats and _is_damage(want, got)):
        if not within_margin(session, session.read(plain[-1])):
            if not repeats:
                return arithmetic.left_unjudged("its plain replies are wrong, and vary")
        elif within_margin(session, session.read(streamed[-1])):
            return Verdict(Status.PASS)
    at = shared_length(want, got)
    message = (
        f"the chunks do not join to the plain reply: after {quoted(question.text)} and "
        f"{quoted(want[:at])} they give {got[at:][:20]!r}, not {want[at:][:20]!r}"
    )
    if not want[at:][:1].isascii():
        message += "; it looks like a character that is split across tokens"
    return Verdict(Status.FAIL, message, mismatch=Mismatch((at,), want[at:], got[at:]))


def _plain_replies(session: ServerSession, is_chat: bool) -> Iterator[Reply]:
    prompts = (*texts.WIDE, texts.OPENINGS[2], texts.BRIEF[0])
    questions = (session.question(text, _REPLY_TOKENS, is_chat) for text in prompts)
    return arithmetic.answered(session, questions)


def streaming(session: ServerSession) -> Verdict:
    verdicts, refusals, replies = [], [], []
    for is_chat in session.endpoints():
        judged = (_judge(session, each) for each in _plain_replies(session, is_chat))
        try:
            verdicts.append(worst(judged))
        except Refused as refusal:
            refusals.append(refusal)
            continue
        if not verdicts[-1].passed:
            return verdicts[-1]
        replies += [each.text for each in _plain_replies(session, is_chat)]
    if not verdicts:
        raise refusals[0]
    if not any(replies):
        return Verdict(Status.ERROR, "nothing was compared: every reply was empty")
    ids = (id for text in replies for id in session.original.encode(text.replace(LOST, "")))
    split = any(map(session.original.is_fragment, ids))
    remarks = [f"not tried, since {refusal}" for refusal in refusals]
    remarks += ["no reply held a character that is split across tokens"] * (not split)
    return Verdict(Status.PASS, "; ".join(remarks))
