"""Is this checkpoint that original, quantised? Each tensor is held to what its type should lose."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from perfpar.core.arrays import Array, as_array
from perfpar.core.context import Countdown, Progress
from perfpar.core.formatting import count, number, some_of
from perfpar.core.precision import FLOATS
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Skip
from perfpar.originals.causal import FLOAT32, CausalNetworks, ModelRun, logits_of
from perfpar.originals.formats.stored import Encoding, StoredTensor
from perfpar.originals.loading import Pretrained
from perfpar.originals.model import Model
from perfpar.originals.quantise import to_levels
from perfpar.originals.tiled import TiledTensor
from perfpar.parity.fitting import error_size

# Of plain rounding's error. GPTQ and importance matrices give up some of it for better outputs.
_MULTIPLE = 2.0
_ROW_MULTIPLE = 2.0  # of that again, for the worst row
_MOST_ERROR = 0.85  # which even one bit stays under, while zeros and unrelated values do not
_LEAST_ROUNDING = 2.0**-11  # converters pass through float16
_MOST_HARM = 0.75  # scales that cancel give about 0.2, from the noise in their estimates
_NAMED = 4


class _TensorError(NamedTuple):
    name: str
    error: float  # as a share of its norm
    ratio: float  # and of what is allowed
    is_rescaled: bool


def _weights(model: Model) -> dict[str, StoredTensor]:
    """By the names of the network, which are the same for every format."""

    def stored(tensor: Tensor) -> StoredTensor:
        if isinstance(tensor, TiledTensor):
            return tensor.source.upright
        return StoredTensor.of(np.atleast_1d(as_array(tensor)), Encoding(""))

    network = Pretrained(model).network("float32")
    tensors = network.state_dict(keep_vars=True)
    tables = network.get_input_embeddings().weight, network.get_output_embeddings().weight
    for name, tensor in tensors.items():
        if any(tensor is table for table in tables):
            tensors[name] = tensor[: model.kept_vocab]
    return {name: stored(x) for name, x in tensors.items() if not x.is_meta and x.numel()}


def _rounding_of(values: Array) -> float:
    """That of the coarsest type that holds them all exactly."""
    for name in ("bfloat16", "float16"):
        if np.array_equal(FLOATS[name].round(values), values):
            return FLOATS[name].rounding
    return _LEAST_ROUNDING


def _plain_errors(original: Array, got: Array, encoding: Encoding) -> Array:
    """What plain rounding to this type would do."""
    if not encoding.bits:
        return original * _rounding_of(got[:1])
    if encoding.is_float and encoding.bits == 8:
        return original * 2.0**-4 / math.sqrt(3)
    width = original.shape[1]
    # Without groups, a scale may be shared by the whole tensor.
    rows = original if encoding.group else original.reshape(1, -1)
    block = min(encoding.group, width) if encoding.group else rows.size
    rounded = to_levels(rows, max(encoding.bits, 2), block).reshape(original.shape)
    return np.asarray(rounded - original + original * 2.0**-8)  # scales have 16 bits


def _scales(got: Array, original: Array, axis: int) -> Array:
    """A scale that is not positive is no rescaling."""
    products, squares = (np.sum(x * original, axis, keepdims=True) for x in (got, original))
    return np.where(products > 0, products / np.maximum(squares, 1e-30), 1)


def _rescaled(original: StoredTensor, got: StoredTensor) -> StoredTensor:
    """With the scale for each row and column that brings it nearest to `got`."""

    def read(start: int, stop: int) -> Array:
        values, target = (x.read(start, stop).astype(np.float32) for x in (original, got))
        for axis in (0, 1, 0):
            values = values * _scales(target, values, axis)
        return values

    return replace(got, read=read)


def _errors(got: StoredTensor, original: StoredTensor) -> tuple[float, float]:
    """The relative error, and the largest share of what is allowed: in all, or in a row."""
    rows = []
    for span, tile in got.tiles():
        tile = tile.astype(np.float32)
        want = original.read(span.start, span.stop).astype(np.float32)
        terms = tile - want, _plain_errors(want, tile, got.encoding), want
        rows.append([np.square(each, dtype=np.float64).sum(axis=1) for each in terms])
    error, plain, size = np.concatenate(rows, axis=1)
    allowed = np.minimum(_MULTIPLE**2 * plain, _MOST_ERROR**2 * size) + 1e-60
    of_a_row = error / np.maximum(allowed, np.median(allowed)) / _ROW_MULTIPLE**2
    ratio = math.sqrt(max(error.sum() / allowed.sum(), of_a_row.max()))
    return math.sqrt(error.sum() / (size.sum() + 1e-60)), math.inf if math.isnan(ratio) else ratio


def _is_in_a_layer(name: str) -> bool:
    return any(map(str.isdecimal, name.split(".")))


def _compared(
    stored: Mapping[str, StoredTensor],
    originals: Mapping[str, StoredTensor],
    is_rescaled: bool,
    countdown: Countdown,
) -> Iterator[_TensorError]:
    done, total = 0, sum(each.size for each in stored.values())
    for name, got in stored.items():
        if original := originals.get(name):
            if original.is_read_whole:  # and not once for each tile
                original = original.kept() if len(original.shape) == 2 else original
            error, ratio = _errors(got, original)
            if rescaled := is_rescaled and ratio > 1 and _is_in_a_layer(name):
                error, ratio = _errors(got, _rescaled(original, got))
            yield _TensorError(name, error, ratio, rescaled)
        countdown.tell((done := done + got.size) / total)


def _harm_of_scales(model: Model, scaled: Mapping[str, StoredTensor], progress: Progress) -> float:
    """Scales that cancel change no output. This is their effect, as a share of the rounding's."""
    assert model.unconverted
    networks = CausalNetworks(model.unconverted, progress=progress)
    between = networks.build(FLOAT32)
    for name, tensor in between.state_dict(keep_vars=True).items():
        if name in scaled and isinstance(tensor, TiledTensor):
            tensor.source = tensor.source.changed(scaled[name], "rescaled")
        elif name in scaled:
            tensor.data = torch.tensor(scaled[name].whole()).reshape(tensor.shape)
    text, columns = model.watched
    run = ModelRun(text, FLOAT32, None, columns)
    three = networks.network(FLOAT32), between, CausalNetworks(model).network(FLOAT32)
    outputs = networks.together([[partial(logits_of, x, run) for x in three]], "the scales")
    if failure := next((each for each in outputs if isinstance(each, Exception)), None):
        raise failure
    before, halfway, after = (each.numpy() for each in outputs)
    harm, rounding = (error_size(x, halfway) for x in (before, after))
    return harm / rounding if rounding and np.isfinite(after).all() else math.inf


