"""The general checks: each takes a tokenizer beside its original and gives a verdict."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice

from perfpar.core.verdict import Status, Verdict
from perfpar.suites.tokenizer import texts
from perfpar.suites.tokenizer.broken_utf8 import broken_ids
from perfpar.suites.tokenizer.compare import Difference, Tokenizers, race, sweep
from perfpar.suites.tokenizer.explain import conclude, describe, spell
from perfpar.suites.tokenizer.growth import judge_growth
from perfpar.suites.tokenizer.originals import OriginalTokenizer
from perfpar.suites.tokenizer.own_file import texts_from_file
from perfpar.suites.tokenizer.prompts import prompts
from perfpar.suites.tokenizer.tested import differs
from perfpar.suites.tokenizer.unseen import take, unseen_lines

_SWEEP_THREADS = 2
_RACING_THREADS = 4


def edges(both: Tokenizers) -> Verdict:
    # Twice, so that answers from a cache are judged too.
    chosen = texts.edge_texts(both.original)
    return conclude(both, sweep(both, chosen) or sweep(both, chosen[::-1]), len(chosen))


def _on(choose: Callable[[OriginalTokenizer], list[str]], both: Tokenizers) -> Verdict:
    chosen = choose(both.original)
    return conclude(both, sweep(both, chosen), len(chosen))


combinations = partial(_on, texts.combinations)
normal_forms = partial(_on, lambda original: texts.normal_forms())
own_file = partial(_on, texts_from_file)


def broken_utf8(both: Tokenizers) -> Verdict:
    """Characters outside a vocabulary that holds no bytes are broken too: they become unknown."""
    chosen = broken_ids(both.original)
    return conclude(both, both.on_ids(chosen), len(chosen))


def long_texts(both: Tokenizers, longest: int = 1_100_000) -> Verdict:
    # First, because quadratic code would not get through the longest text.
    timing = judge_growth(both, partial(take, unseen_lines("prose", seed=4)))
    if timing.status in (Status.FAIL, Status.ERROR):
        return timing
    chosen = texts.long_texts(longest)
    for done, text in enumerate(chosen, 1):
        if found := both.on_texts([text]):
            return conclude(both, found, done)
        both.tested.context.progress(done, len(chosen))
    return conclude(both, [], len(chosen))


def vocabulary(both: Tokenizers) -> Verdict:
    """Decode every entry, and encode its text: alone, after a digit, and joined to others."""
    id_lists = texts.vocabulary_ids(both.original)
    entries = both.original.decode_all(id_lists)
    chosen = entries + texts.joined_entries(entries[::2], min(len(entries) // 4, 20_000))
    id_lists += texts.generated_ids(both.original)
    return conclude(both, sweep(both, chosen) + both.on_ids(id_lists), len(chosen) + len(id_lists))


def threads(both: Tokenizers) -> Verdict:
    """The tokenizer is fresh here, so tables that it builds on first use are raced for too."""
    lines = unseen_lines("mixed", seed=3)
    chosen = [*(take(lines, 2000) for _ in range(48)), *islice(lines, 800)]
    return conclude(both, race(both, chosen, _RACING_THREADS), len(chosen))


def unicode_alone(
    both: Tokenizers, characters: Sequence[str] = "", around: tuple[str, str] = ("", "")
) -> Verdict:
    chosen = characters or texts.scalars()
    return conclude(both, sweep(both, chosen, around=around, threads=_SWEEP_THREADS), len(chosen))


unicode_between = partial(unicode_alone, around=("a", "b"))


def dialects(both: Tokenizers) -> Verdict:
    chosen = prompts()
    for prompt in chosen:
        ids = both.original.encode(prompt.text)
        if differs(got := both.tested.ask("encode", prompt), ids):
            verdict = describe(Difference("encode", prompt.text, ids, ids, got), both.original)
            return verdict.about(f"{prompt.dialect} with the reference {spell(prompt.reference)}")
    return conclude(both, [], len(chosen))
