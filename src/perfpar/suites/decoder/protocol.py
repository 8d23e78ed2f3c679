"""The decoder contract, as calls to a child process."""

from collections.abc import Callable
from typing import Any

from perfpar.core.arrays import Array
from perfpar.core.protocol import Adapter, Connect, Operation, Served, pack, unpack
from perfpar.originals.model import patience

_LARGEST_VOCABULARY = 1 << 20


class ServedDecoder(Served):
    def forward(self, ids: Any, position: int) -> Array:
        parts = [pack([position], "<i4"), pack(ids, "<i4")]
        (logits,) = self.connection.call(
            Operation.FORWARD, parts, 1, 4 * _LARGEST_VOCABULARY * len(ids)
        )
        return unpack(logits, "<f4", (len(ids), -1), "logits")


def _loader(connect: Connect) -> Callable[[str], ServedDecoder]:
    return lambda model: ServedDecoder(connect, model)


ADAPTER = Adapter(_loader, reply_seconds=100.0, patience=patience)
