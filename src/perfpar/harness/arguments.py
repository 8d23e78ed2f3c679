"""Handing arrays to a kernel, and seeing that they and the memory around them come back whole."""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar import devices
from perfpar.core.arrays import Array, as_array, as_tensor, is_floating, is_tensor
from perfpar.core.context import Context
from perfpar.core.verdict import Status, Verdict
from perfpar.harness.operands import Operand, as_operands, mapped

_ALIGNMENT = 256  # bytes, as a GPU's allocator gives
_BAND_ELEMENTS = 4096  # more than any tile overhangs a row's end by
_MOST_BAND_ELEMENTS = 1 << 20


def bits_of(array: Array) -> Array:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")


def _band_length(operand: Operand) -> int:
    """Enough to hold a tile of rows too many, so that such a write harms nothing else."""
    row = max(map(abs, operand.strides[-2:]), default=1)
    length = min(max(_BAND_ELEMENTS, 64 * row), _MOST_BAND_ELEMENTS)
    return length + -length % _ALIGNMENT


def _laid_out(operand: Operand, band: int, filling: float) -> Array:
    """The operand's memory between bands of `filling`."""
    memory, start = operand.memory, band + operand.offset
    size = (start + memory.size + band) * memory.itemsize
    spare = np.empty(size + _ALIGNMENT, np.uint8)
    first = -spare.ctypes.data % _ALIGNMENT
    whole = spare[first : first + size].view(memory.dtype)
    if start:
        filler = np.array(filling, memory.dtype)
        if is_floating(memory) and memory.itemsize > 1 and np.isnan(filling):
            # A NaN of its own kind, or the one that a kernel computes would pass for it.
            bits_of(filler)[...] |= 1
        whole[:start] = whole[start + memory.size :] = filler
    whole[start : start + memory.size] = memory
    return whole


class Buffer:
    def __init__(self, context: Context, name: str, operand: Operand, bands: float | None) -> None:
        self.name, self.operand = name, operand
        self.band, self.filling = (0, np.nan) if bands is None else (_band_length(operand), bands)
        if not operand.is_floating:  # a value of its own, which must outlast a refill
            self.filling = operand.memory.max(initial=0)
        whole = _laid_out(operand, self.band, self.filling)
        on_host = operand.over(whole, self.band + operand.offset)
        place = devices.find(operand.device).place if operand.device else context.place
        self.held = place(on_host)  # what the kernel gets
        # Its memory with the bands; None where a `to_device` hook moved it out of reach.
        self.whole: Any = whole if self.held is on_host else None
        if operand.is_tensor:
            self.whole = self.held.detach().as_strided((whole.size,), (1,), 0)
            self.whole = self.whole.view(as_tensor(whole).dtype)
            self.held.requires_grad_(operand.requires_grad)

    def refill(self, context: Context, operand: Operand) -> None:
        # The kernel's array stays where it is, wherever the new values lay in their own memory.
        self.operand = replace(operand, offset=self.operand.offset)
        start = self.band + self.operand.offset
        if self.whole is not None:
            source = operand.memory.copy()
            end = start + source.size
            self.whole[start:end] = as_tensor(source) if operand.is_tensor else source
            return
        placed = context.place(operand.values.copy())
        if is_tensor(self.held) or hasattr(self.held, "__cuda_array_interface__"):
            with suppress(TypeError, RuntimeError, ValueError):  # it may be immutable, as JAX's are
                self.held[...] = placed
                return
        self.held = placed

    def damage(self, may_write: bool) -> str | None:
        operand, modified = self.operand, f"the call modified its argument `{self.name}`"
        if self.whole is None:
            if may_write:
                return None
            now, before = as_array(self.held), operand.values
            if now.dtype != before.dtype:  # the hook converted it
                before = before.astype(now.dtype)
            return None if np.array_equal(bits_of(now), bits_of(before)) else modified
        changed = bits_of(as_array(self.whole)) != bits_of(
            _laid_out(operand, self.band, self.filling)
        )
        if not changed.any():
            return None
        start = self.band + operand.offset
        inside = operand.array_over(changed, start)
        if inside.any() and not may_write:
            return modified
        inside[...] = False
        if not changed.any():
            return None
        first = int(changed.argmax())
        where = "before the start" if first < start else "between the rows"
        where = "past the end" if first >= start + operand.memory.size else where
        return (
            f"the call wrote {np.count_nonzero(changed):,} of the elements {where} of `{self.name}`"
        )


class Arguments:
    """Copies on the implementation's device, with the strides and offsets of the originals.

    With `bands`, each array lies between two bands of that value.
    """

    def __init__(
        self, context: Context, values: Mapping[str, Any], bands: float | None = None
    ) -> None:
        self._context = context
        self.buffers: list[Buffer] = []

        def place(name: str, operand: Operand) -> Any:
            self.buffers.append(Buffer(context, name, operand, bands))
            return self.buffers[-1].held

        self.given = mapped(as_operands(values), place)

    def call(self) -> Callable[[], Any]:
        """The first argument goes by position and the others by name, as in every contract."""
        (_, first), *others = self.given.items()
        target, keywords = self._context.target, dict(others)
        return lambda: target(first, **keywords)

    def refill(self, values: Mapping[str, Any]) -> None:
        """Put new values, of the same layout, into the buffers of these arguments."""
        buffers = (buffer for buffer in self.buffers if buffer.name in values)

        def fill(name: str, operand: Operand) -> Any:
            (buffer := next(buffers)).refill(self._context, operand)
            return buffer.held

        in_order = {name: values[name] for name in self.given if name in values}
        self.given |= mapped(as_operands(in_order), fill)

    def damage(self, written: Collection[str] = ()) -> Verdict | None:
        """FAIL if a call changed anything but the elements of the arguments in `written`."""
        for buffer in self.buffers:
            if what := buffer.damage(buffer.name in written):
                return Verdict(Status.FAIL, what)
        return None


def spelled(facts: Mapping[str, Any]) -> str:
    """Numbers and short arrays as `name value` pairs, without those that are None."""

    def spell(value: Any) -> str:
        if np.ndim(value):
            return f"[{', '.join(map(spell, value))}]"
        return f"{float(value):.6g}" if isinstance(value, float | np.floating) else str(value)

    return ", ".join(f"{name} {spell(value)}" for name, value in facts.items() if value is not None)
