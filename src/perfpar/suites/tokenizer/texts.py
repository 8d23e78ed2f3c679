"""The texts on which tokenizers are compared. None is written for a particular model."""

import random
import sys
import unicodedata
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product

from perfpar.suites.tokenizer.originals import OriginalTokenizer
from perfpar.suites.tokenizer.passages import CODE, PROSE, SCRIPTS
from perfpar.suites.tokenizer.unseen import long_word, take, unseen_lines

_SPACES = [
    *" \t\n\r\x0b\x0c\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff\u2581",
    *("\r\n", "\n\r"),
]
_CONTRACTIONS = ["s", "t", "re", "ve", "m", "ll", "d", "em", "\u017f"]
_ODDITIES = [
    *("Pokémon café naïve José", "é's", "語's", "я'll", "٣'s", "²'s", "€'s", "e\u0301's", "_'s"),
    *("word", "Word", "WORD", "camelCaseName", "snake_case_name", "x2y", "2x", "H2O", "a.b", "a/b"),
    *(
        "3.14159",
        "1,000,000.00",
        "-1e-9",
        "0x1F",
        "2024-02-29T23:59:60Z",
        "½ ² Ⅻ ①",
        "٠١٢٣٤ १२३４５",
    ),
    *("...", "?!", "!!!\n", "-->", "<=>", "(a)", ".word", "$word", "\\n", "\\u0041", "%s %20 {0}"),
    *("a , b . c ! d ? e", "it ' s , do n't , I 'm , we 've , you 're", "&amp; <b>", "''\"\"``"),
    *("\x00", "a\x00b", "\x00 a", "\x01\x02", "a\x08b", "\x1a", "\x1b[31mred\x1b[0m", "\x7f"),
    *("\ufffd", "a\ufffd\ufffdb", "\ufffe\uffff", "\ud7ff\ue000", "\U0010ffff", "\U00020000語"),
    *("Ġ", "Ġword Ċ", "Ã©", "##ing", "word</w>", "<0x41>", "<0x0A>", "<0xE2><0x96><0x81>"),
    *(
        "İstanbul ıi",
        "Straße ẞ",
        "ΟΔΟΣ οδος",
        "ǅ ﬁ ﬄ",
        "ｆｕｌｌ ｶﾞ",
        "\u212b \u2126 ™ …",
        "so\xadft",
    ),
    *("e\u0301", "\u0301", " \u0301", "a\u0323\u0307 a\u0307\u0323", "z" + "\u0336\u0351" * 20),
    *("\u202eabc\u202c", "\u200fא\u200e", "می\u200cخواهم", "مَرْحَبًا", "क्\u200dष", "ﷺ"),
    *(
        "🙂",
        "🙂🙃",
        "a🙂b",
        " 🙂 ",
        "👍🏽",
        "👩\u200d🔬",
        "🇳🇴🇰🇪",
        "1\ufe0f\u20e3",
        "❤\ufe0f",
        "𝔘𝔫𝔦 𐐷",
    ),
]
_COMMON_SPECIALS = ["<s>", "</s>", "<unk>", "<pad>", "<|endoftext|>", "[CLS]"]
_FORMS = ("NFC", "NFD", "NFKC", "NFKD")


@cache
def scalars() -> str:
    """All 1,112,064 Unicode scalar values."""
    return "".join(map(chr, [*range(0xD800), *range(0xE000, sys.maxunicode + 1)]))


def edge_texts(original: OriginalTokenizer) -> list[str]:
    return list(dict.fromkeys(_edge_texts(original.special_tokens)))


