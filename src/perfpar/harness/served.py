"""Any kernel case, as calls to a child process with named arrays and scalars."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import ARRAY_TYPES, INPUT_TYPES
from perfpar.core.protocol import Adapter, Connect, Connection, Operation, Served, pack, unpack
from perfpar.errors import Cause, Stopped

_TYPES = (*ARRAY_TYPES, *INPUT_TYPES)
_PARTS_OF_A_VALUE = 4
_MOST_REPLY_BYTES = 1 << 31


def encoded(name: str, value: Any) -> list[bytes]:
    array = np.asarray(value)
    if isinstance(value, str):
        array, kind = np.frombuffer(value.encode(), np.uint8), "text"
    elif (kind := array.dtype.name) not in _TYPES:
        raise Stopped(f"`{name}` is no array, number or text, so no program gets it", Cause.RAISED)
    return [name.encode(), kind.encode(), pack(array.shape, "<i8"), array.tobytes()]


def decoded(parts: Sequence[bytes]) -> Iterator[tuple[str, Array]]:
    if len(parts) % _PARTS_OF_A_VALUE:
        message = f"the child sent {len(parts)} parts, where each output has {_PARTS_OF_A_VALUE}"
        raise Stopped(message, Cause.RAISED)
    for start in range(0, len(parts), _PARTS_OF_A_VALUE):
        name, kind = (part.decode(errors="replace") for part in parts[start : start + 2])
        if kind not in _TYPES:
            raise Stopped(f"the child sent an output of the unknown type {kind!r}", Cause.RAISED)
        shape = unpack(parts[start + 2], "<i8", (-1,), "an output's shape")
        yield name, unpack(parts[start + 3], kind, tuple(shape.tolist()), "an output")


def call_kernel(
    connection: Connection, arguments: Mapping[str, Any]
) -> Iterator[tuple[str, Array]]:
    """Each output with its name, which may be empty."""
    parts = [part for name, value in arguments.items() for part in encoded(name, value)]
    return decoded(connection.call(Operation.KERNEL, parts, None, _MOST_REPLY_BYTES))


class ServedKernel(Served):
    arrays = "numpy"

    def __init__(self, connect: Connect) -> None:
        self._connect = connect

    def start(self, case: str) -> None:
        super().__init__(self._connect, case)

    def __call__(self, /, **arguments: Any) -> Any:
        given = {name: value for name, value in arguments.items() if value is not None}
        returned: dict[str | int, Array] = {}
        for name, array in call_kernel(self.connection, given):
            if isinstance(given.get(name), np.ndarray) and given[name].shape == array.shape:
                given[name][...] = array
            else:
                returned[name or len(returned)] = array
        if any(isinstance(key, str) for key in returned):
            return returned
        return returned[0] if len(returned) == 1 else tuple(returned.values()) or None


ADAPTER = Adapter(ServedKernel)
