"""What mlx-lm computes from a model that it has converted, transformers computes from it too."""

import json

import numpy as np
import pytest
import safetensors.torch
import tokenizers
import torch
import transformers

from perfpar.errors import Skip
from perfpar.originals.formats.folders import open_folder
from tests.originals.formats.checkpoints import save

TOKENS = [[3, 17, 5, 60, 22, 9, 41]]
SMALL = {
    **{"vocab_size": 64, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2},
    **{"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 32, "rope_theta": 1e4},
    **{"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2},
}
EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
SHARED = EXPERTS | {"shared_expert_intermediate_size": 32}
ROUTED = {
    **{"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2, "n_group": 1},
    **{"moe_intermediate_size": 32, "first_k_dense_replace": 1, "topk_group": 1},
}
LATENT = ROUTED | {"kv_lora_rank": 32, "q_lora_rank": 32, "qk_rope_head_dim": 32}
LATENT |= {"qk_nope_head_dim": 32, "v_head_dim": 64}
HYBRID = {
    **{"linear_num_key_heads": 1, "linear_num_value_heads": 2, "full_attention_interval": 2},
    **{"linear_key_head_dim": 32, "linear_value_head_dim": 32, "partial_rotary_factor": 0.25},
}
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": 4096}
SEEING = {"rope_scaling": {"rope_type": "default", "mrope_section": [4, 6, 6]}}
PER_LAYER = {
    **{"vocab_size_per_layer_input": 64, "hidden_size_per_layer_input": 32},
    **{"layer_types": ["sliding_attention", "full_attention"], "num_kv_shared_layers": 0},
}
MODELS = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},
    "qwen3": {},
    "phi3": {},
    "gemma2": {},
    "gemma3_text": {"sliding_window_pattern": 2},
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": EXPERTS,
    "qwen3_next": SHARED | HYBRID,
    "qwen3_5_text": HYBRID,
    "qwen3_5_moe_text": SHARED | HYBRID,
    "deepseek_v2": LATENT | {"rope_scaling": YARN | {"mscale": 1.0, "mscale_all_dim": 1.0}},
    "deepseek_v3": LATENT,
    "mamba": {"intermediate_size": 128, "time_step_rank": 32},
    "gpt2": {"n_ctx": 1024},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 2, "rope_scaling": YARN},
    **{kind: {} for kind in ("mistral", "ministral3", "smollm3", "cohere", "olmo2")},
    # mlx-lm has the exact GELU here, whatever the settings say.
    **{kind: {"hidden_act": "gelu_python"} for kind in ("gemma", "starcoder2")},
    **{kind: {"partial_rotary_factor": 0.5} for kind in ("phi", "glm4")},
    "cohere2": {"sliding_window_pattern": 2},
    "olmo3": {"layer_types": ["sliding_attention", "full_attention"], "rope_theta": 5e5},
    "granite": {"intermediate_size": 128},
    "qwen2_moe": SHARED,
    "olmoe": EXPERTS,
    "glm4_moe": ROUTED | {"rope_scaling": None, "partial_rotary_factor": 0.5},
    "mamba2": {
        **{"num_heads": 4, "n_groups": 1, "state_size": 32, "intermediate_size": 128},
        **{"chunk_size": 8, "time_step_limit": [0.0, 1e9]},
    },
    "lfm2": {
        **{"full_attn_idxs": [1], "block_dim": 64, "block_ff_dim": 96},
        "block_auto_adjust_ff_dim": False,
    },
    "gemma4_text": PER_LAYER
    | {
        **{"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2},
        **{"moe_intermediate_size": 32, "global_head_dim": 32},
    },
    "gemma3n_text": PER_LAYER
    | {
        **{"laurel_rank": 32, "activation_sparsity_pattern": [0.0, 0.0]},
        **{"rope_local_base_freq": 1e4},
    },
    "qwen3_5": HYBRID,
    **dict.fromkeys(("qwen2_vl", "qwen2_5_vl", "qwen3_vl"), SEEING),
    "qwen3_vl_moe": SEEING | EXPERTS | {"norm_topk_prob": True},
    "mistral3": {},
    "gemma3": {"sliding_window_pattern": 2},
}
FUSED = ("qwen3_5_moe_text", "qwen3_vl_moe")
WRAPPED = {"mistral3": "mistral", "gemma3": "gemma3_text"}
WRAPPED |= {kind: f"{kind}_text" for kind in MODELS if "_vl" in kind or kind == "qwen3_5"}


def original(kind, folder):
    """Saved with the settings in the older spelling too, which mlx-lm reads."""
    settings, maker = SMALL | MODELS[kind], transformers.AutoModelForCausalLM
    if kind in WRAPPED:
        vision = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
        vision |= {"embed_dim": 32, "out_hidden_size": 64, "deepstack_visual_indexes": []}
        settings = {
            "text_config": settings | {"model_type": WRAPPED[kind]},
            "vision_config": vision | {"num_attention_heads": 2, "num_heads": 2, "depth": 1},
            "tie_word_embeddings": kind == "gemma3",
            "vocab_size": SMALL["vocab_size"],
        }
        maker = transformers.AutoModelForImageTextToText
    torch.manual_seed(0)
    network = maker.from_config(
        transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(settings)))
    )
    for weight in network.parameters():  # no norm or bias keeps a value that hides a mistake
        weight.data += torch.randn_like(weight) / 10
    # As each was released, since mlx-lm takes nothing else.
    saved = network.base_model if kind == "gpt2" else network
    saved.save_pretrained(folder, save_original_format=kind not in FUSED)
    config = settings | json.loads((folder / "config.json").read_text())
    if kind in WRAPPED:
        config["text_config"] = settings["text_config"] | config["text_config"]
        config["text_config"]["tie_word_embeddings"] = settings["tie_word_embeddings"]
    if kind.startswith("qwen3_5"):
        config["model_type"] = kind.removesuffix("_text")
    if kind == "gemma3n_text":  # whose towers would need timm
        config = {"model_type": "gemma3n", "text_config": config}
        change(folder, lambda x: {k.replace("model.", "model.language_model."): x[k] for k in x})
    if kind == "qwen3_vl_moe":
        change(folder, lambda x: {k: x[k].mT.contiguous() if ".experts." in k else x[k] for k in x})
    if kind == "gpt_oss":
        config["quantization_config"] = {"quant_method": "mxfp4"}
        change(folder, with_packed_experts)
    (folder / "config.json").write_text(json.dumps(config))
    words = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0}, []))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return network


