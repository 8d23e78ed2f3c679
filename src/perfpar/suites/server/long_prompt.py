"""Whether a long prompt is read whole, and rightly past a window and a prefill's chunks."""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice

from perfpar.core.verdict import Status, Verdict
from perfpar.devices.cpu import free_memory
from perfpar.errors import Cause, Refused, Skip
from perfpar.originals.memory import needed_bytes
from perfpar.originals.model import CONTEXT, Model
from perfpar.suites.server import arithmetic, texts
from perfpar.suites.server.client import ServerError
from perfpar.suites.server.logprobs import judge_reading
from perfpar.suites.server.margin import cut_short
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.template import is_sound_everywhere

_REPLY_TOKENS = 20
_PAST = 65  # a power of two, so that the first note has left a window and a chunk has one token
_USUAL_POWER, _MOST_POWER = 1024, 8192
_CHEAP_OPERATIONS = 2e11  # which a reference spends in a second or two
_LONGEST_WINDOW = 4096  # that is passed by default
# Servers cut at 2,048 or 4,096 by default. Past the model's own positions they refuse at once.
_OVERLONG, _FEW_POSITIONS = 4096 + 256, 8192
_TOO_LONG = re.compile("too (long|large|many)|exceed|context (len|size|window)|maximum", re.I)
_TEMPLATE_TOKENS = 64  # by which a count may be short for other reasons


def _operations(model: Model, length: int) -> float:
    return length * (2.0 * model.parameters + 4.0 * (model.layers or 1) * model.width * length)


def _most_tokens(model: Model) -> int:
    """Past a rescaling, right engines differ in what they do with the keys in their cache."""
    rescalings = (each.length for each in model.thresholds if each.rescales)
    return min([model.positions or 10**9, *rescalings]) - _REPLY_TOKENS - 2


def _lengths(session: ServerSession) -> list[int]:
    """What the reference can afford, and then shorter ones for a server that refuses that."""
    model = session.original.model
    powers = [2**n for n in range(CONTEXT.bit_length() - 1, 20)]
    cheap = [n for n in powers if n <= _MOST_POWER and _operations(model, n) < _CHEAP_OPERATIONS]
    windows = [each.passed_at for each in model.thresholds if each.length <= _LONGEST_WINDOW]
    wanted = session.settings.context or max(max([_USUAL_POWER, *cheap]) + _PAST, *windows, 0)
    wanted = min(wanted, _most_tokens(model))
    shorter = (n + step for n in powers[::-1] for step in (_PAST, -_REPLY_TOKENS - 4))
    return [
        length
        for length in (wanted, *(n for n in shorter if CONTEXT < n < wanted))
        if length > (0 if session.settings.context else model.context)
    ]


def _notes(seed: int) -> Iterator[str]:
    """Each holds what no model could guess, so that only attending to it can repeat it."""
    chance, words = random.Random(seed), sorted({w for w in texts.LONG.split() if w.isalpha()})
    for number in count(1):
        yield f"Note {number}: {' '.join(chance.sample(words, 14))} {chance.randrange(1000)}.\n"


