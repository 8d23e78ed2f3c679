"""What the softmax kernels are timed against: `torch.compile`, and a copy of the same bytes."""

from functools import cache
from typing import Any

import numpy as np

from perfpar.core.arrays import Array


@cache
def _compiled() -> Any:
    import torch

    def rows(logits: Any, bias: Any, temperature: Any, only_end: Any, done: Any) -> Any:
        scores = logits.float() / temperature + bias
        columns = torch.arange(scores.shape[2])
        scores = torch.where(done, torch.where(columns == only_end, 0.0, -torch.inf), scores)
        shifted = (scores - scores.amax(2, keepdim=True)).clamp_min(-1e4)
        weights = shifted.exp()
        total = weights.sum(2)
        entropy = total.log() - (weights * shifted).sum(2) / total
        return (weights / total[..., None]).to(logits.dtype), entropy

    compiled = torch.compile(rows, dynamic=False, fullgraph=True)
    return lambda *arrays: [out.numpy() for out in compiled(*map(torch.from_numpy, arrays))]


def with_torch_compile(
    logits: Array,
    *,
    vocab_size: int,
    bias: Array | None,
    temperature: Array | None,
    end_ids: Array,
    finished: Array,
    beam_widths: Array,
    batch_slots: Array,
    normalize: bool,
) -> tuple[Array, Array]:
    """Probabilities only, written so that the compiler can fuse it: one exp and no log a token."""
    if not normalize:
        raise NotImplementedError("this peer gives probabilities only")
    padded_bias = np.full(logits.shape[2], -np.inf, np.float32)
    padded_bias[:vocab_size] = 0 if bias is None else bias
    heat = np.ones(len(finished), np.float32) if temperature is None else temperature
    by_row = (values[batch_slots, None, None] for values in (heat, end_ids))
    entropy = np.zeros(finished.shape, np.float32)
    out, entropy[batch_slots] = _compiled()(
        logits, padded_bias, *by_row, finished[batch_slots, :, None]
    )
    return out, entropy
