"""`tokenizers`, `transformers`, `tiktoken` and `sentencepiece` behind the tokenizer contract."""

import json
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from perfpar.originals.tokenizer import BYTE_OF_LETTER, open_tokenizer_json
from perfpar.suites.tokenizer.originals import fetch
from perfpar.system.hub import model_file

_GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# For models that first split off every digit. A digit then also ends a run of white space.
_DIGITS_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+|\s+(?![^\s\p{N}])|\s+"
_SENTENCEPIECE_FILES = {
    "google-t5/t5-small": "spiece.model",
    "FacebookAI/xlm-roberta-base": "sentencepiece.bpe.model",
}


class Peer(NamedTuple):
    encode: Callable[[str], list[int]]
    decode: Callable[[list[int]], str]


def load_tokenizers(model: str) -> Peer:
    tokenizer = open_tokenizer_json(fetch(model))
    return Peer(
        # Faster than `encode`, which also tracks offsets.
        lambda text: tokenizer.encode_batch_fast([text], add_special_tokens=False)[0].ids,
        lambda ids: tokenizer.decode(ids, skip_special_tokens=False),
    )


class Transformers:
    """The whole contract, with its optional methods. `model` is a name or a folder."""

    def __init__(self, model: str) -> None:
        from transformers import PreTrainedTokenizerFast

        # Not AutoTokenizer, whose classes replace parts of the tokenizer.json with their own.
        self._tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
        self.encode = partial(self._tokenizer.encode, add_special_tokens=False)
        self.encode_plain = partial(self.encode, split_special_tokens=True)
        self.encode_input = self._tokenizer.encode
        self.decode = partial(self._tokenizer.decode, clean_up_tokenization_spaces=False)

    def offsets(self, text: str) -> Any:
        encoded = self._tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        return encoded["offset_mapping"]

    def stream(self) -> Callable[[int], str]:
        from tokenizers.decoders import DecodeStream

        state = DecodeStream(skip_special_tokens=False)
        return lambda id_: state.step(self._tokenizer.backend_tokenizer, id_) or ""

    def chat(self, messages: list[dict[str, str]], add_generation_prompt: bool) -> Any:
        return self._tokenizer.apply_chat_template(
            messages, add_generation_prompt=add_generation_prompt, return_dict=False
        )


def load_tiktoken(model: str) -> Peer:
    """An encoding built from a byte-level tokenizer.json whose ids follow the order of merges."""
    import tiktoken

    spec = json.loads(fetch(model).read_bytes())
    specials = {token["content"]: token["id"] for token in spec["added_tokens"]}
    unspell = str.maketrans(BYTE_OF_LETTER)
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

    path = model_file(model, _SENTENCEPIECE_FILES.get(model, "tokenizer.model"))
    processor = SentencePieceProcessor(model_file=str(path))
    # The two files number the same pieces differently, and only one knows the added tokens.
    spec = json.loads(fetch(model).read_bytes())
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
