"""Wrong tokenizers, each of which the case named beside it must fail."""

import re
import time
import unicodedata
from functools import partial
from itertools import count, pairwise

import pytest

from perfpar.core.verdict import Status
from perfpar.suites.tokenizer import CHECKS, checks, explain, growth, texts
from perfpar.suites.tokenizer.models import GPT2, sample_characters, sample_sentencepiece
from perfpar.suites.tokenizer.shrink import shrink
from tests.suites.tokenizer.ports import (
    END,
    GPT2_PATTERN,
    Textbook,
    beside_original,
    verdict_of,
    wrapping,
)


def altering(change):
    return wrapping(encode=lambda right, text: right.encode(change(text)))


def retouching(change):
    return wrapping(decode=lambda right, ids: change(right.decode(ids)))


def splitting(old, new):
    assert old in GPT2_PATTERN
    return type("OtherPattern", (Textbook,), {"pattern": GPT2_PATTERN.replace(old, new)})


def in_blocks(right, text):
    return [i for at in range(0, len(text), 4096) for i in right.encode(text[at : at + 4096])]


def first_space_only(right, ids):
    pieces = [right.piece(id_) for id_ in ids]
    if any(piece.startswith("<0x") for piece in pieces):
        return right.decode(ids)
    return "".join(piece.replace("▁", " ", 1) for piece in pieces).removeprefix(" ")


def space_after_bos(right, ids):
    starts_a_word = ids[:1] == [1] and any(right.piece(id_).startswith("▁") for id_ in ids[1:2])
    return " " * starts_a_word + right.decode(ids)


def rescanning(right, text):
    """Quadratic in the length of the text, however short its words are."""
    for word in re.finditer(" ", text):
        text[: word.end()].split()
    return right.encode(text)


class LeftmostMerge(Textbook):
    def best(self, parts):
        return next((pair for pair in pairwise(parts) if pair in self.ranks), None)


class LastMergeLost(Textbook):
    def __init__(self, model):
        super().__init__(model)
        self.ranks = dict(list(self.ranks.items())[:-1])


class FromTheRight(Textbook):
    def merge(self, parts):
        while best := self.best(parts):
            at = max(n for n, pair in enumerate(pairwise(parts)) if pair == best)
            parts[at : at + 2] = ["".join(best)]
        return parts


class OneMergeAPass(Textbook):
    def merge(self, parts):
        while best := self.best(parts):
            at = next(n for n, pair in enumerate(pairwise(parts)) if pair == best)
            parts[at : at + 2] = ["".join(best)]
        return parts


class SharedWords(Textbook):
    def split(self, text):
        self.words = []
        for word in super().split(text):
            self.words.append(word)
        return self.words


class SharedBytes(Textbook):
    def decode(self, ids):
        self.buffer = bytearray()
        for id_ in ids:
            self.buffer += self.surfaces[id_]
        return self.buffer.decode(errors="replace")


class HalfMadeEntry(Textbook):
    def __init__(self, model):
        super().__init__(model)
        self.cache = {}

    def encode(self, text):
        if text not in self.cache:
            self.cache[text] = []
            time.sleep(0.001)
            self.cache[text].extend(super().encode(text))
        return list(self.cache[text])


class CaseBlindCache(Textbook):
    def __init__(self, model):
        super().__init__(model)
        self.cache = {}

    def encode(self, text):
        return self.cache.setdefault(text.lower(), super().encode(text))


