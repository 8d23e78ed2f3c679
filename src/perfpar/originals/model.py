"""A model as the judge sees it: its files, its size and its token ids."""

import codecs
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Skip
from perfpar.originals import lengths, small, texts
from perfpar.originals.formats import files_of, open_checkpoint
from perfpar.originals.formats.folders import declares_quantising
from perfpar.originals.formats.gguf import described_folder, is_gguf
from perfpar.originals.formats.stored import Checkpoint
from perfpar.originals.tokenizer import open_tokenizer_json
from perfpar.system.files import read_json, reading
from perfpar.system.hub import model_file

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 512
OTHER_LENGTH = 64
_BYTES_OF_A_SMALL_MODEL, _PATIENCE_FOR_ANY_MODEL, _REFERENCE_SECONDS = 500e6, 10.0, 1000.0
_WATCHED_POSITIONS, _WATCHED_TOKENS = 256, 1024
_OF_AN_ENCODER = ("is_encoder_decoder", "add_cross_attention", "encoder_layers", "decoder_layers")
_SIZE = re.compile(
    r"(hidden|intermediate|vocab)_size|head_dim|d_model|max_position_embeddings|sliding_window"
    r"|num_(hidden_layers|attention_heads|key_value_heads)|n_(embd|head|layer|positions)"
)

Ids = NDArray[np.int64]


class Text(NamedTuple):
    ids: tuple[int, ...]
    rows: tuple[int, ...]  # the positions whose logits are wanted

    @classmethod
    def whole(cls, ids: Iterable[int]) -> "Text":
        listed = tuple(map(int, ids))
        return cls(listed, tuple(range(len(listed))))


class Stored(NamedTuple):
    """What the cases must know of a checkpoint before any has run."""

    arithmetic: str = "float32"  # the precision that is meant where none is declared
    is_quantised: bool = False

    @classmethod
    def of(cls, name: str) -> "Stored":
        """A plain model's weights are not yet downloaded."""
        try:
            if needs_own_reader(name):
                checkpoint = open_checkpoint(located(name))
                return cls(checkpoint.arithmetic, checkpoint.is_quantised)
            model_file(located(name), "config.json")
        except Skip:  # which each case then reports, whatever precision is declared
            return cls(is_quantised=True)
        return cls()


def needs_own_reader(name: str) -> bool:
    """Whether its format is one that `transformers` does not load by itself."""
    with suppress(Skip):
        name = located(name)
        return is_gguf(name) or declares_quantising(read_json(model_file(name, "config.json")))
    return False


def patience(name: str) -> float:
    """By how much a limit on time that suits a small model grows for this one."""
    try:
        if not Path(name := located(name)).exists():  # which this must not download
            return 1.0 if name == SMOLLM2 else _PATIENCE_FOR_ANY_MODEL
        return max(
            1.0, sum(path.stat().st_size for path in files_of(name)) / _BYTES_OF_A_SMALL_MODEL
        )
    except Skip:
        return 1.0


def seconds_for_reference(name: str) -> float:
    """Generously, on two cores, beyond what a small model's takes."""
    return _REFERENCE_SECONDS * (patience(name) - 1)


def located(name: str) -> str:
    if name.startswith("~/"):  # bash leaves it as it is in --model=~/folder
        return str(Path(name).expanduser())
    return str(small.small_model(name)) if name in small.NAMES and not Path(name).exists() else name


def _read_config(path: Path) -> dict[str, Any]:
    """What `transformers` refuses is refused here, before an engine is blamed for it."""
    with reading(path, Cause.MODEL_FILES):
        if (content := path.read_bytes()).startswith(codecs.BOM_UTF8):
            raise ValueError("transformers refuses its byte order mark: save it without one")
        whole = dict(json.loads(content))
        config = {**whole, **(whole.get("text_config") or {})}
        for key, size in config.items():
            if isinstance(size, float) and _SIZE.fullmatch(key):
                raise ValueError(f"{key} is {size}, and transformers takes only an integer")
    return config


