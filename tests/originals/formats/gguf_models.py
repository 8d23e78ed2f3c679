"""Tiny seeded models in GGUF's own names and layouts, as llama.cpp demands them."""

from dataclasses import dataclass, field, replace

import numpy as np

from tests.originals.formats.gguf_files import write_gguf

VOCAB, WIDTH, HEADS, KV_HEADS, HEAD, INNER, EXPERTS, EXPERT = 96, 32, 4, 2, 16, 40, 4, 24

KEYS = {
    "context_length": 4096,
    "embedding_length": WIDTH,
    "feed_forward_length": INNER,
    "attention.head_count": HEADS,
    "attention.head_count_kv": KV_HEADS,
    "attention.key_length": HEAD,
    "attention.value_length": HEAD,
    "attention.layer_norm_rms_epsilon": 0.03,  # large enough to show
    "rope.freq_base": 300.0,
}


def matrices(has_bias=False, **shapes):
    biases = {f"{name}.bias": shape[:-1] for name, shape in shapes.items() if has_bias}
    return {f"{name}.weight": shape for name, shape in shapes.items()} | biases


def norms(*names, size=WIDTH):
    return {f"{name}_norm.weight": (size,) for name in names}


def attention(head=HEAD, has_bias=False):
    q, kv = (HEADS * head, WIDTH), (KV_HEADS * head, WIDTH)
    return matrices(has_bias, attn_q=q, attn_k=kv, attn_v=kv) | matrices(attn_output=q[::-1])


def mlp(suffix="", *experts, inner=INNER, has_bias=False):
    shapes = {"gate": (inner, WIDTH), "up": (inner, WIDTH), "down": (WIDTH, inner)}
    return matrices(has_bias, **{f"ffn_{x}{suffix}": (*experts, *y) for x, y in shapes.items()})


def experts(has_bias=False, inner=EXPERT):
    router = matrices(has_bias, ffn_gate_inp=(EXPERTS, WIDTH))
    return router | mlp("_exps", EXPERTS, inner=inner, has_bias=has_bias)


def yarn(factor=8.0):
    scaling = {"type": "yarn", "factor": factor, "original_context_length": 64}
    return {f"rope.scaling.{key}": value for key, value in scaling.items()}


def llama3_divisors(base, factor):
    wavelengths = 2 * np.pi * base ** (np.arange(0, HEAD, 2) / HEAD)
    frequencies = np.interp(8192 / wavelengths, [1, 4], [1 / factor, 1])
    return np.float32(1 / frequencies)


@dataclass(frozen=True)
class Model:
    architecture: str
    layers: list[dict]
    keys: dict = field(default_factory=dict)
    others: dict = field(default_factory=lambda: matrices(output=(VOCAB, WIDTH)))
    is_gelu: bool = False

    def but(self, keys=(), others=(), **changes):
        changes |= {"keys": self.keys | dict(keys), "others": self.others | dict(others)}
        return replace(self, **changes)

    def tensors(self):
        shapes = matrices(token_embd=(VOCAB, WIDTH)) | norms("output") | self.others
        for n, layer in enumerate(self.layers):
            shapes |= {f"blk.{n}.{name}": shape for name, shape in layer.items()}
        random, tensors = np.random.default_rng(0), {}
        for name, shape in shapes.items():
            if isinstance(shape, np.ndarray):
                values = shape
            elif name.endswith(("norm.weight", "ssm_a")):
                values = random.uniform(0.5, 1.5, shape) * (-1 if name.endswith("_a") else 1)
            else:
                values = random.normal(0, shape[-1] ** -0.5, shape)
            tensors[name] = np.float32(values)
        return tensors

    def write(self, path, metadata=()):
        keys = KEYS | {"block_count": len(self.layers), "vocab_size": VOCAB} | self.keys
        metadata = {"tokenizer.ggml.model": "none"} | dict(metadata)
        return write_gguf(path, self.architecture, keys, self.tensors(), metadata)


