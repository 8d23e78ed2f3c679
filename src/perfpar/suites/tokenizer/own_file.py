"""Texts built from what a tokenizer's own file declares: its limits, and its lists of strings."""

import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise, product
from typing import Any

from perfpar.suites.tokenizer.originals import OriginalTokenizer

_NOT_SETTINGS = {"vocab", "merges", "added_tokens", "type", "version", "precompiled_charsmap"}
_IDS = re.compile(r"(.*_)?ids?|sep|cls")
_COUNTS_IN_A_PATTERN = re.compile(r"(?<![pPx])\{(\d*),?(\d*)\}")
_SYNTAX_OF_A_PATTERN = re.compile(r"\\[pP]\{\w+\}|\\\w|\{[\d,]+\}|\(\?[a-z<=!]*:?|[\\|()\[\]^$*+?]")
_HIGHEST_LIMIT = 20_000  # `long_texts` goes past higher ones
_PAIRED_EACH_WITH_EACH = 40
_MOST_OVERLAPS = 20_000
_MOST_PARTNERS = 4


def _settings(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for name, item in value.items():
            if name not in _NOT_SETTINGS:
                yield from _settings(item, name)
    elif isinstance(value, list):
        for item in value:
            yield from _settings(item, key)
    else:
        yield key, value


def declared(original: OriginalTokenizer) -> tuple[list[int], list[str]]:
    """Every number that may be a limit, and every string that may be matched in a text."""
    limits: list[int] = []
    strings: list[str] = []
    if original.kind == "tokenizers":
        for key, value in _settings(json.loads(original.path.read_text(encoding="utf-8-sig"))):
            if key == "Regex":
                counts = _COUNTS_IN_A_PATTERN.findall(value)
                limits += [int(count) for pair in counts for count in pair if count]
                strings += _SYNTAX_OF_A_PATTERN.split(value)
            elif isinstance(value, str):
                strings.append(value)
            elif type(value) is int and not _IDS.fullmatch(key):
                limits.append(value)
    limits = sorted({limit for limit in limits if 1 < limit <= _HIGHEST_LIMIT})
    return limits, [string for string in dict.fromkeys(strings) if string]


def _letters(pieces: Sequence[str]) -> list[str]:
    """A letter of the vocabulary for each width in UTF-8, so that a word of it is known."""
    by_width: dict[int, str] = {}
    # In WordPiece, only a letter that also stands behind ## can be repeated.
    for piece in [*(p[2:] for p in pieces if p.startswith("##")), *pieces]:
        if len(piece) == 1 and piece.isalpha():
            by_width.setdefault(len(piece.encode()), piece)
    return list(by_width.values())


def _around(limit: int, letters: Sequence[str]) -> Iterator[str]:
    """A limit may be counted in characters, bytes, UTF-16 units, words or tokens."""
    units = [*letters, "a", "я", "語", "𐐷", "e\u0301", "7", "-", " ", "\n", "a "]
    near = (limit - 1, limit, limit + 1, 2 * limit, 2 * limit + 1)
    for unit, count in product(dict.fromkeys(units), near):
        yield unit * count
        if count <= limit + 1:
            yield from (f"to {unit * count} be", f"({unit * count}),{unit}")
    for count in near:
        yield from ((digits * count)[:count] for digits in ("1234567890", "international"))


def _overlaps(strings: Sequence[str]) -> Iterator[str]:
    """Two strings in one, where the end of the first is the start of the second."""
    starting_with: dict[str, list[str]] = defaultdict(list)
    for string in strings:
        for cut in range(1, len(string)):
            if len(starting_with[string[:cut]]) < _MOST_PARTNERS:
                starting_with[string[:cut]].append(string[cut:])
    for string in strings:
        for cut in range(len(string)):
            yield from (string + rest for rest in starting_with.get(string[cut:], ()))


def _with_neighbours(strings: Sequence[str]) -> Iterator[str]:
    # Each flag of an added token shows beside something else: white space, letters, other case.
    for s in strings:
        yield from (s, f"a{s}b", f"a {s} b", f"a  {s}  b", f"\n{s}\t", f"_{s}1", f"é{s}.", s * 3)
        yield from (s.swapcase(), s[:-1], s[1:], s[:-1] + s, s + s[1:])
    rng = random.Random(0)
    some = rng.sample(strings, min(len(strings), _PAIRED_EACH_WITH_EACH))
    for first, second in [*pairwise(strings), *product(some, repeat=2)]:
        yield from (first + second, f"{second} {first}")
    for text in islice(_overlaps(strings), _MOST_OVERLAPS):
        yield from (text, f"a {text} b")
    for _ in range(200 if strings else 0):
        yield "".join(rng.choice(rng.choice([strings, "a  \n"])) for _ in range(6))


def texts_from_file(original: OriginalTokenizer) -> list[str]:
    limits, strings = declared(original)
    pieces = [original.piece(id_) for id_ in original.ids]
    limits.append(max(map(len, pieces)))  # a search for the longest match often stops there
    letters = _letters(pieces)
    texts = [text for limit in limits for text in _around(limit, letters)]
    listed = [*original.special_tokens, *original.user_defined(), *strings]
    texts += _with_neighbours([string for string in dict.fromkeys(listed) if string])
    return _encodable(original, sorted(dict.fromkeys(texts), key=len))


def _encodable(original: OriginalTokenizer, texts: list[str]) -> list[str]:
    """`tokenizers` itself panics where one added token strips the white space of another."""
    try:
        original.encode_all(texts)
    except BaseException as error:
        if type(error).__name__ != "PanicException":  # a class that cannot be imported
            raise
        halves = (texts[: len(texts) // 2], texts[len(texts) // 2 :]) if len(texts) > 1 else ()
        return [text for half in halves for text in _encodable(original, half)]
    return texts
