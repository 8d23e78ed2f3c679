"""Is this commit, on this device, faster, and is it still right?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfpar.api import assert_parity, bind, checkout, define_case, pytest_cases
    from perfpar.case import Implementation
    from perfpar.measure.child import Command

__all__ = [
    "Command",
    "Implementation",
    "assert_parity",
    "bind",
    "checkout",
    "define_case",
    "pytest_cases",
]


def __getattr__(name: str) -> Any:
    # On demand, so that the engine and the command line start without the rest.
    if name == "history":
        return import_module("perfpar.history")
    if name not in __all__:
        raise AttributeError(f"module 'perfpar' has no attribute {name!r}")
    return getattr(import_module("perfpar.api"), name)
