"""A config.json that computes what llama.cpp does with a file's settings, defaults included."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals.formats.stored import Tensors

Config = dict[str, Any]

# They follow from the tensors, or llama.cpp heeds them only where the functions below read them.
_HARMLESS = {
    *("vocab_size", "feed_forward_length", "pooling_type", "n_deepstack_layers"),
    *("attention.key_length", "attention.value_length", "attention.sliding_window"),
    *("attention.head_count", "attention.head_count_kv", "attention.layer_norm_epsilon"),
    *("expert_count", "expert_used_count", "expert_feed_forward_length", "expert_gating_func"),
    "expert_group_used_count",
    *("expert_shared_feed_forward_length", "rope.freq_base_swa", "rope.scaling.finetuned"),
    *("rope.scaling.yarn_beta_fast", "rope.scaling.yarn_beta_slow"),
    *("rope.scaling.yarn_ext_factor", "rope.scaling.yarn_attn_factor"),
}


class Underivable(Exception):
    """No config.json is known to compute what llama.cpp would. The message says for what."""


class Settings:
    """A file's keys. One that is never read might change the arithmetic, so reading is recorded."""

    def __init__(self, keys: Mapping[str, Any], tensors: Tensors) -> None:
        self.keys, self.tensors, self.unread = keys, tensors, set(keys) - _HARMLESS

    def __getitem__(self, key: str) -> Any:
        if (value := self.get(key)) is None:
            raise Underivable(f"it lacks {key}")
        return value

    def get(self, key: str, default: Any = None) -> Any:
        self.unread.discard(key)
        if isinstance(value := self.keys.get(key, default), list):  # one for each layer
            if len(set(value)) != 1:
                raise Underivable(f"its {key} differs between layers")
            return value[0]
        return value

    def demand(self, key: str, value: Any) -> None:
        if self.get(key, value) != value:
            raise Underivable(f"its {key} is {self.keys[key]}, not {value}")

    def has(self, ending: str) -> bool:
        return any(name.endswith(ending) for name in self.tensors)

    @property
    def layers(self) -> int:
        if (count := self["block_count"]) > len(self.tensors):
            raise Underivable(f"it has too few tensors for {count:,} layers")
        return int(count - self.get("nextn_predict_layers", 0))

    @property
    def head_size(self) -> int:
        usual = self["embedding_length"] // self["attention.head_count"]
        return int(self.get("attention.key_length", usual))


def _llama3_rope(divisors: Array, base: float) -> Config | None:
    """The parameters of Meta's scaling, if they give these divisors of the frequencies."""
    factor, low, high, context = float(divisors[-1]), 1.0, 4.0, 8192
    turns = context / (2 * np.pi) / base ** (np.arange(len(divisors)) / len(divisors))
    kept = np.clip((turns - low) / (high - low), 0, 1)
    # The converter works them out in float32.
    if factor <= 1 or not np.allclose(divisors * (kept + (1 - kept) / factor), 1, 0, 1e-5):
        return None
    scaling = {"factor": factor, "low_freq_factor": low, "high_freq_factor": high}
    return {"rope_type": "llama3", "original_max_position_embeddings": context, **scaling}


