"""Softmax with temperature, bias, masks and entropy, in three passes over a cached row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy import float32 as f32
from numpy import ndarray as Array

from .sampling.shared_numba import (
    exp,
    floored,
    in_threads,
    inverse_of,
    kernel,
    larger,
    narrow,
    storage,
    vectorised,
    widen,
)


@vectorised
def _score(logits: Array, scale: Any, bias: Array, scores: Array) -> Any:
    top = f32(-np.inf)
    if len(bias):
        for i in range(len(scores)):
            scores[i] = score = widen(logits[i]) * scale + widen(bias[i])
            top = larger(top, score)
    else:
        for i in range(len(scores)):
            scores[i] = score = widen(logits[i]) * scale
            top = larger(top, score)
    return top


@vectorised
def _exponentiate(scores: Array, top: Any) -> tuple[Any, Any]:
    """Turn scores into weights; return their sum, and their sum weighted by their logarithms."""
    total, moment = f32(0), f32(0)
    for i in range(len(scores)):
        shifted = floored(scores[i] - top)
        scores[i] = weight = exp(shifted)
        total += weight
        moment += weight * shifted
    return total, moment


@vectorised
def _store(values: Array, scale: Any, rest: Any, out: Array) -> None:
    for i in range(len(values)):
        out[i] = narrow(values[i] * scale, out)
    tail = out[len(values) :]
    for i in range(len(tail)):
        tail[i] = narrow(rest, out)


@kernel
def _beams(
    logits: Array,
    out: Array,
    batch_slots: Array,
    bias: Array,
    temperature: Array,
    end_ids: Array,
    finished: Array,
    beam_widths: Array,
    entropy: Array,
    scores: Array,
    largest: float,
    normalize: bool,
    turn: int,
    parts: int,
) -> int:
    """Do every `parts`th live beam, from the `turn`th on; return the turn for further rows."""
    masked = f32(0 if normalize else -np.inf)
    for row, slot in enumerate(batch_slots):
        if not 0 <= slot < len(finished):
            raise ValueError("batch_slots holds a slot that does not exist")
        scale = inverse_of(temperature[slot]) if len(temperature) else f32(1)
        for beam in range(logits.shape[1]):
            used, target = beam < beam_widths[slot], out[row, beam]
            live, mine = used and not finished[slot, beam], turn == 0
            if live:
                turn = (turn - 1) % parts
            if not mine:
                continue
            if not live:
                _store(scores[:0], f32(1), masked, target)
                if used:
                    if not 0 <= end_ids[slot] < len(scores):
                        raise ValueError("an end id lies outside the vocabulary")
                    target[end_ids[slot]] = narrow(f32(1 if normalize else largest), target)
                continue
            top, total = _score(logits[row, beam], scale, bias, scores), f32(1)
            if normalize:
                total, moment = _exponentiate(scores, top)
                entropy[slot, beam] = np.log(total) - moment / total
            _store(scores, f32(1) / total, masked, target)
    return turn


def softmax(
    logits: Array | Sequence[Array],
    *,
    vocab_size: int,
    bias: Array | None,
    temperature: Array | None,
    end_ids: Array,
    finished: Array,
    beam_widths: Array,
    batch_slots: Array,
    normalize: bool,
) -> tuple[Array, Array | None]:
    """Return probabilities and entropy or, unless `normalize`, the processed logits and None.

    `logits` is `[batch, beams, padded_vocab]`, or a list of `[beams, padded_vocab]` buffers.
    """
    blocks = [row[None] for row in logits] if isinstance(logits, Sequence) else [logits]
    _, beams, padded = blocks[0].shape
    out = np.empty((len(logits), beams, padded), blocks[0].dtype)
    slots = len(finished)
    for name, given, shape in (
        ("bias", bias, (vocab_size,)),
        ("temperature", temperature, (slots,)),
        ("end_ids", end_ids, (slots,)),
        ("finished", finished, (slots, beams)),
        ("beam_widths", beam_widths, (slots,)),
        ("batch_slots", batch_slots, (len(out),)),
    ):
        if given is not None and np.shape(given) != shape:
            raise ValueError(f"{name} has the shape {np.shape(given)}, expected {shape}")
    if any(block.shape[1:] != out.shape[1:] or block.dtype != out.dtype for block in blocks):
        raise ValueError("the row buffers differ in shape or type")
    if not 0 < vocab_size <= padded:
        raise ValueError(f"vocab_size is {vocab_size}, but the logits have {padded} columns")

    if bias is None:
        bias = np.empty(0, out.dtype)
    entropy = np.zeros((slots, beams), np.float32)
    by_slot = (
        storage(bias if bias.dtype == out.dtype else bias.astype(np.float32)),
        np.ascontiguousarray([] if temperature is None else temperature, np.float32),
        np.ascontiguousarray(end_ids, np.int64),
        np.ascontiguousarray(finished, np.bool_),
        np.ascontiguousarray(beam_widths, np.int64),
        entropy,
    )
    sources, target = [*map(storage, blocks)], storage(out)
    batch_slots = np.ascontiguousarray(batch_slots, np.int64)
    mode = float(np.finfo(out.dtype).max), bool(normalize)

    def work(turn: int, parts: int) -> None:
        scores = np.empty(vocab_size, np.float32)
        for start, source in enumerate(sources):
            rows = slice(start, start + len(source))
            turn = _beams(
                source, target[rows], batch_slots[rows], *by_slot, scores, *mode, turn, parts
            )

    in_threads(work, len(out) * beams, padded)
    return out, entropy if normalize else None


softmax.accepts_row_buffers = True  # type: ignore[attr-defined]