def judge_conversion(model: Model, progress: Progress) -> Verdict:
    assert model.unconverted
    originals = _weights(model.unconverted)
    try:
        stored = _weights(model)
    except Skip as refusal:
        why = str(refusal).removeprefix("there is no reference: ")
        return Verdict(Status.FAIL, f"{model.name} does not fit {model.original}: {why}")
    countdown = Countdown("comparing the weights", progress)
    compared = [*_compared(stored, originals, model.checkpoint.is_rescaled, countdown)]
    name, error, ratio, _ = max(compared, key=lambda each: each.ratio)
    if ratio <= 1:
        message = (
            f"{count(len(compared), 'tensor')} lie as near the original's as their types allow"
        )
        if rescaled := [each.name for each in compared if each.is_rescaled]:
            inside = filter(_is_in_a_layer, stored.keys() & originals.keys())
            scaled = {x: _rescaled(originals[x], stored[x]) for x in inside}
            if not _harm_of_scales(model, scaled, progress) <= _MOST_HARM:
                why = (
                    f"these are rescaled, by scales that do not cancel: {some_of(rescaled, _NAMED)}"
                )
                suspect = f"{rescaled[0]} is not the original's"
                return Verdict(Status.FAIL, why, evidence={"suspect": suspect})
            message += f", {len(rescaled)} of them with scales that cancel"
        return Verdict(Status.PASS, message, ratio)
    kind = stored[name].encoding.name or "its type"
    message = (
        f"{name} is not the original's: it lies {error:.2g} of its norm away, which as a whole or "
        f"in its worst row is {number(ratio)}× what {kind} should lose"
    )
    if math.isnan(error):
        message = f"{name} is not the original's: it holds NaN or an infinity"
    if others := [each.name for each in compared if each.ratio > 1 and each.name != name]:
        message += f"\nnor are: {some_of(others, _NAMED)}"
    verdict = Verdict(Status.FAIL, message, evidence={"suspect": f"{name} is not the original's"})
    return replace(verdict, error_ratio=ratio if math.isfinite(ratio) else None)
