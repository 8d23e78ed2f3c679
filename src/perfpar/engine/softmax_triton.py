# mypy: disable-error-code="untyped-decorator, no-untyped-def, no-untyped-call"
# Triton reads a kernel's annotations as its own types, so Python's cannot be given.
"""Softmax with temperature, bias, masks and entropy in Triton: a program a beam, two passes."""

from collections.abc import Sequence
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from .sampling.torch_device import on_torch_device

_WIDEST_BLOCK = 4096


@triton.jit
def _scores(logits, bias, columns, vocab, scale):
    inside = columns < vocab
    scores = tl.load(logits + columns, mask=inside, other=0.0).to(tl.float32) * scale
    if bias is not None:
        scores += tl.load(bias + columns, mask=inside, other=0.0).to(tl.float32)
    return tl.where(inside, scores, -float("inf"))


@triton.jit
def _beam(
    logits,
    out,
    entropy,
    bias,
    temperature,
    end_ids,
    finished,
    beam_widths,
    batch_slots,
    beams,
    vocab,
    padded,
    AT_END: tl.constexpr,
    MASKED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    row, beam = tl.program_id(0).to(tl.int64), tl.program_id(1).to(tl.int64)
    slot = tl.load(batch_slots + row)
    logits += (row * beams + beam) * padded
    out += (row * beams + beam) * padded
    lanes = tl.arange(0, BLOCK)

    if (beam >= tl.load(beam_widths + slot)) | (tl.load(finished + slot * beams + beam) != 0):
        end_id = tl.load(end_ids + slot)
        for start in range(0, padded, BLOCK):
            only_end = tl.where(start + lanes == end_id, AT_END, MASKED)
            tl.store(out + start + lanes, only_end, mask=start + lanes < padded)
    else:
        scale = 1.0
        if temperature is not None:
            scale = 1.0 / tl.load(temperature + slot).to(tl.float32)
        # The running maximum starts finite, so that a block of -inf gives no NaN.
        top = tl.full((), -3e38, tl.float32)
        total = tl.zeros((), tl.float32)
        moment = tl.zeros((), tl.float32)  # the sum of weight × log weight
        if entropy is not None:
            for start in range(0, vocab, BLOCK):
                scores = _scores(logits, bias, start + lanes, vocab, scale)
                new_top = tl.maximum(top, tl.max(scores, 0))
                drop = tl.maximum(top - new_top, -1e4)
                shifted = tl.maximum(scores - new_top, -1e4, propagate_nan=tl.PropagateNan.ALL)
                weights = tl.exp(shifted)
                moment = (moment + drop * total) * tl.exp(drop) + tl.sum(weights * shifted, 0)
                total = total * tl.exp(drop) + tl.sum(weights, 0)
                top = new_top
            tl.store(entropy + slot * beams + beam, tl.log(total) - moment / total)
        for start in range(0, padded, BLOCK):
            values = _scores(logits, bias, start + lanes, vocab, scale)
            if entropy is not None:
                values = tl.exp(values - top) / total
            tl.store(out + start + lanes, values, mask=start + lanes < padded)


def _tensor(given: Any) -> Any:
    return None if given is None else torch.as_tensor(given).contiguous()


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
    """Take CUDA tensors or, under TRITON_INTERPRET=1, CPU tensors or NumPy arrays."""
    logits = (
        torch.stack([*map(_tensor, logits)]) if isinstance(logits, Sequence) else _tensor(logits)
    )
    batch, beams, padded = logits.shape
    out = torch.empty_like(logits)
    entropy = logits.new_zeros((len(finished), beams), dtype=torch.float32) if normalize else None
    _beam[batch, beams](
        logits,
        out,
        entropy,
        *map(_tensor, (bias, temperature, end_ids, finished, beam_widths, batch_slots)),
        beams,
        vocab_size,
        padded,
        AT_END=1.0 if normalize else torch.finfo(logits.dtype).max,
        MASKED=0.0 if normalize else torch.finfo(logits.dtype).min,
        BLOCK=min(_WIDEST_BLOCK, triton.next_power_of_2(padded)),
        num_warps=8,
    )
    return out, entropy


softmax.accepts_row_buffers = True  # type: ignore[attr-defined]
