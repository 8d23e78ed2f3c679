"""Telling quadratic time from linear time on a machine that may be busy.

One long text is timed against 32 texts that are each 32 times shorter. Linear code needs about as
long for both, so a busy machine slows both alike; quadratic code is 32 times slower on the one.
"""

import gc
import operator
import time
from collections.abc import Callable, Sequence
from functools import partial

from perfpar.parity import Status, Verdict
from perfpar.suites.tokenizer.compare import Pair
from perfpar.suites.tokenizer.explain import conclude, spell

CHARACTERS = "a 7.\n語"
LONGEST = 102_400
_SPAN = 32
_LIMIT = 5.0  # n log n with cache misses stays near 2
_SUSPECT = 2.0  # a small quadratic term may be showing: go up to four times further
# Every round must be over the limit. One interruption can spoil a quick round, so those get more.
_FEWEST_ROUNDS, _MOST_ROUNDS, _ROUNDS_SECONDS = 3, 20, 2.0
_SLOW_SECONDS = 0.25  # a text that takes this long is judged before a longer one is tried
_HARMLESS_SECONDS = 0.02


def judge_runs(pair: Pair, characters: Sequence[str] = CHARACTERS) -> Verdict:
    """FAIL if long runs of one character get wrong ids, or take much more than linear time."""
    steepest = 0.0
    for done, character in enumerate(characters, 1):
        timing = judge_growth(pair, partial(operator.mul, character))
        if not timing.passed:
            return timing
        if wrong := pair.on_texts([character * (LONGEST // _SPAN - 1), character * (LONGEST - 1)]):
            return conclude(pair, wrong, 2 * done)
        steepest = max(steepest, timing.metrics["growth"])
        pair.subject.context.progress(done, len(characters))
    return Verdict(Status.PASS, metrics={"growth": steepest})


def judge_growth(pair: Pair, make_text: Callable[[int], str]) -> Verdict:
    """Double the length until the time is seen to grow too steeply, or the text is long enough."""
    length = LONGEST // _SPAN
    while True:
        text = make_text(length)
        try:
            seconds = _seconds_for(pair, [text])
        except Exception:
            if wrong := pair.on_texts([text]):  # the same crash, now with its text
                return conclude(pair, wrong, 1)
            raise
        if seconds > _SLOW_SECONDS or length >= LONGEST:
            verdict = _against_short_texts(pair, make_text, length, seconds)
            suspect = verdict.metrics["growth"] > _SUSPECT and seconds > _HARMLESS_SECONDS
            if not verdict.passed or length >= (4 * LONGEST if suspect else LONGEST):
                return verdict
        length *= 2


def _against_short_texts(
    pair: Pair, make_text: Callable[[int], str], length: int, seconds: float
) -> Verdict:
    spent = 0.0
    for attempt in range(_MOST_ROUNDS):
        # No length comes twice, or a word cache would answer.
        if attempt:
            seconds = _seconds_for(pair, [make_text(length + attempt)])
        first = length // _SPAN + attempt * _SPAN + 1
        lengths = range(first, first + _SPAN)
        linear = _seconds_for(pair, [make_text(n) for n in lengths]) * length / sum(lengths)
        ratio = seconds / max(linear, 1e-9)
        if ratio <= _LIMIT or seconds <= _HARMLESS_SECONDS:
            return Verdict(Status.PASS, metrics={"growth": ratio})
        spent += seconds
        if attempt + 1 >= _FEWEST_ROUNDS and spent > _ROUNDS_SECONDS:
            break
    message = (
        f"time grows faster than the text, as if quadratic: {spell(make_text(length))} took "
        f"{seconds:.3g} s to encode and decode, {ratio:.1f} times as long for each character as "
        f"texts of about {first:,} (the limit is {_LIMIT:g})"
    )
    return Verdict(Status.FAIL, message, metrics={"growth": ratio})


def _seconds_for(pair: Pair, texts: list[str]) -> float:
    subject = pair.subject
    clock = subject.context.hook("clock") or time.perf_counter
    collecting = gc.isenabled()
    gc.disable()
    try:
        start = clock()
        for text in texts:
            subject.tokenizer.decode(subject.as_ids(subject.tokenizer.encode(text)))
        return float(clock() - start)
    finally:
        if collecting:
            gc.enable()
