"""The lengths at which a model's arithmetic changes, and how far a check goes to pass them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_WINDOWS = (
    "sliding_window",
    "sliding_window_size",
    "attention_window_size",
    "attention_chunk_size",
    "window_size",
    "keep_window_size",
    "index_topk",
)
_ORIGINAL = "original_max_position_embeddings"
_LEAST_OVERSHOOT = 64


@dataclass(frozen=True)
class Threshold:
    """Something changes in a text of more than `length` tokens."""

    length: int
    key: str
    rescales: bool = False  # past it, rotary angles depend on the length of the text so far

    def __str__(self) -> str:
        return f"{self.key} = {self.length:,}"

    @property
    def passed_at(self) -> int:
        """Far enough that what a window drops shows in 16 bits too."""
        return self.length + max(_LEAST_OVERSHOOT, self.length // 4)


def _lengths(value: Any) -> list[int]:
    """A setting may have one value for each layer."""
    values = value if isinstance(value, list) else [value]
    return [each for each in values if type(each) is int and each > 0]


def _ropes(config: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The one set of settings, or one for each type of layer."""
    rope = config.get("rope_scaling") or config.get("rope_parameters")
    if not isinstance(rope, Mapping):
        return []
    return [each for each in rope.values() if isinstance(each, Mapping)] or [rope]


def _kind(rope: Mapping[str, Any]) -> str:
    kind = str(rope.get("rope_type", rope.get("type", "default")))
    return "longrope" if kind == "su" or "long_factor" in rope else kind


def _declared(config: Mapping[str, Any]) -> Iterator[Threshold]:
    layers = config.get("per_layer_config")
    for settings in (config, *(layers.values() if isinstance(layers, Mapping) else ())):
        for key in _WINDOWS:
            if key != "sliding_window" or config.get("use_sliding_window") is not False:
                yield from (Threshold(length, key) for length in _lengths(settings.get(key)))
    if config.get("attn_temperature_tuning"):
        yield from (Threshold(n, "floor_scale") for n in _lengths(config.get("floor_scale")))
    for rope in _ropes(config):
        kind = _kind(rope)
        if kind == "dynamic":
            for length in _lengths(config.get("max_position_embeddings")):
                yield Threshold(length, "dynamic rope's max_position_embeddings", rescales=True)
        elif kind != "default":
            for length in _lengths(config.get(_ORIGINAL) or rope.get(_ORIGINAL)):
                yield Threshold(length, _ORIGINAL, rescales=kind == "longrope")


def most_positions(config: Mapping[str, Any], stated: int | None) -> int | None:
    """Dynamic scaling only starts where the stated positions end."""
    factors = [rope.get("factor") for rope in _ropes(config) if _kind(rope) == "dynamic"]
    if stated and factors:
        return int(stated * max([2, *(f for f in factors if isinstance(f, int | float))]))
    return stated


def thresholds(config: Mapping[str, Any], positions: int | None) -> list[Threshold]:
    """The shortest first, without those that the model has too few positions to pass."""
    within = (each for each in set(_declared(config)) if not positions or each.length < positions)
    return sorted(within, key=lambda each: (each.length, each.key))
