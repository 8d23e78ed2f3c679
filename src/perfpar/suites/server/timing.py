"""Timing a server as its users see it, and judging the very replies that were timed."""

import random
import statistics
import time
from dataclasses import dataclass, field, replace

import numpy as np

from perfpar.core.formatting import quantity
from perfpar.core.metric import Metric
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import Refused
from perfpar.originals.reference import CausalReference
from perfpar.suites.server import arithmetic, texts
from perfpar.suites.server.margin import cut_short, judge_text
from perfpar.suites.server.replies import Question, Reply
from perfpar.suites.server.session import ServerSession

PROMPT_TOKENS, REPLY_TOKENS = 64, 32
FIRST_TOKEN = Metric("first_token_seconds", "time to the first token", "seconds")
BETWEEN_TOKENS = (
    Metric("between_tokens_median", "time between tokens, median", "seconds"),
    Metric("between_tokens_p99", "time between tokens, 99th percentile", "seconds"),
)


@dataclass
class Load:
    """`users` requests at once. Its clock runs by what one call measures: see `call`."""

    session: ServerSession
    users: int
    max_tokens: int
    seconds: float = 0.0
    streams: bool = True
    _questions: list[Question] = field(default_factory=list)
    _calls: list[tuple[float, list[Reply]]] = field(default_factory=list)

    def _question(self) -> Question:
        """It begins with a number of its own, or the server's cache would answer for it."""
        session, number = self.session, random.SystemRandom().randrange(10**5, 10**6)
        share = session.original.model.context // 4
        text = texts.ASIDE if self.max_tokens == 1 else texts.STORY
        text = session.original.cut(f"{number}. {text}", min(PROMPT_TOKENS, share))
        prompt = session.prompt(text, bool(session.completions_refusal))
        return Question(prompt, min(self.max_tokens, share), stream=self.streams, users=self.users)

    def clock(self) -> float:
        return self.seconds

    def before(self) -> None:
        self._questions = [self._question() for _ in range(self.users)]

    def _tokens(self, reply: Reply) -> int:
        return reply.completion_tokens or max(len(self.session.original.encode(reply.text)), 1)

    def call(self) -> None:
        """Adds the mean time to the first token; or, for longer replies, the time for one token."""
        began = time.perf_counter()
        try:
            replies = self.session.ask_together(self._questions)
        except Refused:
            if not self.streams:
                raise
            self.streams = False
            self.before()
            return self.call()
        seconds = time.perf_counter() - began
        if self.max_tokens == 1:
            seconds = statistics.mean(min(reply.arrivals, default=seconds) for reply in replies)
        else:
            seconds /= sum(map(self._tokens, replies))
        self._calls.append((seconds, replies))
        self.seconds += seconds
        return None

    def figures(self) -> dict[str, float]:
        return self._figures()[0] if self._calls else {}

    def _figures(self) -> tuple[dict[str, float], str]:
        calls = self._calls[1:] or self._calls  # the first warms the server up
        seconds = statistics.median(each for each, _ in calls)
        if self.max_tokens == 1:
            return {FIRST_TOKEN.name: seconds}, f"{quantity(seconds, 'seconds')} to the first token"
        figures, words = {"tokens_per_second": 1 / seconds}, f"{1 / seconds:,.1f} tokens/s"
        gaps = [gap for _, replies in calls for each in replies for gap in np.diff(each.arrivals)]
        if gaps:
            median, tail = map(float, np.percentile(gaps, [50, 99]))
            figures |= {BETWEEN_TOKENS[0].name: median, BETWEEN_TOKENS[1].name: tail}
            words += (
                f"; {quantity(median, 'seconds')} between tokens, and {quantity(tail, 'seconds')} "
                f"at the 99th percentile of {len(gaps)}"
            )
        return figures, words

    def judge(self) -> Verdict:
        session = self.session
        if not self._calls:
            if session.broken_streams:
                raise session.broken_streams
            for _ in range(3 if self.max_tokens == 1 else 1):  # a longer reply times many tokens
                self.before()
                self.call()
        figures, words = self._figures()
        readings = session.read_all(self._calls[-1][1])
        timed = [judge_text(session, readings)] if any(r.steps for r in readings) else []
        timed += filter(None, [cut_short(session, readings)])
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
