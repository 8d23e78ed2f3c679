"""Whether a reply ends where it should, and says why."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from perfpar.core.verdict import Mismatch, Status, Verdict, worst
from perfpar.errors import Cause, Refused
from perfpar.suites.server import arithmetic, texts
from perfpar.suites.server.client import NotText
from perfpar.suites.server.margin import could_end, quoted, within_margin
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading
from perfpar.suites.server.stop_places import (
    AT_END_TOKEN,
    IN_LAST_TOKEN,
    KINDS_OF_STOP,
    placed_stops,
)
from perfpar.suites.server.streaming import comparable

_REPLY_TOKENS, _BRIEF_TOKENS = 12, 24
_LIMITS = (1, 2, 5, 9)
_PASS = Verdict(Status.PASS)


def _plain_and_streamed(session: ServerSession, question: Question) -> Iterator[Reply]:
    """A server may offer no streams. One that is broken is not waited for again."""
    yield session.ask(question)
    if session.broken_streams:
        raise session.broken_streams
    with suppress(Refused, NotText):
        yield session.ask(replace(question, stream=True))


def _fail(reply: Reply, what: str, mismatch: Mismatch | None = None) -> Verdict:
    question = reply.question
    how = "chat" if question.is_chat else "completion"
    where = f"a {'streamed ' * question.stream}{how} for {quoted(question.text)}"
    return Verdict(Status.FAIL, f"{what}, in {where}: {quoted(reply.text)}", mismatch=mismatch)


def _judge_stop(session: ServerSession, base: Reply, reply: Reply, kind: str) -> Verdict | None:
    """None if, at a near tie, the reply has parted from the one that the stops were cut from."""
    stops = reply.question.stop
    found = sorted((base.text.find(stop), stop) for stop in stops if stop in base.text)
    want = replace(base, text=base.text[: found[0][0]], finish="stop") if found else base
    expected, got = comparable(want), comparable(reply)
    mismatch = Mismatch((0,), want.text, reply.text)
    if kept := [stop for stop in stops if stop in reply.text]:
        how = "missed" if reply.finish == "length" else "kept"
        return _fail(reply, f"the stop string {kept[0]!r}, {kind}, was {how}", mismatch)
    if got == expected:
        if reply.finish == want.finish or (kind, reply.finish) == (IN_LAST_TOKEN, "length"):
            return _PASS
        return _fail(reply, f"the finish_reason is {reply.finish!r}, not {want.finish!r}")
    if found and got.startswith(expected) and comparable(base).startswith(got):
        return _fail(
            reply, f"a part of the stop string {found[0][1]!r}, {kind}, was kept", mismatch
        )
    if expected.startswith(got):
        lost = f"{expected[len(got) :]!r} was lost"
        return _fail(reply, f"{lost} before the stop strings {list(stops)}, {kind}", mismatch)
    # A stop string may cut a token, which then has no spelling within the margin.
    is_wrong = reply.finish == "length" and not within_margin(session, session.read(reply))
    if is_wrong and within_margin(session, session.read(base)):
        return _fail(reply, f"the stop strings {list(stops)}, {kind}, change the text", mismatch)
    return None


def _stop_verdicts(
    session: ServerSession, base: Reply, kind: str, stops: tuple[str, ...]
) -> Iterator[Verdict]:
    for reply in _plain_and_streamed(session, replace(base.question, stop=stops)):
        verdict = _judge_stop(session, base, reply, kind)
        if verdict and not verdict.passed:
            # It counts only if it comes again, beside the same reply with no stop string.
            unstopped = session.ask(replace(reply.question, stop=()))
            if comparable(unstopped) != comparable(base):
                continue
            verdict = _judge_stop(session, base, session.ask(reply.question), kind)
        if verdict:
            yield verdict


def _ending_questions(session: ServerSession, is_chat: bool) -> list[Question]:
    return [session.question(text, _BRIEF_TOKENS, is_chat) for text in texts.BRIEF]


def _each_kind(session: ServerSession, is_chat: bool) -> Iterator[tuple[str, Verdict]]:
    """Further replies are asked for while some kind of stop string has found no place."""
    tried: set[str] = set()

    def judged(
        question: Question, is_wanted: Callable[[str], bool]
    ) -> Iterator[tuple[str, Verdict]]:
        base = session.ask_once(question)
        for kind, stops in placed_stops(session, base) if base.text else ():
            if kind not in tried and is_wanted(kind):
                for verdict in _stop_verdicts(session, base, kind, stops):
                    tried.add(kind)
                    yield kind, verdict

    for text in (texts.STORY, *texts.OPENINGS[:4]):
        if len(tried - {AT_END_TOKEN}) < KINDS_OF_STOP:
            yield from judged(session.question(text, _REPLY_TOKENS, is_chat), bool)
    for question in _ending_questions(session, is_chat):
        if AT_END_TOKEN not in tried:
            yield from judged(question, AT_END_TOKEN.__eq__)


def stopping_strings(session: ServerSession) -> Verdict:
    passed, refusals = set(), []
    for is_chat in session.endpoints():
        try:
            for kind, verdict in _each_kind(session, is_chat):
                if not verdict.passed:
                    return verdict
                passed.add(kind)
        except Refused as refusal:
            refusals.append(refusal)
    if not passed:
        if refusals:
            raise refusals[0]
        message = "no text came twice, so no stop string could be placed in one"
        return Verdict(Status.SKIP, message, cause=Cause.REFERENCE)
    remarks = [f"not tried, since {refusal}" for refusal in refusals]
    remarks += ["no reply ended at the end token"] * (AT_END_TOKEN not in passed)
    return Verdict(Status.PASS, "; ".join(remarks))


def judge_counts(reply: Reply) -> Verdict:
    limit, count = reply.question.max_tokens, reply.completion_tokens
    if reply.finish not in ("stop", "length"):
        return _fail(reply, f"the finish_reason is {reply.finish!r}")
    if count is not None and (count > limit or (count < limit and reply.finish == "length")):
        what = (
            f"max_tokens is {limit}, but it counted {count} with the finish_reason {reply.finish!r}"
        )
        return _fail(reply, what, Mismatch((0,), str(limit), str(count)))
    return _PASS


def _spelled_count(session: ServerSession, reading: Reading) -> int | None:
    """How many tokens the text has, unless more may follow that would not show."""
    limit, count = reading.reply.question.max_tokens, len(reading.steps)
    if reading.after is None:
        return count if count > limit else None
    margin = min(session.allowance.margin, 1.0)
    may_hide = reading.could_go_on_with(session.original.may_not_show, margin)
    return None if may_hide and count < limit else count


def _judge_end(session: ServerSession, reading: Reading) -> Verdict:
    """Whether the original would have ended the reply where the server did."""
    reply, steps, original = reading.reply, reading.steps, session.original
    if reading.after is None:
        return _PASS
    for number, step in enumerate(steps):
        if step.id in original.ends and any(later.end > later.start for later in steps[number:]):
            piece = original.token(step.id)["piece"]
            return _fail(reply, f"the end token {piece!r} was kept, or did not end the reply")
    if reply.finish == "stop" and not could_end(session, reading, original.may_not_show):
        return _fail(reply, "the finish_reason is 'stop', but the original would go on")
    has_room = len(steps) + 2 < reply.question.max_tokens
    if reply.finish == "length" and has_room and next(iter(reading.after)) in original.ends:
        return _fail(reply, "the finish_reason is 'length', but the text ends at the end token")
    return _PASS


def _length_verdicts(session: ServerSession, is_chat: bool) -> Iterator[Verdict]:
    limited = [session.question(texts.STORY, limit, is_chat) for limit in _LIMITS]
    replies = [reply for each in limited[1::2] for reply in _plain_and_streamed(session, each)]
    replies += map(session.ask, limited[::2])
    ending = [*map(session.ask_once, _ending_questions(session, is_chat))]
    yield from map(judge_counts, replies + ending)

    # What goes on under a higher limit was cut by the lower one.
    longest = session.ask_once(session.question(texts.STORY, _REPLY_TOKENS, is_chat))
    goes_on = [r for r in replies if comparable(longest)[:-1].startswith(comparable(r))]
    if len(goes_on) > 1 and all(reply.finish == "stop" for reply in goes_on):
        yield _fail(goes_on[0], "the finish_reason is 'stop', where max_tokens cut the reply")

    session.read_all(replies + ending)  # in one pass, for all that follows
    # One odd count may be another spelling. A limit that is off by one is so every time.
    for streamed in (False, True):
        cut = [r for r in replies if r.finish == "length" and r.question.stream == streamed]
        counts = [(reply, _spelled_count(session, session.read(reply))) for reply in cut]
        known = [(reply, count) for reply, count in counts if count is not None]
        if len(known) > 1 and all(count != reply.question.max_tokens for reply, count in known):
            reply, count = known[0]
            yield _fail(
                reply, f"max_tokens is {reply.question.max_tokens}, but the text has {count}"
            )
    for reply in ending:
        verdict = _judge_end(session, session.read(reply))
        if verdict.passed or arithmetic.is_sound(session):
            yield verdict
        else:
            yield arithmetic.left_unjudged("its replies end elsewhere, but are wrong before that")


def stopping_length(session: ServerSession) -> Verdict:
    endpoints = session.endpoints()
    return worst(each for is_chat in endpoints for each in _length_verdicts(session, is_chat))
