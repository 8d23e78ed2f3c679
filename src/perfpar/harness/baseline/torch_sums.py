"""The error that arises inside one torch operation, mostly in its sums."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from perfpar.harness.baseline.arithmetic import Arithmetic, sum_in_a_loop
from perfpar.harness.operands import leaves, rebuilt

# How many terms each result sums, from the first two arrays. None: found by a run on ones.
PRODUCTS: dict[str, Callable[..., float] | None] = {
    **dict.fromkeys(
        ("matmul", "__matmul__", "mm", "bmm", "mv", "dot", "inner", "linear", "linalg_matmul"),
        lambda a, b: a.shape[-1],
    ),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), lambda bias, a: a.shape[-1]),
    **{f"conv{n}d": lambda x, w: w.numel() / w.shape[0] for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": lambda x, w: w.numel() / w.shape[1] for n in (1, 2, 3)},
    **dict.fromkeys(("einsum", "tensordot", "linalg_vecdot")),
}
_RESAMPLINGS = ("interpolate", "upsample", "_upsample", "grid_sample", "affine_grid")
_SCANS = {"softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp", "normalize"}


def _dimensions(args: Any, kwargs: Any) -> list[int]:
    given = kwargs.get("dim", kwargs.get("axis", args[1] if len(args) > 1 else None))
    if isinstance(given, int):
        return [given] if args[0].ndim else []
    return list(given if isinstance(given, list | tuple) and given else range(args[0].ndim))


def _terms(name: str, args: Any, kwargs: Any, given: list[Tensor], result: Tensor) -> float:
    """For an operation that may sum out of our sight."""
    if name in ("layer_norm", "rms_norm") and len(args) > 1:
        return float(math.prod(args[1]))
    if name in ("group_norm", "instance_norm", "batch_norm"):
        return result.numel() / result.shape[name == "batch_norm"]
    if name in _SCANS and args:
        return float(math.prod(args[0].shape[each] for each in _dimensions(args, kwargs)))
    return max((tensor.numel() for tensor in given), default=1) / result.numel()


def summed(
    arithmetic: Arithmetic,
    name: str,
    func: Any,
    args: Any,
    kwargs: Any,
    given: list[Tensor],
    total: Tensor,
) -> Any:
    def again(change: Callable[[Tensor], Tensor]) -> Any:
        options = {key: value for key, value in kwargs.items() if key != "out"}

        def changed_if_real(tensor: Tensor) -> Tensor:
            is_index = name.endswith("_loss") and not tensor.is_floating_point()
            return tensor if is_index else change(tensor.data.double())

        changed, options = rebuilt((args, options), changed_if_real, Tensor)
        return func(*changed, **options)

    if name in ("erf", "special_erf"):
        return arithmetic.approximated(total)
    if name in PRODUCTS and len(given) > 1:
        arithmetic.products += 1
        count = PRODUCTS[name]
        terms = count(*given[:2]) if count else float(again(torch.ones_like).max())
        return arithmetic.summed(total, terms, lambda: again(torch.square))
    if name not in ("sum", "mean") or not (args and given):
        # A loss may subtract two sums, and a softmax's sum drops its faintest terms. Only a run in
        # float32 shows that.
        is_run = name.endswith("_loss") or (
            name == "softmax" and len(args) < 3 and "dtype" not in kwargs
        )
        narrow = (lambda: again(Tensor.float)) if is_run else None
        return arithmetic.summed(total, _terms(name, args, kwargs, given, total), None, narrow)
    source = given[0].data
    terms = source.numel() / total.numel()
    share = 1 / max(terms, 1) if name == "mean" else 1

    def in_a_loop() -> Tensor:
        looped = sum_in_a_loop(source.numpy(), _dimensions(args, kwargs), total.shape)
        return torch.from_numpy(looped) * share

    loop = in_a_loop if source.is_cpu else None
    return arithmetic.summed(total, terms, lambda: again(torch.square) * share, loop)


def add_error_of_resampling(
    arithmetic: Arithmetic, name: str, func: Any, args: Any, kwargs: Any, result: Any
) -> None:
    """Its coordinates are rounded out of our sight, which only a run in float32 shows."""
    if arithmetic.random is None or not name.startswith(_RESAMPLINGS):
        return
    args, kwargs = rebuilt((args, kwargs), lambda t: t.detach().float(), Tensor)
    for exact, narrow in zip(
        leaves(result, Tensor), leaves(func(*args, **kwargs), Tensor), strict=True
    ):
        exact.data.add_(narrow - exact.data, alpha=arithmetic.gain)
