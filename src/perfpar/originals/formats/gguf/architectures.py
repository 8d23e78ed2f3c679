"""The architectures whose layout is known. Each row is tested against llama.cpp's own logits."""

from collections.abc import Callable
from dataclasses import dataclass

from perfpar.originals.formats.gguf import layouts, settings


@dataclass(frozen=True)
class Architecture:
    model_type: str  # in transformers, unless its settings name another
    config: Callable[[settings.Settings], settings.Config]
    undoings: tuple[layouts.Undoing, ...] = ()


_ROTATED = (layouts.rotary_halves,)
_GEMMA = (layouts.norms_from_zero,)
_QWEN3_NEXT = (layouts.norms_from_zero, layouts.log_decays, layouts.projections_by_head)
_QWEN3_5 = (layouts.norms_from_zero, layouts.log_decays, layouts.values_by_key_head)

ARCHITECTURES = {
    "deepseek2": Architecture("deepseek_v2", settings.deepseek2, (layouts.latent_projection,)),
    "gemma": Architecture("gemma", settings.plain, _GEMMA),
    "gemma2": Architecture("gemma2", settings.gemma2, _GEMMA),
    "gemma3": Architecture("gemma3_text", settings.gemma3, _GEMMA),
    "gemma3n": Architecture("gemma3n_text", settings.gemma3n, (layouts.separate_altups,)),
    "glm4": Architecture("glm4", settings.glm4, (layouts.text_rope_only,)),
    "gpt-oss": Architecture("gpt_oss", settings.gpt_oss, (layouts.interleaved_experts,)),
    "gpt2": Architecture("gpt2", settings.gpt2, (layouts.conv1d_matrices,)),
    "granite": Architecture("granite", settings.granite, _ROTATED),
    "llama": Architecture("llama", settings.llama, _ROTATED),
    "mamba": Architecture("mamba", settings.mamba, (layouts.log_decays,)),
    "mistral3": Architecture("ministral3", settings.mistral3, _ROTATED),
    "olmo2": Architecture("olmo2", settings.olmo2),
    "phi3": Architecture("phi3", settings.phi3),
    "qwen2": Architecture("qwen2", settings.qwen),
    "qwen2moe": Architecture("qwen2_moe", settings.qwen2moe),
    "qwen2vl": Architecture("qwen2", settings.qwen),
    "qwen3": Architecture("qwen3", settings.qwen),
    "qwen35": Architecture("qwen3_5_text", settings.delta_net, _QWEN3_5),
    "qwen35moe": Architecture("qwen3_5_moe_text", settings.delta_net, _QWEN3_5),
    "qwen3moe": Architecture("qwen3_moe", settings.qwen),
    "qwen3next": Architecture("qwen3_next", settings.delta_net, _QWEN3_NEXT),
    "qwen3vl": Architecture("qwen3", settings.qwen),
    "qwen3vlmoe": Architecture("qwen3_moe", settings.qwen),
    "smollm3": Architecture("smollm3", settings.llama, _ROTATED),
}
