"""Tiny seeded models of `transformers`, saved as folders."""

import torch
import transformers

TEXT = {
    "vocab_size": 260,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": 80,
    "tie_word_embeddings": False,
    "pad_token_id": None,
}
ROPE = {"rope_parameters": {"rope_type": "default", "rope_theta": 10_000.0}}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
TOWER = {"hidden_size": 16, "intermediate_size": 16}
SECTIONS = {"rope_parameters": ROPE["rope_parameters"] | {"mrope_section": [3, 3, 2]}}

SETTINGS = {
    "llama": TEXT | ROPE | {"tie_word_embeddings": True},
    "mistral": TEXT | ROPE | {"sliding_window": 24},
    "gemma2": TEXT
    | ROPE
    | {
        "sliding_window": 24,
        "query_pre_attn_scalar": 12,
        "attn_logit_softcapping": 5.0,
        "final_logit_softcapping": 8.0,
    },
    "qwen3_moe": TEXT | ROPE | EXPERTS | {"norm_topk_prob": True},
    "gpt2": {"vocab_size": 260, "n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 160},
    "mamba": {"vocab_size": 260, "hidden_size": 32, "num_hidden_layers": 2, "state_size": 4},
    "gpt_oss": TEXT | ROPE | {"num_local_experts": 4, "num_experts_per_tok": 2},
    "qwen3_next": TEXT
    | EXPERTS
    | {
        "layer_types": ["linear_attention", "full_attention"],
        "shared_expert_intermediate_size": 16,
        **dict.fromkeys(["linear_key_head_dim", "linear_value_head_dim"], 8),
        **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads"], 2),
    },
    "deepseek_v3": TEXT
    | {
        "num_key_value_heads": 4,
        "first_k_dense_replace": 1,
        "n_routed_experts": 4,
        **dict.fromkeys(["n_group", "topk_group"], 1),
        "num_experts_per_tok": 2,
        **dict.fromkeys(["moe_intermediate_size", "q_lora_rank", "kv_lora_rank"], 16),
        **dict.fromkeys(["head_dim", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 8),
    },
    "gemma3n_text": TEXT
    | {
        "vocab_size_per_layer_input": 260,
        "hidden_size_per_layer_input": 8,
        "laurel_rank": 4,
        "num_kv_shared_layers": 0,
        "layer_types": ["sliding_attention", "full_attention"],
        "activation_sparsity_pattern": [0.9, 0.0],
    },
    "mistral3": {
        "text_config": TEXT | {"model_type": "mistral"},
        "vision_config": TOWER | {"num_hidden_layers": 1, "num_attention_heads": 2},
        "tie_word_embeddings": False,
    },
    "qwen3_vl": {
        "text_config": TEXT | SECTIONS,
        "vision_config": TOWER
        | {"depth": 1, "num_heads": 2, "out_hidden_size": 32, "deepstack_visual_indexes": []},
    },
}


def _kind(config):
    is_wrapper = config.get_text_config() is not config
    return getattr(transformers, f"AutoModelFor{'ImageTextToText' if is_wrapper else 'CausalLM'}")


def write_model(folder, architecture, seed=0, **settings):
    config = transformers.AutoConfig.for_model(architecture, **SETTINGS[architecture] | settings)
    torch.manual_seed(seed)
    network = _kind(config).from_config(config)
    for name, weight in network.named_parameters():
        if weight.ndim > 1 and "A_log" not in name:
            weight.data.normal_(0, 1.3 * weight.shape[-1] ** -0.5)
        else:
            weight.data += 0.2 * torch.randn_like(weight)
    transformers.logging.disable_progress_bar()
    network.save_pretrained(folder)
    return str(folder)


def in_memory(folder, dtype="float32", attention="eager", **changes):
    """As `transformers` itself loads it."""
    config = transformers.AutoConfig.from_pretrained(folder, **changes)
    settings = {"attn_implementation": attention, "experts_implementation": "eager"}
    network = _kind(config).from_pretrained(folder, config=config, dtype=dtype, **settings)
    return network.requires_grad_(False).eval()
