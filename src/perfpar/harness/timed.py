"""Timed calls that cannot skip their work: each has inputs of its own, and one is judged."""

import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from numbers import Number
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, as_array, as_tensor, is_tensor
from perfpar.harness.arguments import Buffer, bits_of
from perfpar.harness.calls import KernelCall
from perfpar.harness.drawing import Drawer
from perfpar.harness.draws import Draw
from perfpar.harness.gradients import backward_pass
from perfpar.harness.operands import Operand, Operands, listed, mapped
from perfpar.harness.refusals import refusal_of_timed_call, skipped_if_refused
from perfpar.parity.outputs import Outputs

_MOST_PLACES = 1024


class Finisher:
    """Reads an output that might compute only when it is read. Plain arrays cost nothing."""

    def __init__(self) -> None:
        self.plain: set[type] = {np.ndarray, type(None)}

    def __call__(self, value: Any) -> None:
        if (kind := type(value)) in self.plain:
            return
        if isinstance(value, tuple | list | Mapping):
            for item in value.values() if isinstance(value, Mapping) else value:
                self(item)
        elif kind is getattr(sys.modules.get("torch"), "Tensor", None) or issubclass(
            kind, Number | np.generic
        ):
            self.plain.add(kind)
        elif is_tensor(value) or not hasattr(value, "__cuda_array_interface__"):
            as_array(value)


class ChangingInput:
    """An argument of which some elements have two values each, and switch between them."""

    def __init__(self, buffer: Buffer, others: Array) -> None:
        """`others` is like the argument's memory, and differs where it may."""
        self.buffer, memory = buffer, buffer.operand.memory
        differ = np.flatnonzero(bits_of(memory) != bits_of(others))
        self._places = differ[:: -(-differ.size // _MOST_PLACES) or 1]
        self._bits = f"i{memory.itemsize}"
        self._own, self._operand = memory[self._places].view(self._bits), buffer.operand
        self._now, self._flips = self._own.copy(), self._own ^ others[self._places].view(self._bits)
        self._in_whole = self._places + buffer.band + buffer.operand.offset
        self._whole: Any = None if buffer.whole is None else self._as_bits(buffer.whole)

    def __len__(self) -> int:
        return len(self._places)

    def _as_bits(self, array: Any) -> Any:
        return array.view(as_tensor(self._own).dtype if is_tensor(array) else self._bits)

    @property
    def operand(self) -> Operand:
        memory = self._operand.memory.copy()
        memory.view(self._bits)[self._places] = self._now
        return replace(self._operand, memory=memory)

    def switch_one(self, is_overwritten: bool) -> bool:
        """False if its memory is out of reach, so that it must be refilled whole."""
        place = random.randrange(len(self))
        self._now[place] ^= self._flips[place]
        if self._whole is not None and is_overwritten:
            self._write(self._now)
        elif self._whole is not None:
            self._whole[int(self._in_whole[place])] = int(self._now[place])
        return self._whole is not None

    def _write(self, bits: Array) -> None:
        if is_tensor(self._whole):
            self._whole[as_tensor(self._in_whole)] = as_tensor(bits).to(self._whole.device)
        else:
            self._whole[self._in_whole] = bits

    def undo(self) -> bool:
        self._now = self._own.copy()
        if self._whole is not None:
            self._write(self._own)
        return self._whole is not None


def _last_bits_flipped(memory: Array) -> Array:
    with np.errstate(invalid="ignore"):
        is_real = np.isfinite(memory) & (memory != 0) & (np.abs(memory) != 1)
    flipped: Array = (bits_of(memory) ^ is_real).view(memory.dtype)
    return flipped


class TimedCalls:
    """The timer calls `before`, `call` and `after`. For a backward pass, `before` goes forward."""

    def __init__(self, drawer: Drawer, draw: Draw) -> None:
        self.draw, self.kernel_call, self._drawer = draw, KernelCall(draw), drawer
        self.kept: tuple[Operands, Outputs] | None = None  # of one of the later calls
        self._run: Callable[[], Any] = self.kernel_call.run
        self._finish = Finisher()
        self._calls, self._next_kept, self._keeps = 0, 1, False
        self._returned: Any = None
        self._forward: Outputs = {}

    @cached_property
    def _inputs(self) -> list[ChangingInput]:
        """What two draws have in common is a weight, which a kernel may pack once."""
        draw, buffers = self.draw, self.kernel_call.arguments.buffers
        names = set(self._drawer.scalable) - set(draw.kernel.constants)
        others: dict[str, list[Operand]] = {}
        for name, other in listed(self._drawer.draw(draw.shape, 1).operands) if names else ():
            others.setdefault(name, []).append(other)
        pairs = [(each, others[each.name].pop(0)) for each in buffers if others.get(each.name)]
        inputs = [
            ChangingInput(buffer, other.memory)
            for buffer, other in pairs
            if buffer.name in names and buffer.operand.layout == other.layout
        ]
        if changing := list(filter(len, inputs)):
            return changing
        floats = (each for each in buffers if each.operand.is_floating)
        kept = (*draw.kernel.constants, *draw.kernel.out)
        hardly = (
            ChangingInput(b, _last_bits_flipped(b.operand.memory))
            for b in floats
            if b.name not in kept
        )
        return [first] if (first := next(filter(len, hardly), None)) else []

    def _operands(self) -> Operands:
        """The draw's, as the next call finds them."""
        now = {id(each.buffer): each.operand.memory for each in self._inputs}
        buffers: dict[str, list[Buffer]] = {}
        for buffer in self.kernel_call.arguments.buffers:
            buffers.setdefault(buffer.name, []).append(buffer)

        def as_now(name: str, operand: Operand) -> Operand:
            buffer = buffers[name].pop(0) if buffers.get(name) else None
            return replace(operand, memory=now.get(id(buffer), operand.memory))

        return mapped(self.draw.operands, as_now)

    def _refill(self) -> None:
        self.kernel_call.refill(replace(self.draw, operands=self._operands()))

    def before(self) -> None:
        call, kernel = self.kernel_call, self.draw.kernel
        self._calls += 1
        # Ever more rarely, and by chance, so that a kernel cannot know which call it is.
        if keeps := self._calls == self._next_kept:
            self._next_kept += random.randint(1, self._calls)
        self._keeps, is_restored = keeps, bool(keeps or kernel.updates or kernel.backward)
        if is_restored:
            call.restore()
        if not all([each.switch_one(is_restored) for each in self._inputs]):  # noqa: C419
            self._refill()
        if kernel.backward:
            returned = skipped_if_refused(call.run)()
            self._forward = call.fetched(returned) if keeps else {}
            self._run = backward_pass(returned, call.arguments.given)

    def call(self) -> None:
        try:
            returned = self._run()
        except NotImplementedError as refusal:
            raise refusal_of_timed_call(refusal) from refusal
        if type(returned) not in self._finish.plain:
            self._finish(returned)
        if self._keeps:
            self._returned = returned

    def after(self) -> None:
        if self._keeps:
            call, backward = self.kernel_call, self.draw.kernel.backward
            found = (call.fetched_gradients if backward else call.fetched)(self._returned)
            self.kept = self._operands(), self._forward | found
            self._keeps, self._returned = False, None

    def settle(self) -> None:
        """Put the draw's own values back, and leave whatever else the calls have done."""
        if self._calls and not all([each.undo() for each in self._inputs]):  # noqa: C419
            self._refill()