def _question(session: ServerSession, length: int, is_chat: bool | None, share: float) -> Question:
    """It has `length` tokens, and asks for the note that lies so far into it."""
    notes = [*islice(_notes(length), length // 14 + 1)]
    number = int(share * length / len(session.original.encode(notes[0])))
    ending = f"\n\nCopy note {number + 1}.\n{' '.join(notes[number].split()[:4])}"
    body, room = "".join(notes), length
    for _ in range(3):  # the template and the ending take their share
        prompt = session.prompt(session.original.cut(body, room) + ending, is_chat)
        room += length - len(session.prompt_ids(prompt))
    return Question(prompt, _REPLY_TOKENS, patience=max(1, length // _USUAL_POWER))


def _answered(
    session: ServerSession, question: Question, any_error: bool = False
) -> Reply | Refused:
    """Some servers turn a long prompt down with the status 500, and say why."""
    try:
        return session.ask(question)
    except Refused as refusal:
        return refusal
    except ServerError as error:
        if error.cause or not (any_error or _TOO_LONG.search(str(error))):
            raise
        return Refused(str(error))


def _cut(session: ServerSession, reply: Reply) -> Verdict | None:
    sent, counted = len(session.prompt_ids(reply.question.prompt)), reply.prompt_tokens
    if session.counts_prompts and counted and counted < sent - _TEMPLATE_TOKENS:
        message = f"it cut a prompt of {sent:,} tokens to {counted:,}, and answered with no error"
        return Verdict(Status.FAIL, message).about("in a chat" * reply.question.is_chat)
    return None


def _judge(session: ServerSession, length: int) -> Verdict | Refused:
    first, has_logprobs = arithmetic.sharpest_way(session)
    first = session.endpoints()[0] if first is None else first
    verdict, ways = Verdict(Status.PASS), [(first, 0.0, has_logprobs)]
    if not session.counts_prompts:  # which would show a lost middle, or a cut at the other endpoint
        ways += [(first, 0.5, False)] * (not has_logprobs)
        ways += [(other, 0.0, False) for other in session.endpoints() if other != first]
    for is_chat, share, logprobs in ways:
        question = replace(_question(session, length, is_chat, share), logprobs=logprobs)
        if isinstance(reply := _answered(session, question), Refused):
            return reply
        if cut := _cut(session, reply):
            return cut
        longer = session.for_long_prompts(length)
        reading = longer.read(reply)
        may_be_full = reply.finish == "length" and reading.steps  # its context, that is
        short = None if may_be_full else cut_short(longer, [reading])
        verdict = short or judge_reading(longer, reading)
        if not reading.steps and verdict.passed:
            return Verdict(Status.SKIP, "the reply holds no text", cause=Cause.REFERENCE)
        if not verdict.passed:
            if not is_sound_everywhere(session):
                return arithmetic.left_unjudged("its reply is wrong, but so are short ones")
            return verdict.about(
                f"after a prompt of {length:,} tokens, though not after short ones"
            )
    return verdict


def _counted_short(session: ServerSession, judged: int) -> Iterator[Verdict | None]:
    """A prompt that the reference does not read must be refused, or counted in full."""
    positions = session.original.model.positions or 10**9
    overlong = positions + 2 * _TEMPLATE_TOKENS if positions <= _FEW_POSITIONS else _OVERLONG
    first, *others = sorted(
        session.endpoints(), key=lambda x: x != arithmetic.sharpest_way(session)[0]
    )
    asked = [(other, min(judged, CONTEXT + 2 * _TEMPLATE_TOKENS)) for other in others if judged]
    asked += [(is_chat, overlong) for is_chat in (first, *others) if overlong > judged]
    for is_chat, length in asked if session.counts_prompts else ():
        question = replace(_question(session, length, is_chat, 0.0), max_tokens=1)
        if isinstance(reply := _answered(session, question, length > positions), Reply):
            yield _cut(session, reply)


def _longest_answered(
    session: ServerSession, lengths: list[int]
) -> tuple[int, Verdict | None, str | None]:
    """The first length that it takes, or 0; the verdict there; and its first refusal."""
    refusal = None
    for length in lengths:
        if isinstance(outcome := _judge(session, length), Verdict):
            return length, outcome, refusal
        refusal = refusal or f"it refused {length:,} tokens: {outcome}"
    return 0, None, refusal


def long_prompt(session: ServerSession) -> Verdict:
    model, lengths = session.original.model, _lengths(session)
    affordable = [each for each in lengths if needed_bytes(model, each) <= free_memory()]
    length, verdict, refusal = _longest_answered(session, affordable)
    if verdict and verdict.status is Status.FAIL:
        return verdict
    if cut := next(filter(None, _counted_short(session, length)), None):
        return cut
    if lengths and affordable[:1] != lengths[:1] and not refusal:
        why = f"the reference has too little memory for {lengths[0]:,} tokens"
        raise Skip(f"{why}: choose fewer with --option context=N", Cause.REFERENCE)
    if verdict is None:
        raise Refused(refusal or f"the model has no room for more than {model.context} tokens")
    if not verdict.passed:
        return verdict
    unreached = ", ".join(str(each) for each in model.thresholds if each.length >= length)
    remarks = [f"{length:,} tokens were judged", refusal, unreached and f"not reached: {unreached}"]
    return replace(verdict, message="; ".join(filter(None, remarks)), metrics={})
