"""Llama in torch, with a KV cache that is written in place."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from .int4_torch import packed_linear
from .llama.checkpoint import (
    EMBEDDING,
    FINAL_NORM,
    HEAD,
    LayerNames,
    LlamaCheckpoint,
    cache_capacity,
)

_ACTIVATIONS = {
    "float32": torch.float32,
    "float16": torch.float16,
    "bfloat16": torch.bfloat16,
    "int4": torch.float32,
    "int4_bf16": torch.bfloat16,
}


def _tensor(array: NDArray[Any]) -> Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def attention(queries: Any, keys: Any, values: Any, mask: Any) -> Tensor:
    """[heads, tokens, head_size] each. A row of `mask` that allows no key gives zeros."""
    q, k, v = (torch.as_tensor(x)[None] for x in (queries, keys, values))
    allowed = None if mask is None else torch.as_tensor(mask)
    return functional.scaled_dot_product_attention(q, k, v, allowed, enable_gqa=True)[0]


class Dense(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        self.weight = weight

    def forward(self, x: Tensor) -> Tensor:
        return functional.linear(x, self.weight)


class Norm(nn.Module):
    """Takes the float32 residual stream, gives activations in the model's precision."""

    def __init__(self, weight: Tensor, epsilon: float, activations: torch.dtype) -> None:
        super().__init__()
        self.weight, self.epsilon, self.activations = weight, epsilon, activations

    def forward(self, x: Tensor) -> Tensor:
        normed = functional.rms_norm(x, self.weight.shape, self.weight, self.epsilon)
        return normed.to(self.activations)


@dataclass(frozen=True)
class Span:
    """The positions of one call, with what every layer needs to know of them."""

    start: int
    end: int
    cos: Tensor  # [tokens, head_size]
    signed_sin: Tensor  # negative in its first half
    mask: Tensor | None  # [tokens, end]; a single token sees everything

    def rotate(self, x: Tensor) -> Tensor:
        other_half = x.roll(x.shape[-1] // 2, -1)
        return torch.addcmul(x * self.cos, other_half, self.signed_sin).to(x.dtype)


class Layer(nn.Module):
    def __init__(
        self,
        names: LayerNames,
        heads: int,
        linear: Callable[..., nn.Module],
        norm: Callable[[str], Norm],
    ) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm = norm(names.attention_norm)
        self.qkv = linear(*names.qkv)
        self.output = linear(names.output)
        self.mlp_norm = norm(names.mlp_norm)
        self.gate_and_up = linear(names.gate, names.up)
        self.down = linear(names.down)

    def forward(self, x: Tensor, cache: Tensor, span: Span) -> Tensor:
        """`x` is [tokens, hidden], `cache` is [2, kv_heads, capacity, head_size]."""
        _, kv_heads, _, head_size = cache.shape
        qkv = self.qkv(self.attention_norm(x)).unflatten(1, (-1, head_size)).transpose(0, 1)
        rotated = span.rotate(qkv[:-kv_heads])
        cache[0, :, span.start : span.end] = rotated[self.heads :]
        cache[1, :, span.start : span.end] = qkv[-kv_heads:]
        keys, values = cache[:, :, : span.end]
        mixed = attention(rotated[: self.heads], keys, values, span.mask)
        # The residual stream stays in float32: it grows by layer, past float16's range in time.
        x = x.add(self.output(mixed.transpose(0, 1).flatten(1)))
        gate, up = self.gate_and_up(self.mlp_norm(x)).chunk(2, dim=1)
        return x.add(self.down(functional.silu(gate) * up))


class TorchLlama:
    rewinds = True

    def __init__(self, checkpoint: LlamaCheckpoint, dtype: str, device: str) -> None:
        config = self.config = checkpoint.config
        activations = _ACTIVATIONS[dtype]
        if is_packed := dtype.startswith("int4"):
            self.dequantised_weights = checkpoint.dequantised

        def linear(*names: str) -> nn.Module:
            if is_packed:
                return packed_linear(checkpoint.packed(*names), dtype, device)
            matrix = torch.cat([_tensor(checkpoint[name]) for name in names])
            return Dense(matrix.to(device, activations))

        def norm(name: str) -> Norm:
            weight = _tensor(checkpoint[name]).to(device, torch.float32)
            return Norm(weight, config.norm_epsilon, activations)

        self.head = linear(HEAD)
        if isinstance(self.head, Dense) and checkpoint.head_is_embedding:
            self.embedding = self.head.weight
        else:
            self.embedding = _tensor(checkpoint[EMBEDDING]).to(device)
        self.layers = [
            Layer(LayerNames.of(layer), config.heads, linear, norm)
            for layer in range(config.layers)
        ]
        self.final_norm = norm(FINAL_NORM)
        self.cached = 0
        shape = (config.layers, 2, config.kv_heads, 0, config.head_size)
        self.cache = torch.empty(shape, dtype=activations, device=device)
        self._reserve(1)

    def _reserve(self, tokens: int) -> None:
        missing = cache_capacity(tokens) - self.cache.shape[3]
        if missing > 0:
            self.cache = functional.pad(self.cache, (0, 0, 0, missing))
            cos, sin = self.config.rotary_tables(self.cache.shape[3])
            self.cos = torch.from_numpy(np.hstack([cos, cos])).to(self.cache.device)
            self.signed_sin = torch.from_numpy(np.hstack([-sin, sin])).to(self.cache.device)

    def span(self, start: int, end: int) -> Span:
        mask = None
        if end - start > 1:
            mask = torch.ones(end - start, end, dtype=torch.bool, device=self.cache.device)
            mask = mask.tril(start)
        return Span(start, end, self.cos[start:end], self.signed_sin[start:end], mask)

    @torch.inference_mode()
    def forward(self, ids: Any, position: int) -> Tensor:
        """Logits [len(ids), vocab] of the tokens from `position` on."""
        tokens = torch.from_numpy(self.config.checked_ids(ids, position, self.cached))
        self.cached = position + len(tokens)
        self._reserve(self.cached)
        span = self.span(position, self.cached)
        x = self.embedding[tokens.to(self.cache.device)].float()
        for layer, cache in zip(self.layers, self.cache, strict=True):
            x = layer(x, cache, span)
        logits: Tensor = self.head(self.final_norm(x))
        return logits

    def synchronize(self) -> None:
        if self.cache.device.type != "cpu":
            torch.accelerator.synchronize(self.cache.device)


def load(model: str, *, dtype: str = "float32", device: str = "cpu") -> TorchLlama:
    if dtype not in _ACTIVATIONS:
        raise NotImplementedError(f"the torch decoder runs in {', '.join(_ACTIVATIONS)}")
    if device.startswith("cuda"):
        torch.set_float32_matmul_precision("highest")  # no TF32
    return TorchLlama(LlamaCheckpoint(model), dtype, device)
