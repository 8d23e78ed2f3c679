"""Telling quadratic time from linear time on a machine that may be busy.

One long text is timed against 32 texts that are each 32 times shorter. Linear code needs about as
long for both, so a busy machine slows both alike; quadratic code is 32 times slower on the one.
"""

import operator
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from perfpar.core.verdict import Status, Verdict
from perfpar.devices.timing import no_garbage_collection
from perfpar.errors import Cause
from perfpar.suites.tokenizer.compare import Tokenizers
from perfpar.suites.tokenizer.explain import conclude, spell

CHARACTERS = "a 7.\n語"
LONGEST = 102_400
_SPAN = 32
_LIMIT = 5.0  # n log n with cache misses stays near 2
_SUSPECT = 2.0  # above this a small quadratic term may hide, so longer texts are tried
# To fail, every round must be over the limit. A stall can spoil a quick round, so those get more.
_FEWEST_ROUNDS, _MOST_ROUNDS, _ROUNDS_SECONDS = 3, 20, 2.0
_SLOW_SECONDS = 0.25  # a text that takes this long is judged before a longer one is tried
_HARMLESS_SECONDS = 0.02


def judge_runs(both: Tokenizers, characters: Sequence[str] = CHARACTERS) -> Verdict:
    """FAIL if long runs of one character get wrong ids, or take much more than linear time."""
    timings = []
    for done, character in enumerate(characters, 1):
        timing = judge_growth(both, partial(operator.mul, character))
        if timing.status in (Status.FAIL, Status.ERROR):
            return timing
        if wrong := both.on_texts([character * (LONGEST // _SPAN - 1), character * (LONGEST - 1)]):
            return conclude(both, wrong, 2 * done)
        timings.append(timing)
        both.tested.context.progress(done, len(characters))
    return max(timings, key=lambda timing: timing.metrics.get("growth", -1.0))


def judge_growth(both: Tokenizers, make_text: Callable[[int], str]) -> Verdict:
    """Double the length until the time is seen to grow too steeply, or the text is long enough."""
    length = LONGEST // _SPAN
    while True:
        text = make_text(length)
        try:
            seconds = _seconds_for(both, [text])
            timed = seconds > _SLOW_SECONDS or length >= LONGEST
            verdict = _against_short_texts(both, make_text, length, seconds) if timed else None
        except NotImplementedError as refusal:
            both.tested.refusals.add(refusal, f"a text of {length:,} characters")
            return Verdict(Status.SKIP, cause=Cause.REFUSED)
        except Exception:
            if wrong := both.on_texts([text]):  # the same crash, now with its text
                return conclude(both, wrong, 1)
            raise
        if verdict:
            suspect = verdict.metrics["growth"] > _SUSPECT and seconds > _HARMLESS_SECONDS
            if not verdict.passed or length >= (4 * LONGEST if suspect else LONGEST):
                return verdict
        length *= 2


def _against_short_texts(
    both: Tokenizers, make_text: Callable[[int], str], length: int, seconds: float
) -> Verdict:
    spent = 0.0
    for attempt in range(_MOST_ROUNDS):
        # No length comes twice, or a word cache would answer.
        if attempt:
            seconds = _seconds_for(both, [make_text(length + attempt)])
        first = length // _SPAN + attempt * _SPAN + 1
        lengths = range(first, first + _SPAN)
        linear = _seconds_for(both, [make_text(n) for n in lengths]) * length / sum(lengths)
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


def _seconds_for(both: Tokenizers, texts: list[str]) -> float:
    tested = both.tested
    with no_garbage_collection():
        start = time.perf_counter()  # its own clock could hide the very time that grows
        for text in texts:
            ids = tested.as_ids(tested.tokenizer.encode(text))
            with suppress(NotImplementedError):
                tested.tokenizer.decode(ids)
        return time.perf_counter() - start
