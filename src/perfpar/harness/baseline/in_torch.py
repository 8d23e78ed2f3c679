"""A mode that puts each torch operation through an `Arithmetic`, however it is spelt."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from perfpar.core.precision import canonical_name
from perfpar.harness.baseline.arithmetic import Arithmetic, Tag, promoted, sum_in_a_loop
from perfpar.harness.operands import leaves, rebuilt

_CASTS = {"float": "float32", "half": "float16", "bfloat16": "bfloat16", "double": "float64"}
_NARROW = (torch.float32, torch.float16, torch.bfloat16)
_ADDITIONS = {"add", "add_", "__add__", "__radd__", "__iadd__"}
_SCALINGS = re.compile(r"(?:__[ir]?)?(mul|div|truediv|true_divide)_*")
# How many terms each result sums, from the first two arrays. None: found by a run on ones.
_PRODUCTS: dict[str, Callable[..., float] | None] = {
    **dict.fromkeys(
        ("matmul", "__matmul__", "mm", "bmm", "mv", "dot", "inner", "linear", "linalg_matmul"),
        lambda a, b: a.shape[-1],
    ),
    **dict.fromkeys(("addmm", "baddbmm", "addmv"), lambda bias, a: a.shape[-1]),
    **{f"conv{n}d": lambda x, w: w.numel() / w.shape[0] for n in (1, 2, 3)},
    **{f"conv_transpose{n}d": lambda x, w: w.numel() / w.shape[1] for n in (1, 2, 3)},
    **dict.fromkeys(("einsum", "tensordot", "linalg_vecdot")),
}
_SCANS = {"softmax", "log_softmax", "cumsum", "cumprod", "logcumsumexp", "normalize"}


def tagged(tensor: Tensor, tag: Tag) -> Tensor:
    vars(tensor)["stands_for"] = tag
    return tensor


def tag_of(tensor: Tensor) -> Tag | None:
    return vars(tensor).get("stands_for")


def _wide(value: Any) -> list[Tensor]:
    found = leaves(tuple(value) if isinstance(value, tuple) else value, Tensor)  # also named tuples
    return [tensor for tensor in found if tensor.dtype == torch.float64]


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


def _attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """Step by step, since the scores' rounding is most of its error."""
    if enable_gqa:
        key, value = (a.repeat_interleave(query.shape[-3] // a.shape[-3], -3) for a in (key, value))
    scores = query @ key.transpose(-1, -2) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        hides = attn_mask.dtype == torch.bool
        scores = scores.masked_fill(~attn_mask, -math.inf) if hides else scores + attn_mask
    return scores.softmax(-1).nan_to_num() @ value


def _gelu(input: Tensor, approximate: str = "none") -> Tensor:
    """Step by step in float32, since for negative values its last sum cancels."""
    x = input.float()
    inner = (2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)
    curve = inner.tanh() if approximate == "tanh" else (x * 0.5**0.5).erf()
    return torch.mul(x / 2, 1 + curve).type_as(input)


def _layer_norm(
    input: Tensor,
    normalized_shape: list[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor:
    """Step by step in float32, since taking the mean away cancels."""
    axes = tuple(range(-len(normalized_shape), 0))
    x = input.float() - input.float().mean(axes, keepdim=True)
    x = x * ((x * x).mean(axes, keepdim=True) + eps).rsqrt()
    return (x * (1 if weight is None else weight) + (0 if bias is None else bias)).type_as(input)


_IN_STEPS: dict[str, Callable[..., Tensor]] = {
    "scaled_dot_product_attention": _attention,
    "gelu": _gelu,
    "layer_norm": _layer_norm,
}


class _Mode(TorchFunctionMode):
    def __init__(self, arithmetic: Arithmetic, device: torch.device | None) -> None:
        super().__init__()
        self.arithmetic, self.device = arithmetic, device

    def _tag(self, tensor: Tensor) -> Tag:
        """A tensor from outside, such as a module's weight, is of the case's type."""
        return tag_of(tensor) or self.arithmetic.working

    def _widened(self, tensor: Tensor) -> Tensor:
        moves = self.device is not None and tensor.device != self.device
        if tensor.dtype not in _NARROW and not moves:
            return tensor
        wide = tensor.to(self.device, torch.float64 if tensor.dtype in _NARROW else None)
        return tagged(wide, self._tag(tensor))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, arithmetic = getattr(func, "__name__", ""), self.arithmetic
        args, kwargs = rebuilt((tuple(args), kwargs or {}), self._widened, Tensor)
        if name in _IN_STEPS and arithmetic.random is not None:
            with self:
                return _IN_STEPS[name](*args, **kwargs)
        given = _wide((args, kwargs))
        tags = [self._tag(tensor) for tensor in given]
        tag = promoted(tags)
        asked = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)]
        if name == "view" and asked:
            return self._reinterpreted(args[0], asked[0])
        if name in _CASTS:
            func, tag = Tensor.double, arithmetic.tag_for(_CASTS[name], tag) or tag
        elif asked and (cast := arithmetic.tag_for(canonical_name(asked[0]), tag)):
            args, kwargs = rebuilt((args, kwargs), lambda v: torch.float64 if v is asked[0] else v)
            tag = cast
        elif name in ("to", "type_as") and len(given) == 2:
            tag = tags[1]

        in_place = "out" in kwargs or name.startswith("__i") or name.rstrip("_") + "_" == name
        before = [tensor.clone() for tensor in given] if in_place and name in _PRODUCTS else given
        result = func(*args, **kwargs)
        if name in (*_CASTS, "to", "type", "type_as") and given and result is given[0]:
            result = result.clone()
        if name == "__setitem__" and len(given) == 2 and tags[0].weak:
            tagged(given[0], tags[1])
        storages = {tensor.untyped_storage().data_ptr() for tensor in given}
        for tensor in _wide(result):
            values = tensor.data
            if tensor.untyped_storage().data_ptr() in storages and not in_place:
                tagged(tensor, tags[0])  # a view
                continue
            if name in _ADDITIONS:
                values, tag = arithmetic.added(values, tags)
            elif operator := _SCALINGS.fullmatch(name):
                values = arithmetic.scaled(values, tag, divides="div" in operator[1])
            elif values.numel():
                values = self._summed(name, func, args, kwargs, before, values)
                values = arithmetic.rounded(values, tag.bits)
            if arithmetic.random is not None and 0 not in tensor.stride():
                tensor.data.copy_(values)  # beneath autograd, which a reference may use
            tagged(tensor, tag)
        if self.device is not None and isinstance(result, Tensor) and not given:
            return self._widened(result)
        return result

    def _reinterpreted(self, tensor: Tensor, dtype: torch.dtype) -> Tensor:
        """Code that works on a float's bits gets those of the type that it stands for."""
        if tensor.dtype == torch.float64 and dtype.itemsize < 8:
            tensor = tensor.to(getattr(torch, self._tag(tensor).name))
        return self._widened(tensor.view(dtype))

    def _summed(
        self, name: str, func: Any, args: Any, kwargs: Any, given: list[Tensor], total: Tensor
    ) -> Any:
        def again(change: Callable[[Tensor], Tensor]) -> Any:
            options = {key: value for key, value in kwargs.items() if key != "out"}
            changed, options = rebuilt((args, options), lambda t: change(t.data.double()), Tensor)
            return func(*changed, **options)

        arithmetic = self.arithmetic
        if name in ("erf", "special_erf"):
            return arithmetic.approximated(total)
        if name in _PRODUCTS and len(given) > 1:
            arithmetic.products += 1
            count = _PRODUCTS[name]
            terms = count(*given[:2]) if count else float(again(torch.ones_like).max())
            return arithmetic.summed(total, terms, lambda: again(torch.square))
        if name not in ("sum", "mean") or not (args and given):
            # A loss may subtract two sums, which only a run in float32 shows.
            narrow = (lambda: again(Tensor.float)) if name.endswith("_loss") else None
            return arithmetic.summed(total, _terms(name, args, kwargs, given, total), None, narrow)
        source = given[0].data
        terms = source.numel() / total.numel()
        share = 1 / max(terms, 1) if name == "mean" else 1

        def in_a_loop() -> Tensor:
            looped = sum_in_a_loop(source.numpy(), _dimensions(args, kwargs), total.shape)
            return torch.from_numpy(looped) * share

        loop = in_a_loop if source.is_cpu else None
        return arithmetic.summed(total, terms, lambda: again(torch.square) * share, loop)


@contextmanager
def computing_with(arithmetic: Arithmetic, device: torch.device | None) -> Iterator[None]:
    """With a `device`, the tensors that the reference makes or holds are moved there."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with _Mode(arithmetic, device):
            yield
    finally:
        torch.set_default_dtype(default)
