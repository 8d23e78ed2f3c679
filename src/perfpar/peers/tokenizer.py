"""`tokenizers`, `tiktoken` and `sentencepiece` behind the tokenizer contract."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from perfpar.errors import Skip

_GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# The same after every digit has been split off, which also ends a run of white space.
_DIGITS_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"
_SENTENCEPIECE_FILES = {
    "google-t5/t5-small": "spiece.model",
    "FacebookAI/xlm-roberta-base": "sentencepiece.bpe.model",
}


@dataclass(frozen=True)
class Peer:
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]


def _file(model: str, filename: str) -> Path:
    if Path(model).exists():
        return Path(model) / filename if Path(model).is_dir() else Path(model)

    import huggingface_hub as hub

    if isinstance(cached := hub.try_to_load_from_cache(model, filename), str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(model, filename))
    except Exception as error:
        raise Skip(f"{filename} of {model} could not be downloaded: {error}") from error


def _tokenizer_json(model: str) -> str:
    return _file(model, "tokenizer.json").read_text(encoding="utf-8-sig")


def load_tokenizers(model: str) -> Peer:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(_tokenizer_json(model))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return Peer(
        # Its quickest way to ids alone: `encode` also tracks offsets.
        lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids,
        lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
    )


def load_tiktoken(model: str) -> Peer:
    """An encoding built from a byte-level tokenizer.json whose ids follow the order of merges."""
    import tiktoken

    spec = json.loads(_tokenizer_json(model))
    specials = {token["content"]: token["id"] for token in spec["added_tokens"]}
    unprintable = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
    unspell = {0x100 + n: byte for n, byte in enumerate(unprintable)}
    ranks = {
        piece.translate(unspell).encode("latin-1"): id_
        for piece, id_ in spec["model"]["vocab"].items()
        if piece not in specials
    }
    # tiktoken needs an id for every byte. Those that the vocabulary lacks are dropped afterwards.
    size = max(*ranks.values(), *specials.values()) + 1
    lacking = [bytes([byte]) for byte in range(256) if bytes([byte]) not in ranks]
    ranks |= {byte: size + n for n, byte in enumerate(lacking)}
    splits_digits = "Digits" in json.dumps(spec["pre_tokenizer"])
    encoding = tiktoken.Encoding(
        model,
        pat_str=_DIGITS_PATTERN if splits_digits else _GPT2_PATTERN,
        mergeable_ranks=ranks,
        special_tokens=specials,
    )

    def encode(text: str) -> list[int]:
        ids = encoding.encode(text, allowed_special="all")
        return [id_ for id_ in ids if id_ < size] if lacking else ids

    return Peer(encode, encoding.decode)


def load_sentencepiece(model: str) -> Peer:
    """A .model file; or the one that a Hugging Face model ships beside its tokenizer.json."""
    from sentencepiece import SentencePieceProcessor

    if Path(model).is_file():
        processor = SentencePieceProcessor(model_file=model)
        return Peer(processor.encode, processor.decode)

    path = _file(model, _SENTENCEPIECE_FILES.get(model, "tokenizer.model"))
    processor = SentencePieceProcessor(model_file=str(path))
    # The two files number the same pieces differently, and only one knows the added tokens.
    spec = json.loads(_tokenizer_json(model))
    pieces = dict(enumerate(piece for piece, _ in spec["model"]["vocab"]))
    pieces |= {token["id"]: token["content"] for token in spec["added_tokens"]}
    id_of = {piece: id_ for id_, piece in pieces.items()}
    renumbered = [id_of[piece] for piece in processor.id_to_piece(list(range(len(processor))))]
    added = re.compile(f"({'|'.join(re.escape(t['content']) for t in spec['added_tokens'])})")

    def encode(text: str) -> list[int]:
        ids = []
        for index, part in enumerate(added.split(text)):
            ids += [id_of[part]] if index % 2 else [renumbered[i] for i in processor.encode(part)]
        return ids

    def decode(ids: list[int]) -> str:
        return "".join(pieces[id_] for id_ in ids).replace("\u2581", " ").removeprefix(" ")

    return Peer(encode, decode)