NORMS, POST_NORMS = norms("attn", "ffn"), norms("post_attention", "post_ffw")
QK_NORMS = norms("attn_q", "attn_k", size=HEAD)
DENSE = NORMS | attention() | mlp()
SPARSE = {"expert_count": EXPERTS, "expert_used_count": 2, "expert_feed_forward_length": EXPERT}
SHARED = mlp("_shexp", inner=20) | {"ffn_gate_inp_shexp.weight": (WIDTH,)}
SHARING = SPARSE | {"expert_shared_feed_forward_length": 20}
FUSED_MLP = matrices(ffn_up=(2 * INNER, WIDTH), ffn_down=(WIDTH, INNER))
# Some architectures take the width of all heads together for the model's.
NARROW = {"attention.key_length": None, "attention.value_length": None}
WINDOW = {"attention.sliding_window": 5}
LINEAR = {"rope.scaling.type": "linear", "rope.scaling.factor": 4.0}

LLAMA = Model("llama", [DENSE] * 2)
BIASED = attention(has_bias=True) | mlp(has_bias=True) | {"attn_output.bias": (WIDTH,)}
QWEN2 = Model("qwen2", [DENSE | attention(8, has_bias=True)] * 2, NARROW)
QWEN3 = Model("qwen3", [DENSE | QK_NORMS] * 2)
QWEN3_MOE = Model("qwen3moe", [NORMS | attention() | QK_NORMS | experts()] * 2, SPARSE)
SECTIONS = {"rope.dimension_sections": [3, 3, 2, 0], "n_deepstack_layers": 1}
GEMMA3 = Model("gemma3", [DENSE | POST_NORMS | QK_NORMS] * 7, WINDOW | LINEAR, {}, is_gelu=True)
PHI3 = Model(
    "phi3",
    [NORMS | FUSED_MLP | matrices(attn_qkv=(64, WIDTH), attn_output=(WIDTH, WIDTH))] * 2,
    NARROW | WINDOW | {"rope.scaling.original_context_length": 2048, "rope.dimension_count": 8},
)
GRANITE = {
    "logit_scale": 2.0,
    "embedding_scale": 3.0,
    "residual_scale": 0.4,
    "attention.scale": 0.4,
}
MISTRAL3 = {
    "rope.scaling.yarn_beta_fast": 4.0,
    "rope.scaling.yarn_beta_slow": 0.5,
    "rope.scaling.yarn_log_multiplier": 0.7,
    "rope.scaling.original_context_length": 16,
    "attention.temperature_scale": 0.3,
}
GPT_OSS = (
    norms("attn", "post_attention")
    | attention(has_bias=True)
    | experts(has_bias=True)
    | {"attn_output.bias": (WIDTH,), "attn_sinks.weight": (HEADS,)}
)
GPT2 = matrices(
    True,
    attn_qkv=(3 * WIDTH, WIDTH),
    attn_output=(WIDTH, WIDTH),
    ffn_up=(INNER, WIDTH),
    ffn_down=(WIDTH, INNER),
) | {"attn_norm.bias": (WIDTH,), "ffn_norm.bias": (WIDTH,)}
NO_ROPE = NARROW | {"rope.freq_base": None, "attention.head_count_kv": None}
MAMBA = (
    norms("attn")
    | matrices(ssm_in=(128, WIDTH), ssm_x=(3 + 2 * 16, 64), ssm_out=(WIDTH, 64))
    | matrices(True, ssm_conv1d=(64, 4), ssm_dt=(64, 3))
    | {"ssm_a": (64, 16), "ssm_d": (64,)}
)
GEMMA3N = (
    matrices(inp_gate=(256, WIDTH), proj=(WIDTH, 256), laurel_l=(64, WIDTH), laurel_r=(WIDTH, 64))
    | matrices(altup_correct_coef=(4, 4), altup_predict_coef=(16, 4), altup_router=(4, WIDTH))
    | matrices(altup_correct_scale=(WIDTH,))
    | norms("post", "altup_router", "laurel_post")
)


def ssm(**sizes):
    return {f"ssm.{key}": size for key, size in sizes.items()}


