"""Turning differences into a verdict that a person can act on."""

import time
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from typing import Any, TypeVar

from perfpar.core.evidence import Token, Tokens
from perfpar.core.verdict import Mismatch, Status, Verdict
from perfpar.errors import Cause
from perfpar.harness.raised import described
from perfpar.suites.tokenizer.compare import ENOUGH, Difference, Tokenizers
from perfpar.suites.tokenizer.originals import OriginalTokenizer
from perfpar.suites.tokenizer.shrink import Cut, shrink

Fault = TypeVar("Fault")

SHRINKING_SECONDS = 4.0
_EXAMPLES = 8
_SHOWN_CHARACTERS = 60
_SHOWN_TOKENS = 40
_NAMES = {"\t": "TAB", "\n": "LF", "\r": "CR", "\0": "NUL", "\x85": "NEXT LINE"}


def spell(text: str) -> str:
    """`text` in quotes, shortened if long, with what cannot be seen written as `<U+XXXX NAME>`."""
    if len(text) > _SHOWN_CHARACTERS:
        half = _SHOWN_CHARACTERS // 2
        return f"{spell(text[:half])} … {spell(text[-half:])} ({len(text):,} characters)"
    return '"' + "".join(_spell_character(text, index) for index in range(len(text))) + '"'


def _spell_character(text: str, index: int) -> str:
    character = text[index]
    name = _NAMES.get(character) or unicodedata.name(character, "")
    if character == " ":  # visible only between two other characters
        visible = 0 < index < len(text) - 1 and " " not in text[index - 1] + text[index + 1]
    else:
        # Marks and conjoining jamo would fuse with their neighbours and pass for another text.
        visible = unicodedata.category(character)[0] not in "CMZ" and not any(
            word in name for word in ("SEONG", "FILLER", "PATTERN BLANK")
        )
    return character if visible else f"<U+{ord(character):04X} {name}".rstrip() + ">"


def _spell_input(text: str) -> str:
    """Look-alike letters are told apart by their code points, if the text is short."""
    spelled = spell(text)
    if len(text) <= 4 and len(composed := unicodedata.normalize("NFC", text)) < len(text):
        return f"{spelled} ({spell(composed)} taken apart)"
    if len(text) > 4 or spelled.isascii():
        return spelled
    return f"{spelled} ({' '.join(f'U+{ord(character):04X}' for character in text)})"


def conclude(both: Tokenizers, differences: Sequence[Difference], compared: int) -> Verdict:
    """PASS, or the first difference shrunk, with examples of the other kinds."""
    if not differences:
        return Verdict(Status.PASS, metrics={"texts": compared})
    deadline = time.monotonic() + SHRINKING_SECONDS
    first = smallest(both, differences[0], deadline)
    verdict = describe(first or differences[0], both.original)
    notes = [verdict.message]
    if first is None:
        notes.append("It is right when asked again alone: threads or calls share some state")
    counts = {step: sum(d.step == step for d in differences) for step in ("encode", "decode")}
    by_step = [
        f"{f'at least {ENOUGH:,}' if count >= ENOUGH else f'{count:,}'} in {step}"
        for step, count in counts.items()
        if count
    ]
    notes.append(f"Differences on {compared:,} texts: {', '.join(by_step)}")
    if first and (others := _other_examples(both, differences, first, deadline)):
        notes.append(f"Also on {', '.join(others)}")
    metrics = {"texts": compared} | {f"wrong_{step}": count for step, count in counts.items()}
    return replace(verdict, message=". ".join(notes), metrics=metrics)


def shrunk(whole: Cut, fault: Callable[[Cut], Fault | None], deadline: float = 0) -> Fault | None:
    """The fault on the shortest part of `whole` that shows one; None if `whole` itself does not."""
    end = deadline or time.monotonic() + SHRINKING_SECONDS
    seen = {}

    def fails(cut: Cut) -> bool:
        if found := fault(cut):
            seen[repr(cut)] = found
        return repr(cut) in seen

    if not fails(whole):
        return None
    return seen[repr(shrink(whole, fails, lambda: time.monotonic() > end))]


