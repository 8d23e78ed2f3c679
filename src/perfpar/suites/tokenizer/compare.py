"""Finding the texts on which a tokenizer and its original differ."""

import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Barrier
from typing import Literal

from perfpar.suites.tokenizer.originals import Ids, Original
from perfpar.suites.tokenizer.subject import Subject

Step = Literal["encode", "decode"]
STEPS: tuple[Step, ...] = ("encode", "decode")

_CHUNK = 1024
_RACED_BY_ALL = 8
ENOUGH = 20_000  # differences in one step, after which looking for more tells nothing


@dataclass(frozen=True)
class Difference:
    """`ids` are the original's, and `text` is what went into `encode`, if anything did."""

    step: Step
    text: str | None
    ids: Ids
    expected: Ids | str
    got: Ids | str | Exception


@dataclass(frozen=True)
class Pair:
    """A tokenizer beside its original. Decoding is judged on the original's ids and against the
    original's text, never by a round trip, which lossy tokenizers do not make."""

    subject: Subject
    original: Original

    def on_texts(self, texts: list[str], steps: Sequence[Step] = STEPS) -> list[Difference]:
        id_lists = self.original.encode_all(texts)
        found = []
        if "encode" in steps:
            answers = zip(texts, id_lists, self.subject.encode_all(texts), strict=True)
            found += [
                Difference("encode", t, ids, ids, got) for t, ids, got in answers if got != ids
            ]
        if "decode" in steps:
            found += self.on_ids(id_lists, texts)
        return found

    def on_ids(self, id_lists: list[Ids], texts: list[str] | None = None) -> list[Difference]:
        answers = zip(
            self.original.decode_all(id_lists), self.subject.decode_all(id_lists), strict=True
        )
        return [
            Difference("decode", texts[n] if texts else None, id_lists[n], expected, got)
            for n, (expected, got) in enumerate(answers)
            if got != expected
        ]


def sweep(
    pair: Pair, texts: Sequence[str], *, around: tuple[str, str] = ("", ""), threads: int = 1
) -> list[Difference]:
    """Compare on every text, set between the two strings of `around`, and show progress."""
    before, after = around
    found: dict[Step, list[Difference]] = {step: [] for step in STEPS}

    def compare_chunk(start: int) -> list[Difference]:
        # Each step has its own limit, so that a decoding fault cannot hide a rare wrong id.
        steps = [step for step in STEPS if len(found[step]) < ENOUGH]
        chunk = [before + text + after for text in texts[start : start + _CHUNK]]
        return pair.on_texts(chunk, steps) if steps else []

    starts = range(0, len(texts), _CHUNK)
    with _mapper(threads) as map_chunks:
        for start, differences in zip(starts, map_chunks(compare_chunk, starts), strict=True):
            for difference in differences:
                found[difference.step].append(difference)
            pair.subject.context.progress(min(start + _CHUNK, len(texts)), len(texts))
    return found["encode"] + found["decode"]


@contextmanager
def _mapper(threads: int) -> Iterator[Callable[..., Iterator[list[Difference]]]]:
    if threads == 1:
        yield map
        return
    pool = ThreadPoolExecutor(threads)
    try:
        yield pool.map
    finally:
        pool.shutdown(cancel_futures=True)


def race(pair: Pair, texts: list[str], threads: int) -> list[Difference]:
    """Compare while threads that start together, and switch very often, share the tokenizer."""
    id_lists = pair.original.encode_all(texts)
    decoded = pair.original.decode_all(id_lists)
    together = Barrier(threads)

    def run(thread: int) -> list[Difference]:
        found = []
        mine = range(thread, len(texts), threads)
        # First all ask for the same new text, while a cache's entry for it is half made. Then
        # each step gets a phase to itself, and last both are mixed.
        phases: list[tuple[Sequence[Step], Sequence[int]]] = [
            *((STEPS, [n]) for n in range(len(texts))[:_RACED_BY_ALL]),
            *((steps, mine) for steps in (STEPS[:1], STEPS[1:], STEPS)),
        ]
        for steps, numbers in phases:
            together.wait()
            for n in numbers:
                text, ids = texts[n], id_lists[n]
                if "encode" in steps and (got := pair.subject.encode_all([text])[0]) != ids:
                    found.append(Difference("encode", text, ids, ids, got))
                if "decode" in steps and (back := pair.subject.decode_all([ids])[0]) != decoded[n]:
                    found.append(Difference("decode", text, ids, decoded[n], back))
        return found

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with _mapper(threads) as map_threads:
            return [each for found in map_threads(run, range(threads)) for each in found]
    finally:
        sys.setswitchinterval(usual)
