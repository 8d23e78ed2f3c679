"""Small Llama models with seeded weights, for tests and for machines with no network."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.system.cache import Cache

SMALL = "small"
GROWING = "small-growing"  # its residual stream outgrows float16, though no single product does
NAMES = (SMALL, GROWING)

_LAYERS, _HIDDEN, _HEADS, _KV_HEADS, _MLP, _VOCAB = 10, 128, 4, 2, 224, 272
_GROWTH_A_LAYER = 12_000.0
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": _HIDDEN,
    "intermediate_size": _MLP,
    "max_position_embeddings": 2048,
    "num_attention_heads": _HEADS,
    "num_hidden_layers": _LAYERS,
    "num_key_value_heads": _KV_HEADS,
    "rms_norm_eps": 1e-5,
    "rope_theta": 50_000.0,
    "tie_word_embeddings": False,
    "vocab_size": _VOCAB,
}


def _weights(growing: bool) -> dict[str, NDArray[Any]]:
    random = np.random.default_rng(7)

    def matrix(outputs: int, inputs: int, gain: float) -> NDArray[np.float64]:
        return random.normal(0, gain / inputs**0.5, (outputs, inputs))

    def gains() -> NDArray[np.float64]:
        return random.uniform(0.6, 1.4, _HIDDEN)

    # Quiet embeddings let the norm's epsilon matter, and sharp attention the positions.
    weights = {
        "model.embed_tokens": matrix(_VOCAB, _HIDDEN, 1.0),
        "model.norm": gains(),
        "lm_head": matrix(_VOCAB, _HIDDEN, 2.5),
    }
    kv_size = _KV_HEADS * _HIDDEN // _HEADS
    for layer in range(_LAYERS):
        parts = {
            "input_layernorm": gains(),
            "self_attn.q_proj": matrix(_HIDDEN, _HIDDEN, 1.3),
            "self_attn.k_proj": matrix(kv_size, _HIDDEN, 1.3),
            "self_attn.v_proj": matrix(kv_size, _HIDDEN, 1.0),
            "self_attn.o_proj": matrix(_HIDDEN, _HIDDEN, 0.04),
            "post_attention_layernorm": gains(),
            "mlp.gate_proj": matrix(_MLP, _HIDDEN, 1.0),
            "mlp.up_proj": matrix(_MLP, _HIDDEN, 1.0),
            "mlp.down_proj": matrix(_HIDDEN, _MLP, 0.04),
        }
        if growing:
            _feed_channel_zero(parts)
        weights |= {f"model.layers.{layer}.{name}": value for name, value in parts.items()}
    if growing:
        weights["model.embed_tokens"] *= _GROWTH_A_LAYER / 4
        weights["model.embed_tokens"][:, 0] = _GROWTH_A_LAYER
    return {f"{name}.weight": value.astype(np.float32) for name, value in weights.items()}


def _feed_channel_zero(layer: dict[str, NDArray[np.float64]]) -> None:
    """Have one MLP unit add to channel 0, as trained models do for their massive activations."""
    for name in ("self_attn.o_proj", "mlp.down_proj"):
        layer[name] *= _GROWTH_A_LAYER / 4
    layer["post_attention_layernorm"][0] = 1
    for name in ("mlp.gate_proj", "mlp.up_proj"):
        layer[name][0] = np.eye(_HIDDEN)[0]
    # The channel holds nearly all of the stream, so normed it is the root of the hidden size.
    layer["mlp.down_proj"][:, 0] = np.eye(_HIDDEN)[0] * _GROWTH_A_LAYER / _HIDDEN


def small_model(name: str = SMALL) -> Path:
    """The model's folder, in Hugging Face's layout. It has no tokenizer: ids are bytes."""
    from safetensors.numpy import save_file

    def write(folder: Path) -> None:
        folder.mkdir()
        save_file(_weights(growing=name == GROWING), folder / "model.safetensors", {"format": "pt"})
        (folder / "config.json").write_text(json.dumps(_CONFIG, indent=2))

    return Cache("models").entry(Path(__file__).read_bytes(), write, f"-{name}")
