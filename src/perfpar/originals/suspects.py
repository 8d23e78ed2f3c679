"""The usual mistakes of a port, and how each is made in a `transformers` network."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from perfpar.originals.hooks import wrap_global

LEFT_OUT = None
ROPE_BASE = "rope_theta"
_ROTATION = "apply_rotary_pos_emb"
_ENDLESS = 1 << 30
_TANH_GELUS = ("gelu_new", "gelu_fast", "gelu_pytorch_tanh")


def _nothing(*_: Any) -> None:
    pass


def _spelled(value: Any) -> str:
    if isinstance(value, bool | str):
        return str(value).lower()
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


@dataclass(frozen=True, eq=False)
class Mistake:
    """A setting or a module that a port may get wrong. It is made by one of the two functions."""

    name: str  # the key in config.json, or the module's name
    right: Any
    usual: Sequence[Any]  # the wrong values that every check tries
    others: Sequence[Any] = ()  # and those that are tried on a failure
    in_config: Callable[[Any, Any], object] = _nothing  # gets the configuration and the value
    in_network: Callable[[Any, Any], object] = _nothing
    axis: Literal["linear", "log"] | None = None  # along which its effect is smooth
    wording: Callable[[Any], str] | None = None


class Suspect(NamedTuple):
    mistake: Mistake
    value: Any

    def __str__(self) -> str:
        return f"{self.mistake.name} is {self.state}"

    @property
    def state(self) -> str:
        mistake, value = self
        if value is LEFT_OUT:
            return "left out"
        if mistake.wording:
            return mistake.wording(value)
        return f"{_spelled(value)}, not {_spelled(mistake.right)}"


def _settings(config: Any, *keys: str) -> Iterator[tuple[str, Any, Callable[[Any, Any], None]]]:
    """Those of the keys that are set, each with its value and the way to change it."""
    for key in keys:
        if (value := vars(config).get(key)) is not None and not isinstance(value, list | dict):
            yield key, value, partial(lambda key, config, value: setattr(config, key, value), key)


def _text_modules(network: Any, wanted: Callable[[Any], object]) -> dict[str, Any]:
    """Without those of a wrapper's other towers."""
    modules = dict(network.named_modules())
    within = "language_model" if any("language_model" in name for name in modules) else ""
    return {name: each for name, each in modules.items() if within in name and wanted(each)}


def _ropes(config: Any) -> dict[str, dict[str, Any]]:
    """By the type of layer, where types differ."""
    rope = getattr(config, "rope_parameters", None) or {}
    by_type = {kind: each for kind, each in rope.items() if isinstance(each, Mapping)}
    return {k: v for k, v in (by_type or {"": rope}).items() if v.get(ROPE_BASE)}  # type: ignore[misc]


def _rope(config: Any, network: Any) -> Iterator[Mistake]:
    def base(kind: str, config: Any, value: float) -> None:
        _ropes(config)[kind][ROPE_BASE] = float(value)

    def unscaled(config: Any, _: None) -> None:
        for rope in _ropes(config).values():
            rope["rope_type"] = "default"

    ropes = _ropes(config)
    bases = {10_000, 100_000, 500_000, 1_000_000, *(rope[ROPE_BASE] for rope in ropes.values())}
    for kind, rope in ropes.items():
        right = rope[ROPE_BASE]
        name = "rope_local_base_freq" if "sliding" in kind and len(ropes) > 1 else ROPE_BASE
        others = [*sorted(bases), right * 2, right * 10]
        yield Mistake(name, right, [right / 2, right / 10], others, partial(base, kind), axis="log")
    if any(rope.get("rope_type", "default") != "default" for rope in ropes.values()):
        yield Mistake("rope_scaling", True, [LEFT_OUT], in_config=unscaled)


