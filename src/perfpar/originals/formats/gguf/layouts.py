"""Undoing what llama.cpp's converter does to tensors, and naming them as `transformers` does.

Each undoing changes the tensors of one layer, whose names lack the `blk.N.` before them.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals.formats.stored import Shape, StoredTensor, Tensors, joined

Layer = dict[str, StoredTensor]
Keys = Mapping[str, Any]  # a file's settings, without the architecture's name before them
Undoing = Callable[[Layer, Keys], None]

_IN_THE_SETTINGS = {"rope_freqs.weight", "rope_factors_long.weight", "rope_factors_short.weight"}
_BY_TOKEN = {"token_embd.weight", "output.weight", "per_layer_token_embd.weight"}
_MOST_PADDING = 1024  # rows by which two sizes of one vocabulary may differ


def _columns(tensor: StoredTensor, order: Array) -> StoredTensor:
    return tensor.mapped(lambda rows: rows[:, order])


def _rows(tensor: StoredTensor, order: Array) -> StoredTensor:
    """With its rows, or a vector's values, in this order. Neighbours are read together."""
    if len(tensor.shape) == 1:
        return _columns(tensor, order)

    def read(start: int, stop: int) -> Array:
        rows, places = np.unique(order[start:stop], return_inverse=True)
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1)
        return np.concatenate([tensor.read(int(x[0]), int(x[-1]) + 1) for x in runs])[places]

    return replace(tensor, read=read)


def _swapped(count: int, *axes: int) -> Array:
    """The numbers below `count`, laid out on three axes, and read with the last two swapped."""
    return np.arange(count).reshape(axes).swapaxes(1, 2).ravel()


def rotary_halves(layer: Layer, keys: Keys) -> None:
    """llama.cpp rotates neighbouring rows of a head, and transformers its two halves."""
    heads = keys["attention.head_count"]
    counts = {"attn_q": heads, "attn_k": keys.get("attention.head_count_kv", heads)}
    for name, tensor in layer.items():
        if count := counts.get(name.removesuffix(".weight").removesuffix(".bias")):
            layer[name] = _rows(tensor, _swapped(tensor.shape[0], count, -1, 2))


def text_rope_only(layer: Layer, keys: Keys) -> None:
    """GLM-4's models with vision share its name, but have their heads' rows in another order."""
    if "rope.dimension_sections" in keys:
        raise ValueError("the layout of glm4 with a multimodal rope is not known")


def norms_from_zero(layer: Layer, keys: Keys) -> None:
    """The network adds the 1 that the file includes."""
    for name, tensor in layer.items():
        if name.endswith("norm.weight") and name != "ssm_norm.weight":
            layer[name] = tensor.mapped(lambda values: values - 1)


def fused_experts(layer: Layer, keys: Keys) -> None:
    for kind in ("weight", "bias"):
        if (gate := f"ffn_gate_exps.{kind}") in layer:
            halves = [layer.pop(gate), layer.pop(f"ffn_up_exps.{kind}")]
            layer[f"ffn_gate_up_exps.{kind}"] = joined(halves, axis=1)


def interleaved_experts(layer: Layer, keys: Keys) -> None:
    """gpt-oss alternates its gate and up outputs, and multiplies from the other side."""
    if fused := layer.get("ffn_gate_up_exps.weight"):
        weight = _rows(fused, _swapped(fused.rows, fused.shape[0], 2, -1))
        bias = _columns(layer["ffn_gate_up_exps.bias"], _swapped(fused.shape[1], 1, 2, -1))
        layer["ffn_gate_up_exps.weight"], layer["ffn_gate_up_exps.bias"] = weight.transposed(), bias
        layer["ffn_down_exps.weight"] = layer["ffn_down_exps.weight"].transposed()


def conv1d_matrices(layer: Layer, keys: Keys) -> None:
    """GPT-2 multiplies from the other side."""
    for name, tensor in layer.items():
        if name.startswith(("attn_", "ffn_")) and len(tensor.shape) == 2:
            layer[name] = tensor.transposed()


def latent_projection(layer: Layer, keys: Keys) -> None:
    """DeepSeek's is cut in two, with the keys' part transposed. Some files also keep it whole."""
    if "attn_k_b.weight" in layer:
        parts = [layer.pop("attn_k_b.weight").transposed(), layer.pop("attn_v_b.weight")]
        heads = replace(joined(parts, axis=1), is_read_whole=False)  # a head at a time is little
        layer["attn_kv_b.weight"] = heads.cut(0, (heads.rows, heads.shape[-1]))


def separate_altups(layer: Layer, keys: Keys) -> None:
    """Gemma 3n's projections to and from its further residual streams are stacked."""
    for name in ("altup_proj", "altup_unembd_proj"):
        if stack := layer.pop(f"{name}.weight", None):
            layer |= {f"{name}.{n}.weight": stack.part(n) for n in range(stack.shape[0])}


def log_decays(layer: Layer, keys: Keys) -> None:
    if "ssm_a" in layer:
        layer["ssm_a"] = layer["ssm_a"].mapped(lambda decays: np.log(-decays))