GPT2_FAULTS = {
    "contractions in either case": (splitting("'s|'t|'re", "(?i:'s|'t|'re)"), "edges", "'S"),
    "no contraction 'd": (splitting("|'d", ""), "edges", "'d"),
    "digits in threes": (splitting(r" ?\p{N}+", r" ?\p{N}{1,3}"), "edges", "encoding"),
    "line ends join punctuation": (splitting(r"\p{N}]+", r"\p{N}]+[\r\n]*"), "edges", "LF"),
    "punctuation one by one": (splitting(r"\p{N}]+", r"\p{N}]"), "edges", "encoding"),
    "no look-ahead in white space": (splitting(r"\s+(?!\S)|", ""), "edges", "SPACE"),
    "only ASCII letters": (splitting(r"\p{L}", "[A-Za-z]"), "edges", "encoding"),
    "merges out of order": (LeftmostMerge, "edges", "encoding"),
    "ties go to the right": (FromTheRight, "edges", "encoding"),
    "space after a special token": (altering(lambda t: t.replace(END, END + " ")), "edges", END),
    "special token as plain text": (altering(lambda t: t.replace(END, END[:-1])), "edges", END),
    "special token not decoded": (retouching(lambda t: t.replace(END, "")), "edges", "50256"),
    "space before full stop lost": (retouching(lambda t: t.replace(" .", ".")), "edges", "decod"),
    "BOS added": (altering(lambda t: END + t), "edges", 'encoding ""'),
    "trimmed": (altering(str.strip), "edges", "<U+0020 SPACE>"),
    "line ends changed": (altering(lambda t: t.replace("\r\n", "\n")), "edges", "CR><U+000A LF>"),
    "cut at NUL": (altering(lambda t: t.partition("\0")[0]), "edges", "<U+0000 NUL>"),
    "BOM dropped": (altering(lambda t: t.removeprefix("\ufeff")), "edges", "U+FEFF"),
    "cut short": (altering(lambda t: t[:8192]), "long_texts", "8,193 characters"),
    "encoded in blocks": (wrapping(encode=in_blocks), "long_texts", "encoding"),
    "runs capped": (altering(lambda t: re.sub(" {999,}", " " * 999, t)), "growth", "1,000 char"),
    "NFC": (altering(partial(unicodedata.normalize, "NFC")), "normal_forms", "HANGUL"),
    "NFKC": (altering(partial(unicodedata.normalize, "NFKC")), "edges", "U+00A0"),
    "threads share words": (SharedWords, "threads", "share some state"),
    "threads share bytes": (SharedBytes, "threads", "share some state"),
    "a half-made cache entry": (HalfMadeEntry, "threads", "share some state"),
    "cache ignores case": (CaseBlindCache, "edges", "encoding"),
    "quadratic in a word": (OneMergeAPass, "growth", "quadratic"),
    "quadratic in the text": (wrapping(encode=rescanning), "long_texts", "quadratic"),
}
SENTENCEPIECE_FAULTS = {
    "no dummy space": (
        wrapping(encode=lambda right, text: right.encode("\n" + text)[2:]),
        "edges",
        "▁",
    ),
    "dummy space only if none": (altering(lambda t: t.removeprefix(" ")), "edges", "SPACE"),
    "spaces collapsed": (altering(lambda t: re.sub(" +", " ", t)), "edges", "SPACE><U+0020"),
    "only the first U+2581 decoded": (wrapping(decode=first_space_only), "edges", "▁"),
    "all leading spaces stripped": (retouching(lambda t: t.lstrip(" ")), "edges", "decoding"),
    "space after <s>": (altering(lambda t: t.replace("<s>", "<s> ")), "edges", "<s>"),
    "the dummy space stays after <s>": (
        wrapping(decode=space_after_bos),
        "vocabulary",
        "decoding [1, ",
    ),
    "byte pieces not joined": (
        wrapping(decode=lambda r, ids: re.sub("[\U00020000-\U0003ffff]", "����", r.decode(ids))),
        "edges",
        "U+20000",
    ),
}
FAULTS = GPT2_FAULTS | SENTENCEPIECE_FAULTS


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """A fault that needs a long text would use up all the time that a search is allowed."""

    def brief(text, fails, give_up):
        checked, most = count(), 400 if len(text) <= 900 else 40 if len(text) < 500_000 else 4
        return shrink(text, fails, lambda: next(checked) > most)

    monkeypatch.setattr(explain, "shrink", brief)
    monkeypatch.setattr(growth, "_ROUNDS_SECONDS", 0)


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(fault, marks=() if case == "edges" else pytest.mark.slow)
        for fault, (_, case, _) in FAULTS.items()
    ],
)
def test_fault_fails(fault):
    load, case, named = FAULTS[fault]
    verdict = CHECKS[case](
        beside_original(load, GPT2 if fault in GPT2_FAULTS else sample_sentencepiece())
    )
    assert verdict.status is Status.FAIL
    assert named in verdict.message


