"""A torch model as a reference, for a process that need not import torch."""

import pkgutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfpar.core.naming import TARGET
from perfpar.core.precision import Precision
from perfpar.errors import UsageError, require
from perfpar.parity.calls import Answer, Observed, Trace
from perfpar.system.worker import run_apart


def is_code(name: str) -> bool:
    return bool(TARGET.fullmatch(name)) and not Path(name).is_dir()


def located(name: str, folder: Path = Path()) -> str:
    """The name of an original, with a path in it made absolute."""
    source, _, attribute = name.rpartition(":")
    if source.endswith(".py"):
        if not (file := folder / Path(source).expanduser()).is_file():
            raise UsageError(f"{file} does not exist")
        return f"{file.absolute()}:{attribute}"
    if name.endswith(".py"):
        raise UsageError(f"name the module in the file too, as in {name}:model")
    path = folder / Path(name).expanduser()
    return str(path.absolute()) if path.is_dir() else name


def require_libraries(name: str) -> None:
    require("torch", *([] if is_code(name) else ["transformers"]))


@dataclass(frozen=True)
class TorchOriginal:
    """`inputs` below are `ModuleInputs`, or a graph's arrays by name."""

    source: Any  # a name that `located` gave, or the module itself
    headless: bool = False  # of a `transformers` model, only the part under its task's head
    weights: Any = None  # by name, for code that would draw other weights in each process

    def answers(self, inputs: Sequence[Any], precision: Precision) -> list[Answer]:
        return list(self._ask("answers", inputs, precision))

    def trace(self, inputs: Any, precision: Precision, other: Observed | None = None) -> Trace:
        """With the calls that `other` code made too, the baseline also runs each of them alone."""
        trace: Trace = self._ask("trace", inputs, precision, other)
        return trace

    def _ask(self, question: str, *arguments: Any) -> Any:
        """In a process of its own where it can: the code under test may have patched torch."""
        function = f"perfpar.originals.module_runs:{question}"  # which imports torch
        if isinstance(self.source, str):
            return run_apart(function, self, *arguments, search=sys.path)
        return pkgutil.resolve_name(function)(self, *arguments)