def _rope(s: Settings, size: int) -> Config:
    """`size` is that of a head, of which a part may be rotated."""
    base, gain = s.get("rope.freq_base", 1e4), s.get("rope.scaling.attn_factor", 1.0)
    kind = s.get("rope.scaling.type", "linear")
    factor = s.get("rope.scaling.factor", s.get("rope.scale_linear")) or 1.0
    context = s.get("rope.scaling.original_context_length", s["context_length"])
    is_scaled = kind != "none" and factor != 1
    rope: Config = {"rope_type": "default", "rope_theta": base}
    if (rotated := s.get("rope.dimension_count", size)) != size:
        rope["partial_rotary_factor"] = rotated / size
    names = {
        f"{span}_factor": name
        for span in ("short", "long")
        for name in (f"rope_factors_{span}.weight", "rope_freqs.weight")
        if name in s.tensors
    }
    if names and not is_scaled:
        divisors = {span: s.tensors[name].whole() for span, name in names.items()}
        is_fixed = "rope_freqs.weight" in s.tensors and gain == 1
        if is_fixed and (llama3 := _llama3_rope(divisors["long_factor"], base)):
            return rope | llama3
        return rope | {
            "rope_type": "longrope",  # which divides each frequency by any number
            "attention_factor": gain,
            "factor": s["context_length"] / context,
            "original_max_position_embeddings": context,
            **{span: values.tolist() for span, values in divisors.items()},
        }
    if names or gain != 1 or (is_scaled and kind not in ("linear", "yarn")):
        raise Underivable(f"its rope is scaled in a way that transformers lacks ({kind})")
    if is_scaled:
        rope |= {"rope_type": kind, "factor": factor}
    if is_scaled and kind == "yarn":
        rope["original_max_position_embeddings"] = context
    return rope


def _layer_types(s: Settings, period: int, other: str = "sliding_attention") -> list[str]:
    """The last layer of each period attends to everything."""
    return [other if (n + 1) % period else "full_attention" for n in range(s.layers)]


def _windows(s: Settings, period: int, window: int = 0) -> Config:
    window = s.get("attention.sliding_window", window)
    if isinstance(s.keys.get(key := "attention.sliding_window_pattern"), list):
        s.unread.discard(key)  # llama.cpp takes only a period for these architectures
    else:
        period = s.get(key, period)
    types = _layer_types(s, period if window else 1)
    return {"sliding_window": window or s["context_length"], "layer_types": types}


def _experts(s: Settings, count: str = "num_local_experts") -> Config:
    if s.get("expert_group_count", 1) > 1:
        raise Underivable("its experts are chosen in groups")
    return {"num_experts_per_tok": s["expert_used_count"], count: s["expert_count"]}


def _width(s: Settings, name: str) -> int:
    """The length of a row in the tensors whose names end so."""
    return next((x.shape[-1] for key, x in s.tensors.items() if key.endswith(name)), 0)


def partly_rotated(s: Settings) -> Config:
    s.demand("attention.causal", True)
    s.demand("attention.value_length", s.head_size)
    return _decoder(s) | {"head_dim": s.head_size, "rope_parameters": _rope(s, s.head_size)}


def _decoder(s: Settings) -> Config:
    return {
        "hidden_size": s["embedding_length"],
        "intermediate_size": _width(s, "ffn_down.weight") or _width(s, "ffn_down_exps.weight"),
        "num_hidden_layers": s.layers,
        "num_attention_heads": s["attention.head_count"],
        "num_key_value_heads": s.get("attention.head_count_kv", s["attention.head_count"]),
        "max_position_embeddings": s["context_length"],
        "rms_norm_eps": s["attention.layer_norm_rms_epsilon"],
        "attention_bias": s.has("attn_q.bias"),
    }


def plain(s: Settings) -> Config:
    s.demand("rope.dimension_count", s.head_size)
    return partly_rotated(s)


def llama(s: Settings) -> Config:
    """Mistral's too: llama.cpp gives it no window."""
    if s.get("expert_count"):
        return plain(s) | _experts(s) | {"model_type": "mixtral", "sliding_window": None}
    return plain(s) | {"mlp_bias": s.has("ffn_up.bias")}


def qwen(s: Settings) -> Config:
    s.unread.discard("rope.dimension_sections")  # text has one position on all their axes
    return plain(s) | _qwen_experts(s)


def _qwen_experts(s: Settings) -> Config:
    if not s.get("expert_count"):
        return {}
    sizes = {"moe_intermediate_size": _width(s, "ffn_down_exps.weight")}
    if shared := _width(s, "ffn_down_shexp.weight"):
        sizes["shared_expert_intermediate_size"] = shared
    return _experts(s, "num_experts") | sizes | {"norm_topk_prob": True}


