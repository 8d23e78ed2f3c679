"""The softmax contract, as calls to a child process."""

from typing import Any

from perfpar.core.arrays import Array
from perfpar.core.protocol import Adapter, Operation, Served, pack, unpack

_ARRAYS = {
    "bias": "<f4",
    "temperature": "<f4",
    "end_ids": "<i4",
    "finished": "u1",
    "beam_widths": "<i4",
    "batch_slots": "<i4",
}


class ServedSoftmax(Served):
    def __call__(
        self, logits: Array, *, vocab_size: int, normalize: bool, **arrays: Any
    ) -> tuple[Array, Array | None]:
        finished = arrays["finished"]
        parts = [pack([*logits.shape, vocab_size, len(finished), normalize], "<i4")]
        parts += [logits.tobytes(), *(pack(arrays[name], dtype) for name, dtype in _ARRAYS.items())]
        out, entropy = self.connection.call(Operation.SOFTMAX, parts, 2, 2 * logits.nbytes)
        return (
            unpack(out, logits.dtype, logits.shape, "out"),
            unpack(entropy, "<f4", finished.shape, "entropy") if normalize else None,
        )


ADAPTER = Adapter(ServedSoftmax)
