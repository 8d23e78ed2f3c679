"""An implementation in any language: a program that serves a suite's contract."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perfpar.core.hangs import Hangs
from perfpar.core.protocol import Launcher
from perfpar.devices.timing import Wait
from perfpar.errors import Cause, UsageError
from perfpar.runner.child import Child
from perfpar.runner.registry import find_suite
from perfpar.system.command_line import split_command
from perfpar.system.process import Process, ProcessError


@dataclass
class Command:
    """A program that serves `suite`. `line` is split as by a shell, but no shell runs it.

    >>> import perfpar
    >>> program = perfpar.Command("decoder", "./engine 'my model.gguf'", timeout=600)
    >>> perfpar.Implementation("engine", program).target.arguments
    ['./engine', 'my model.gguf']
    """

    suite: str
    line: str
    timeout: float | None = None  # seconds for one reply

    def __post_init__(self) -> None:
        adapter = find_suite(self.suite).adapter
        if adapter is None:
            raise UsageError(f"a command cannot serve {self.suite}; give a Python function")
        self._adapter = adapter
        self.arguments = split_command(self.line)
        self._children: list[Child] = []

    def __call__(self, dtype: str, device: str, folder: Path, processes: ExitStack) -> Any:
        """What meets the contract in Python. The processes that it starts end with `processes`."""
        adapter = self._adapter
        if isinstance(adapter, Launcher):
            return adapter.target(self.arguments, folder, self.timeout)
        self._give_up_after_hangs()

        def connect(model: str) -> Child:
            usual = adapter.reply_seconds * (adapter.patience(model) if adapter.patience else 1)
            process = Process(self.arguments, folder=folder)
            child = Child(process, self.timeout or usual, self.arguments)
            processes.callback(child.close)
            self._children.append(child)
            child.load(self.suite, model, dtype, device)
            return child

        return adapter.target(connect)

    def take_wait(self) -> Wait:
        """That of all its processes."""
        waits = [child.take_wait() for child in self._children]
        return sum(seconds for seconds, _ in waits), sum(overhead for _, overhead in waits)

    def _give_up_after_hangs(self) -> None:
        hangs = Hangs() if any(child.has_computed for child in self._children) else Hangs(1)
        for child in self._children:
            hangs.note(child.error.cause if child.error else None)
            if hangs.are_too_many:
                raise ProcessError(f"not tried, since earlier, {child.error}", Cause.TIMED_OUT)
