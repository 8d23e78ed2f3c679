"""The general checks: each takes a tokenizer beside its original and gives a verdict."""

from collections.abc import Sequence
from functools import partial
from itertools import islice

from perfpar.parity import Verdict
from perfpar.suites.tokenizer import texts
from perfpar.suites.tokenizer.compare import Difference, Pair, race, sweep
from perfpar.suites.tokenizer.explain import conclude, describe, spell
from perfpar.suites.tokenizer.growth import judge_growth
from perfpar.suites.tokenizer.prompts import prompts
from perfpar.suites.tokenizer.unseen import take, unseen_lines

_SWEEP_THREADS = 2
_RACING_THREADS = 4


def _judge_texts(pair: Pair, chosen: list[str]) -> Verdict:
    return conclude(pair, sweep(pair, chosen), len(chosen))


def edges(pair: Pair) -> Verdict:
    # Twice, since a cache answers the second time.
    chosen = texts.edge_texts(pair.original)
    return conclude(pair, sweep(pair, chosen) or sweep(pair, chosen[::-1]), len(chosen))


def combinations(pair: Pair) -> Verdict:
    return _judge_texts(pair, texts.combinations(pair.original))


def normal_forms(pair: Pair) -> Verdict:
    return _judge_texts(pair, texts.normal_forms())


def long_texts(pair: Pair, longest: int = 1_100_000) -> Verdict:
    # First, because quadratic code would not get through the longest text.
    timing = judge_growth(pair, partial(take, unseen_lines("prose", seed=4)))
    if not timing.passed:
        return timing
    chosen = texts.long_texts(longest)
    for done, text in enumerate(chosen, 1):
        if found := pair.on_texts([text]):
            return conclude(pair, found, done)
        pair.subject.context.progress(done, len(chosen))
    return conclude(pair, [], len(chosen))


def vocabulary(pair: Pair) -> Verdict:
    """Decode every entry, and encode its text: alone, after a digit, and joined to others."""
    id_lists = texts.vocabulary_ids(pair.original)
    entries = pair.original.decode_all(id_lists)
    chosen = entries + texts.joined_entries(entries[::2], min(len(entries) // 4, 20_000))
    id_lists += texts.generated_ids(pair.original)
    return conclude(pair, sweep(pair, chosen) + pair.on_ids(id_lists), len(chosen) + len(id_lists))


def threads(pair: Pair) -> Verdict:
    """The tokenizer is fresh here, so tables that it builds on first use are raced for too."""
    lines = unseen_lines("mixed", seed=3)
    chosen = [*(take(lines, 2000) for _ in range(48)), *islice(lines, 800)]
    return conclude(pair, race(pair, chosen, _RACING_THREADS), len(chosen))


def unicode_alone(pair: Pair, characters: Sequence[str] | None = None) -> Verdict:
    return _judge_scalars(pair, characters or texts.scalars(), ("", ""))


def unicode_between(pair: Pair, characters: Sequence[str] | None = None) -> Verdict:
    return _judge_scalars(pair, characters or texts.scalars(), ("a", "b"))


def _judge_scalars(pair: Pair, characters: Sequence[str], around: tuple[str, str]) -> Verdict:
    found = sweep(pair, characters, around=around, threads=_SWEEP_THREADS)
    return conclude(pair, found, len(characters))


def dialects(pair: Pair) -> Verdict:
    chosen = prompts()
    for prompt in chosen:
        ids = pair.original.encode(prompt.text)
        if (got := pair.subject.encode_prompt(prompt)) != ids:
            verdict = describe(Difference("encode", prompt.text, ids, ids, got), pair.original)
            return verdict.about(f"{prompt.dialect} with the reference {spell(prompt.reference)}")
    return conclude(pair, [], len(chosen))
