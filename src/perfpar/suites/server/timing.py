"""Timing a server as its users see it, and judging the very replies that were timed."""

import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.formatting import quantity
from perfpar.core.metric import Metric
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Refused
from perfpar.originals.reference import CausalReference
from perfpar.suites.server import arithmetic, texts
from perfpar.suites.server.margin import cut_short, judge_text
from perfpar.suites.server.replies import LOST, Question, Reply
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.stopping import judge_counts
from perfpar.suites.server.tokens import ChatTokenizer

PROMPT_TOKENS, REPLY_TOKENS = 64, 32
FIRST_TOKEN = Metric("first_token_seconds", "time to the first token", "seconds")
BETWEEN_TOKENS = (
    Metric("between_tokens_median", "time between tokens, median", "seconds"),
    Metric("between_tokens_p99", "time between tokens, 99th percentile", "seconds"),
)


class Decoding(NamedTuple):
    seconds: float  # for one token
    gaps: Sequence[float] = ()  # between the tokens of a reply, where its stream shows them


def token_arrivals(original: ChatTokenizer, reply: Reply) -> Array:
    """When each token was whole. They are counted in the text, whatever the server says."""
    shown = [chunk.text.replace(LOST, "") for chunk in reply.chunks]
    ends = original.token_ends("".join(shown))[: reply.question.max_tokens]
    holders = np.searchsorted(np.cumsum([*map(len, shown)]), ends)
    return np.array([chunk.arrival for chunk in reply.chunks])[holders]


def decoding(arrivals: Sequence[Array], seconds: float, prefill_seconds: float) -> Decoding:
    """From the arrivals of each reply's tokens, in a round that took `seconds`.

    A stream shows it once every prompt has been read. One that is held back and sent in a burst
    would seem ever so quick, so then it is the time beyond that of a round of one-token replies.
    """
    arrivals = [each for each in arrivals if len(each)]
    tokens = np.concatenate([[], *arrivals])
    by_difference = (seconds - prefill_seconds) / max(len(tokens) - len(arrivals), 1)
    start = max((each[0] for each in arrivals), default=0.0)
    later = tokens[tokens > start]
    if len(later) and (by_stream := (later.max() - start) / len(later)) > by_difference / 2:
        gaps = []
        for each in arrivals:  # the tokens of a chunk share the time that it took
            times, counts = np.unique(each, return_counts=True)
            shares = np.diff(times) / counts[1:]
            gaps += np.repeat(shares, counts[1:] * (times[:-1] >= start)).tolist()
        return Decoding(float(by_stream), gaps)
    return Decoding(by_difference if by_difference > 0 else seconds / max(len(tokens), 1))


@dataclass
class Load:
    """`users` requests at once. Its clock runs by what one call measures: see `call`."""

    session: ServerSession
    users: int
    max_tokens: int
    seconds: float = 0.0
    streams: bool = True
    _calls: list[tuple[Decoding, list[Reply]]] = field(default_factory=list)

    def _question(self, max_tokens: int) -> Question:
        """It begins with a number of its own, or the server's cache would answer for it."""
        session, number = self.session, random.SystemRandom().randrange(10**5, 10**6)
        share = session.original.model.context // 4
        text = texts.ASIDE if self.max_tokens == 1 else texts.STORY
        text = session.original.cut(f"{number}. {text}", min(PROMPT_TOKENS, share))
        prompt = session.prompt(text)
        return Question(prompt, min(max_tokens, share), stream=self.streams, patience=self.users)

    def clock(self) -> float:
        return self.seconds

    def _round(self, max_tokens: int) -> tuple[float, list[Reply]]:
        questions = [self._question(max_tokens) for _ in range(self.users)]
        began = time.perf_counter()
        try:
            replies = self.session.ask_together(questions)
        except Refused:
            if not self.streams:
                raise
            self.streams = False
            return self._round(max_tokens)
        return time.perf_counter() - began, replies

    def call(self) -> None:
        """Adds the mean time to the first token; or, for longer replies, the time for one more."""
        seconds, replies = self._round(self.max_tokens)
        if self.max_tokens == 1:
            waits = (x.chunks[0].arrival - x.began if x.chunks else seconds for x in replies)
            measured = Decoding(statistics.mean(waits))
        else:
            arrivals = [token_arrivals(self.session.original, reply) for reply in replies]
            measured = decoding(arrivals, seconds, self._round(1)[0])
        self._calls.append((measured, replies))
        self.seconds += measured.seconds

    def figures(self) -> dict[str, float]:
        return self._figures()[0] if self._calls else {}

    def _figures(self) -> tuple[dict[str, float], str]:
        calls = self._calls[1:] or self._calls  # the first warms the server up
        seconds = statistics.median(each.seconds for each, _ in calls)
        if self.max_tokens == 1:
            return {FIRST_TOKEN.name: seconds}, f"{quantity(seconds, 'seconds')} to the first token"
        figures, words = {"tokens_per_second": 1 / seconds}, f"{1 / seconds:,.1f} tokens/s"
        if gaps := [gap for each, _ in calls for gap in each.gaps]:
            median, tail = map(float, np.percentile(gaps, [50, 99]))
            figures |= {BETWEEN_TOKENS[0].name: median, BETWEEN_TOKENS[1].name: tail}
            words += (
                f"; {quantity(median, 'seconds')} between tokens, and {quantity(tail, 'seconds')} "
                f"at the 99th percentile of {len(gaps)}"
            )
        return figures, words

    def _stays_mute(self) -> bool:
        """One token may not show, but a longer reply must."""
        question = self.session.question(texts.STORY, REPLY_TOKENS)
        return not self.session.ask_once(replace(question, stream=self.streams)).text

    def judge(self) -> Verdict:
        session = self.session
        if not self._calls:
            if session.broken_streams:
                raise session.broken_streams
            for _ in range(3 if self.max_tokens == 1 else 1):  # a longer reply times many tokens
                self.call()
        figures, words = self._figures()
        readings = session.read_all(self._calls[-1][1])
        timed = [judge_text(session, readings)] if any(r.steps for r in readings) else []
        short = cut_short(session, readings)
        is_mute = not all(any(reply.text for reply in replies) for _, replies in self._calls)
        if is_mute and (self.max_tokens > 1 or (short and not timed) or self._stays_mute()):
            what = "streams" if self.streams else "replies"
            return Verdict(Status.ERROR, f"nothing was timed: its {what} hold no text")
        timed += filter(None, [short])
        counts = (judge_counts(reply) for _, replies in self._calls for reply in replies)
        timed += [verdict for verdict in counts if not verdict.passed]
        # So few tokens would let a wrong server count as faster.
        scored = arithmetic.first_logprobs(session)
        whole = {"logprobs": scored[1]} if scored else {}
        if all(each.passed for each in whole.values()):  # right values may be wrongly chosen from
            whole["greedy_text"] = arithmetic.greedy_text(session)
        verdict = arithmetic.unless_blind(session, worst([*whole.values(), *timed]))
        for case, each in whole.items():
            if each.status is Status.FAIL:
                verdict = Verdict(Status.FAIL, f"its speed does not count, since {case} fails")
        message = words if verdict.passed else verdict.message
        metrics = next(iter(whole.values())).metrics
        if session.settings.weights and self.max_tokens > 1:
            figures |= CausalReference(session.original.model, None, session.progress).loss()
        return replace(verdict, message=message, metrics={**metrics, **figures})
