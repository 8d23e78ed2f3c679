"""What each kind of case times, and how it is judged."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Refused, Skip, UsageError
from perfpar.suites.tokenizer.compare import Difference, Tokenizers
from perfpar.suites.tokenizer.explain import conclude, describe, smallest
from perfpar.suites.tokenizer.goldens import IDS_FORMAT, Golden, looks_like_int64
from perfpar.suites.tokenizer.optional import OPTIONAL
from perfpar.suites.tokenizer.originals import Ids, OriginalTokenizer, load_original
from perfpar.suites.tokenizer.tested import TEXT_BYTES, TokenizerUnderTest, differs
from perfpar.suites.tokenizer.unseen import Genre, long_word, take, unseen_lines

Check = Callable[[Tokenizers], Verdict]
Supply = Callable[[], Iterator[str]]

DECODED_IDS = 16_384
_LARGEST_VOCABULARY = 2**21


def documents(genre: Genre, size: int = TEXT_BYTES) -> Iterator[str]:
    return iter(partial(take, unseen_lines(genre), size), None)


def long_words(length: int) -> Iterator[str]:
    return iter(partial(long_word, unseen_lines("prose"), length), None)


def runs(length: int) -> Iterator[str]:
    """Runs of one letter. Their lengths differ a little, or a word cache would answer."""
    return ("a" * n for n in range(length, 2 * length))


def encoding(
    context: Context, model: str, supply: Supply, check: Check | None = None, decodes: bool = True
) -> PreparedCase:
    """Time `encode` on one unseen text after another. Judge by `check`, or on such texts."""
    tested = TokenizerUnderTest(context, model)
    needs = [method for method, known in OPTIONAL.items() if known is check]
    if not all(callable(getattr(tested.tokenizer, method, None)) for method in needs):
        raise Refused("the tokenizer lacks this optional part of the contract")
    texts = supply()
    text = next(texts)

    def before() -> None:
        nonlocal text
        text = next(texts)

    def judge() -> Verdict:
        both = Tokenizers(tested, load_original(model))
        verdict = check(both) if check else conclude(both, both.on_texts([text, next(texts)]), 2)
        return tested.qualify(verdict, decodes)

    return PreparedCase(lambda: tested.tokenizer.encode(text), judge, before, len(text.encode()))


def decoding(context: Context, model: str) -> PreparedCase:
    """Time `decode` on lines of ids, in a new order for each call."""
    both = Tokenizers(TokenizerUnderTest(context, model), load_original(model))
    lines = both.original.encode_all(list(islice(unseen_lines("mixed"), 1500)))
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
        wrong = both.on_ids(lines) or both.on_ids([ids])
        return both.tested.qualify(conclude(both, wrong, len(lines) + 1), decodes=True)

    before()
    return PreparedCase(lambda: both.tested.tokenizer.decode(ids), judge, before, len(ids))


def against_goldens(context: Context, model: str, goldens: Sequence[Golden]) -> PreparedCase:
    """The goldens decide. The original, if it can be had, names pieces and shrinks the text."""
    tested = TokenizerUnderTest(context, model)

    def call() -> list[Ids | Exception]:
        return [tested.ask("encode", golden.source) for golden in goldens]

    def judge() -> Verdict:
        wrong = [(g, got) for g, got in zip(goldens, call(), strict=True) if differs(got, g.ids)]
        if not wrong:
            return tested.qualify(Verdict(Status.PASS, metrics={"texts": len(goldens)}), False)
        verdict = _explain_golden(tested, model, *wrong[0])
        message = f"{verdict.message}. {len(wrong):,} of {len(goldens):,} goldens differ"
        metrics = {"texts": len(goldens), "wrong_encode": len(wrong)}
        return replace(verdict, message=message, metrics=metrics)

    return PreparedCase(call, judge)


def _explain_golden(
    tested: TokenizerUnderTest, model: str, golden: Golden, got: Ids | Exception
) -> Verdict:
    found = Difference("encode", golden.text, golden.ids, golden.ids, got)
    original, name = None, golden.name
    with suppress(Skip, UsageError):
        original = load_original(model)
    if original and original.encode(golden.text) == golden.ids:
        found = smallest(Tokenizers(tested, original), found) or found
    elif doubt := _doubt_about(golden, original):
        name += f" ({doubt})"
    return describe(found, original).about(name)


def _doubt_about(golden: Golden, original: OriginalTokenizer | None) -> str | None:
    """Why a golden that the original does not confirm may itself be at fault."""
    known = set(original.ids) if original else range(_LARGEST_VOCABULARY)
    outside = next((id_ for id_ in golden.ids if id_ not in known), None)
    if outside is not None:
        return f"the id {outside} is outside the vocabulary: another model's? Also, {IDS_FORMAT}"
    if looks_like_int64(golden.ids):
        return f"every second id is 0, as in int64: {IDS_FORMAT}"
    if original:
        return "the original differs from it too: another model's, or an altered file?"
    return None
