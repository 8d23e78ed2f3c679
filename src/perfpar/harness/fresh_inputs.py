"""Changing an input between two timed calls, too little to disturb the caches or the time."""

from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array, as_tensor, is_tensor
from perfpar.harness.arguments import Buffer, bits_of
from perfpar.harness.operands import Operand
from perfpar.harness.roles import LARGEST_MASK

_MOST_PLACES = 1024


class ChangingInput:
    """An argument of which some elements have two values each, and switch between them."""

    def __init__(self, buffer: Buffer, others: Array) -> None:
        """`others` is like the argument's memory, and differs where it may."""
        self.buffer, memory = buffer, buffer.operand.memory
        differ = np.flatnonzero(bits_of(memory) != bits_of(others))
        self._random = np.random.default_rng()
        picks = self._random.choice(differ.size, min(differ.size, _MOST_PLACES), replace=False)
        self._places = differ[np.sort(picks)]
        self._bits = f"i{memory.itemsize}"
        self._own, self._operand = memory[self._places].view(self._bits), buffer.operand
        self._now, self._flips = self._own, self._own ^ others[self._places].view(self._bits)
        self._in_whole = self._places + buffer.band + buffer.operand.offset
        self._whole: Any = None if buffer.whole is None else self._as_bits(buffer.whole)
        on_host = self._whole is not None and getattr(self._whole, "is_cpu", True)
        self.view: Any = as_array(self._whole).data if on_host else None

    def __len__(self) -> int:
        return len(self._places)

    def _as_bits(self, array: Any) -> Any:
        return array.view(as_tensor(self._own).dtype if is_tensor(array) else self._bits)

    @property
    def operand(self) -> Operand:
        memory = self._operand.memory.copy()
        memory.view(self._bits)[self._places] = self._now
        return replace(self._operand, memory=memory)

    def _written(self, bits: Array) -> bool:
        """False if its memory is out of reach, so that it must be refilled whole."""
        self._now = bits
        if is_tensor(self._whole):
            self._whole[as_tensor(self._in_whole)] = as_tensor(bits).to(self._whole.device)
        elif self._whole is not None:
            self._whole[self._in_whole] = bits
        return self._whole is not None

    def switch(self) -> bool:
        return self._written(self._own ^ self._flips * (self._random.random(len(self)) < 0.5))

    def single_switches(self, number: int) -> list[tuple[int, int]]:
        """Indices into `view`, each with what to write there. The last comes first."""
        picks, now, switches = self._random.integers(len(self), size=number), self._now.tolist(), []
        columns = picks.tolist(), self._in_whole[picks].tolist(), self._flips[picks].tolist()
        for pick, index, flip in zip(*columns, strict=True):
            now[pick] ^= flip
            switches.append((index, now[pick]))
        return switches[::-1]

    def undo(self) -> bool:
        return self._written(self._own)


def _is_real(memory: Array) -> Array:
    with np.errstate(invalid="ignore"):
        is_real: Array = np.isfinite(memory) & (memory != 0) & (memory > LARGEST_MASK)
    return is_real


def with_neighbours(buffer: Buffer) -> ChangingInput:
    """Each element may take the next one's value. Zeros and masks stay."""
    memory = buffer.operand.memory
    others, is_real = np.roll(memory, -1), _is_real(memory)
    return ChangingInput(buffer, np.where(is_real & np.roll(is_real, -1), others, memory))


def with_last_bits(buffer: Buffer) -> ChangingInput:
    """For an input that must stay as it is, within rounding."""
    memory = buffer.operand.memory
    flips = _is_real(memory) & (memory != 1) & (memory != -1)
    return ChangingInput(buffer, (bits_of(memory) ^ flips).view(memory.dtype))