def _edge_texts(special_tokens: Sequence[str]) -> Iterator[str]:
    yield from ("word", "", "two words")
    for space, count in product(_SPACES, (1, 2, 3)):
        gap = space * count
        yield from (gap, gap + "a", "a" + gap, f"a{gap}b", f"1{gap}2", f".{gap}.", f"a {gap} b")
    for apostrophe, ending in product("'’", _CONTRACTIONS):
        for cased in (ending, ending.upper(), ending.title()):
            yield from (f"{stem}{apostrophe}{cased}" for stem in ("we", "WE", "", " ", "1", "."))
            yield f"o{apostrophe}{cased}ay"
    for length in (*range(1, 13), 17, 33, 70):
        digits = ("1234567890" * 7)[:length]
        yield from (digits, f"a {digits} b", f"a{'0' * length}.", "\n" + " " * length + "x")
        yield from (character * length for character in "a-=\t\n語")
    yield from _ODDITIES
    yield from (f"a {oddity} b" for oddity in _ODDITIES)
    for token in (*special_tokens[:24], *special_tokens[-4:], *_COMMON_SPECIALS):
        yield from (token, f"a:{token}->", f"a{token}b", f"a {token} b", f"\n{token}\n\n")
        yield from (token * 2, f"{token}  {token}", f"<{token}>", token[:-1], token.swapcase())
    for passage in (PROSE, CODE, SCRIPTS):
        yield from passage.splitlines()
        yield from (passage, passage.replace("\n", "\r\n"), passage.upper())
    for form, line in product(_FORMS, SCRIPTS.splitlines()):
        yield unicodedata.normalize(form, line)  # type: ignore[arg-type]


def combinations(original: OriginalTokenizer, count: int = 4000) -> list[str]:
    """Every short string of one character from each class, then seeded random mixtures."""
    texts = ["".join(row) for n in (2, 3, 4) for row in product(" \nsA1.'é", repeat=n)]
    rng = random.Random(0)
    atoms = [*_SPACES, *_ODDITIES, *original.special_tokens[:8], *SCRIPTS.split()]
    atoms += [*"   \n'aeistT019.,-_"] * 8
    printable = [chr(code) for code in range(0x20, 0x7F)]
    texts += [first + second for first, second in product(printable, repeat=2)]
    return texts + ["".join(rng.choices(atoms, k=rng.randint(2, 8))) for _ in range(count)]


def normal_forms() -> list[str]:
    """Every character that Unicode can take apart, taken apart."""
    changed = (c for c in scalars() if not unicodedata.is_normalized("NFKD", c))
    forms = (unicodedata.normalize(form, c) for c in changed for form in ("NFD", "NFKD"))
    return [text for text in dict.fromkeys(forms) if len(text) > 1]


def long_texts(longest: int) -> list[str]:
    """Texts longer than the usual buffers, which end at powers of two and of ten."""
    mixed, prose = unseen_lines("mixed", seed=1), unseen_lines("prose", seed=1)
    return [
        long_word(prose, 300),
        long_word(prose, 2100),
        take(mixed, 5000),
        take(unseen_lines("scripts", seed=1), 70_000),
        take(prose, 70_000).replace("\n", " "),
        take(unseen_lines("code", seed=1), 40_000).replace("\n", "\r\n"),
        take(mixed, longest // 8) + take(prose, longest),
    ]


def vocabulary_ids(original: OriginalTokenizer) -> list[list[int]]:
    """Each entry alone, and after a digit, where no rule for the start of a text applies."""
    digit = original.encode("0")[-1:]
    return [ids for id_ in original.ids for ids in ([id_], [*digit, id_])]


def generated_ids(original: OriginalTokenizer, count: int = 200) -> list[list[int]]:
    """Ids as a model emits them and `encode` may never: words around special tokens."""
    rng = random.Random(0)
    names = set(original.special_tokens)
    specials = [id_ for id_ in original.ids if original.piece(id_) in names]
    words = original.encode("the cat sat on a mat, and so on")
    return [
        [rng.choice(rng.choice([specials, words])) for _ in range(rng.randint(2, 5))]
        for _ in range(count if specials and words else 0)
    ]


def joined_entries(entries: Sequence[str], count: int) -> list[str]:
    """Entries run together, where the order of merges decides."""
    rng = random.Random(0)
    return [
        rng.choice(entries) + "".join(entry.lstrip(" ") for entry in rng.choices(entries, k=2))
        for _ in range(count)
    ]
