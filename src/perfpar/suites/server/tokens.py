"""The original's tokenizer and chat template: which ids a prompt is, and which bytes a token."""

import json
import re
from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.evidence import Token
from perfpar.errors import Cause, Skip
from perfpar.originals.formats.gguf import is_gguf
from perfpar.originals.model import Model
from perfpar.originals.tokenizer import BYTE_OF_LETTER
from perfpar.suites.server.replies import LOST, Chat, Prompt, Scored, as_messages
from perfpar.system.hub import optional_model_file

Ids = tuple[int, ...]

_OPTIONAL_FILES = ("tokenizer_config.json", "generation_config.json", "chat_template.jinja")
_LONGEST_TOKEN = 64  # in bytes, but for a few rows of dashes
_ANCHOR = "\n"  # goes before a text that does not begin a sequence, and so gets no leading space


def _own_bytes(piece: str, text: str) -> bytes:
    if LOST not in text:
        return text.encode()
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    is_byte_level = set(piece) <= set(BYTE_OF_LETTER)
    return bytes(map(BYTE_OF_LETTER.__getitem__, piece)) if is_byte_level else text.encode()


class ChatTokenizer:
    def __init__(self, name: str, weights: str | None = None) -> None:
        self.model = Model.find(name, weights)
        if not self.model.tokenizer:
            lack = "no tokenizer that can be read: give --model ORIGINAL --weights FILE"
            raise Skip(
                f"{name} has {lack if is_gguf(name) else 'no tokenizer.json'}", Cause.MODEL_FILES
            )
        self._plain = self.model.tokenizer

    @cached_property
    def tokenizer(self) -> Any:
        """That of transformers, which is slow to import, and so is left until it is needed."""
        from transformers import AutoTokenizer

        for name in _OPTIONAL_FILES:
            optional_model_file(self.model.described_by, name)
        try:
            return AutoTokenizer.from_pretrained(self.model.folder, trust_remote_code=False)
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise Skip(f"the tokenizer cannot be loaded: {cause}", Cause.MODEL_FILES) from error

    @property
    def has_template(self) -> bool:
        return bool(self.tokenizer.chat_template)

    @property
    def reasons(self) -> bool:
        """Whether it may think at length before it answers."""
        return bool(re.search("think|reasoning", str(self.tokenizer.chat_template)))

    def render(self, chat: Chat, generation_prompt: bool = True, tools: Any = None) -> str:
        from jinja2 import TemplateError

        if not self.has_template:
            raise Skip(f"{self.model.name} has no chat template")
        try:
            return str(
                self.tokenizer.apply_chat_template(
                    as_messages(chat, for_template=True),
                    tools,
                    tokenize=False,
                    add_generation_prompt=generation_prompt,
                )
            )
        except (TemplateError, TypeError) as error:
            raise Skip(f"the original's chat template refuses the messages: {error}") from error

    def encode(self, text: str) -> Ids:
        return tuple(self._plain.encode(text, add_special_tokens=False).ids)

    def decode(self, ids: Ids) -> str:
        return str(self._plain.decode(list(ids), skip_special_tokens=False))

    def prompt_ids(self, prompt: Prompt) -> Ids:
        """A template writes its own BOS. A plain prompt gets one if the tokenizer adds it."""
        is_plain = isinstance(prompt, str)
        text = prompt if isinstance(prompt, str) else self.render(prompt)
        return tuple(self.tokenizer(text, add_special_tokens=is_plain, verbose=False)["input_ids"])

    def continuation(self, text: str) -> Ids:
        """The usual spelling of a text that follows other tokens."""
        anchor = self.encode(_ANCHOR)
        anchored = self.encode(_ANCHOR + text)
        spellings = [self.encode(text), anchored[len(anchor) :], self.encode(text[1:])]
        exact = (ids for ids in spellings if b"".join(map(self.bytes_of, ids)) == text.encode())
        return next(exact, spellings[0])

    def token_ends(self, text: str) -> list[int]:
        return [end for _, end in self._plain.encode(text, add_special_tokens=False).offsets]

    def offsets(self, text: str) -> list[tuple[int, int]]:
        """Where each token starts and ends, with the white space that it holds."""
        return list(pairwise(dict.fromkeys([0, *self.token_ends(text)])))

    def cut(self, text: str, tokens: int) -> str:
        """The start of a text, in so many tokens, and to the end of a character."""
        ends = self.token_ends(text)
        return text if len(ends) <= tokens else text[: ends[max(tokens, 1) - 1]]

    @cached_property
    def _bytes(self) -> dict[int, bytes]:
        pieces = {id: piece for piece, id in self._plain.get_vocab().items()}
        anchor = self.encode("a")[-1]
        skipped = len(self.decode((anchor,)))
        texts = self._plain.decode_batch([[anchor, id] for id in pieces], skip_special_tokens=False)
        return {
            id: _own_bytes(piece, text[skipped:])
            for (id, piece), text in zip(pieces.items(), texts, strict=True)
        }

    def bytes_of(self, id: int) -> bytes:
        """Rows that only pad the vocabulary have none."""
        return self._bytes.get(id, b"")

    def token(self, id: int) -> Token:
        return {"id": id, "piece": self.bytes_of(id).decode(errors="backslashreplace")}

    def is_fragment(self, id: int) -> bool:
        return LOST in self.bytes_of(id).decode(errors="replace")

    def without_markup(self, text: str) -> str:
        for id in self.markup:
            text = text.replace(self.bytes_of(id).decode(errors="ignore"), "")
        return text

    def may_not_show(self, id: int) -> bool:
        """At the end of a reply, which a server may strip."""
        return id in self.markup or self.is_fragment(id) or not self.bytes_of(id).strip()

    @cached_property
    def always_shown(self) -> Array:
        """By id: whether it is a token that every server's text shows."""
        ids = range(max(self.model.vocab or 0, max(self._bytes) + 1))
        return np.array([not self.may_not_show(id) for id in ids])

    @cached_property
    def strips_first_space(self) -> bool:
        """As SentencePiece does when it decodes."""
        last = self.encode("a a")[1:]
        return not self.decode(last).startswith(" ")

    @cached_property
    def markup(self) -> frozenset[int]:
        """Tokens that a server may leave out of its text: special ones, and such as <think>."""
        added = self._plain.get_added_tokens_decoder()
        tags = (id for id, each in added.items() if each.special or each.content.startswith("<"))
        return frozenset([*tags, *self.tokenizer.all_special_ids, *self.ends])

    @cached_property
    def ends(self) -> frozenset[int]:
        """The tokens at which the original stops."""
        path = self.model.config_file.with_name("generation_config.json")
        settings = json.loads(path.read_bytes()) if path.is_file() else {}
        ends = settings.get("eos_token_id", self.model.config.get("eos_token_id"))
        return frozenset(
            id for id in (ends if isinstance(ends, list) else [ends]) if id is not None
        )

    @cached_property
    def _by_bytes(self) -> dict[bytes, list[int]]:
        table = defaultdict(list)
        for id, data in self._bytes.items():
            table[data].append(id)
        return dict(table)

    def starts_of(self, text: str) -> list[int]:
        """The tokens with which a text may begin."""
        data = text.encode()[:_LONGEST_TOKEN]
        return [id for end in range(len(data)) for id in self._by_bytes.get(data[: end + 1], ())]

    def spell_bytes(self, data: bytes) -> Ids:
        """One token a byte, as far as the vocabulary has them."""
        return tuple(id for byte in data for id in self._by_bytes.get(bytes([byte]), [])[:1])

    def named_by(self, token: Scored) -> list[int]:
        """As `meanings`, for a chosen token: llama-server may give it the bytes of several."""
        ids = self.meanings(token)
        is_shared = token.id is not None and token.data and token.data != self.bytes_of(token.id)
        return [] if is_shared else ids

    def meanings(self, token: Scored) -> list[int]:
        """The ids that a server may mean: none, where its name has lost the token's bytes."""
        if isinstance(token.id, int) and token.id in self._bytes:
            return [token.id]
        if numbered := re.fullmatch(r"token_id:(\d{1,9})", token.name):
            return [int(numbered[1])]
        data = token.data or token.name.encode(errors="replace")
        if token.data is None and re.fullmatch(r"bytes: ?(\\x[0-9a-f]{2})+", token.name):
            data = bytes.fromhex(token.name.partition(":")[2].replace("\\x", ""))
        if not data or LOST.encode() in data:
            return []
        ids = list(self._by_bytes.get(data, ()))
        if self.strips_first_space:
            ids += self._by_bytes.get(b" " + data, ())
        as_in_vocabulary = self._plain.token_to_id(data.decode(errors="replace"))
        return ids if as_in_vocabulary in (None, *ids) else [*ids, as_in_vocabulary]
