"""Is this commit, on this device, faster, and is it still right?"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from perfpar.asv.bridge import bind as bind
    from perfpar.core.implementation import Implementation as Implementation
    from perfpar.harness.asserting import assert_kernel as assert_kernel
    from perfpar.harness.cases import define_case as define_case
    from perfpar.parity.outputs import assert_parity as assert_parity
    from perfpar.runner.command import Command as Command
    from perfpar.runner.pytest_cases import pytest_cases as pytest_cases
    from perfpar.suites.module.judging import assert_module_parity as assert_module_parity
    from perfpar.system.targets import checkout as checkout

_MODULES = {
    "Command": "runner.command",
    "Implementation": "core.implementation",
    "assert_kernel": "harness.asserting",
    "assert_module_parity": "suites.module.judging",
    "assert_parity": "parity.outputs",
    "bind": "asv.bridge",
    "checkout": "system.targets",
    "define_case": "harness.cases",
    "pytest_cases": "runner.pytest_cases",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    # On demand, so that the engine and the command line start without the rest.
    if name == "history":
        return import_module("perfpar.history")
    if name not in _MODULES:
        raise AttributeError(f"module 'perfpar' has no attribute {name!r}")
    return getattr(import_module(f"perfpar.{_MODULES[name]}"), name)
