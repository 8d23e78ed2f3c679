"""Telling quadratic time from linear time on a machine that may be busy.

One long run is timed against 32 runs that are each 32 times shorter. Linear code needs about as
long for both, so a busy machine slows both alike; quadratic code is 32 times slower on the one.
"""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from perfpar.parity import Status, Verdict
from perfpar.suites.tokenizer.compare import Pair
from perfpar.suites.tokenizer.explain import conclude, spell

CHARACTERS = "a 7.\n語"
LONGEST = 102_400
_SPAN = 32
_LIMIT = 5.0  # n log n with cache misses stays near 2
_ROUNDS = 3  # each must be over the limit
_SLOW_SECONDS = 0.25  # a shorter run that takes this long is judged before a longer one is tried
_HARMLESS_SECONDS = 0.02


def judge_growth(pair: Pair, characters: Sequence[str] = CHARACTERS) -> Verdict:
    """FAIL if long runs of one character get wrong ids, or take much more than linear time."""
    context = pair.subject.context
    clock = context.hook("clock") or time.perf_counter
    tokenizer = pair.subject.tokenizer

    def seconds_for(texts: list[str]) -> float:
        with _no_collections():
            start = clock()
            for text in texts:
                tokenizer.decode(pair.subject.as_ids(tokenizer.encode(text)))
            return float(clock() - start)

    steepest = 0.0
    for done, character in enumerate(characters, 1):
        if wrong := pair.on_texts([character * (LONGEST // _SPAN - 1)]):
            return conclude(pair, wrong, done)
        try:
            length, seconds, ratio = _climb(character, seconds_for)
        except Exception:
            if wrong := pair.on_texts([character * LONGEST]):  # the same crash, with its text
                return conclude(pair, wrong, done)
            raise
        if _too_steep(seconds, ratio):
            message = (
                f"time grows faster than the text, as if quadratic: {length:,} times "
                f"{spell(character)} took {seconds:.3g} s to encode and decode, {ratio:.1f} times "
                f"as long for each character as {length // _SPAN:,} did (the limit is {_LIMIT:g})"
            )
            return Verdict(Status.FAIL, message, metrics={"growth": ratio})
        if wrong := pair.on_texts([character * (LONGEST - 1)]):
            return conclude(pair, wrong, done)
        steepest = max(steepest, ratio)
        context.progress(done, len(characters))
    return replace(conclude(pair, [], len(characters)), metrics={"growth": steepest})


def _climb(character: str, seconds_for: Callable[[list[str]], float]) -> tuple[int, float, float]:
    """Double the length up to LONGEST, or until growth shows: the length, its time, its ratio."""
    length = LONGEST // _SPAN
    while True:
        seconds = seconds_for([character * length])
        if seconds > _SLOW_SECONDS or length >= LONGEST:
            for attempt in range(_ROUNDS):
                # No length comes twice, or a word cache would answer.
                if attempt:
                    seconds = seconds_for([character * (length + attempt)])
                first = length // _SPAN + attempt * _SPAN + 1
                short = [character * n for n in range(first, first + _SPAN)]
                linear = seconds_for(short) * length / sum(map(len, short))
                ratio = seconds / max(linear, 1e-9)
                if not _too_steep(seconds, ratio):
                    break
            if _too_steep(seconds, ratio) or length >= LONGEST:
                return length, seconds, ratio
        length *= 2


def _too_steep(seconds: float, ratio: float) -> bool:
    return ratio > _LIMIT and seconds > _HARMLESS_SECONDS


@contextmanager
def _no_collections() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
