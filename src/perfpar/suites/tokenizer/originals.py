"""The tokenizers that define what is right: `tokenizers`, `sentencepiece`, or a character list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from perfpar.errors import Cause, Skip, UsageError, missing_extra
from perfpar.originals.tokenizer import open_tokenizer_json
from perfpar.system.files import reading
from perfpar.system.hub import model_file

Ids = list[int]
Kind = Literal["tokenizers", "sentencepiece", "characters"]

_KIND_OF_SUFFIX: dict[str, Kind] = {
    ".json": "tokenizers",
    ".model": "sentencepiece",
    ".txt": "characters",
}


@dataclass(frozen=True)
class OriginalTokenizer:
    kind: Kind
    encode_all: Callable[[list[str]], list[Ids]]
    decode_all: Callable[[list[Ids]], list[str]]
    piece: Callable[[int], str]  # for an id in `ids`
    ids: Sequence[int]
    id_of: Callable[[str], int | None]  # for a piece
    path: Path
    encode_plain: Callable[[str], Ids]
    encode_input: Callable[[str], Ids] | None  # None if the file does not say what is added
    offsets: Callable[[str], list[tuple[int, int]]]
    special_tokens: Sequence[str] = ()
    user_defined: Callable[[], list[str]] = list  # other pieces that are matched whole
    model: str = ""  # as the user named it

    def encode(self, text: str) -> Ids:
        return self.encode_all([text])[0]


def kind_of(model: str) -> Kind:
    """Which original reads `model`. Anything but a file is a folder or a Hugging Face name."""
    path = Path(model)
    kind = _KIND_OF_SUFFIX.get(path.suffix.lower())
    if path.is_file():
        if kind is None:
            raise UsageError(
                f"{model} is not a tokenizer.json, a SentencePiece .model or a .txt of characters"
            )
        return kind
    if not path.is_dir() and (kind or path.is_absolute() or model.startswith(".")):
        raise UsageError(f"{model} does not exist")
    return "tokenizers"


def fetch(model: str) -> Path:
    """The model's file. Fetch it before the code under test does, so a failed download is SKIP."""
    return Path(model) if Path(model).is_file() else model_file(model, "tokenizer.json")


def load_original(model: str) -> OriginalTokenizer:
    kind = kind_of(model)
    if reason := missing_extra(kind):
        raise Skip(reason, Cause.REFERENCE)
    path = fetch(model)
    with reading(f"{path}, as a model for {kind},"):
        return replace(_READERS[kind](path), model=model)


def _read_tokenizer_json(path: Path) -> OriginalTokenizer:
    tokenizer = open_tokenizer_json(path)

    @cache
    def plain() -> Any:
        second = open_tokenizer_json(path)
        second.encode_special_tokens = True
        return second

    return OriginalTokenizer(
        "tokenizers",
        lambda texts: [e.ids for e in tokenizer.encode_batch_fast(texts, add_special_tokens=False)],
        lambda id_lists: tokenizer.decode_batch(id_lists, skip_special_tokens=False),
        lambda id_: tokenizer.id_to_token(id_) or "",
        sorted(set(tokenizer.get_vocab().values())),
        tokenizer.token_to_id,
        path,
        lambda text: plain().encode(text, add_special_tokens=False).ids,
        lambda text: tokenizer.encode(text).ids,
        lambda text: tokenizer.encode(text, add_special_tokens=False).offsets,
        [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())],
    )


def _read_sentencepiece(path: Path) -> OriginalTokenizer:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=str(path))
    ids = range(processor.get_piece_size())
    special = [id_ for id_ in ids if processor.is_control(id_) or processor.is_unknown(id_)]

    def id_of(piece: str) -> int | None:
        id_: int = processor.piece_to_id(piece)
        return None if processor.is_unknown(id_) else id_

    def user_defined() -> list[str]:
        # The library does not name them, but they alone among pieces of text have no score.
        unscored = (id_ for id_ in ids if not (processor.get_score(id_) or processor.is_byte(id_)))
        return [processor.id_to_piece(id_).replace("\u2581", " ") for id_ in unscored]

    return OriginalTokenizer(
        "sentencepiece",
        lambda texts: processor.encode(texts, num_threads=1),
        lambda id_lists: processor.decode(id_lists, num_threads=1) if id_lists else [],
        processor.id_to_piece,
        ids,
        id_of,
        path,
        processor.encode,
        None,
        lambda text: processor.encode(text, out_type="offset_mapping")["offsets"],
        processor.id_to_piece(special),
        user_defined,
    )


def _read_characters(path: Path) -> OriginalTokenizer:
    with path.open(encoding="utf-8-sig") as lines:
        entries = [line.rstrip("\n") for line in lines]
    if not any(len(entry) == 1 for entry in entries):
        raise ValueError("no line holds a single character")
    line_of = {entry: number for number, entry in enumerate(entries)}

    def encode(text: str) -> Ids:
        return [line_of.get(character, 0) for character in text]

    return OriginalTokenizer(
        "characters",
        lambda texts: [*map(encode, texts)],
        lambda id_lists: ["".join(entries[id_] for id_ in ids) for ids in id_lists],
        entries.__getitem__,
        range(len(entries)),
        line_of.get,
        path,
        encode,
        encode,
        lambda text: [(at, at + 1) for at in range(len(text))],
    )


_READERS = {
    "tokenizers": _read_tokenizer_json,
    "sentencepiece": _read_sentencepiece,
    "characters": _read_characters,
}
