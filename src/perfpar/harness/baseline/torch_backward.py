"""A mode that puts the steps of autograd's backward pass through an `Arithmetic`.

No Python code spells them, so they are met as torch dispatches them. Each rounds to the case's
precision, as in eager training.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from perfpar.harness.baseline.arithmetic import Arithmetic
from perfpar.harness.baseline.torch_steps import IN_STEPS
from perfpar.harness.baseline.torch_sums import PRODUCTS, add_error_of_resampling, summed
from perfpar.harness.operands import leaves, rebuilt

_SIGNS = {"add": 1, "sub": -1}
_LINEAR = ("convolution_backward", "embedding_dense_backward")


def _is_wide(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype == torch.float64 and value.numel() > 0


class BackwardMode(TorchDispatchMode):
    def __init__(self, arithmetic: Arithmetic) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._arithmetic = arithmetic

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # to skip it, torch would first import it, which takes seconds

    def _rounded(self, values: Tensor, always: bool = False) -> Tensor:
        if not _is_wide(values):
            return values
        rounded = self._arithmetic.rounded(values.detach(), self._arithmetic.working.bits, always)
        # Autograd has already decided on views by the layout that it expects.
        return torch.empty_like(values).copy_(rounded)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arithmetic, kwargs = func.overloadpacket.__name__, self._arithmetic, kwargs or {}
        if name in IN_STEPS and name.endswith("_data"):
            with self:
                return IN_STEPS[name](*args)
        if func.is_view or name.endswith("_") or "empty" in name:
            return func(*args, **kwargs)
        if name.endswith("norm_backward"):  # whose terms cancel out of our sight
            always = not arithmetic.keeps_exact
            args = rebuilt(args, lambda tensor: self._rounded(tensor, always), Tensor)
        if name in PRODUCTS:
            args = rebuilt(args, arithmetic.recomputed, Tensor)
        result = func(*args, **kwargs)
        add_error_of_resampling(arithmetic, name, func, args, kwargs, result)
        if name in _LINEAR:
            return rebuilt(self._with_sums(func, args, result), self._rounded, Tensor)
        given = list(filter(_is_wide, leaves(args, Tensor)))

        def settled(values: Tensor) -> Tensor:
            if not _is_wide(values):
                return values
            if name in _SIGNS and len(given) == 2 and not kwargs:
                values = arithmetic.apart(values, given[1].detach(), _SIGNS[name])
            return self._rounded(summed(arithmetic, name, func, args, kwargs, given, values))

        return rebuilt(result, settled, Tensor)

    def _with_sums(self, func: Any, args: Any, result: Any) -> Any:
        def again(change: Any) -> list[Tensor]:
            changed = rebuilt(args, lambda t: change(t) if _is_wide(t) else t, Tensor)
            return leaves(func(*changed), Tensor)

        counts, squares = iter(again(torch.ones_like)), iter(again(torch.square))

        def with_error(total: Tensor) -> Any:
            terms, of_squares = next(counts), next(squares)
            if not _is_wide(total):
                return total
            return self._arithmetic.summed(total, float(terms.max()), lambda: of_squares)

        return rebuilt(result, with_error, Tensor)
