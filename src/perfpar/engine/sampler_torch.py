"""Greedy, temperature, top-k, top-p and min-p sampling in torch."""

from typing import Any

import torch
from torch import Tensor

from .sampling.philox import FEW_STREAMS, first_53_bits
from .sampling.torch_device import on_torch_device, signed

_ELEMENTS_IN_CACHE = 1 << 17


@on_torch_device
def sample(
    logits: Any, *, temperature: Any, top_k: Any, top_p: Any, min_p: Any, seeds: Any
) -> Tensor:
    """One id a row. Ties at rank k are kept; of ties at p, those with the lowest ids."""
    logits = torch.as_tensor(logits)
    seeds = signed(seeds)
    few = seeds.is_cpu and len(seeds) <= FEW_STREAMS
    bits = torch.tensor([*map(first_53_bits, seeds.tolist())]) if few else first_53_bits(seeds)
    uniforms = bits.double() * 2.0**-53
    columns = [torch.as_tensor(v)[:, None] for v in (temperature, top_k, top_p, min_p, uniforms)]
    step = max(1, _ELEMENTS_IN_CACHE // logits.shape[1] if logits.is_cpu else len(logits))
    parts = zip(*(tensor.split(step) for tensor in (logits, *columns)), strict=True)
    return torch.cat([_sample_rows(*part) for part in parts])


def _sample_rows(
    logits: Tensor,
    temperature: Tensor,
    top_k: Tensor,
    top_p: Tensor,
    min_p: Tensor,
    uniform: Tensor,
) -> Tensor:
    scores, greedy = logits.float(), temperature == 0
    if greedy.all():
        return scores.argmax(1)
    # Probabilities relative to the likeliest token's: [rows, vocab]
    weights = (scores - scores.amax(1, keepdim=True)).div_(temperature.masked_fill(greedy, 1))
    weights = weights.mul_(1.4426950408889634).exp2_()  # exp is slow wherever it underflows
    if top_k.any() or (top_p < 1).any():
        weights *= _within_k_and_p(scores, weights, top_k, top_p)
    if min_p.any():
        weights *= weights >= min_p
    mass = weights.cumsum(1, dtype=torch.float64)
    if not mass.is_cpu:
        # A parallel running sum rounds each element apart, so it may step up at a weight of 0.
        mass = mass.masked_fill(weights == 0, 0).cummax(1).values
    drawn = torch.searchsorted(mass, uniform * mass[:, -1:], right=True)[:, 0]
    return torch.where(greedy[:, 0], scores.argmax(1), drawn) if greedy.any() else drawn


def _within_k_and_p(scores: Tensor, weights: Tensor, top_k: Tensor, top_p: Tensor) -> Tensor:
    vocab = scores.shape[1]
    k = torch.where(top_k > 0, top_k.clamp(max=vocab), vocab).long()
    keep = torch.ones_like(scores, dtype=torch.bool)
    if top_k.any():
        keep = scores >= scores.topk(int(k.max())).values.gather(1, k - 1)
    if (top_p < 1).any():
        weights = weights * keep
        # Tokens this light cannot make up the mass that top-p drops, so they need no sorting.
        total = weights.sum(1, keepdim=True, dtype=torch.float64)
        heavy = keep & (weights >= (1 - top_p) * total / (2 * vocab))
        columns = heavy.any(0).nonzero()[:, 0]
        order = columns[scores[:, columns].argsort(dim=1, descending=True, stable=True)]
        ranked = weights.gather(1, order).double()
        before = ranked.cumsum(1) - ranked
        wanted = (before < top_p * total) | (before == 0) | (top_p >= 1)
        keep &= torch.zeros_like(keep).scatter_(1, order, wanted)
    return keep