def qwen2moe(s: Settings) -> Config:
    return qwen(s) | {"norm_topk_prob": False, "qkv_bias": s.has("attn_q.bias")}


def delta_net(s: Settings) -> Config:
    s.unread.discard("rope.dimension_sections")
    config = partly_rotated(s) | _qwen_experts(s)
    config["rope_parameters"].setdefault("partial_rotary_factor", 1.0)
    return config | {
        "layer_types": _layer_types(s, s.get("full_attention_interval", 4), "linear_attention"),
        "linear_conv_kernel_dim": s["ssm.conv_kernel"],
        "linear_key_head_dim": s["ssm.state_size"],
        "linear_num_key_heads": s["ssm.group_count"],
        "linear_num_value_heads": s["ssm.time_step_rank"],
        "linear_value_head_dim": s["ssm.inner_size"] // s["ssm.time_step_rank"],
    }


def _gemma(s: Settings, layers_at_27b: int) -> Config:
    """No key says how queries are scaled. The 27B differs, and llama.cpp knows it by its depth."""
    usual = s["embedding_length"] // s["attention.head_count"]
    return plain(s) | {"query_pre_attn_scalar": usual if s.layers == layers_at_27b else s.head_size}


def gemma2(s: Settings) -> Config:
    s.demand("rope.freq_base_swa", s.get("rope.freq_base", 1e4))
    caps = {
        "attn_logit_softcapping": s.get("attn_logit_softcapping", 50.0),
        "final_logit_softcapping": s.get("final_logit_softcapping", 30.0),
    }
    return _gemma(s, 46) | _windows(s, 2, 4096) | caps


def gemma3(s: Settings) -> Config:
    config = _gemma(s, 62) | _windows(s, 6)
    local = {"rope_type": "default", "rope_theta": s.get("rope.freq_base_swa", 1e4)}
    return config | {
        "rope_parameters": {
            "full_attention": config["rope_parameters"],
            "sliding_attention": local,
        },
        "final_logit_softcapping": s.get("final_logit_softcapping") or None,
    }


def gemma3n(s: Settings) -> Config:
    """llama.cpp has its own numbers for much of this, whatever the file says."""
    s.unread -= {"activation_sparsity_scale", "attention.shared_kv_layers"}
    s.demand("altup.active_idx", 0)
    s.demand("altup.num_inputs", 4)
    s.demand("embedding_length_per_layer_input", 256)
    return (gemma3(s) | _windows(s, 5)) | {
        "vocab_size_per_layer_input": s.tensors["per_layer_token_embd.weight"].shape[0],
        "num_kv_shared_layers": max(0, s.layers - 20),
        "activation_sparsity_pattern": [0.95 if n < 10 else 0.0 for n in range(s.layers)],
        "final_logit_softcapping": 30.0,
    }


def phi3(s: Settings) -> Config:
    """llama.cpp ignores its window."""
    context = s.get("rope.scaling.original_context_length", s["context_length"])
    return partly_rotated(s) | {"original_max_position_embeddings": context}


def glm4(s: Settings) -> Config:
    config = partly_rotated(s)
    config["rope_parameters"].setdefault("partial_rotary_factor", 1.0)
    return config


def gpt_oss(s: Settings) -> Config:
    s.demand("rope.freq_base_swa", s.get("rope.freq_base", 1e4))
    return plain(s) | _experts(s) | _windows(s, 2)


def mistral3(s: Settings) -> Config:
    s.demand("expert_count", 0)
    config: Config = plain(s) | {"sliding_window": None}
    rope = config["rope_parameters"]
    log_multiplier = s.get("rope.scaling.yarn_log_multiplier")
    if rope["rope_type"] == "yarn":
        rope["beta_fast"] = s.get("rope.scaling.yarn_beta_fast", 32.0)
        rope["beta_slow"] = s.get("rope.scaling.yarn_beta_slow", 1.0)
        rope |= {"mscale": 1.0, "mscale_all_dim": log_multiplier} if log_multiplier else {}
    if not (beta := s.get("attention.temperature_scale")):
        return config | {"model_type": "mistral"}
    rope["llama_4_scaling_beta"] = beta
    context = s.get("rope.scaling.original_context_length", s["context_length"])
    rope.setdefault("original_max_position_embeddings", context)
    return config


