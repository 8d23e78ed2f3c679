"""Ids whose bytes are not UTF-8, as a model may emit them, or as a cut-off reply holds them."""

import random
import re
from collections.abc import Iterator
from itertools import groupby, product

from perfpar.originals.tokenizer import BYTE_OF_LETTER
from perfpar.suites.tokenizer.originals import Ids, OriginalTokenizer

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_CHARACTERS = "é’語🙂\U00020000\ufffd"
# Too long a form, surrogates, past U+10FFFF, and bytes that start nothing.
_ILL_FORMED = "c080 c1bf e08080 e09fbf eda080 edbfbf eda0bdedb882 f0808080 f4908080 f5808080 fffe"
_MIXTURES = 1000


def _fallback_byte(original: OriginalTokenizer, id_: int) -> int | None:
    return int(found[1], 16) if (found := _BYTE_PIECE.fullmatch(original.piece(id_))) else None


def byte_ids(original: OriginalTokenizer) -> dict[int, int]:
    """The id that stands for each single byte; none if the vocabulary holds only characters."""
    spellings = [{f"<0x{byte:02X}>": byte for byte in range(256)}, BYTE_OF_LETTER]
    for byte_of in spellings:
        known = zip(byte_of.values(), map(original.id_of, byte_of), strict=True)
        found = {byte: id_ for byte, id_ in known if id_ is not None}
        if 0xE2 in found and original.decode_all([[found[0xE2]]]) == ["\ufffd"]:
            return found
    return {}


def _fragments(original: OriginalTokenizer, id_of: dict[int, int]) -> Iterator[Ids]:
    """Each character without its start, its end or its middle: in its own ids, and in bytes."""
    for character in _CHARACTERS:
        in_bytes = [id_of[byte] for byte in character.encode() if byte in id_of]
        for ids in (original.encode(character), original.encode(f" {character}"), in_bytes):
            for cut in range(1, len(ids)):
                yield from (ids[:cut], ids[cut:], ids[: cut - 1] + ids[cut:], ids[:cut] + ids)
            yield ids
    for written in _ILL_FORMED.split():
        yield [id_of[byte] for byte in bytes.fromhex(written) if byte in id_of]


def broken_ids(original: OriginalTokenizer) -> list[Ids]:
    """Fragments at the start, in the middle and at the end. The short lists come first."""
    id_of = byte_ids(original)
    fragments = [ids for ids in _fragments(original, id_of) if ids]
    words = [original.encode(word) for word in (" a", ".", "語", "\n")]
    fragments = fragments or words
    special = [original.encode(token) for token in original.special_tokens[:1]]
    lists = [
        before + fragment + after
        for fragment, before, after in product(fragments, [[], *words], [[], *words, *special])
    ]
    # Byte-level entries also begin or end inside a character, with whole ones beside that.
    entries = original.decode_all([[id_] for id_ in original.ids])
    partial = [[id_] for id_, text in zip(original.ids, entries, strict=True) if "\ufffd" in text]
    lists += [before + ids + words[0] for ids in partial for before in ([], words[1])]
    rng = random.Random(0)
    kinds = [fragments, partial or fragments, words]
    for count in [*rng.choices(range(2, 7), k=_MIXTURES), 300]:
        lists.append([id_ for _ in range(count) for id_ in rng.choice(rng.choice(kinds))])
    lists += [fragment * 40 + words[0] for fragment in fragments[::8]]
    return sorted(map(list, dict.fromkeys(map(tuple, lists))), key=len)


def as_unicode_advises(original: OriginalTokenizer, ids: Ids) -> str:
    """The text with one U+FFFD for each broken character, as most UTF-8 readers give it.

    An original with byte fallback gives one for each byte instead, and either is right.
    """
    mended = []
    for is_text, run in groupby(ids, lambda id_: _fallback_byte(original, id_) is None):
        if is_text:
            mended += list(run)
            continue
        raw = bytes(_fallback_byte(original, id_) or 0 for id_ in run)
        pieces = (f"<0x{byte:02X}>" for byte in raw.decode(errors="replace").encode())
        mended += [id_ for id_ in map(original.id_of, pieces) if id_ is not None]
    return original.decode_all([mended])[0]
