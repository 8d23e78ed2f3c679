"""Arrays that put each NumPy operation through an `Arithmetic`, however it is spelt."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import wraps
from itertools import product, starmap
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from perfpar.core.arrays import Array, is_floating
from perfpar.harness.baseline.arithmetic import Arithmetic, Tag, promoted, sum_in_a_loop
from perfpar.harness.operands import leaves, rebuilt

_running: ContextVar[Arithmetic] = ContextVar("arithmetic")
_PRODUCTS = {np.matmul, np.vecdot, np.dot, np.vdot, np.inner, np.tensordot, np.einsum}
_PRODUCTS |= {np.convolve, np.correlate}
_POWERS = {np.power, np.float_power, np.exp, np.exp2}
_CONVERTERS = ("array", "asarray", "ascontiguousarray")
_FACTORIES = ("zeros", "ones", "empty", "full", "arange", "linspace")
_asarray = np.asarray


def plain(value: Any) -> Any:
    return rebuilt(value, _asarray, np.ndarray)


def _tags(value: Any) -> list[Tag]:
    return [array.tag for array in leaves(value, Tagged)]


def tagged(values: Any, tag: Tag) -> "Tagged":
    array = np.ndarray.view(_asarray(values), Tagged)
    array.tag = tag
    return array


def _is_wide(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype == np.float64


def _settled(result: Any, tag: Tag) -> Any:
    if type(result) in (tuple, list):
        return type(result)(_settled(item, tag) for item in result)
    if _is_wide(result):
        return tagged(_running.get().rounded(_asarray(result), tag.bits), tag)
    if isinstance(result, np.ndarray):
        _running.get().count(result.size)
        return tagged(result, Tag())
    return result


def _widened(options: dict[str, Any], tag: Tag) -> Tag:
    """Takes a floating `dtype=` for the tag, and has the operation done in float64."""
    asked = options.get("dtype")
    if asked is not None and (cast := _running.get().tag_for(np.dtype(asked).name, tag)):
        options["dtype"] = np.float64
        return cast
    return tag


def _computable(array: Array) -> Array:
    """Nothing computes in 8 bits or fewer: a kernel widens such values first."""
    if array.itemsize > 1 or not is_floating(array):
        return array
    return tagged(_asarray(array).astype(np.float64), _running.get().working)


def _factors(inputs: Any) -> Any:
    arithmetic = _running.get()
    return rebuilt(inputs, lambda a: arithmetic.as_a_factor(a) if _is_wide(a) else a, np.ndarray)


def _product(function: Any, inputs: Any, options: dict[str, Any], total: Array) -> Any:
    def again(change: Callable[[Array], Array]) -> Any:
        changed = rebuilt(inputs, lambda a: change(_asarray(a, np.float64)), np.ndarray)
        return function(*changed, **options)

    if function in (np.matmul, np.vecdot, np.dot, np.inner):
        terms = np.shape(inputs[0])[-1] if np.ndim(inputs[0]) else 1
    else:
        terms = np.max(again(np.ones_like), initial=1)
    _running.get().products += 1
    return _running.get().summed(total, float(terms), lambda: again(np.square))


def _sum(method: str, terms: Array, options: dict[str, Any], total: Array) -> Any:
    axis = options.get("axis", 0)
    axes = normalize_axis_tuple(range(terms.ndim) if axis is None else axis, terms.ndim)

    def in_a_loop() -> Array:
        if method == "accumulate":
            return np.add.accumulate(terms.astype(np.float32), axes[0])
        return sum_in_a_loop(terms, axes, total.shape)

    whole = options.get("where", True) is True and "initial" not in options and terms.size
    return _running.get().summed(
        total,
        math.prod(terms.shape[each] for each in axes),
        lambda: getattr(np.add, method)(np.square(terms, dtype=np.float64), **options),
        in_a_loop if whole else None,
    )


class Tagged(np.ndarray[Any, Any]):
    tag: Tag

    def __array_finalize__(self, source: Any) -> None:
        self.tag = getattr(source, "tag", Tag())

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "at":
            inputs = rebuilt(inputs, _computable, np.ndarray)
        tags, arithmetic = _tags(inputs), _running.get()
        tag = _widened(options, promoted(tags))
        outs, inputs, options = options.get("out"), plain(inputs), plain(options)
        if outs and "where" not in options and method != "at":
            del options["out"]  # so that the inputs are still there for the sum of squares
        if ufunc in _PRODUCTS:
            inputs = _factors(inputs)
        result = getattr(ufunc, method)(*inputs, **options)
        if ufunc in (np.add, np.subtract) and len(tags) == 2 and method == "__call__":
            if _is_wide(result) and not tags[1].is_maximum:
                result = arithmetic.apart(result, inputs[1], 1 if ufunc is np.add else -1)
        elif ufunc is np.maximum:
            tag = replace(tag, is_maximum=True)
        if _is_wide(result) and ufunc is np.add and method == "__call__":
            result = tagged(*arithmetic.added(_asarray(result), tags))
        elif _is_wide(result) and ufunc in (np.multiply, np.divide):
            result = tagged(arithmetic.scaled(_asarray(result), tag, ufunc is np.divide), tag)
        else:
            if _is_wide(result) and "out" not in options:
                if ufunc in _PRODUCTS:
                    result = _product(ufunc, inputs, options, _asarray(result))
                elif ufunc.__name__ == "erf":
                    result = arithmetic.approximated(_asarray(result))
                elif ufunc in _POWERS:
                    result = arithmetic.as_a_series(_asarray(result), tag)
                elif ufunc is np.add and method in ("reduce", "accumulate"):
                    result = _sum(method, _asarray(inputs[0]), options, _asarray(result))
            result = _settled(result, tag)
        if not outs:
            return result
        for out, value in zip(outs, result if len(outs) > 1 else [result], strict=True):
            out[...] = value
        return outs if len(outs) > 1 else outs[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _PRODUCTS:
            args = rebuilt(args, _computable, np.ndarray)
        given = leaves((args, kwargs), np.ndarray)
        tag = _widened(kwargs, promoted(_tags(given)))
        if function in _PRODUCTS and kwargs.get("out") is None:
            args, kwargs = _factors(plain(args)), plain(kwargs)
            result = function(*args, **kwargs)
            if _is_wide(result):
                result = _product(function, args, kwargs, _asarray(result))
            return _settled(result, tag)
        result = super().__array_function__(function, types, args, kwargs)
        if isinstance(result, Tagged):
            if "dtype" in kwargs:
                result.tag = tag
            return result
        returned = plain(leaves(result, np.ndarray))
        if any(starmap(np.may_share_memory, product(returned, plain(given)))):
            return rebuilt(result, lambda view: tagged(view, tag), np.ndarray)
        if _is_wide(result) and result.size:  # a norm, say, which sums out of our sight
            terms = max(array.size for array in given) / result.size
            result = _running.get().summed(_asarray(result), terms, None)
        return _settled(result, tag)

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        if isinstance(value, Tagged) and (self.tag.weak or value.tag.is_sum):
            self.tag = value.tag

    def astype(self, dtype: Any, *args: Any, **options: Any) -> Any:
        if tag := _running.get().tag_for(np.dtype(dtype).name, self.tag):
            return _settled(_asarray(self).astype(np.float64), tag)
        if _is_wide(self) and np.dtype(dtype).kind in "iu":
            _running.get().is_undefined |= not np.isfinite(_asarray(self)).all()
        return tagged(_asarray(self).astype(dtype, *args, **options), Tag())

    def view(self, *args: Any, **options: Any) -> Any:
        """Code that works on a float's bits gets those of the type that it stands for."""
        kind = args[0] if args else options.get("dtype")
        if kind is None or (isinstance(kind, type) and issubclass(kind, np.ndarray)):
            return super().view(*args, **options)
        source = _asarray(self)
        if _is_wide(source) and np.dtype(kind).itemsize < source.itemsize:
            source = source.astype(self.tag.name)
        seen = tagged(source.view(kind), Tag())
        return seen.astype(kind) if is_floating(seen) and not _is_wide(seen) else seen

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)

    def mean(self, *args: Any, **options: Any) -> Any:
        if _running.get().keeps_exact and _is_wide(self):  # as one step, or the sum would round
            tag = _widened(options, promoted([self.tag]))
            return _settled(_asarray(self).mean(*args, **options), tag)
        return super().mean(*args, **options)

    def argsort(self, axis: Any = -1, kind: Any = None, *args: Any, **options: Any) -> Any:
        if kind not in ("stable", "mergesort") and not options.get("stable"):
            _running.get().chose_by(_asarray(self), axis)
        return super().argsort(axis, kind, *args, **options)

    def argpartition(self, kth: Any, axis: Any = -1, *args: Any, **options: Any) -> Any:
        _running.get().chose_by(_asarray(self), axis)
        return super().argpartition(kth, axis, *args, **options)

    def argmax(self, axis: Any = None, *args: Any, **options: Any) -> Any:
        _running.get().chose_by(_asarray(self), axis)
        return super().argmax(axis, *args, **options)

    def argmin(self, axis: Any = None, *args: Any, **options: Any) -> Any:
        _running.get().chose_by(_asarray(self), axis)
        return super().argmin(axis, *args, **options)

    @property
    def ctypes(self) -> Any:
        raise TypeError("compiled code would misread an array that stands for another type")