def delta_net(architecture, feed_forward, keys):
    """Two key heads and six value heads, of 8 values each."""
    common = norms("attn", "post_attention") | feed_forward
    linear = matrices(attn_qkv=(80, WIDTH), attn_gate=(48, WIDTH), ssm_out=(WIDTH, 48))
    linear |= matrices(ssm_conv1d=(80, 4)) | norms("ssm", size=8)
    linear |= {"ssm_a": (6,), "ssm_dt.bias": (6,)}
    if architecture == "qwen3next":
        linear |= matrices(ssm_ba=(12, WIDTH))
    else:
        linear |= matrices(ssm_alpha=(6, WIDTH), ssm_beta=(6, WIDTH))
        keys = keys | {"rope.dimension_sections": [2, 1, 1, 0]}
    full = attention() | QK_NORMS | matrices(attn_q=(2 * HEADS * HEAD, WIDTH))
    keys = keys | ssm(conv_kernel=4, state_size=8, group_count=2, time_step_rank=6, inner_size=48)
    keys |= {"full_attention_interval": 2, "rope.dimension_count": 8}
    keys["attention.layer_norm_rms_epsilon"] = 1e-6
    return Model(architecture, [common | linear, common | full], keys)


def deepseek(is_split, queries, router, keys):
    """Heads have 8 rotated values, 12 plain ones and 10 in a value, from a latent of 16."""
    latent = NORMS | queries | norms("attn_kv_a", size=16)
    latent |= matrices(attn_kv_a_mqa=(24, WIDTH), attn_output=(WIDTH, HEADS * 10))
    if is_split:
        latent |= matrices(attn_k_b=(HEADS, 16, 12), attn_v_b=(HEADS, 10, 16))
        sizes = {"key_length": 24, "value_length": 16, "key_length_mla": 20, "value_length_mla": 10}
    else:
        latent |= matrices(attn_kv_b=(HEADS * 22, 16))
        sizes = {"key_length": 20, "value_length": 10}
    sizes |= {"head_count_kv": 1 if is_split else HEADS, "kv_lora_rank": 16}
    sizes |= {"layer_norm_rms_epsilon": 1e-6, "q_lora_rank": 0 if len(queries) == 1 else 12}
    keys = keys | SPARSE | yarn() | {f"attention.{key}": size for key, size in sizes.items()}
    keys |= {"leading_dense_block_count": 1, "expert_shared_count": 2, "expert_weights_scale": 2.5}
    keys |= {"rope.dimension_count": 8}
    sparse = experts() | mlp("_shexp", inner=2 * EXPERT) | router
    return Model("deepseek2", [latent | mlp(), latent | sparse], keys)


def fused(model, **wholes):
    """With each of these tensors, a shape and the names of its parts, in place of those parts."""

    def changed(layer):
        for name, (shape, *parts) in wholes.items():
            if f"{parts[0]}.weight" in layer:
                layer = {key: x for key, x in layer.items() if key.split(".")[0] not in parts}
                layer |= matrices(**{name: shape})
        return layer

    return model.but(layers=[changed(layer) for layer in model.layers])


QWEN3_NEXT = delta_net("qwen3next", experts() | SHARED, SHARING)