def _rotary_layout(config: Any, network: Any) -> Iterator[Mistake]:
    def forward(module: nn.Module) -> Any:
        return inspect.unwrap(type(module).forward)

    def rotates(module: nn.Module) -> bool:
        return _ROTATION in forward(module).__code__.co_names

    def in_the_other_layout(rotate: Any, *args: Tensor, **named: Any) -> Any:
        """Queries and keys get their channels in another order, which their product ignores."""
        count = next(n for n, each in enumerate(args) if each.ndim < 4)  # the cosines come next
        order = torch.arange(args[0].shape[-1])
        turned = order[: args[count].shape[-1]] if half else order
        pairs = turned.reshape((-1, 2) if is_in_halves else (2, -1))
        order = torch.cat([pairs.T.flatten(), order[len(turned) :]])
        return rotate(*(each[..., order] for each in args[:count]), *args[count:], **named)

    def swap(network: Any, _: str) -> None:
        for module in _text_modules(network, rotates).values():
            wrap_global(module, _ROTATION, in_the_other_layout)

    rotary = _text_modules(network, lambda each: type(each).__name__.endswith("RotaryEmbedding"))
    if rotary and (users := [*_text_modules(network, rotates).values()]):
        half = forward(users[0]).__globals__.get("rotate_half")
        is_in_halves = half is None or half(torch.arange(4)).tolist() == [-2, -3, 0, 1]
        wrong, right = ["interleaved", "split in halves"][:: 1 if is_in_halves else -1]
        yield Mistake(next(iter(rotary)), right, [wrong], in_network=swap)


def _epsilon(config: Any, network: Any) -> Iterator[Mistake]:
    keys = "rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps", "norm_epsilon"
    for key, right, change in _settings(config, *keys):
        yield Mistake(key, right, [right / 10], [right * 10, 0], change, axis="linear")


def _activation(config: Any, network: Any) -> Iterator[Mistake]:
    keys = "hidden_activation", "hidden_act", "activation_function"
    for key, right, change in [*_settings(config, *keys)][:1]:
        twin = "gelu" if right in _TANH_GELUS else "gelu_pytorch_tanh"
        usual = [twin, "silu"] if "gelu" in right else ["gelu"]
        yield Mistake(key, right, usual, [twin, "silu", "relu", "quick_gelu"], change)


def _attention_scale(config: Any, network: Any) -> Iterator[Mistake]:
    def scaled(network: Any) -> dict[str, Any]:
        return _text_modules(network, lambda each: isinstance(vars(each).get("scaling"), float))

    def rescale(network: Any, value: float) -> None:
        for module in scaled(network).values():
            module.scaling *= value / right

    if not (modules := scaled(network)):
        return
    name, first = next(iter(modules.items()))
    right, width = first.scaling, config.hidden_size
    head = getattr(first, "head_dim", None) or right**-2
    for key, stated, change in _settings(config, "query_pre_attn_scalar"):
        yield Mistake(
            key, stated, [1, head], [width / config.num_attention_heads], change, axis="log"
        )
        return
    for key, stated, change in _settings(config, "attention_multiplier"):
        yield Mistake(key, stated, [1.0, head**-0.5], (), change, axis="log")
        return
    others = [1 / head, width**-0.5, right * 2, right / 2]
    name = f"{name.rpartition('.')[2]}.scaling"
    yield Mistake(name, right, [1.0, head**-0.5], others, in_network=rescale, axis="log")


def _soft_caps(config: Any, network: Any) -> Iterator[Mistake]:
    caps = [*_settings(config, "attn_logit_softcapping", "final_logit_softcapping")]
    for key, right, change in caps:
        others = [*(cap for _, cap, _ in caps), right * 2, right / 2]
        yield Mistake(key, right, [LEFT_OUT], others, change, axis="log")


