"""What a suite needs to put its contract to a program in any language. See docs/protocol.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Protocol

import numpy as np

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Stopped


class Operation(IntEnum):
    LOAD = 1
    SOFTMAX = 2
    SAMPLE = 3
    ENCODE = 4
    DECODE = 5
    FORWARD = 6
    KERNEL = 7
    # The optional parts. A program gets only those that it lists in its reply to LOAD.
    SAMPLE_PENALISED = 8
    ENCODE_PLAIN = 9
    ENCODE_INPUT = 10
    OFFSETS = 11
    STREAM = 12
    CHAT = 13


class Connection(Protocol):
    """A running program that has answered LOAD."""

    arguments: Sequence[str]  # the program and its own
    ran_on: str
    optional_operations: bytes  # one number a byte
    compute_seconds: float

    def call(
        self, operation: Operation, parts: Sequence[bytes], count: int | None, most_bytes: int
    ) -> list[bytes]:
        """The `count` parts of the reply, or any for None, with `most_bytes` in all."""

    def close(self) -> None:
        """End the program now, and not with its case."""


Connect = Callable[[str], Connection]  # starts the program, and has it load this model or ""


@dataclass(frozen=True)
class Adapter:
    """How a program serves a suite. `target` makes what meets the suite's contract in Python."""

    target: Callable[[Connect], Any]
    reply_seconds: float = 30.0
    patience: Callable[[str], float] | None = None  # by which that grows for a model


@dataclass(frozen=True)
class Launcher:
    """In place of an adapter, for programs with a protocol of their own, such as HTTP.

    `target` gets the command's words, the folder to run it in, and the seconds for one reply.
    """

    target: Callable[[Sequence[str], Any, float | None], Any]


class Served:
    """The part that all targets share. A suite adds the calls of its contract."""

    def __init__(self, connect: Connect, model: str = "") -> None:
        self.connection = connect(model)
        self.ran_on = self.connection.ran_on

    def clock(self) -> float:
        return self.connection.compute_seconds


def pack(values: Any, dtype: str) -> bytes:
    return b"" if values is None else np.asarray(values).astype(dtype, copy=False).tobytes()


def unpack(part: bytes, dtype: Any, shape: tuple[int, ...], what: str) -> Array:
    try:
        return np.frombuffer(part, dtype).reshape(shape)
    except ValueError:
        wanted = f"{np.dtype(dtype).name} of the shape {list(shape)}".replace("-1", "any")
        message = f"the child sent {len(part):,} bytes of {what}: not {wanted}"
        raise Stopped(message, Cause.RAISED) from None
