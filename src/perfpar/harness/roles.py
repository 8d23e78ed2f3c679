"""What an input's values say about its role, and so about what a probe may do to it."""

import re
from itertools import combinations
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.harness.operands import Operand, Operands, listed

_AS_EXACT_AS_16_BITS = 2.0**-7
_SAMPLED_ELEMENTS = 4096
LARGEST_MASK = -1e4
_LENGTHS = re.compile("len|count|used", re.IGNORECASE)
_RUNNING_TOTALS = re.compile("^cu_|cum|ptr|offset|start", re.IGNORECASE)
_MASKS = re.compile("mask|keep|valid", re.IGNORECASE)
_NUMBERS_OF_THINGS = re.compile("pos|ids?$|index|idx|len|step|label|target|zero", re.IGNORECASE)


def _sample(operand: Operand) -> Array:
    return operand.memory[:: max(1, operand.memory.size // _SAMPLED_ELEMENTS)].astype(np.float64)


def is_whole_numbers(operand: Operand) -> bool:
    """Such as positions, or a mask of 0 and -inf, which any scaling or shaking would spoil."""
    sample = _sample(operand)
    is_small = np.abs(sample[sample > LARGEST_MASK]).max(initial=0) < 2**24
    return bool((sample == np.rint(sample)).all() and is_small)


def is_mask_or_positions(operand: Operand) -> bool:
    """Whole numbers, but not the ones or zeros that a weight starts as."""
    return is_whole_numbers(operand) and np.unique(_sample(operand)).size > 1


def is_untrained_weight(name: str, operand: Operand) -> bool:
    """All ones or all zeros, which a kernel could ignore and still be right."""
    if not operand.is_floating or _MASKS.search(name) or _NUMBERS_OF_THINGS.search(name):
        return False
    return np.unique(_sample(operand)).tolist() in ([0], [1])


def readings_of_a_mask(name: str, operand: Operand) -> list[tuple[Any, Any]]:
    """What it may hold for an element that is shown, and for one that is hidden."""
    if not (operand.shape and operand.memory.size):
        return []
    if operand.memory.dtype == bool:
        return [(True, False), (False, True)]
    held = np.unique(_sample(operand)).tolist()
    if operand.is_floating and len(held) == 2 and held[0] <= LARGEST_MASK and held[1] == 0:
        return [(0, held[0])]
    if not _MASKS.search(name) or not set(held) <= {0, 1}:
        return []
    return [(0, -np.inf)] if held == [0] and operand.is_floating else [(1, 0)]


def can_be_emptied(name: str, operand: Operand) -> bool:
    """A mask with rows, or a list of lengths."""
    if len(operand.shape) > 1:
        return (1, 0) in readings_of_a_mask(name, operand)
    is_lengths = _LENGTHS.search(name) and not _RUNNING_TOTALS.search(name)
    is_list = len(operand.shape) == 1 and operand.memory.size > 0
    return bool(is_lengths and is_list and operand.memory.dtype.kind in "iu")


def _is_distribution(values: Array) -> bool:
    """Probabilities or log-probabilities, along the last axis, as exact as 16 bits leave them."""
    rows = np.atleast_1d(values)
    if not rows.size or rows.min() < 0 < rows.max():
        return False
    rows = rows.astype(np.float64)
    sums = (np.exp(rows) if rows.min() < 0 else rows).sum(axis=-1)
    return bool((np.abs(sums - 1) < _AS_EXACT_AS_16_BITS).all())


def _probabilities(operands: Operands) -> set[str]:
    """Distributions; and beside one, inputs within 0 to 1, such as uniform draws or a top-p."""
    arrays = [(name, each.values) for name, each in listed(operands) if each.is_floating]
    with np.errstate(invalid="ignore"):
        found = {name for name, values in arrays if _is_distribution(values)}
        return found and found | {name for name, v in arrays if ((v >= 0) & (v <= 1)).all()}


def rotations(operands: Operands) -> set[str]:
    """Pairs that hold the cosines and sines of the same angles."""
    tables = [
        (name, each) for name, each in listed(operands) if each.is_floating and each.memory.size > 3
    ]
    return {
        name
        for (one, cos), (other, sin) in combinations(tables, 2)
        if (cos.shape, cos.strides) == (sin.shape, sin.strides)
        and (np.abs(_sample(cos) ** 2 + _sample(sin) ** 2 - 1) < 2 * _AS_EXACT_AS_16_BITS).all()
        for name in (one, other)
    }


def _is_symmetric(values: Array) -> bool:
    if values.ndim < 2 or values.shape[-1] != values.shape[-2] or values.shape[-1] < 2:
        return False
    return bool((values[..., 0, :] == values[..., :, 0]).all())


def structured(operands: Operands) -> set[str]:
    """The inputs whose elements depend on each other, which a kernel may rely on."""
    symmetric = {
        n for n, each in listed(operands) if each.is_floating and _is_symmetric(each.values)
    }
    return _probabilities(operands) | rotations(operands) | symmetric
