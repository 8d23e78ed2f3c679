"""The margin rule: how far below the reference's best token the chosen ones lie."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

from perfpar.core.evidence import Departure
from perfpar.core.formatting import count
from perfpar.core.verdict import Mismatch, Status, Verdict
from perfpar.suites.server.replies import LOST
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading, ReplyText

_SHOWN_CHARACTERS, _BYTES_A_CHARACTER = 40, 4
_LEAST_SHARE = 0.75  # of max_tokens: a text may have a shorter spelling than the server's


def quoted(text: str) -> str:
    """The end of a text."""
    return f"{'…' * (len(text) > _SHOWN_CHARACTERS)}{text[-_SHOWN_CHARACTERS:]!r}"


def within_margin(session: ServerSession, reading: Reading) -> bool:
    return all(step.gap <= session.allowance.margin for step in reading.steps)


def could_end(session: ServerSession, reading: Reading, is_unseen: Callable[[int], bool]) -> bool:
    """Whether the original may end the reply there, or go on with a token that would not show."""
    last = reading.steps[-1].id if reading.steps else None
    if reading.after is None or last in session.original.markup:
        return True
    return reading.could_go_on_with(is_unseen, session.allowance.margin)


def cut_short(session: ServerSession, readings: Iterable[Reading]) -> Verdict | None:
    """What a server leaves out cannot leave the margin, and takes it no time."""
    original = session.original
    for reading in readings:
        tokens, question = len(reading.steps), reading.reply.question
        # Only a few tokens can hide in a character that is unfinished, but any number in white
        # space that is stripped from a chat, or among bytes that are no text.
        is_chat = question.is_chat or session.templates_completions
        lacks_few = question.max_tokens - tokens < _BYTES_A_CHARACTER
        may_hide = lacks_few or is_chat or LOST in reading.reply.text
        is_unseen = original.may_not_show if may_hide else original.markup.__contains__
        if tokens < _LEAST_SHARE * question.max_tokens and not could_end(
            session, reading, is_unseen
        ):
            what = f"the reply to {quoted(question.text)} ends after {count(tokens, 'token')}"
            return Verdict(Status.FAIL, f"{what}, where the original would go on")
    return None


def _failure(
    session: ServerSession, reading: Reading, number: int, why: str, ratio: float | None
) -> Verdict:
    step, original = reading.steps[number], session.original
    prompt, text = (
        reading.reply.question.text,
        ReplyText.of(original, reading.reply.text, False).whole,
    )
    before, rest = text[: step.start], text[step.start :]
    best, got = original.token(step.best), None if step.id is None else original.token(step.id)
    where = f"after {quoted(prompt)}" + (f" and {quoted(before)}" if before else "")
    if got:
        what = f"chose {got['piece']!r}, {step.gap:.2g} nats below"
    else:
        what = f"wrote {rest[:_SHOWN_CHARACTERS]!r}, which no token spells; the best is"
    departure: Departure = {
        "prompt": prompt,
        "text": text,
        "start": step.start,
        "end": step.end,
        "step": number,
        "got": got,
        "best": best,
        "gap": step.gap if got else None,
        "margin": session.allowance.margin,
    }
    message = f"{why}: {where} it {what} {best['piece']!r}"
    mismatch = Mismatch((number,), best["piece"], got["piece"] if got else rest)
    return Verdict(Status.FAIL, message, ratio, mismatch, evidence={"departure": departure})


def judge_text(session: ServerSession, readings: Iterable[Reading]) -> Verdict:
    """Up to the first token that has left the margin."""
    places: list[tuple[Reading, int]] = []
    for reading, number in ((each, n) for each in readings for n in range(len(each.steps))):
        places.append((reading, number))
        if reading.steps[number].gap > session.allowance.margin:
            break
    if not places:
        return Verdict(Status.ERROR, "nothing was compared: every reply was empty")
    allowance, gaps = session.allowance, [each.steps[n].gap for each, n in places]
    worst, mean = max(gaps), sum(gaps) / len(gaps)
    allowed_mean = allowance.mean_gap + allowance.margin / len(gaps)
    ratio = max(worst / allowance.margin, mean / allowed_mean)
    name = session.declared.label
    if ratio <= 1:
        verdict = Verdict(Status.PASS, error_ratio=ratio)
    else:
        if worst > allowance.margin:
            why = f"token {len(gaps):,} left the margin, {allowance.margin:.2g} nats for {name}"
        else:
            why = (
                f"{count(len(gaps), 'token')} lie {mean:.2g} nats below the best on average, where "
                f"{name} allows {allowed_mean:.2g}; at the worst"
            )
        finite = ratio if math.isfinite(ratio) else None
        verdict = _failure(session, *places[gaps.index(worst)], why, finite)
    metrics = {"top1": gaps.count(0.0) / len(gaps), "tokens": len(gaps), "margin": allowance.margin}
    return replace(verdict, metrics=metrics)