def _delta_net(keys: Keys) -> tuple[int, int, int, int]:
    """The number of key heads and their width together, and then the same for values."""
    heads, value_heads = keys["ssm.group_count"], keys["ssm.time_step_rank"]
    return heads, heads * keys["ssm.state_size"], value_heads, keys["ssm.inner_size"]


def projections_by_head(layer: Layer, keys: Keys) -> None:
    """Qwen3-Next keeps the q, k, v and z of each key head together."""
    if "attn_qkv.weight" in layer:
        heads, key_width, _, value_width = _delta_net(keys)
        whole = joined([layer.pop("attn_qkv.weight"), layer.pop("attn_gate.weight")])
        parts = np.split(np.arange(whole.rows), np.cumsum([key_width, key_width, value_width]))
        order = np.hstack([part.reshape(heads, -1) for part in parts]).ravel()
        layer["ssm_in.weight"] = _rows(whole, order)


def values_by_key_head(layer: Layer, keys: Keys) -> None:
    """Qwen3.5's value heads lie beside those that share their key head. The file deals them out."""
    if "attn_qkv.weight" in layer:
        heads, key_width, value_heads, value_width = _delta_net(keys)
        by_head = _swapped(value_heads, 1, -1, heads)
        by_value = np.arange(value_width).reshape(value_heads, -1)[by_head].ravel()
        after_keys = np.concatenate([np.arange(2 * key_width), 2 * key_width + by_value])
        orders = {
            **dict.fromkeys(["ssm_alpha.weight", "ssm_beta.weight", "ssm_a"], by_head),
            **dict.fromkeys(["attn_qkv.weight", "ssm_conv1d.weight"], after_keys),
            "ssm_dt.bias": by_head,
            "attn_gate.weight": by_value,
        }
        layer |= {name: _rows(layer[name], order) for name, order in orders.items()}
        layer["ssm_out.weight"] = _columns(layer["ssm_out.weight"], by_value)


def _undone(tensors: Tensors, keys: Keys, undoings: Sequence[Undoing]) -> Layer:
    count = keys["block_count"]
    predicting = range(count - keys.get("nextn_predict_layers", 0), count)  # of further tokens
    layers: dict[str, Layer] = {}
    for name, tensor in tensors.items():
        prefix, number = (
            match.group(0, 1) if (match := re.match(r"blk\.(\d+)\.", name)) else ("", -1)
        )
        if int(number) not in predicting and name not in _IN_THE_SETTINGS:
            layers.setdefault(prefix, {})[name.removeprefix(prefix)] = tensor
    for layer in layers.values():
        for undo in (fused_experts, *undoings):
            undo(layer, keys)
    return {prefix + name: x for prefix, layer in layers.items() for name, x in layer.items()}


def _fitted(name: str, tensor: StoredTensor, shape: Shape) -> StoredTensor:
    """With the axes of length 1, and the rows for unused tokens, that the network has."""
    spare = shape[0] - tensor.shape[0]
    if name in _BY_TOKEN and shape[1:] == tensor.shape[1:] and abs(spare) <= _MOST_PADDING:
        if spare <= 0:
            return tensor.cut(0, shape)
        zeros = np.zeros((spare, shape[1]), np.float32)
        return joined([tensor, StoredTensor.of(zeros, tensor.encoding)])
    if [n for n in shape if n != 1] != [n for n in tensor.shape if n != 1]:
        raise ValueError(f"{name} is {list(tensor.shape)}, but the model's is {list(shape)}")
    return (
        tensor.cut(0, shape) if shape[-1] == tensor.shape[-1] else tensor.rebuilt(shape, np.ravel)
    )


def renamed(
    architecture: str,
    keys: Keys,
    undoings: Sequence[Undoing],
    tensors: Tensors,
    config: Mapping[str, Any],
    wanted: Mapping[str, Shape],
) -> Tensors:
    """A tensor that the network has no place for keeps its name."""
    import gguf

    member = next(key for key, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    # The converter's own table, from the names of checkpoints. Experts are fused only in memory.
    table = gguf.get_tensor_name_map(member, min(keys["block_count"], len(tensors))).mapping
    left, found = _undone(tensors, keys, undoings), {}
    if "lm_head.weight" in wanted and not config.get("tie_word_embeddings"):
        left.setdefault("output.weight", left["token_embd.weight"])
    for name, shape in wanted.items():
        plain = name.replace("language_model.", "").replace("dt_bias", "dt_proj.bias")
        stem = re.sub(r"\.weight$|[._]bias$", "", plain)
        if fused := re.fullmatch(r"model\.layers\.(\d+)\.mlp\.experts\.(gate_up|down)_proj", stem):
            source = "blk.{}.ffn_{}_exps".format(*fused.groups())
        elif stacked := re.fullmatch(r"(model\.altup_\w+)\.(\d+)", stem):
            source = f"{table[stacked[1]][1]}.{stacked[2]}"
        else:
            source = table.get(stem, (None, ""))[1]
        if source not in left:
            source += ".bias" if plain.endswith("bias") else ".weight"
        if source in left:
            found[name] = _fitted(source, left.pop(source), tuple(shape))
    if architecture == "gemma3n":  # layers that use earlier ones' keys and values keep their own
        left = {name: x for name, x in left.items() if not re.search(r"\.attn_[kv]", name)}
    return found | left
