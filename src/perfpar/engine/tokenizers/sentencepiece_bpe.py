"""SentencePiece BPE with byte fallback, as Llama 2 and Mistral use it, read from a .model file."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from google.protobuf.message import DecodeError
from sentencepiece.sentencepiece_model_pb2 import ModelProto

from .byte_bpe import longest_first
from .merging import WordCache, merge

_SPACE = "\u2581"
_Piece = ModelProto.SentencePiece
_WORD = re.compile(f"{_SPACE}+[^{_SPACE}]*|[^{_SPACE}]+")
_WHOLE = re.compile(".+", re.DOTALL)
# The original gives one U+FFFD for each stray byte; Python's "replace" gives one for a run.
_STRAY_BYTES = dict.fromkeys(range(0xDC80, 0xDD00), "\ufffd")


class SentencePieceBPE:
    def __init__(self, path: Path) -> None:
        try:
            model = ModelProto.FromString(path.read_bytes())
            if not (model.HasField("trainer_spec") and model.HasField("normalizer_spec")):
                raise DecodeError
            texts = [model.trainer_spec.unk_surface, *(entry.piece for entry in model.pieces)]
            if not model.pieces or bytes in map(type, texts):  # as protobuf gives broken UTF-8
                raise DecodeError
        except DecodeError as error:
            raise ValueError(f"{path} is cut off or is not a SentencePiece model") from error
        if lacking := list(_unsupported(model)):
            raise NotImplementedError(f"the bundled BPE does not support {', '.join(lacking)}")

        self._prefix = _SPACE if model.normalizer_spec.add_dummy_prefix else ""
        self._ids: dict[str, int] = {}
        self._ranks: dict[str, float] = {}
        self._byte_ids: dict[int, int] = {}
        self._surfaces: dict[int, str | int] = {}  # text, or the value of a byte piece
        self._controls: set[int] = set()
        self._word_starts: set[int] = set()
        user_defined = []
        for id_, entry in enumerate(model.pieces):
            piece, kind = entry.piece, entry.type
            if kind == _Piece.BYTE:
                byte = self._surfaces[id_] = int(piece[1:-1], 16)
                self._byte_ids[byte] = id_
            elif kind == _Piece.CONTROL:
                self._surfaces[id_] = ""
                self._controls.add(id_)
            elif kind == _Piece.UNKNOWN:
                self._surfaces[id_] = model.trainer_spec.unk_surface
            else:
                self._surfaces[id_] = piece.replace(_SPACE, " ")
                self._ids[piece] = id_
                self._ranks[piece] = -entry.score
                if piece.startswith(_SPACE):
                    self._word_starts.add(id_)
                if kind == _Piece.USER_DEFINED:
                    user_defined.append(piece)
        self._user_defined = longest_first(user_defined) if user_defined else None
        # Words can be merged, and cached, one by one only if no piece reaches across two.
        spans_words = any(_SPACE in piece.lstrip(_SPACE) for piece in self._ids)
        self._split = _WHOLE if spans_words else _WORD
        self._words = WordCache(self._encode_word)

    def encode(self, text: str) -> list[int]:
        if not text:
            return []
        escaped = self._prefix + text.replace(" ", _SPACE)
        parts = self._user_defined.split(escaped) if self._user_defined else [escaped]
        ids: list[int] = []
        for index, part in enumerate(parts):
            if index % 2:
                ids.append(self._ids[part])
            else:
                for word in self._split.findall(part):
                    ids += self._words[word]
        return ids

    def decode(self, ids: Iterable[int]) -> str:
        ids = list(ids)
        try:
            surfaces: list[Any] = [self._surfaces[id_] for id_ in ids]
        except KeyError as error:
            raise ValueError(f"the id {error} is not in the vocabulary") from None
        text = "".join(
            "".join(run)
            if kind is str
            else bytes(run).decode(errors="surrogateescape").translate(_STRAY_BYTES)
            for kind, run in groupby(surfaces, type)
        )
        first = next((id_ for id_ in ids if id_ not in self._controls), None)
        return text[1:] if self._prefix and first in self._word_starts else text

    def _encode_word(self, word: str) -> list[int]:
        ids = []
        for piece in merge(word, self._rank_of):
            if piece in self._ids:
                ids.append(self._ids[piece])
            else:
                ids += [self._byte_ids[byte] for byte in piece.encode()]
        return ids

    def _rank_of(self, pair: tuple[str, str]) -> float | None:
        return self._ranks.get(pair[0] + pair[1])


def _unsupported(model: Any) -> Iterator[str]:
    trainer, normalizer = model.trainer_spec, model.normalizer_spec
    kind = trainer.ModelType.Name(trainer.model_type)
    present = {
        f"the model type {kind.lower()}": kind != "BPE",
        f"the normalizer {normalizer.name}": normalizer.precompiled_charsmap,
        "byte_fallback=false": not trainer.byte_fallback,
        "treat_whitespace_as_suffix": trainer.treat_whitespace_as_suffix,
        "remove_extra_whitespaces": normalizer.remove_extra_whitespaces,
        "escape_whitespaces=false": not normalizer.escape_whitespaces,
        "a denormalizer": model.denormalizer_spec.precompiled_charsmap,
        "unused pieces": any(entry.type == _Piece.UNUSED for entry in model.pieces),
    }
    return (feature for feature, is_present in present.items() if is_present)
