"""A Llama checkpoint in Hugging Face's layout, as NumPy arrays for any implementation."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that most checkpoints are stored in)
import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open

from ..hub import model_file
from .quantise import Packed, quantise

EMBEDDING = "model.embed_tokens.weight"
FINAL_NORM = "model.norm.weight"
HEAD = "lm_head.weight"


@dataclass(frozen=True)
class Config:
    layers: int
    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    vocab: int
    norm_epsilon: float
    rope_theta: float
    tied_head: bool

    @classmethod
    def from_json(cls, raw: dict[str, Any]) -> Self:
        """Refuse whatever the forward pass would otherwise get silently wrong."""
        # Given both, transformers takes all from the older key, and nothing from the newer.
        rope = raw.get("rope_scaling") or raw.get("rope_parameters") or {}
        rotated = rope.get("partial_rotary_factor") or raw.get("partial_rotary_factor") or 1
        windowed = [kind for kind in raw.get("layer_types") or () if kind != "full_attention"]
        for name, value, supported in (
            ("model_type", raw.get("model_type"), "llama"),
            ("hidden_act", raw.get("hidden_act", "silu"), "silu"),
            ("attention_bias", raw.get("attention_bias", False), False),
            ("mlp_bias", raw.get("mlp_bias", False), False),
            ("rope_type", rope.get("rope_type", rope.get("type", "default")), "default"),
            ("rope_parameters", [key for key in rope if isinstance(rope[key], dict)], []),
            ("partial_rotary_factor", rotated, 1),
            ("is_causal", raw.get("is_causal", True), True),
            ("sliding_window", raw.get("sliding_window"), None),
            ("attention_chunk_size", raw.get("attention_chunk_size"), None),
            ("layer_types", windowed, []),
            ("per_layer_config", raw.get("per_layer_config") or None, None),
            ("quantization_config", raw.get("quantization_config"), None),
        ):
            if value != supported:
                raise NotImplementedError(f"the bundled Llama does not run {name} = {value!r}")
        heads = raw["num_attention_heads"]
        return cls(
            layers=raw["num_hidden_layers"],
            hidden=raw["hidden_size"],
            heads=heads,
            kv_heads=raw.get("num_key_value_heads") or heads,
            head_size=raw.get("head_dim") or raw["hidden_size"] // heads,
            vocab=raw["vocab_size"],
            norm_epsilon=raw.get("rms_norm_eps", 1e-6),
            rope_theta=rope.get("rope_theta", raw.get("rope_theta", 10_000.0)),
            tied_head=raw.get("tie_word_embeddings", False),
        )

    def rotary_tables(self, positions: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Cosines and sines as [positions, head_size / 2].

        The angles are float64: they grow with the position, and so would their rounding.
        """
        frequencies = self.rope_theta ** -(np.arange(0, self.head_size, 2) / self.head_size)
        angles = np.outer(np.arange(positions), frequencies)
        return np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    def checked_ids(self, ids: Any, position: int, cached: int) -> NDArray[np.int64]:
        """`ids` as an array, if they can follow the first `position` of `cached` tokens."""
        array = np.asarray(ids)
        if array.ndim != 1 or not array.size or array.dtype.kind not in "iu":
            raise ValueError("ids must be a non-empty sequence of integers")
        if array.min() < 0 or array.max() >= self.vocab:
            raise ValueError(f"ids must lie between 0 and {self.vocab - 1}")
        if not 0 <= position <= cached:
            raise ValueError(f"position {position} does not follow the {cached} cached tokens")
        return array.astype(np.int64)


def cache_capacity(tokens: int) -> int:
    """Room for `tokens`, in powers of two so that a growing cache is seldom copied."""
    return max(512, 1 << (tokens - 1).bit_length())


@dataclass(frozen=True)
class LayerNames:
    """What the checkpoint calls a layer's weights."""

    attention_norm: str
    qkv: tuple[str, ...]
    output: str
    mlp_norm: str
    gate: str
    up: str
    down: str

    @classmethod
    def of(cls, layer: int) -> Self:
        def named(part: str) -> str:
            return f"model.layers.{layer}.{part}.weight"

        return cls(
            named("input_layernorm"),
            tuple(named(f"self_attn.{part}_proj") for part in "qkv"),
            named("self_attn.o_proj"),
            named("post_attention_layernorm"),
            named("mlp.gate_proj"),
            named("mlp.up_proj"),
            named("mlp.down_proj"),
        )


def _weight_files(model: str) -> list[Path]:
    from huggingface_hub.errors import EntryNotFoundError

    with suppress(EntryNotFoundError):
        if (single := model_file(model, "model.safetensors")).is_file():
            return [single]
    try:
        index = json.loads(model_file(model, "model.safetensors.index.json").read_bytes())
    except (EntryNotFoundError, FileNotFoundError) as error:
        raise NotImplementedError("the bundled Llama reads only safetensors weights") from error
    return [model_file(model, name) for name in sorted(set(index["weight_map"].values()))]


class LlamaCheckpoint:
    """Reads one tensor at a time, so that no second copy of the model is ever held."""

    def __init__(self, model: str) -> None:
        self.config = Config.from_json(json.loads(model_file(model, "config.json").read_bytes()))
        self.files = _weight_files(model)
        self._file_of: dict[str, Path] = {}
        for path in self.files:
            with safe_open(path, "numpy") as file:
                self._file_of |= dict.fromkeys(file.keys(), path)

    @property
    def head_is_embedding(self) -> bool:
        return self.config.tied_head and HEAD not in self._file_of

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name == HEAD and self.head_is_embedding:
            name = EMBEDDING
        with safe_open(self._file_of[name], "numpy") as file:
            return np.asarray(file.get_tensor(name))

    def packed(self, *names: str) -> Packed:
        """These matrices in 4 bits, as one with the outputs of all."""
        return quantise(np.concatenate([self[name] for name in names]))

    def dequantised(self) -> Iterator[tuple[str, NDArray[np.float32]]]:
        """What 4 bits make of every weight that activations are multiplied by."""
        layers = map(LayerNames.of, range(self.config.layers))
        names = [*(n for x in layers for n in (*x.qkv, x.output, x.gate, x.up, x.down)), HEAD]
        return ((name, self.packed(name).dequantised()) for name in names)