MODELS = {
    "llama": LLAMA,
    "llama, tied, with biases": Model("llama", [DENSE | BIASED] * 2, LINEAR | WINDOW, {}),
    "llama 3": LLAMA.but({"rope.freq_base": 1e4}, {"rope_freqs.weight": llama3_divisors(1e4, 32)}),
    "llama, any divisors": LLAMA.but(others={"rope_freqs.weight": np.linspace(1, 3, HEAD // 2)}),
    "mixtral": Model(
        "llama",
        [NORMS | attention() | experts(inner=INNER)] * 2,
        {"expert_count": EXPERTS, "expert_used_count": 2},
    ),
    "mistral3": LLAMA.but(architecture="mistral3"),
    "ministral3": LLAMA.but(yarn() | MISTRAL3, architecture="mistral3"),
    "granite": LLAMA.but(GRANITE, architecture="granite"),
    "smollm3": Model("smollm3", [DENSE] * 5),
    "qwen2": QWEN2.but(yarn()),
    # Build 9222 of llama.cpp never reads this one's epsilon, and uses 0.
    "qwen2vl": QWEN2.but(
        {"rope.dimension_sections": [2, 1, 1, 0], "attention.layer_norm_rms_epsilon": 0.0},
        architecture="qwen2vl",
    ),
    "qwen2moe": Model(
        "qwen2moe",
        [NORMS | attention(8, has_bias=True) | experts() | SHARED] * 2,
        NARROW | SHARING,
    ),
    "qwen3": QWEN3,
    "qwen3moe": QWEN3_MOE,
    "qwen3vl": QWEN3.but(SECTIONS, architecture="qwen3vl"),
    "qwen3vlmoe": QWEN3_MOE.but(SECTIONS, architecture="qwen3vlmoe"),
    "qwen3next": QWEN3_NEXT,
    "qwen3next, fused": fused(
        QWEN3_NEXT,
        ssm_in=((128, WIDTH), "attn_qkv", "attn_gate"),
        ffn_gate_up_exps=((EXPERTS, 2 * EXPERT, WIDTH), "ffn_gate_exps", "ffn_up_exps"),
    ),
    "qwen35": delta_net("qwen35", mlp(), {}),
    "qwen35moe": delta_net("qwen35moe", experts() | SHARED, SHARING),
    "gemma": Model("gemma", [DENSE] * 2, {}, {}, is_gelu=True),
    "gemma2": Model(
        "gemma2",
        [DENSE | POST_NORMS] * 3,
        WINDOW | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        {},
        is_gelu=True,
    ),
    "gemma3": GEMMA3,
    "gemma3 as deep as the 27B": GEMMA3.but(layers=GEMMA3.layers[:1] * 62),
    "gemma3n": Model(
        "gemma3n",
        [GEMMA3.layers[0] | GEMMA3N] * 25,
        WINDOW | {"attention.sliding_window_pattern": ([True] * 4 + [False]) * 5},
        matrices(altup_proj=(3, WIDTH, WIDTH), altup_unembd_proj=(3, WIDTH, WIDTH))
        | matrices(per_layer_token_embd=(VOCAB, 6400), per_layer_model_proj=(6400, WIDTH))
        | norms("per_layer_proj", size=256),
        is_gelu=True,
    ),
    "phi3": PHI3,
    "phi3, long and partial rope": PHI3.but(
        {"rope.dimension_count": 6, "rope.scaling.attn_factor": 1.2},
        {
            "rope_factors_short.weight": np.array([1.0, 1.5, 2.0]),
            "rope_factors_long.weight": np.array([2.0, 5.0, 9.0]),
        },
    ),
    "gpt-oss": Model("gpt-oss", [GPT_OSS] * 2, SPARSE | WINDOW | yarn()),
    "olmo2": Model(
        "olmo2",
        [attention(8) | mlp() | POST_NORMS | norms("attn_q") | norms("attn_k", size=16)] * 2,
        NARROW,
    ),
    "glm4": Model(
        "glm4",
        [NORMS | POST_NORMS | attention(has_bias=True) | FUSED_MLP] * 2,
        {"rope.dimension_count": HEAD // 2},
    ),
    "gpt2": Model(
        "gpt2",
        [NORMS | GPT2] * 2,
        NO_ROPE
        | {"context_length": 64, "attention.layer_norm_epsilon": 0.03}
        | {"attention.layer_norm_rms_epsilon": None},
        {"position_embd.weight": (64, WIDTH), "output_norm.bias": (WIDTH,)},
        is_gelu=True,
    ),
    "mamba": Model(
        "mamba",
        [MAMBA] * 2,
        NO_ROPE
        | ssm(conv_kernel=4, inner_size=64, state_size=16, time_step_rank=3, dt_b_c_rms=False)
        | {"attention.head_count": 0, "feed_forward_length": 0},
        {},
    ),
    "deepseek v2 lite, whole kv_b": deepseek(
        False,
        matrices(attn_q=(HEADS * 20, WIDTH)),
        {},
        {"rope.scaling.yarn_log_multiplier": 0.0707},
    ),
    "deepseek v3": deepseek(
        True,
        matrices(attn_q_a=(12, WIDTH), attn_q_b=(HEADS * 20, 12)) | norms("attn_q_a", size=12),
        {"exp_probs_b.bias": (EXPERTS,)},
        {"rope.scaling.yarn_log_multiplier": 0.1, "expert_gating_func": 2}
        | {"expert_weights_norm": True, "expert_group_count": 2, "expert_group_used_count": 1},
    ),
}
