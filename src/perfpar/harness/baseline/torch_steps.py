"""Fused torch operations, spelt out where most of their error arises inside them."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Step by step, since the scores' rounding is most of its error."""
    if enable_gqa:
        key, value = (a.repeat_interleave(query.shape[-3] // a.shape[-3], -3) for a in (key, value))
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        hides = attn_mask.dtype == torch.bool
        scores = scores.masked_fill(~attn_mask, -math.inf) if hides else scores + attn_mask
    return scores.softmax(-1).nan_to_num() @ value


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Step by step in float32, since for negative values its last sum cancels."""
    x = input.float()
    inner = (2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)
    curve = inner.tanh() if approximate == "tanh" else (x * 0.5**0.5).erf()
    return torch.mul(x / 2, 1 + curve).type_as(input)


def _layer_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Step by step in float32, since taking the mean away cancels."""
    axes = tuple(range(-len(normalized_shape), 0))
    x = input.float() - input.float().mean(axes, keepdim=True)
    x = x * ((x * x).mean(axes, keepdim=True) + eps).rsqrt()
    return (x * (1 if weight is None else weight) + (0 if bias is None else bias)).type_as(input)


def _softmax_backward(gradient: Tensor, output: Tensor, dim: int, *_: Any) -> Tensor:
    return output * (gradient - (gradient * output).sum(dim, keepdim=True))


def _log_softmax_backward(gradient: Tensor, output: Tensor, dim: int, *_: Any) -> Tensor:
    return gradient - output.exp() * gradient.sum(dim, keepdim=True)


IN_STEPS: dict[str, Callable[..., Tensor]] = {
    "scaled_dot_product_attention": _attention,
    "gelu": _gelu,
    "layer_norm": _layer_norm,
    "_softmax_backward_data": _softmax_backward,
    "_log_softmax_backward_data": _log_softmax_backward,
}