def smallest(both: Tokenizers, found: Difference, deadline: float = 0) -> Difference | None:
    """The same fault on a shorter text, or on fewer ids; None if it does not happen again."""

    def again(cut: Any) -> Difference | None:
        asked = both.on_ids([cut]) if found.text is None else both.on_texts([cut], [found.step])
        raised = isinstance(found.got, Exception)
        return next((each for each in asked if isinstance(each.got, Exception) == raised), None)

    whole: Any = found.ids if found.text is None else found.text
    return shrunk(whole, again, deadline)


def _other_examples(
    both: Tokenizers, differences: Sequence[Difference], first: Difference, deadline: float
) -> list[str]:
    """Short failing texts of different kinds, so that one common fault hides no other."""
    by_script = defaultdict(list)
    for difference in differences:
        if difference.text and difference.step == first.step:
            script = unicodedata.name(max(difference.text), "").partition(" ")[0]
            by_script[script].append(difference)
    # One from each script in turn, the commonest first.
    groups = sorted(by_script.values(), key=len, reverse=True)
    in_turn = filter(None, chain.from_iterable(zip_longest(*(g[:_EXAMPLES] for g in groups))))
    examples = {first.text: None}
    for difference in in_turn:
        if len(examples) > _EXAMPLES or time.monotonic() > deadline:
            break
        examples[(smallest(both, difference, deadline) or first).text] = None
    return [_spell_input(text) for text in examples if text and text != first.text]


def describe(difference: Difference, original: OriginalTokenizer | None) -> Verdict:
    """One difference in words, with `tokens` evidence where ids differ."""
    text, expected, got = difference.text, difference.expected, difference.got
    if difference.step == "encode":
        action = f"encoding {_spell_input(text or '')}"
    else:
        ids = difference.ids
        action = f"decoding {ids}" if len(ids) <= 8 else f"decoding {len(ids):,} ids"
        action += f", from {_spell_input(text)}" if text is not None else ""
    verdict = contrast(action, expected, got, original)
    if not (verdict.mismatch and isinstance(expected, list) and isinstance(got, list)):
        return verdict
    start = max(verdict.mismatch.index[0] - _SHOWN_TOKENS // 2, 0)
    wanted, found = (
        [Token(id=id_, piece=_piece(id_, original)) for id_ in ids[start : start + _SHOWN_TOKENS]]
        for ids in (expected, got)
    )
    tokens = Tokens(text=(text or "")[-2000:], expected=wanted, got=found)
    return replace(verdict, evidence={"tokens": tokens})


def contrast(
    action: str,
    expected: Sequence[Any],
    got: Sequence[Any] | Exception,
    original: OriginalTokenizer | None = None,
) -> Verdict:
    """Where two answers first differ. `original` names the pieces of ids."""
    if isinstance(got, Exception):
        return Verdict(Status.ERROR, f"{action}: {described(got)}", cause=Cause.RAISED)
    position = next(n for n, (a, b) in enumerate(zip_longest(expected, got)) if a != b)
    wanted, found = (_name_at(answer, position, original) for answer in (expected, got))
    message = f"{action}: at position {position:,} expected {wanted}, got {found}"
    if len(got) != len(expected):
        unit = "characters" if isinstance(got, str) else "ids"
        message += f"; {len(got):,} {unit}, expected {len(expected):,}"
    return Verdict(Status.FAIL, message, mismatch=Mismatch((position,), wanted, found))


def _name_at(answer: Sequence[Any], position: int, original: OriginalTokenizer | None) -> str:
    if position >= len(answer):
        return "the end"
    if isinstance(answer, str):
        return spell(answer[position : position + 4])
    piece = _piece(answer[position], original)
    return f"{answer[position]} {spell(piece)}" if piece else str(answer[position])


def _piece(id_: int, original: OriginalTokenizer | None) -> str:
    return original.piece(id_) if original and id_ in original.ids else ""