def _window(config: Any, network: Any) -> Iterator[Mistake]:
    def resize(config: Any, value: int | None) -> None:
        config.sliding_window = value or _ENDLESS

    for key, right, _ in _settings(config, "sliding_window"):
        usual, others = (
            [*filter(None, x)] for x in ([right + 1, right - 1], [right // 2, right * 2])
        )
        yield Mistake(key, right, [LEFT_OUT, *usual], others, resize)


def _multipliers(config: Any, network: Any) -> Iterator[Mistake]:
    keys = "embedding_multiplier", "residual_multiplier", "logits_scaling", "logit_scale"
    for key, right, change in _settings(config, *keys, "routed_scaling_factor"):
        yield Mistake(key, right, [1.0], (), change, axis="log")
    for key, right, change in _settings(config, "norm_topk_prob"):
        yield Mistake(key, right, [not right], (), change)


def times(output: Any, factor: float) -> Any:
    return (output[0] * factor, *output[1:]) if isinstance(output, tuple) else output * factor


def handed_on(args: tuple[Tensor, ...], output: Any) -> Any:
    return (args[0], *output[1:]) if isinstance(output, tuple) else args[0]


def gain(name: str, usual: Sequence[float] = (), others: Sequence[float] = ()) -> Mistake:
    """A module whose output is scaled."""

    def scale(network: Any, value: float) -> None:
        network.get_submodule(name).register_forward_hook(lambda _, args, out: times(out, value))

    def wording(value: float) -> str:
        return f"scaled by {value:.4g}" if value else "zero"

    return Mistake(name, 1.0, usual, others, in_network=scale, axis="linear", wording=wording)


def skipped(name: str) -> Mistake:
    """A layer that hands on what it was given."""

    def skip(network: Any, _: None) -> None:
        network.get_submodule(name).register_forward_hook(lambda _, *call: handed_on(*call))

    return Mistake(name, True, [LEFT_OUT], in_network=skip)


def _embedding_scale(config: Any, network: Any) -> Iterator[Mistake]:
    table = network.get_input_embeddings()
    root = math.sqrt(table.weight.shape[1])
    for name in _text_modules(network, lambda each: each is table):
        if (scale := float(getattr(table, "embed_scale", 1))) != 1:
            yield gain(name, [1 / scale])
        else:
            yield gain(name, (), [root, 1 / root])


def _norm_offset(config: Any, network: Any) -> Iterator[Mistake]:
    def norms(network: Any) -> dict[str, Any]:
        found = _text_modules(network, lambda each: type(each).__name__.endswith("RMSNorm"))
        return {name: each for name, each in found.items() if "weight" in each._parameters}

    def shift(network: Any, value: str) -> None:
        for norm in norms(network).values():
            norm.weight = nn.Parameter(norm.weight + (1 if value == "1 + w" else -1), False)

    for name, norm in [*norms(network).items()][-1:]:
        zeros = torch.zeros_like(norm.weight)
        adds_one = torch.func.functional_call(norm, {"weight": zeros}, zeros + 1).any()
        right, wrong = ("1 + w", "w") if adds_one else ("w", "1 + w")
        words = f"scaled by {wrong}, not {right}, like all the norms"
        yield Mistake(name, right, [wrong], in_network=shift, wording=lambda _, said=words: said)  # type: ignore[misc]


_KINDS = (
    _rope,
    _rotary_layout,
    _epsilon,
    _activation,
    _attention_scale,
    _soft_caps,
    _window,
    _multipliers,
    _embedding_scale,
    _norm_offset,
)


def mistakes_in(network: Any) -> list[Mistake]:
    config = network.config.get_text_config()
    return [mistake for kind in _KINDS for mistake in kind(config, network)]


def suspects_of(mistakes: Sequence[Mistake], usual: bool = True) -> list[Suspect]:
    """The usual ones, or the others. Values that read the same count once."""
    found = []
    for mistake in mistakes:
        known = {Suspect(mistake, mistake.right).state}
        for number, value in enumerate([*mistake.usual, *mistake.others]):
            suspect = Suspect(mistake, value)
            is_new = suspect.state not in known or bool(mistake.wording and not mistake.axis)
            found += [suspect] * (is_new and usual == (number < len(mistake.usual)))
            known.add(suspect.state)
    return found
