"""A torch model as a reference, for a process that need not import torch."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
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
    weights: Any = None  # a state dict, for code that would draw other weights in each process

    def answers(self, inputs: Sequence[Any], precision: Precision) -> list[Answer]:
        return list(self._ask("answers", inputs, precision))

    def trace(self, inputs: Any, precision: Precision, other: Observed | None = None) -> Trace:
        """With the calls that `other` code made too, the baseline also runs each of them alone."""
        trace: Trace = self._ask("trace", inputs, precision, other)
        return trace

    def _ask(self, question: str, *arguments: Any) -> Any:
        """In a process of its own where it can: the code under test may have patched torch."""
        job = partial(_answer, question, self, *arguments)
        return run_apart(job, sys.path) if isinstance(self.source, str) else job()


def _answer(question: str, *arguments: Any) -> Any:
    from perfpar.originals import module_runs  # which imports torch

    return getattr(module_runs, question)(*arguments)