def granite(s: Settings) -> Config:
    s.demand("expert_count", 0)
    s.demand("rope.scaling.finetuned", True)  # here it says whether there is a rope at all
    s.unread -= {key for key in s.keys if key.startswith("ssm.")}  # Granite 4 without such layers
    return llama(s) | {
        "logits_scaling": s["logit_scale"],
        "embedding_multiplier": s.get("embedding_scale") or 1.0,
        "residual_multiplier": s.get("residual_scale") or 1.0,
        "attention_multiplier": s.get("attention.scale") or s.head_size**-0.5,
    }


def olmo2(s: Settings) -> Config:
    s.demand("attention.sliding_window", 0)  # OLMo 3 has one, and two ropes
    return plain(s)


def deepseek2(s: Settings) -> Config:
    s.demand("attention.layer_norm_rms_epsilon", 1e-6)  # transformers' latent norms take no other
    rotated, heads = s["rope.dimension_count"], s["attention.head_count"]
    rope = _rope(s, rotated)
    if rope["rope_type"] == "yarn":
        scale = round(10 * s["rope.scaling.yarn_log_multiplier"], 7)
        rope |= {"mscale": scale, "mscale_all_dim": scale}
    # With a softmax, llama.cpp and transformers choose among groups in different ways.
    if not (is_sigmoid := s.get("expert_gating_func") == 2):
        s.demand("expert_group_count", 1)
        s.demand("expert_weights_norm", False)
    return _decoder(s) | {
        "model_type": "deepseek_v3" if is_sigmoid else "deepseek_v2",
        "num_key_value_heads": heads,
        "rope_parameters": rope,
        "q_lora_rank": s.get("attention.q_lora_rank") or None,
        "kv_lora_rank": s["attention.kv_lora_rank"],
        "qk_rope_head_dim": rotated,
        "qk_nope_head_dim": s.get("attention.key_length_mla", s.head_size) - rotated,
        "v_head_dim": s.get("attention.value_length_mla") or s["attention.value_length"],
        "first_k_dense_replace": s.get("leading_dense_block_count", 0),
        "moe_intermediate_size": s["expert_feed_forward_length"],
        "n_routed_experts": s["expert_count"],
        "n_shared_experts": s["expert_shared_count"],
        "num_experts_per_tok": s["expert_used_count"],
        "n_group": s.get("expert_group_count") or 1,
        "topk_group": s.get("expert_group_used_count") or 1,
        "norm_topk_prob": s.get("expert_weights_norm", False),
        "routed_scaling_factor": s.get("expert_weights_scale") or 1.0,
    }


def gpt2(s: Settings) -> Config:
    return {
        "n_positions": s["context_length"],
        "n_embd": s["embedding_length"],
        "n_inner": s["feed_forward_length"],
        "n_layer": s.layers,
        "n_head": s["attention.head_count"],
        "layer_norm_epsilon": s["attention.layer_norm_epsilon"],
    }


def mamba(s: Settings) -> Config:
    s.demand("ssm.dt_b_c_rms", False)  # Falcon Mamba's further norms
    s.demand("ssm.inner_size", 2 * s["embedding_length"])
    s.unread.discard("context_length")
    return {
        "hidden_size": s["embedding_length"],
        "num_hidden_layers": s.layers,
        "state_size": s["ssm.state_size"],
        "conv_kernel": s["ssm.conv_kernel"],
        "time_step_rank": s["ssm.time_step_rank"],
        "layer_norm_epsilon": s["attention.layer_norm_rms_epsilon"],
    }
