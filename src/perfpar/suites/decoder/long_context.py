"""A text that passes the model's thresholds, of which only chosen positions are judged."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from perfpar.core.formatting import quantity
from perfpar.devices.cpu import free_memory
from perfpar.errors import Cause, Skip
from perfpar.originals.memory import needed_bytes
from perfpar.originals.model import Model
from perfpar.suites.decoder.feeding import Feed

_EVENLY_SPACED, _BEFORE_AN_EDGE, _AFTER_AN_EDGE, _AT_THE_END = 64, 4, 12, 24
_CHUNK, _DRAFT = 333, 7


def lengths_wanted(model: Model, asked: int | None) -> list[int]:
    """The longest first, without those that the ordinary cases reach."""
    passing = {min(each.passed_at, model.positions or each.passed_at) for each in model.thresholds}
    return sorted((n for n in ([asked] if asked else passing) if n > model.context), reverse=True)


def _fits_one_call(model: Model, length: int) -> bool:
    """Whether a plain decoder could hold three copies of such a call's scores and logits."""
    return 3 * 4 * length * (model.heads * length + (model.vocab or 0)) < free_memory() / 2


def is_rescaled(model: Model, length: int) -> bool:
    return any(each.rescales and each.length < length for each in model.thresholds)


def _around_edges(model: Model) -> set[int]:
    around = range(-_BEFORE_AN_EDGE, _AFTER_AN_EDGE)
    return {each.length + step for each in model.thresholds for step in around}


def _chosen(model: Model, length: int) -> tuple[int, ...]:
    powers = (1 << bits for bits in range(8, length.bit_length()))
    chosen = {
        *np.linspace(0, length - 1, _EVENLY_SPACED).astype(int).tolist(),
        *_around_edges(model),
        *(power + step for power in powers for step in (-1, 0, 1)),
        *range(length - _AT_THE_END, length),
    }
    return tuple(sorted(at for at in chosen if 0 <= at < length))


def lengthened(model: Model, asked: int | None) -> Model:
    """With the longest wanted text that fits in memory."""
    lengths = lengths_wanted(model, asked)
    for length in lengths:
        if needed_bytes(model, length) < free_memory() and (
            _fits_one_call(model, length) or not is_rescaled(model, length)
        ):
            return replace(model, length=length, chosen=_chosen(model, length))
    raise too_long(lengths[-1])


def too_long(length: int) -> Skip:
    free = quantity(free_memory(), "bytes")
    message = f"a context of {length:,} needs more memory than the {free} that are free"
    return Skip(f"{message}; --option context=N asks for less", Cause.REFERENCE)


def _sizes(model: Model, single: set[int]) -> tuple[int, ...]:
    """Chunks, but for the positions that are fed singly."""
    cuts = {*range(0, model.context, _CHUNK), *single, *(at + 1 for at in single)}
    inside = sorted(at for at in cuts if 0 <= at < model.context)
    return tuple(end - start for start, end in pairwise([*inside, model.context]))


def feeds(model: Model, rewinds: bool) -> Iterator[Feed]:
    if is_rescaled(model, model.context):
        # Right engines differ in what they do with the keys that they have rotated before.
        yield Feed("whole", (model.context,))
        return
    if _fits_one_call(model, model.context):
        yield Feed("whole", (model.context,))
    at_the_end = set(range(model.context - _AT_THE_END // 2, model.context))
    sizes = _sizes(model, _around_edges(model) | at_the_end)
    yield Feed("in chunks and steps", sizes)
    yield Feed("in chunks", _sizes(model, set()))
    if rewinds:
        drafted = ((size + _DRAFT, -_DRAFT) if size == 1 else (size,) for size in sizes)
        yield Feed("with rewinds", tuple(size for calls in drafted for size in calls))


def reach(model: Model, is_longest: bool) -> str:
    """What a PASS says nothing about. `is_longest` is whether no other case goes further."""
    beyond = [str(each) for each in model.thresholds if each.length >= model.context]
    if model.positions and model.positions > model.context:
        beyond.append(f"the end of the model's {model.positions:,} positions")
    how = "not reached" if is_longest else "not reached here (see long_context)"
    return f"the context was {model.context:,} tokens" + f"; {how}: {', '.join(beyond)}" * bool(
        beyond
    )
