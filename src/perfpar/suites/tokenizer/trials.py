"""What each kind of case times, and how it is judged."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from perfpar.case import Context, Trial
from perfpar.errors import Skip, UsageError
from perfpar.parity import Status, Verdict
from perfpar.suites.tokenizer.compare import Difference, Pair
from perfpar.suites.tokenizer.explain import conclude, describe, smallest
from perfpar.suites.tokenizer.goldens import Golden
from perfpar.suites.tokenizer.originals import Ids, load_original
from perfpar.suites.tokenizer.subject import Subject
from perfpar.suites.tokenizer.unseen import Genre, long_word, take, unseen_lines

Check = Callable[[Pair], Verdict]
Supply = Callable[[], Iterator[str]]

TEXT_BYTES = 32_768
DECODED_IDS = 16_384


def documents(genre: Genre, size: int = TEXT_BYTES) -> Iterator[str]:
    return iter(partial(take, unseen_lines(genre), size), None)


def long_words(length: int) -> Iterator[str]:
    return iter(partial(long_word, unseen_lines("prose"), length), None)


def runs(length: int) -> Iterator[str]:
    """Runs of one letter. Their lengths differ a little, or a word cache would answer."""
    return ("a" * n for n in range(length, 2 * length))


def encoding(context: Context, model: str, supply: Supply, check: Check | None = None) -> Trial:
    """Time `encode` on one unseen text after another. Judge by `check`, or on such texts."""
    subject = Subject(context, model)
    texts = supply()
    text = next(texts)

    def before() -> None:
        nonlocal text
        text = next(texts)

    def judge() -> Verdict:
        pair = Pair(subject, load_original(model))
        if check:
            return check(pair)
        return conclude(pair, pair.on_texts([text, next(texts)]), 2)

    return Trial(lambda: subject.tokenizer.encode(text), judge, before, len(text.encode()))


def decoding(context: Context, model: str) -> Trial:
    """Time `decode` on lines of ids, in a new order for each call."""
    pair = Pair(Subject(context, model), load_original(model))
    lines = pair.original.encode_all(list(islice(unseen_lines("mixed"), 1500)))
    shuffle = random.Random(0).shuffle
    ids: Ids = []

    def before() -> None:
        shuffle(lines)
        ids.clear()
        for line in lines:
            if len(ids) + len(line) > DECODED_IDS:  # whole lines, so that no character is cut
                break
            ids.extend(line)

    def judge() -> Verdict:
        return conclude(pair, pair.on_ids(lines) or pair.on_ids([ids]), len(lines) + 1)

    before()
    return Trial(lambda: pair.subject.tokenizer.decode(ids), judge, before, len(ids))


def against_goldens(context: Context, model: str, goldens: Sequence[Golden]) -> Trial:
    """The goldens decide. The original, if it can be had, names pieces and shrinks the text."""
    subject = Subject(context, model)

    def call() -> list[Ids | Exception]:
        return [
            subject.encode_all([golden.source])[0]
            if isinstance(golden.source, str)
            else subject.encode_prompt(golden.source)
            for golden in goldens
        ]

    def judge() -> Verdict:
        wrong = [(g, got) for g, got in zip(goldens, call(), strict=True) if got != g.ids]
        if not wrong:
            return Verdict(Status.PASS, metrics={"texts": len(goldens)})
        verdict = _explain_golden(subject, model, *wrong[0])
        message = f"{verdict.message}. {len(wrong):,} of {len(goldens):,} goldens differ"
        metrics = {"texts": len(goldens), "wrong_encode": len(wrong)}
        return replace(verdict, message=message, metrics=metrics)

    return Trial(call, judge)


def _explain_golden(subject: Subject, model: str, golden: Golden, got: Ids | Exception) -> Verdict:
    found = Difference("encode", golden.text, golden.ids, golden.ids, got)
    original, name = None, golden.name
    with suppress(Skip, UsageError):
        original = load_original(model)
    if original and original.encode(golden.text) == golden.ids:
        found = smallest(Pair(subject, original), found) or found
    elif original:
        name += " (the original differs from it too: another model's, or an altered file?)"
    return describe(found, original).about(name)