def _called_by_a_library() -> bool:
    module = sys._getframe(2).f_globals
    if module.get("__name__", "").startswith("perfpar."):
        return bool(module["__name__"].startswith("perfpar.harness"))
    return "-packages" in (module.get("__file__") or "")


def _keeping_tags(function: Callable[..., Any], converts: bool) -> Callable[..., Any]:
    """NumPy asks no subclass about `asarray` or `zeros`."""

    @wraps(function)
    def replacement(*args: Any, **options: Any) -> Any:
        tags = _tags(args[0]) if converts and args else []
        result = function(*args, **options)
        if _called_by_a_library():
            return tagged(result, promoted(tags)) if tags and _is_wide(result) else result
        if result.dtype.kind in "OSU":
            return result
        source = promoted(tags)
        if result.dtype != np.float64 and (
            tag := _running.get().tag_for(result.dtype.name, source)
        ):
            exact = _asarray(plain(args[0]), np.float64) if tags else result.astype(np.float64)
            return _settled(exact.reshape(result.shape), tag)
        return tagged(result, source)

    return replacement


@contextmanager
def computing_with(arithmetic: Arithmetic) -> Iterator[None]:
    originals = {name: getattr(np, name) for name in (*_CONVERTERS, *_FACTORIES)}
    token = _running.set(arithmetic)
    vars(np).update({name: _keeping_tags(f, name in _CONVERTERS) for name, f in originals.items()})
    try:
        yield
    finally:
        vars(np).update(originals)
        _running.reset(token)
