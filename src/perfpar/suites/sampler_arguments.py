"""Handing arrays to a softmax, sampler or random stream, and seeing that they come back whole."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from perfpar.case import Context
from perfpar.parity import Status, Verdict, as_array


def placed(context: Context, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Copies on the implementation's device. They are writable, so that a write is seen."""

    def place(value: Any) -> Any:
        if isinstance(value, list):
            return [place(item) for item in value]
        return context.place(value.copy()) if isinstance(value, np.ndarray) else value

    return {name: place(value) for name, value in arguments.items()}


def as_call(context: Context, arguments: Mapping[str, Any]) -> Callable[[], Any]:
    """The first argument goes by position and the others by name, as in every contract."""
    (_, first), *others = arguments.items()
    keywords = dict(others)
    return lambda: context.target(first, **keywords)


def modified_argument(given: Mapping[str, Any], originals: Mapping[str, Any]) -> Verdict | None:
    """FAIL if a call changed one of the arrays that `placed` made from `originals`."""
    for name, original in originals.items():
        if not isinstance(original, np.ndarray):
            continue
        value = given[name]
        now = np.stack([*map(as_array, value)]) if isinstance(value, list) else as_array(value)
        bits = f"u{original.itemsize}"
        if now.dtype == original.dtype:  # as bits, since NumPy compares float16 slowly
            now, original = now.view(bits), original.view(bits)
        if not np.array_equal(now, original):
            return Verdict(Status.FAIL, f"the call modified its argument `{name}`")
    return None


def spelled(facts: Mapping[str, Any]) -> str:
    """Numbers and short arrays as `name value` pairs, without those that are None."""

    def spell(value: Any) -> str:
        if np.ndim(value):
            return f"[{', '.join(map(spell, value))}]"
        return f"{float(value):.6g}" if isinstance(value, float | np.floating) else str(value)

    return ", ".join(f"{name} {spell(value)}" for name, value in facts.items() if value is not None)
