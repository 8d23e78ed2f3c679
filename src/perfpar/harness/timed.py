"""Timed calls that cannot skip their work: each has inputs of its own, and one is judged."""

import math
import random
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from itertools import chain, islice
from typing import Any

import numpy as np

from perfpar.core.arrays import as_array, is_tensor
from perfpar.harness.arguments import Buffer
from perfpar.harness.calls import KernelCall
from perfpar.harness.drawing import Drawer
from perfpar.harness.draws import Draw
from perfpar.harness.fresh_inputs import ChangingInput, with_last_bits, with_neighbours
from perfpar.harness.gradients import backward_pass
from perfpar.harness.operands import Operand, Operands, listed, mapped
from perfpar.harness.refusals import refusal_of_timed_call, skipped_if_refused
from perfpar.parity.outputs import Outputs

_FIRST_TIMED_DRAW = 1 << 16
_QUICK_SECONDS, _SECONDS_A_GROUP = 1e-4, 1e-3


class Finisher:
    """Reads an output that might compute only when it is read. Plain arrays cost nothing."""

    def __init__(self) -> None:
        self.plain: set[type] = {np.ndarray, type(None)}

    def __call__(self, value: Any) -> Any:
        """The value, with arrays in place of such outputs."""
        if (kind := type(value)) in self.plain:
            return value
        if isinstance(value, Mapping):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, tuple | list):
            if kind in (tuple, list) and self.plain.issuperset(map(type, value)):
                return value
            return (list if isinstance(value, list) else tuple)(map(self, value))
        is_tensor_itself = kind is getattr(sys.modules.get("torch"), "Tensor", None)
        if is_tensor_itself or kind in (bool, int, float) or isinstance(value, np.generic):
            self.plain.add(kind)
            return value
        is_on_a_gpu = not is_tensor(value) and hasattr(value, "__cuda_array_interface__")
        return value if is_on_a_gpu else as_array(value)


class Chance:
    """Picks calls ever more rarely, so that a kernel cannot know which of them is judged."""

    def __init__(self) -> None:
        self.calls, self._next = 0, 1

    def picks(self) -> bool:
        self.calls += 1
        if is_picked := self.calls == self._next:
            self._next += random.randint(1, self.calls)
        return is_picked


class TimedCalls:
    """The timer calls `before` and `after`. For a backward pass, `before` goes forward."""

    def __init__(self, drawer: Drawer, draw: Draw) -> None:
        self.draw, self.kernel_call, self._drawer = draw, KernelCall(draw), drawer
        self.kept: tuple[Operands, Outputs] | None = None  # of one of the later calls
        self._backward: Callable[[], Any] = dict  # made by each `before`
        self._finish, self._latest = Finisher(), draw
        self._chance, self._keeps = Chance(), False
        self.group = 1  # the calls that follow one `before`; a judged call is alone
        self._switches: list[tuple[int, int]] = []  # one for each call of a group
        self._began, self._quickest_alone = 0.0, math.inf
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
        kept = (*draw.kernel.constants, *draw.kernel.out)
        floats = [each for each in buffers if each.operand.is_floating and each.name not in kept]
        free = [each for each in floats if each.name in names or draw.example]
        ways = chain(map(with_neighbours, free), map(with_last_bits, floats))
        return list(islice(filter(len, ways), 1))

    def _operands(self) -> Operands:
        """The draw's, as the next call finds them."""
        now = {id(each.buffer): each.operand.memory for each in self._inputs}
        buffers: dict[str, list[Buffer]] = {}
        for buffer in self.kernel_call.arguments.buffers:
            buffers.setdefault(buffer.name, []).append(buffer)

        def as_now(name: str, operand: Operand) -> Operand:
            buffer = buffers[name].pop(0) if buffers.get(name) else None
            return replace(operand, memory=now.get(id(buffer), operand.memory))

        return mapped(self._latest.operands, as_now)

    def _refill(self) -> None:
        self.kernel_call.refill(replace(self.draw, operands=self._operands()))

    def _draw_anew(self) -> None:
        """Integers may have to be sorted or distinct, so only a whole draw is sure to be valid."""
        draw = self._drawer.draw(self.draw.shape, _FIRST_TIMED_DRAW + self._chance.calls)
        constants = {name: self.draw.operands[name] for name in draw.kernel.constants}
        if self.kernel_call.can_hold(draw := replace(draw, operands=draw.operands | constants)):
            self._latest = draw
            self.kernel_call.refill(draw)

    def before(self) -> None:
        call, kernel = self.kernel_call, self.draw.kernel
        self._keeps = keeps = self._chance.picks()
        if keeps or kernel.updates or kernel.backward:
            call.restore()
        if not self._inputs and not kernel.example:
            self._draw_anew()
        elif not all([each.switch() for each in self._inputs]):  # noqa: C419
            self._refill()
        if kernel.backward:
            returned = skipped_if_refused(call.run)()
            self._forward = call.fetched(returned) if keeps else {}
            self._backward = backward_pass(returned, call.arguments.given)
        self._switches.clear()
        is_quick = self._quickest_alone < _QUICK_SECONDS and not (kernel.updates or kernel.backward)
        if is_quick and not keeps and self._inputs and self._inputs[0].view is not None:
            size = int(_SECONDS_A_GROUP / self._quickest_alone)
            self._switches += self._inputs[0].single_switches(size)
        self.group, self._began = len(self._switches) or 1, time.perf_counter()

    def timed_call(self) -> Callable[[], None]:
        """What the timer calls. It counts towards the time, and so looks up as little as it can."""
        switches, finish, plain = self._switches, self._finish, self._finish.plain
        run: Callable[[], Any] = self.kernel_call.run
        if self.draw.kernel.backward:
            run = lambda: self._backward()  # noqa: E731
        view: Any = None

        def call() -> None:
            nonlocal view
            if switches:
                index, bits = switches.pop()
                if view is None:
                    view = self._inputs[0].view
                view[index] = bits
            try:
                returned = run()
            except NotImplementedError as refusal:
                raise refusal_of_timed_call(refusal) from refusal
            if type(returned) not in plain:
                returned = finish(returned)
            if not switches and self._keeps:
                self._returned = returned

        return call

    def after(self) -> None:
        if self.group == 1:
            self._quickest_alone = min(
                self._quickest_alone, time.perf_counter() - self._began + 1e-6
            )
        if self._keeps:
            call, backward = self.kernel_call, self.draw.kernel.backward
            found = (call.fetched_gradients if backward else call.fetched)(self._returned)
            self.kept = self._operands(), self._forward | found
            self._keeps, self._returned = False, None

    def settle(self) -> None:
        """Put the draw's own values back, and leave whatever else the calls have done."""
        was_drawn_anew, self._latest = self._latest is not self.draw, self.draw
        if was_drawn_anew or (self._chance.calls and not all([e.undo() for e in self._inputs])):  # noqa: C419
            self._refill()