@pytest.mark.slow
def test_a_text_cut_after_a_million_characters_is_found():
    verdict = checks.long_texts(
        beside_original(altering(lambda text: text[: 2**20]), sample_characters())
    )
    assert verdict.status is Status.FAIL


def test_one_lost_merge_is_found():
    verdict = checks.vocabulary(beside_original(LastMergeLost, GPT2, entries=slice(-500, None)))
    assert verdict.status is Status.FAIL
    assert "gazed" in verdict.message


@pytest.mark.parametrize("code", [0x0B, 0xE000, 0x10FFFF])
def test_the_sweeps_name_one_odd_code_point(code):
    odd, scalars = chr(code), texts.scalars()
    nearby = scalars[max(scalars.index(odd) - 1100, 0) :][:1200]
    for check, load in [
        (checks.unicode_alone, altering(lambda text: "" if text == odd else text)),
        (checks.unicode_between, altering(lambda text: text.replace(f"a{odd}b", "a b"))),
        (checks.unicode_alone, retouching(lambda text: text.replace(odd, "?"))),
    ]:
        verdict = check(beside_original(load, sample_sentencepiece()), nearby)
        assert verdict.status is Status.FAIL
        assert f"U+{code:04X}" in verdict.message
        assert verdict.metrics["wrong_encode"] + verdict.metrics["wrong_decode"] == 1


@pytest.mark.slow
def test_a_decoding_fault_everywhere_hides_no_wrong_id():
    load = wrapping(
        encode=lambda right, text: right.encode(text.replace("\u5f00", "")),
        decode=lambda right, ids: "",
    )
    verdict = checks.unicode_alone(
        beside_original(load, sample_characters()), texts.scalars()[:25_000]
    )
    assert "U+5F00" in verdict.message
    assert "at least 20,000 in decode" in verdict.message


@pytest.mark.parametrize(
    ("wrap", "named"),
    [
        (lambda d, ref, gen: f"{d}\u3008{ref} {gen}\u3009", "UNK"),
        (lambda d, ref, gen: f"{d}\u3008{ref}{gen}\u3009", 'reference "hi"'),
        (lambda d, ref, gen: f"{d}\u2329{ref}{gen}\u232a", "UNK"),
    ],
    ids=["always a space", "never a space", "look-alike brackets"],
)
def test_a_wrong_dialect_pipeline_fails(wrap, named):
    names = ["UNK", "MSA", "SAU", "UAE", "ALG", "IRQ", "EGY", "MAR", "OMN", "TUN", "LEV", "SDN"]
    marks = dict(zip([*names, "LBY"], "⓪①②③④⑤⑥⑦⑧⑨⑩⑪⑫", strict=True))

    def load(model):
        tokenizer = wrapping()(model)
        tokenizer.encode_prompt = lambda d, *texts: tokenizer.encode(wrap(marks[d], *texts))
        return tokenizer

    verdict = verdict_of(load, "dialects", sample_characters())
    assert verdict.status is Status.FAIL
    assert named in verdict.message


@pytest.mark.parametrize(
    ("load", "named"),
    [
        (altering(lambda text: text.encode("latin-1").decode("latin-1")), "UnicodeEncodeError"),
        (wrapping(encode=lambda right, text: None), "not a flat list of ids"),
        (wrapping(encode=lambda right, text: [float(i) for i in right.encode(text)]), "float"),
        (retouching(str.encode), "decode returned bytes"),
        (wrapping(decode=lambda right, ids: (right.decode(ids), ids.clear())[0]), "modified"),
    ],
)
def test_a_crash_or_a_broken_contract_is_an_error(load, named):
    verdict = verdict_of(load, "edges", sample_sentencepiece())
    assert verdict.status is Status.ERROR
    assert named in verdict.message
