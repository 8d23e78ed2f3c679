"""Softmax with temperature, bias, masks and entropy, in torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .sampling.torch_device import on_torch_device


@on_torch_device
def softmax(
    logits: Any,
    *,
    vocab_size: int,
    bias: Any,
    temperature: Any,
    end_ids: Any,
    finished: Any,
    beam_widths: Any,
    batch_slots: Any,
    normalize: bool,
) -> tuple[Tensor, Tensor | None]:
    """Take tensors on one device, or NumPy arrays. Beams past a slot's width are computed too."""
    if isinstance(logits, Sequence):
        logits = torch.stack([torch.as_tensor(row) for row in logits])
    logits, finished, slots = map(torch.as_tensor, (logits, finished, batch_slots))

    scores = logits[..., :vocab_size].float()  # [batch, beams, vocab]
    if temperature is not None:
        scores = scores / torch.as_tensor(temperature)[slots, None, None]
    if bias is not None:
        scores = scores + torch.as_tensor(bias)
    scores = torch.nn.functional.pad(scores, (0, logits.shape[2] - vocab_size), value=-torch.inf)

    done = finished[slots, :, None]  # [batch, beams, 1]
    ends = torch.as_tensor(end_ids)[slots, None, None].expand_as(done).long()
    at_end = torch.where(done, torch.finfo(logits.dtype).max, scores.gather(2, ends))
    scores = scores.masked_fill(done, -torch.inf).scatter_(2, ends, at_end)
    if not normalize:
        return scores.to(logits.dtype), None

    probabilities = scores.softmax(2)
    logs = probabilities.clamp_min(torch.finfo(torch.float32).tiny).log_()
    entropy = scores.new_zeros(finished.shape)
    entropy[slots] = -logs.mul_(probabilities).sum(2)
    return probabilities.to(logits.dtype), entropy


softmax.accepts_row_buffers = True  # type: ignore[attr-defined]
