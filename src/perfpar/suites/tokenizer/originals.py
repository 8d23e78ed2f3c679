"""The tokenizers that define what is right: `tokenizers`, `sentencepiece`, or a character list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from perfpar.errors import Skip, UsageError, missing_extra
from perfpar.suites.hub import model_file

Ids = list[int]
Kind = Literal["tokenizers", "sentencepiece", "characters"]

_KIND_OF_SUFFIX: dict[str, Kind] = {
    ".json": "tokenizers",
    ".model": "sentencepiece",
    ".txt": "characters",
}


@dataclass(frozen=True)
class Original:
    kind: Kind
    encode_all: Callable[[list[str]], list[Ids]]
    decode_all: Callable[[list[Ids]], list[str]]
    piece: Callable[[int], str]  # for an id in `ids`
    ids: Sequence[int]
    special_tokens: Sequence[str] = ()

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
    """The model's file. Call this before the code under test does: no download is then a SKIP."""
    return Path(model) if Path(model).is_file() else model_file(model, "tokenizer.json")


def load_original(model: str) -> Original:
    kind = kind_of(model)
    if reason := missing_extra(kind):
        raise Skip(reason)
    path = fetch(model)
    try:
        return _READERS[kind](path)
    except Exception as error:  # `tokenizers` raises the base class
        raise UsageError(f"{path} could not be read as a model for {kind}: {error}") from error


def _read_tokenizer_json(path: Path) -> Original:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return Original(
        "tokenizers",
        lambda texts: [e.ids for e in tokenizer.encode_batch_fast(texts, add_special_tokens=False)],
        lambda id_lists: tokenizer.decode_batch(id_lists, skip_special_tokens=False),
        lambda id_: tokenizer.id_to_token(id_) or "",
        sorted(set(tokenizer.get_vocab().values())),
        [token.content for _, token in sorted(tokenizer.get_added_tokens_decoder().items())],
    )


def _read_sentencepiece(path: Path) -> Original:
    from sentencepiece import SentencePieceProcessor

    processor = SentencePieceProcessor(model_file=str(path))
    ids = range(processor.get_piece_size())
    return Original(
        "sentencepiece",
        lambda texts: processor.encode(texts, num_threads=1),
        lambda id_lists: processor.decode(id_lists, num_threads=1) if id_lists else [],
        processor.id_to_piece,
        ids,
        [
            processor.id_to_piece(i)
            for i in ids
            if processor.is_control(i) or processor.is_unknown(i)
        ],
    )


def _read_characters(path: Path) -> Original:
    with path.open(encoding="utf-8-sig") as lines:
        entries = [line.rstrip("\n") for line in lines]
    if not any(len(entry) == 1 for entry in entries):
        raise ValueError("no line holds a single character")
    line_of = {entry: number for number, entry in enumerate(entries)}
    return Original(
        "characters",
        lambda texts: [[line_of.get(character, 0) for character in text] for text in texts],
        lambda id_lists: ["".join(entries[id_] for id_ in ids) for ids in id_lists],
        entries.__getitem__,
        range(len(entries)),
    )


_READERS = {
    "tokenizers": _read_tokenizer_json,
    "sentencepiece": _read_sentencepiece,
    "characters": _read_characters,
}
