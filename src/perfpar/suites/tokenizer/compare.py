"""Finding the texts on which a tokenizer and its original differ."""

import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

from perfpar.suites.tokenizer.broken_utf8 import as_unicode_advises
from perfpar.suites.tokenizer.originals import Ids, OriginalTokenizer
from perfpar.suites.tokenizer.tested import Step, TokenizerUnderTest, differs

STEPS: tuple[Step, ...] = ("encode", "decode")

_CHUNK = 1024
_RACED_BY_ALL = 8
ENOUGH = 20_000  # a sweep stops looking once it has this many differences in one step


@dataclass(frozen=True)
class Difference:
    """`ids` are the original's, and `text` is what went into `encode`, if anything did."""

    step: Step
    text: str | None
    ids: Ids
    expected: Ids | str
    got: Ids | str | Exception


@dataclass(frozen=True)
class Tokenizers:
    """A tokenizer beside its original. Decoding is judged on the original's ids and against the
    original's text, never by a round trip, which lossy tokenizers do not make."""

    tested: TokenizerUnderTest
    original: OriginalTokenizer

    def on_texts(self, texts: list[str], steps: Sequence[Step] = STEPS) -> list[Difference]:
        id_lists = self.original.encode_all(texts)
        found = []
        if "encode" in steps:
            answers = zip(texts, id_lists, self.tested.ask_all("encode", texts), strict=True)
            found += [
                Difference("encode", t, ids, ids, got)
                for t, ids, got in answers
                if differs(got, ids)
            ]
        if "decode" in steps:
            found += self.on_ids(id_lists, texts)
        return found

    def on_ids(self, id_lists: list[Ids], texts: list[str] | None = None) -> list[Difference]:
        answers = self.tested.ask_all("decode", id_lists)
        return [
            Difference("decode", texts[n] if texts else None, id_lists[n], expected, answers[n])
            for n, expected in enumerate(self.original.decode_all(id_lists))
            if answers[n] != expected and self.misreads(id_lists[n], expected, answers[n])
        ]

    def misreads(self, ids: Ids, expected: str, got: object) -> bool:
        if not differs(got, expected):
            return False
        return "\ufffd" not in expected or got != as_unicode_advises(self.original, ids)


def sweep(
    both: Tokenizers, texts: Sequence[str], *, around: tuple[str, str] = ("", ""), threads: int = 1
) -> list[Difference]:
    """Compare on every text, set between the two strings of `around`, and show progress."""
    before, after = around
    found: dict[Step, list[Difference]] = {step: [] for step in STEPS}

    def compare_chunk(start: int) -> list[Difference]:
        # Each step has its own limit, so that a decoding fault cannot hide a rare wrong id.
        steps = [step for step in STEPS if len(found[step]) < ENOUGH]
        chunk = [before + text + after for text in texts[start : start + _CHUNK]]
        return both.on_texts(chunk, steps) if steps else []

    starts = range(0, len(texts), _CHUNK)
    with ThreadPoolExecutor(threads) as pool:
        compared = (map if threads == 1 else pool.map)(compare_chunk, starts)
        for start, differences in zip(starts, compared, strict=True):
            for difference in differences:
                found[difference.step].append(difference)
            both.tested.context.progress(min(start + _CHUNK, len(texts)), len(texts))
    return found["encode"] + found["decode"]


def race(both: Tokenizers, texts: list[str], threads: int) -> list[Difference]:
    """Compare while threads that start together, and switch very often, share the tokenizer."""
    id_lists = both.original.encode_all(texts)
    decoded = both.original.decode_all(id_lists)
    together = Barrier(threads)

    def run(thread: int) -> list[Difference]:
        found = []
        mine = range(thread, len(texts), threads)
        # First all threads ask for the same new text, to catch a half-made cache entry. Then they
        # all encode, then all decode, and last do both.
        phases: list[tuple[Sequence[Step], Sequence[int]]] = [
            *((STEPS, [n]) for n in range(len(texts))[:_RACED_BY_ALL]),
            *((steps, mine) for steps in (STEPS[:1], STEPS[1:], STEPS)),
        ]
        for steps, numbers in phases:
            together.wait()
            for n in numbers:
                text, ids = texts[n], id_lists[n]
                if "encode" in steps and differs(got := both.tested.ask("encode", text), ids):
                    found.append(Difference("encode", text, ids, ids, got))
                if "decode" in steps and differs(
                    back := both.tested.ask("decode", ids), decoded[n]
                ):
                    found.append(Difference("decode", text, ids, decoded[n], back))
        return found

    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(threads) as pool:
            return [each for found in pool.map(run, range(threads)) for each in found]
    finally:
        sys.setswitchinterval(usual)
