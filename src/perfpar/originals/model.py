"""A model as the judge sees it: its files, its size and its token ids."""

import json
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from perfpar.errors import Cause, Skip
from perfpar.originals import lengths, small, texts
from perfpar.originals.tokenizer import open_tokenizer_json
from perfpar.system.files import reading
from perfpar.system.hub import model_file

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 512
OTHER_LENGTH = 64
_OF_AN_ENCODER = ("is_encoder_decoder", "add_cross_attention", "encoder_layers", "decoder_layers")

Ids = NDArray[np.int64]


def _read_json(path: Path) -> dict[str, Any]:
    with reading(path, Cause.MODEL_FILES):
        return dict(json.loads(path.read_bytes()))


def _weight_files(name: str) -> tuple[Path, ...]:
    """The first layout that is there, in the order in which transformers prefers them."""
    refusals = []
    for single in ("model.safetensors", "pytorch_model.bin"):
        for filename in (single, f"{single}.index.json"):
            try:
                path = model_file(name, filename)
            except Skip as refusal:
                refusals.append(refusal)
                continue
            shards = _read_json(path).get("weight_map", {}) if path.suffix == ".json" else {}
            return (path, *(model_file(name, shard) for shard in sorted(set(shards.values()))))
    raise refusals[0]


@dataclass(frozen=True)
class Model:
    name: str  # what `load` is given
    config_file: Path
    weight_files: tuple[Path, ...]
    length: int | None = None  # of the main text, in place of the usual
    chosen: tuple[int, ...] | None = None  # the positions in it that are judged, if not all

    @classmethod
    def described(cls, name: str) -> Self:
        """By its configuration alone, with no weights."""
        if name.startswith("~/"):  # bash leaves it as it is in --model=~/folder
            name = str(Path(name).expanduser())
        if name in small.NAMES and not Path(name).exists():
            name = str(small.small_model(name))
        return cls(name, model_file(name, "config.json"), ())

    @classmethod
    def find(cls, name: str) -> Self:
        """Download the model if need be, and Skip if it cannot be had."""
        model = cls.described(name)
        if key := next(filter(model.config.get, _OF_AN_ENCODER), None):
            why = f"{name} attends to an encoder ({key} is set), which a decoder's ids do not feed"
            raise Skip(f"{why}; `perfpar check module` judges such a model", Cause.REFERENCE)
        model = replace(model, weight_files=_weight_files(model.name))
        # Reading these now keeps a broken file from being blamed on the code under test.
        if not (model.parameters and len(model.texts[0])):
            raise Skip(f"{name} has no weights", Cause.MODEL_FILES)
        return model

    @property
    def folder(self) -> Path:
        return self.config_file.parent.absolute()

    @cached_property
    def config(self) -> dict[str, Any]:
        whole = _read_json(self.config_file)
        return {**whole, **(whole.get("text_config") or {})}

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
    def vocab(self) -> int | None:
        return self._setting("vocab_size")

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
    def parameters(self) -> int:
        from safetensors import safe_open

        count = 0
        for path in self.weight_files:
            if path.suffix == ".bin":  # opening a pickle could run code, so assume 16-bit weights
                count += path.stat().st_size // 2
            elif path.suffix == ".safetensors":
                with reading(path, Cause.MODEL_FILES), safe_open(path, "numpy") as file:
                    shapes = (file.get_slice(key).get_shape() for key in file.keys())  # noqa: SIM118
                    count += sum(int(np.prod(shape)) for shape in shapes)
        return count

    @cached_property
    def tokenizer(self) -> Any:
        """None for a model with no tokenizer.json."""
        try:
            path = model_file(self.name, "tokenizer.json")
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
