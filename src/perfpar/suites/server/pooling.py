"""From a text's hidden states to its embedding, as a sentence-transformers model declares it."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Skip, UsageError
from perfpar.originals.formats import open_checkpoint
from perfpar.originals.model import located
from perfpar.system.files import read_json, reading
from perfpar.system.hub import model_file, optional_model_file

POOLINGS: dict[str, Callable[[Array], Array]] = {
    "cls": lambda states: states[0],
    "max": lambda states: states.max(0),
    "mean": lambda states: states.mean(0),
    "last": lambda states: states[-1],
}
_MODES = {"cls_token": "cls", "max_tokens": "max", "mean_tokens": "mean", "lasttoken": "last"}
_ACTIVATIONS: dict[str, Callable[[Array], Array]] = {"Tanh": np.tanh, "Identity": np.asarray}
_MODULES = "modules.json"
_WRITERS = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
_ENCODERS = ("bert", "mpnet", "electra")


def checked_pooling(typed: str | None) -> str | None:
    if typed is not None and (typed := typed.strip().lower()) not in POOLINGS:
        raise UsageError(f"the option pooling takes one of {', '.join(POOLINGS)}; got {typed!r}")
    return typed


def embeds(name: str) -> bool:
    """Whether it is a model for embeddings, and not one that writes."""
    with suppress(Skip):
        config = read_json(model_file(located(name), "config.json"))
        writes = any(each.endswith(_WRITERS) for each in config.get("architectures") or ())
        is_encoder = any(word in str(config.get("model_type")) for word in _ENCODERS)
        return (is_encoder and not writes) or bool(model_file(located(name), _MODULES))
    return False


def unit(vector: Array) -> Array:
    return np.asarray(vector / max(float(np.linalg.norm(vector)), 1e-30))


def _mode(name: str, config: Mapping[str, Any]) -> str:
    prefix = "pooling_mode_"
    modes = [key.removeprefix(prefix) for key, on in config.items() if prefix in key and on]
    modes = [_MODES.get(mode, mode) for mode in modes or [str(config.get("pooling_mode"))]]
    if len(modes) > 1 or modes[0] not in POOLINGS:
        message = f"there is no reference: {name} pools by {' and '.join(modes)}"
        raise Skip(message, Cause.REFERENCE)
    return modes[0]


def _dense(name: str, path: str) -> Callable[[Array], Array]:
    config = read_json(model_file(name, f"{path}/config.json"))
    activation = str(config.get("activation_function", "Tanh")).rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise Skip(f"there is no reference: {name} has a {activation}", Cause.REFERENCE)
    tensors = open_checkpoint(str(model_file(name, f"{path}/model.safetensors").parent)).tensors
    weight = tensors["linear.weight"].whole()
    bias = tensors["linear.bias"].whole() if "linear.bias" in tensors else 0.0
    return lambda vector: _ACTIVATIONS[activation](weight @ vector + bias)


def _text_settings(name: str) -> tuple[int | None, bool]:
    """How many tokens the original reads, and whether it lowers their case."""
    if not (path := optional_model_file(name, "sentence_bert_config.json")):
        return None, False
    settings = read_json(path)
    with reading(path, Cause.MODEL_FILES):
        return int(settings.get("max_seq_length") or 0) or None, bool(settings.get("do_lower_case"))


@dataclass(frozen=True)
class Embedder:
    pooling: str
    layers: tuple[Callable[[Array], Array], ...] = ()  # after the pooling
    most_tokens: int | None = None  # where the original cuts a text, and a server need not
    is_lower_case: bool = False

    @classmethod
    def of(cls, name: str, pooling: str | None) -> "Embedder":
        """`pooling` takes the place of the model's own."""
        modules: list[tuple[str, str]] = []
        if path := optional_model_file(name, _MODULES):
            with reading(path, Cause.MODEL_FILES):
                listed = json.loads(path.read_bytes())
                modules = [(each["type"].rpartition(".")[2], each["path"]) for each in listed]
        elif not pooling:
            advice = f"give --option pooling= with one of {', '.join(POOLINGS)}"
            raise Skip(f"{name} has no {_MODULES} to say how it pools: {advice}", Cause.MODEL_FILES)
        layers = []
        for kind, folder in modules:
            if kind == "Pooling":
                pooling = pooling or _mode(
                    name, read_json(model_file(name, f"{folder}/config.json"))
                )
            elif kind in ("Dense", "Normalize"):
                layers.append(_dense(name, folder) if kind == "Dense" else unit)
            elif kind != "Transformer":
                raise Skip(f"there is no reference: {name} has a {kind}", Cause.REFERENCE)
        if not pooling:
            raise Skip(f"the {_MODULES} of {name} has no Pooling", Cause.MODEL_FILES)
        return cls(pooling, tuple(layers), *_text_settings(name))

    def __call__(self, states: Array) -> Array:
        vector = POOLINGS[self.pooling](states.astype(np.float64))
        for layer in self.layers:
            vector = layer(vector)
        return vector
