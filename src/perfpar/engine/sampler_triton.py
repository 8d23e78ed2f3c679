# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
# Triton reads a kernel's annotations as its own types, so Python's cannot be given.
"""Sampling in Triton, a program a row, by the method and random numbers of `sampler_numba`."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .sampling.torch_device import on_torch_device, signed

_WIDEST_BLOCK = 4096


@triton.jit
def _load(logits, columns, vocab):
    return tl.load(logits + columns, mask=columns < vocab, other=-float("inf")).to(tl.float32)


@triton.jit
def _likeliest(logits, vocab, BLOCK: tl.constexpr):
    top, token = tl.full((), -float("inf"), tl.float32), tl.zeros((), tl.int32)
    for start in range(0, vocab, BLOCK):
        most, lane = tl.max(_load(logits, start + tl.arange(0, BLOCK), vocab), 0, True)
        token = tl.where(most > top, start + lane, token)
        top = tl.maximum(top, most)
    return top, token


@triton.jit
def _kth_largest(logits, vocab, k, BLOCK: tl.constexpr):
    """Settle its 32 bits from the highest down, in the order that floats compare."""
    key, found = tl.zeros((), tl.int64), tl.full((), -float("inf"), tl.float32)
    bit = tl.full((), 1 << 31, tl.int64)
    for _ in range(32):
        guess = key | bit
        bits = tl.where(guess >> 31 != 0, guess - (1 << 31), (1 << 32) - 1 - guess)
        limit = bits.to(tl.uint32).to(tl.float32, bitcast=True)
        counts = tl.zeros((BLOCK,), tl.int32)
        for start in range(0, vocab, BLOCK):
            counts += (_load(logits, start + tl.arange(0, BLOCK), vocab) >= limit).to(tl.int32)
        enough = tl.sum(counts, 0) >= k
        key, found, bit = tl.where(enough, guess, key), tl.where(enough, limit, found), bit >> 1
    return found


@triton.jit
def _weights(logits, columns, vocab, top, scale, min_p, level, token):
    """Relative to the likeliest token; 0 below `min_p`, and unless ahead of (`level`, `token`)."""
    scores = _load(logits, columns, vocab)
    weights = tl.exp((scores - top) * scale)
    ahead = (scores > level) | ((scores == level) & (columns < token))
    return tl.where(ahead & (weights >= min_p), weights, 0.0)


@triton.jit
def _mass(logits, vocab, top, scale, min_p, level, token, BLOCK: tl.constexpr):
    sums = tl.zeros((BLOCK,), tl.float64)
    for start in range(0, vocab, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        sums += _weights(logits, columns, vocab, top, scale, min_p, level, token).to(tl.float64)
    return tl.sum(sums, 0)


@triton.jit
def _pick(logits, vocab, top, scale, min_p, level, token, target, BLOCK: tl.constexpr):
    """The last token of positive weight that starts at or before `target`."""
    before, picked = tl.zeros((), tl.float64), tl.zeros((), tl.int32)
    for start in range(0, vocab, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        weights = _weights(logits, columns, vocab, top, scale, min_p, level, token).to(tl.float64)
        reached = (weights > 0) & (before + (tl.cumsum(weights, 0) - weights) <= target)
        picked = tl.maximum(picked, tl.max(tl.where(reached, columns, 0), 0))
        before += tl.sum(weights, 0)
    return picked


@triton.jit
def _uniform(seed, attempt):
    low, high, _, _ = tl.randint4x(seed, attempt)
    bits = (high.to(tl.uint32).to(tl.int64) << 21) | (low.to(tl.uint32).to(tl.int64) >> 11)
    return bits.to(tl.float64) * 2.0**-53


@triton.jit
def _row(logits, temperatures, top_ks, top_ps, min_ps, seeds, drawn, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * vocab
    temperature = tl.load(temperatures + row).to(tl.float32)
    top, token = _likeliest(logits, vocab, BLOCK)
    if temperature > 0:
        k, top_p, min_p = tl.load(top_ks + row), tl.load(top_ps + row), tl.load(min_ps + row)
        scale = tl.minimum(1.0 / temperature, 3e38)
        level = tl.full((), -float("inf"), tl.float32)
        if (k > 0) & (k < vocab):
            level = _kth_largest(logits, vocab, k, BLOCK)
        token = tl.zeros((), tl.int32) + vocab  # keeps every tie at rank k
        mass = _mass(logits, vocab, top, scale, min_p, level, token, BLOCK)
        nucleus = top_p * mass
        if (min_p > 0) & (top_p < 1):
            nucleus = top_p * _mass(logits, vocab, top, scale, 0.0, level, token, BLOCK)
        attempt, rejected = tl.zeros((), tl.int32), temperature > 0
        while rejected:
            target = _uniform(tl.load(seeds + row), attempt) * mass
            token = _pick(logits, vocab, top, scale, min_p, level, token, target, BLOCK)
            attempt += 1
            rejected = top_p < 1
            if rejected:
                level = tl.load(logits + token).to(tl.float32)
                mass = _mass(logits, vocab, top, scale, min_p, level, token, BLOCK)
                rejected = (mass > 0) & (mass >= nucleus)
    tl.store(drawn + row, token)


@on_torch_device
def sample(
    logits: Any, *, temperature: Any, top_k: Any, top_p: Any, min_p: Any, seeds: Any
) -> Tensor:
    """Take CUDA tensors or, under TRITON_INTERPRET=1, CPU tensors or NumPy arrays."""
    given = (logits, temperature, top_k, top_p, min_p, signed(seeds))
    tensors = [torch.as_tensor(values).contiguous() for values in given]
    batch, vocab = tensors[0].shape
    drawn = tensors[0].new_empty(batch, dtype=torch.int64)
    block = min(_WIDEST_BLOCK, triton.next_power_of_2(vocab))
    _row[(batch,)](*tensors, drawn, vocab, BLOCK=block, num_warps=8)
    return drawn
