"""From the names and layouts in which mlx-lm saves a model, back to those of `transformers`."""

import re
from collections.abc import Callable, Mapping

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Skip
from perfpar.originals.formats.packing import Settings
from perfpar.originals.formats.stored import Shape, StoredTensor, Tensors, joined
from perfpar.system.files import reading

_Tensors = dict[str, StoredTensor]

_WRAPPERS = re.compile(r"^((model|language_model|transformer)\.)+")
_NOT_TEXT = re.compile(r"vision_|visual\.|audio_|multi_modal_|embed_(vision|audio)\.")
_SHIFTED = re.compile(r"(^|\.input_layer|\.post_attention_layer|\.[qk]_)norm\.weight$")


def _key(name: str) -> str:
    """What the two libraries' names for a tensor have in common."""
    return _WRAPPERS.sub("", name).replace(".block_sparse_moe.", ".mlp.")


def _stems(tensors: _Tensors, suffix: str) -> list[str]:
    return [name.removesuffix(suffix) for name in tensors if name.endswith(suffix)]


def _fuse_experts(tensors: _Tensors) -> None:
    for switch in ("switch_mlp", "experts.switch_glu"):
        for mlp in _stems(tensors, f".{switch}.gate_proj.weight"):
            gate, up, down = (
                tensors.pop(f"{mlp}.{switch}.{each}_proj.weight") for each in ("gate", "up", "down")
            )
            tensors[f"{mlp}.experts.gate_up_proj"] = joined([gate, up], axis=1)
            tensors[f"{mlp}.experts.down_proj"] = down


def _interleave_experts(tensors: _Tensors) -> None:
    """gpt-oss alternates the outputs of gate and up, and keeps its matrices transposed."""

    def interleaved(halves: Array) -> Array:
        rows, length = halves.shape
        return halves.reshape(rows, 2, length // 2).swapaxes(1, 2).reshape(rows, length)

    for stem in _stems(tensors, ".gate_proj.weight"):
        weights, biases = (
            [tensors.pop(f"{stem}.{each}_proj.{kind}") for each in ("gate", "up")]
            for kind in ("weight", "bias")
        )
        tensors[f"{stem}.gate_up_proj"] = joined(weights, axis=1).transposed().mapped(interleaved)
        tensors[f"{stem}.gate_up_proj_bias"] = joined(biases, axis=1).mapped(interleaved)
        tensors[f"{stem}.down_proj"] = tensors.pop(f"{stem}.down_proj.weight").transposed()
        tensors[f"{stem}.down_proj_bias"] = tensors.pop(f"{stem}.down_proj.bias")


def _join_latent_projections(tensors: _Tensors) -> None:
    """mlx-lm splits DeepSeek's `kv_b_proj` by head, to absorb it into the query and the output."""
    for stem in _stems(tensors, ".embed_q.weight"):
        keys = tensors.pop(f"{stem}.embed_q.weight").transposed()
        heads = joined([keys, tensors.pop(f"{stem}.unembed_out.weight")], axis=1)
        tensors[f"{stem}.kv_b_proj.weight"] = heads.cut(0, (heads.rows, heads.shape[-1]))


def _swap_convolutions(tensors: _Tensors) -> None:
    for name, tensor in tensors.items():
        if name.endswith(("conv1d.weight", "conv.weight")) and tensor.shape[2:] == (1,):
            channels, taps, _ = tensor.shape
            tensors[name] = tensor.rebuilt((channels, 1, taps), lambda values: values)


def _unshift_norms(tensors: _Tensors) -> None:
    """mlx-lm adds the 1 of (1 + weight) once and for all, when it swaps the convolutions."""
    if any(x.shape[2:] == (1,) for name, x in tensors.items() if name.endswith("conv1d.weight")):
        for name in filter(_SHIFTED.search, tensors):
            tensors[name] = tensors[name].mapped(lambda values: values - 1)
    _swap_convolutions(tensors)


def _transpose_projections(tensors: _Tensors) -> None:
    for name in filter(re.compile(r"\.c_(attn|proj|fc)\.weight$").search, tensors):
        tensors[name] = tensors[name].transposed()


# mlx-lm may change a tensor's values and keep its name and shape, so no other type is guessed at.
_LAYOUTS: dict[str, Callable[[_Tensors], None] | None] = {
    **dict.fromkeys(("llama", "mistral", "ministral3", "mixtral", "smollm3", "phi", "phi3")),
    **dict.fromkeys(("qwen2", "qwen2_moe", "qwen3", "qwen3_moe")),
    **dict.fromkeys(("qwen2_vl_text", "qwen2_5_vl_text", "qwen3_vl_text", "qwen3_vl_moe_text")),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text")),
    **dict.fromkeys(("cohere", "cohere2", "glm4", "glm4_moe", "granite", "starcoder2")),
    **dict.fromkeys(("olmo2", "olmo3", "olmoe")),
    **dict.fromkeys(("deepseek_v2", "deepseek_v3"), _join_latent_projections),
    **dict.fromkeys(("mamba", "mamba2", "lfm2"), _swap_convolutions),
    **dict.fromkeys(("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"), _unshift_norms),
    "gpt_oss": _interleave_experts,
    "gpt2": _transpose_projections,
}


def from_mlx(tensors: Tensors, config: Settings, wanted: Mapping[str, Shape]) -> Tensors:
    """The text model's tensors. What has no place in `wanted` keeps its name."""
    if (kind := config["model_type"]) not in _LAYOUTS:
        known = ", ".join(sorted(_LAYOUTS))
        message = f"MLX's layout of a {kind} model is not read, only that of {known}"
        raise Skip(message, Cause.MODEL_FILES)
    names = {_key(name): name for name in (*tensors, *wanted)}
    found = {_key(name): x for name, x in tensors.items() if not _NOT_TEXT.match(_key(name))}
    with reading(f"this {kind} model in MLX's layout", Cause.MODEL_FILES):
        _fuse_experts(found)
        if undo := _LAYOUTS[kind]:
            undo(found)
    return {names.get(key, key): tensor for key, tensor in found.items()}