def change(folder, function):
    path = folder / "model.safetensors"
    path.write_bytes(safetensors.torch.save(function(safetensors.torch.load(path.read_bytes()))))


def with_packed_experts(tensors):
    for name in [name for name in tensors if name.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(name).shape
        shape = (experts, outputs, inputs // 32)
        tensors[f"{name}_blocks"] = torch.randint(256, (*shape, 16), dtype=torch.uint8)
        tensors[f"{name}_scales"] = torch.randint(120, 123, shape, dtype=torch.uint8)
    return tensors


def logits_from(folder, network):
    checkpoint = open_folder(str(folder))
    wanted = {name: tuple(x.shape) for name, x in network.state_dict().items()}
    config = network.config.get_text_config().to_dict()
    tensors = checkpoint.renaming(checkpoint.tensors, config, wanted)
    weights = {name: torch.tensor(tensor.whole()) for name, tensor in tensors.items()}
    loaded, loading = type(network).from_pretrained(
        None,
        config=network.config,
        state_dict=weights,
        attn_implementation="eager",
        output_loading_info=True,
    )
    assert not loading["unexpected_keys"]
    assert not [x for x in loading["missing_keys"] if "vis" not in x and "modal" not in x]
    return loaded(torch.tensor(TOKENS), use_cache=False).logits.detach().numpy()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "is_quantised"), [*((kind, True) for kind in MODELS), ("qwen3_next", False)]
)
def test_transformers_gives_the_logits_of_mlx_lm(tmp_path, kind, is_quantised):
    mx = pytest.importorskip("mlx.core")
    mlx_lm = pytest.importorskip("mlx_lm")
    mx.disable_compile()  # which on a CPU starts a C++ compiler
    source, converted = tmp_path / "source", tmp_path / "converted"
    network = original(kind, source)
    mlx_lm.convert(str(source), str(converted), quantize=is_quantised, q_group_size=32)
    model, _ = mlx_lm.utils.load_model(converted)
    expected = np.array(model(mx.array(TOKENS)))
    assert open_folder(str(converted)).is_quantised == is_quantised
    np.testing.assert_allclose(logits_from(converted, network), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("recurrent_gemma", "MLX's layout of a recurrent_gemma model is not read"),
        ("qwen3_moe", "it lacks 'layers.0.mlp.switch_mlp.up_proj.weight'"),
    ],
)
def test_a_layout_that_is_unknown_or_incomplete_is_refused(tmp_path, kind, message):
    tensors = {"model.layers.0.mlp.switch_mlp.gate_proj.weight": np.ones((2, 2, 2), np.float16)}
    checkpoint = open_folder(save(tmp_path, tensors, {}, saved_by="mlx"))
    with pytest.raises(Skip, match=message):
        checkpoint.renaming(checkpoint.tensors, {"model_type": kind}, {})
