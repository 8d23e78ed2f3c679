"""Whether the network that `transformers` has built is all that its checkpoint describes."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from torch import nn

# Constants that older versions saved, and the scales of a narrow cache.
_BUFFER = re.compile(
    r"(inv_freq|_cached|mask|masked_bias|_ids|_float_tensor|_extra_state|num_batches_tracked"
    r"|\.(q|k|v|kv|prob)_scale|embed_positions(\.weights)?|\.version)$"
)
# What may lie beside the layers, and text does not pass through.
_OTHER_TOWER = re.compile(
    "vis|image|video|audio|speech|mm_|modal|project|connect|resampler|mtp|nextn|head|pooler"
)
_CROSS_ATTENTION = ("encoder_attn", "crossattention")


def _dropped(network: Any, unused: Iterable[str]) -> Iterator[tuple[str, bool]]:
    """The unused weights that lie inside a module that runs, and whether that is in a layer."""
    modules, base = dict(network.named_modules()), f"{network.base_model_prefix}."
    for key in sorted(unused):
        # A checkpoint may name its weights with the base model's prefix, or without.
        spellings = [name.split(".") for name in (key, base + key, key.removeprefix(base))]
        words = next((each for each in spellings if ".".join(each[:2]) in modules), spellings[0])
        depth = max(n for n in range(len(words)) if ".".join(words[:n]) in modules)
        owner, rest = modules[".".join(words[:depth])], words[depth:]
        is_causal_mask = rest == ["bias"] and not hasattr(owner, "weight")
        # The configuration says how many layers there are. Those past them predict further tokens.
        lies_beside = owner is network or isinstance(owner, nn.ModuleList)
        if not (_BUFFER.search(key) or is_causal_mask or lies_beside):
            is_in_a_layer = any(word.isdecimal() for word in words[:depth])
            if is_in_a_layer or not _OTHER_TOWER.search(rest[0]):
                yield key, is_in_a_layer


def _is_in_another_tower(key: str) -> bool:
    path = key.split(".")[:2]
    return not {"language_model", "lm_head"} & {*path} and any(map(_OTHER_TOWER.search, path))


def left_out(network: Any, loading: dict[str, Any], is_causal: bool = True) -> str | None:
    """Why a network is not its checkpoint's. `loading` is what `from_pretrained` tells.

    Beside the layers of any but a causal model may lie much that only training needed.
    """
    for name, stored, wanted in sorted(loading["mismatched_keys"]):
        shapes = f"the shape {list(stored)}, not {list(wanted)}"
        return f"the weight {name} has {shapes}: does config.json fit the weights?"
    is_wrapper = is_causal and network.config.get_text_config() is not network.config
    for key in sorted(loading["missing_keys"]):  # transformers would fill it with random numbers
        if not (is_wrapper and _is_in_another_tower(key)):
            return f"the files lack the weight {key}"
    for name, _ in network.named_modules():
        if is_causal and name.endswith(_CROSS_ATTENTION):
            return f"{name} attends to an encoder, and would be left out"
    unused = _dropped(network, loading["unexpected_keys"])
    if key := next((key for key, is_in_a_layer in unused if is_causal or is_in_a_layer), None):
        return f"transformers would leave out the weight {key}: does config.json fit the weights?"
    return None
