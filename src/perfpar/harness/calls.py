"""The kernel's call on one draw of the inputs."""

import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from perfpar.core.arrays import Array, is_floating, is_tensor
from perfpar.core.context import Context
from perfpar.core.verdict import Verdict
from perfpar.harness.arguments import Arguments
from perfpar.harness.baseline.runs import results
from perfpar.harness.draws import Draw
from perfpar.harness.gradients import UPSTREAM, backward_pass
from perfpar.harness.kernel import Kernel, floats_of, is_required
from perfpar.harness.operands import Operand, Operands, listed, mapped
from perfpar.parity.outputs import Outputs

_MOST_COMPILATIONS = 1 << 20


def keep_compiling() -> None:
    """After eight shapes `torch.compile` would run the eager code, and that would be judged."""
    if config := sys.modules.get("torch._dynamo.config"):
        for limit in ("recompile_limit", "accumulated_recompile_limit"):
            setattr(config, limit, _MOST_COMPILATIONS)


def _asks_for_tensors(kernel: Kernel, context: Context) -> bool | None:
    if arrays := kernel.arrays or context.hook("arrays"):
        return bool(arrays == "torch")
    parameters = context.parameters.values()
    return any("Tensor" in str(each.annotation) for each in parameters) or None


def _has_other_names(context: Context, names: list[str]) -> bool:
    """Whether it can take the arguments only in order. A name in another place is a mistake."""
    parameters = list(context.parameters.values())
    by_name = {each.name for each in parameters if each.kind is not each.POSITIONAL_ONLY}
    if not parameters or by_name >= set(names):
        return False
    needed = {each.name for each in parameters if is_required(each)}
    if parameters[-1].kind.name == "VAR_KEYWORD" and needed <= by_name & set(names):
        return False
    for own, name in zip(parameters, names, strict=False):
        if own.name != name and own.name in names:
            raise TypeError(f"the kernel must take ({', '.join(names)}), by name or in that order")
    return True


def _all_ones(shape: tuple[int, ...], dtype: Any) -> Array:
    """Every bit set: NaN in each floating type, and no likely answer in an integer one."""
    ones: Array = np.full((*shape, np.dtype(dtype).itemsize), 0xFF, np.uint8).view(dtype)
    return ones.reshape(shape)


class KernelCall:
    """The kernel, bound to copies of a draw's inputs."""

    def __init__(self, draw: Draw, bands: float | None = None) -> None:
        kernel, context = self._kernel, self._context = draw.kernel, draw.context
        self._tensors = _asks_for_tensors(kernel, context)
        self._out, self.is_guarded = self._out_names(draw), bands is not None
        self.operands = self._operands(draw)
        self.arguments = Arguments(context, self.operands, bands)
        given, target = self.arguments.given, context.target
        self.run: Callable[[], Any] = lambda: target(**given)
        names = [name for name in given if name != UPSTREAM]
        if kernel.bind:
            self.run = kernel.bind(context, draw.shape, given)
        elif _has_other_names(context, names):
            self.run = lambda: target(*map(given.get, names))
        elif kernel.backward:
            self.run = lambda: target(**{name: given[name] for name in names})
        # A backward pass may use up the upstream gradients and what the forward pass saved.
        self.written = [*given] if kernel.backward else [*self._out, *kernel.updates]
        self._damage_by_forward: Verdict | None = None

    def _out_names(self, draw: Draw) -> list[str]:
        kernel, parameters = self._kernel, self._context.parameters
        if kernel.out and (takes := getattr(self._context.target, "takes_out", None)) is not None:
            return list(kernel.out) if takes else []
        if kernel.out:
            inputs = draw.operands.keys() - kernel.out
            needs_more = sum(map(is_required, parameters.values())) > len(inputs)
            named = any(name in parameters for name in kernel.out)
            return list(kernel.out) if kernel.bind or needs_more or named else []
        needed = None if kernel.bind or "out" in draw.operands else parameters.get("out")
        return ["out"] if needed and needed.default is needed.empty else []

    def _operands(self, draw: Draw) -> Operands:
        unused = set(self._kernel.out) - set(self._out)
        operands = {name: value for name, value in draw.operands.items() if name not in unused}
        tensors = any(operand.is_tensor for _, operand in listed(operands))
        for position, name in enumerate(self._out):
            if name not in operands:
                returned = [v for key, v in draw.answer.outputs.items() if not key.startswith("`")]
                if len(returned) != len(self._out):
                    counts = f"{len(self._out)} output buffers, and the reference {len(returned)}"
                    raise ValueError(f"the kernel has {counts} outputs")
                want = returned[position]
                dtype = draw.stored.storage if want.dtype == np.float64 else want.dtype
                operands[name] = replace(Operand.of(np.empty(want.shape, dtype)), is_tensor=tensors)
            buffer = operands[name]
            operands[name] = buffer.holding(_all_ones(buffer.shape, buffer.memory.dtype))
        if self._tensors is not None:
            operands = mapped(operands, lambda _, o: replace(o, is_tensor=bool(self._tensors)))
        return mapped(operands, lambda _, operand: operand.as_torch_has_it())

    def can_hold(self, draw: Draw) -> bool:
        layouts = [operand.layout for _, operand in listed(self._operands(draw))]
        return layouts == [operand.layout for _, operand in listed(self.operands)]

    def refill(self, draw: Draw) -> None:
        self.operands = self._operands(draw)
        constants = self._kernel.constants
        self.arguments.refill({k: v for k, v in self.operands.items() if k not in constants})

    def restore(self) -> None:
        """Undo what earlier calls wrote."""
        if self.written:
            self.arguments.refill({name: self.operands[name] for name in self.written})

    def damage(self) -> Verdict | None:
        """Constants are the kernel's own, to repack where they lie."""
        constants = self._kernel.constants
        return self._damage_by_forward or self.arguments.damage([*self.written, *constants])

    def outputs(self, like: Outputs | None = None) -> Outputs:
        """Calls the kernel. `like` says what it will allocate, so that it finds NaN there."""
        self.restore()
        for want in (like or {}).values():
            self._spoil_free_memory(want)
        with np.errstate(all="ignore"):
            returned = self.run()
            found = self.fetched(returned)
            if self._kernel.backward:
                self._damage_by_forward = self.arguments.damage(self._kernel.updates)
                found |= self.fetched_gradients(backward_pass(returned, self.arguments.given)())
        return found

    def _wait(self) -> None:
        if wait := self._context.hook("synchronize"):
            wait()

    def fetched(self, returned: Any, fetch: Callable[[Any], Array] | None = None) -> Outputs:
        self._wait()
        given, out = self.arguments.given, self._kernel.out or self._out
        return results(returned, given, out, self._kernel.updates, fetch or self._context.fetch)

    def fetched_gradients(self, gradients: dict[str, Any]) -> Outputs:
        self._wait()
        return {name: self._context.fetch(each) for name, each in gradients.items()}

    def _spoil_free_memory(self, want: Array) -> None:
        """An allocator hands out the block that it last took back, if the size fits."""
        stored = floats_of(self._context.dtype).limits.bits // 8
        size = want.size * (stored if is_floating(want) else want.itemsize)
        tensor = next(filter(is_tensor, self.arguments.given.values()), None)
        if tensor is None:
            np.full(size, 0xFF, np.uint8)
        else:
            tensor.new_empty(0).byte().new_full((size,), 0xFF)
