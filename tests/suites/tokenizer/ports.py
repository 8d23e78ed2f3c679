"""Right tokenizers written unlike the bundled ones, and the means to judge a tokenizer."""

import json
from dataclasses import replace
from functools import cache, partial
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest

from perfpar.core.context import Context
from perfpar.core.suite import Request
from perfpar.errors import Skip
from perfpar.suites.tokenizer import check_cases
from perfpar.suites.tokenizer.compare import Tokenizers
from perfpar.suites.tokenizer.originals import fetch, load_original
from perfpar.suites.tokenizer.tested import TokenizerUnderTest
from tests.judging import judge_all

GPT2_PATTERN = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
END = "<|endoftext|>"


def available(model):
    try:
        fetch(model)
    except Skip as reason:
        pytest.skip(str(reason))
    return model


@cache
def original_of(model):
    return load_original(available(model))


def verdict_of(load, case, model, **options):
    """One case of `perfpar check tokenizer`."""
    cases = check_cases(Request("tokenizer", available(model), options=options))
    return judge_all([each for each in cases if each.name == case], load)[f"{case}/exact"]


def beside_original(load, model, entries=slice(None)):
    """`entries` is the part of the vocabulary to go through."""
    original = original_of(model)
    return Tokenizers(
        TokenizerUnderTest(Context(load), model), replace(original, ids=original.ids[entries])
    )


def wrapping(encode=None, decode=None, **optional):
    """A `load` for the original with `encode(right, text)` or `decode(right, ids)` around it."""

    def load(model):
        original = original_of(model)
        right = SimpleNamespace(
            encode=original.encode,
            decode=lambda ids: original.decode_all([ids])[0],
            piece=original.piece,
            original=original,
        )
        return SimpleNamespace(
            encode=(lambda text: encode(right, text)) if encode else right.encode,
            decode=(lambda ids: decode(right, ids)) if decode else right.decode,
            **{name: partial(method, right) for name, method in optional.items()},
        )

    return load


@cache
def _tables(model):
    spec = json.loads(fetch(model).read_bytes())["model"]
    shifted = iter(range(256, 512))
    letters = [
        chr(b) if chr(b).isprintable() and b != 32 else chr(next(shifted)) for b in range(256)
    ]
    byte_of = {letter: byte for byte, letter in enumerate(letters)}
    ranks = {tuple(merge.split(" ")): rank for rank, merge in enumerate(spec["merges"])}
    surfaces = {id_: bytes(byte_of[c] for c in piece) for piece, id_ in spec["vocab"].items()}
    return spec["vocab"], letters, ranks, surfaces


class Textbook:
    """GPT-2 by passes: each pass merges every occurrence of the best pair. Returns an array."""

    pattern = GPT2_PATTERN

    def __init__(self, model):
        from tokenizers import Regex, pre_tokenizers

        self.vocab, self.letters, self.ranks, self.surfaces = _tables(model)
        self.splitter = pre_tokenizers.Split(Regex(self.pattern), "isolated")

    def split(self, text):
        return [word for word, _ in self.splitter.pre_tokenize_str(text)]

    def best(self, parts):
        return min(self.ranks.keys() & pairwise(parts), key=self.ranks.get, default=None)

    def merge(self, parts):
        while best := self.best(parts):
            merged = []
            for part in parts:
                if merged and (merged[-1], part) == best:
                    merged[-1] += part
                else:
                    merged.append(part)
            parts = merged
        return parts

    def encode(self, text):
        pieces = []
        for segment in text.split(END):
            for word in self.split(segment):
                pieces += self.merge([self.letters[byte] for byte in word.encode()])
            pieces.append(END)
        return np.array([self.vocab[piece] for piece in pieces[:-1]], np.int32)

    def decode(self, ids):
        return str(b"".join(self.surfaces[id_] for id_ in ids), "utf-8", "replace")
