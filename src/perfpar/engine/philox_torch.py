"""Per-slot random streams in torch, the same on every device."""

from typing import Any

import torch
from torch import Tensor

from .sampling.philox import block
from .sampling.torch_device import on_torch_device, signed


@on_torch_device
def random_words(
    seeds: Any, *, batch_slots: Any, positions: Any, subsequences: Any, count: int
) -> Tensor:
    """`count` 32-bit words for each slot; slot `batch_slots[i]` is seeded with `seeds[i]`."""
    slots = torch.as_tensor(batch_slots)
    places = signed(positions)[slots, None] + torch.arange(-(-count // 4), device=slots.device)
    words = block(signed(seeds)[:, None], places, signed(subsequences)[slots, None])
    out = places.new_zeros((len(positions), count))
    out[slots] = torch.stack(words, dim=2).flatten(1)[:, :count]
    return out
