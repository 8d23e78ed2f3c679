"""What the sampling kernels share. `softmax` and `sample` are the fastest, and need Numba."""

from importlib import import_module
from typing import Any

_FASTEST = {"sample": "..sampler_numba", "softmax": "..softmax_numba"}


def __getattr__(name: str) -> Any:
    # On demand, so that the other kernels run without Numba.
    if name not in _FASTEST:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_FASTEST[name], __name__), name)