@dataclass(frozen=True)
class Model:
    name: str  # of its weights, which is what `load` is given
    described_by: str  # the folder or Hugging Face name that has its settings and its tokenizer
    config_file: Path
    original: str | None = None  # the model that its weights were made from, if that is given
    length: int | None = None  # of the main text, in place of the usual
    chosen: tuple[int, ...] | None = None  # the positions in it that are judged, if not all
    kept_vocab: int | None = None  # where its weights leave out the rows that only pad it

    @classmethod
    def described(cls, name: str, weights: str | None = None) -> Self:
        """By its configuration alone. With `weights`, those take the place of its own."""
        name = located(name)
        described_by = str(described_folder(name)) if is_gguf(name) else name
        config_file = model_file(described_by, "config.json")
        _read_config(config_file)
        if weights is None:
            return cls(name, described_by, config_file)
        return cls(located(weights), described_by, config_file, original=name)

    @classmethod
    def find(cls, name: str, weights: str | None = None) -> Self:
        """Download the model if need be, and Skip if it cannot be had."""
        model = cls.described(name, weights)
        if key := next(filter(model.config.get, _OF_AN_ENCODER), None):
            why = f"{name} attends to an encoder ({key} is set), which a decoder's ids do not feed"
            raise Skip(f"{why}; `perfpar check module` judges such a model", Cause.REFERENCE)
        table = model.checkpoint.tensors.get("token_embd.weight")  # as llama.cpp cuts Gemma's
        if table and table.rows < (model.vocab or 0):
            model = replace(model, kept_vocab=table.rows)
        # Reading these now keeps a broken file from being blamed on the code under test.
        if not (model.parameters and len(model.texts[0])):
            raise Skip(f"{model.name} has no weights", Cause.MODEL_FILES)
        return model

    def __getstate__(self) -> dict[str, Any]:
        """Another process opens the files for itself."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def unconverted(self) -> "Model | None":
        """The same with the original's weights."""
        return replace(self, name=self.original, original=None) if self.original else None

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return open_checkpoint(self.name)

    @property
    def parameters(self) -> int:
        return self.checkpoint.parameters

    @property
    def is_quantised(self) -> bool:
        return self.checkpoint.is_quantised

    @property
    def folder(self) -> Path:
        return self.config_file.parent.absolute()

    @cached_property
    def config(self) -> dict[str, Any]:
        return _read_config(self.config_file)

    def _setting(self, *spellings: str) -> int | None:
        return next((int(self.config[key]) for key in spellings if self.config.get(key)), None)

    @property
    def layers(self) -> int | None:
        return self._setting("num_hidden_layers", "n_layer", "n_layers", "num_layers")

    @property
    def heads(self) -> int:
        return self._setting("num_attention_heads", "n_head", "n_heads") or 1

    @property
    def width(self) -> int:
        return self._setting("hidden_size", "n_embd", "d_model") or 1

    @property
    def mlp_width(self) -> int:
        widths = self.config.get("intermediate_size") or 4 * self.width
        return int(np.max(widths))  # some models have one for each layer

    @property
    def vocab(self) -> int | None:
        return self.kept_vocab or self._setting("vocab_size")

    @property
    def positions(self) -> int | None:
        stated = self._setting("max_position_embeddings", "n_positions", "max_seq_len")
        return lengths.most_positions(self.config, stated)

    @property
    def thresholds(self) -> list[lengths.Threshold]:
        return lengths.thresholds(self.config, self.positions)

    @property
    def context(self) -> int:
        """At most 512, and so short that the logits do not depend on how the text is fed."""
        rescalings = (each.length for each in self.thresholds if each.rescales)
        return self.length or min(CONTEXT, self.positions or CONTEXT, *rescalings)

    @cached_property
    def tokenizer(self) -> Any:
        """None for a model with no tokenizer.json."""
        try:
            path = model_file(self.described_by, "tokenizer.json")
        except Skip:
            return None
        with reading(path, Cause.MODEL_FILES):
            return open_tokenizer_json(path)

    def encode(self, text: str) -> Ids:
        """Without a tokenizer, the text's bytes serve as ids."""
        if self.tokenizer:
            ids = self.tokenizer.encode(text, add_special_tokens=False).ids
        else:
            ids = list(text.encode())
        return np.array([id % self.vocab for id in ids] if self.vocab else ids, dtype=np.int64)

    def piece(self, id: int) -> str:
        """A token as the vocabulary spells it."""
        return str(self.tokenizer.id_to_token(id)) if self.tokenizer else f"<0x{id:02X}>"

    @cached_property
    def texts(self) -> tuple[Ids, Ids]:
        """The ids of the main text, which fill the context, and those of the other one."""
        return (
            np.resize(self.encode(texts.MAIN), self.context),
            np.resize(self.encode(texts.OTHER), min(OTHER_LENGTH, self.context)),
        )

    @property
    def watched(self) -> tuple[Text, tuple[int, ...]]:
        """The start of the main text, and the tokens in whose logits suspects are looked for."""
        passing = [each.passed_at for each in self.thresholds if each.length < self.context]
        text = Text.whole(
            self.texts[0][: None if self.chosen else max([_WATCHED_POSITIONS, *passing])]
        )
        vocab = self.vocab or 1
        columns = np.linspace(0, vocab - 1, min(vocab, _WATCHED_TOKENS)).astype(int)
        return text._replace(rows=self.chosen or text.rows), tuple(columns.tolist())

    def watched_part(self, logits: Array) -> Array:
        """From the main text's first rows, and any that follow them."""
        text, columns = self.watched
        return logits[: len(text.rows), list(columns)]
