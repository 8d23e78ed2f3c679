"""The four contracts, as calls to a child process."""

import shlex
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from perfpar.errors import UsageError
from perfpar.measure.child.process import Child, ChildError, ChildHung, Operation
from perfpar.parity.arrays import Array

_REPLY_SECONDS = {"softmax": 30.0, "sampler": 30.0, "tokenizer": 30.0, "decoder": 100.0}
_MOST_HANGS = 3
_SPARE_BYTES = 1 << 20  # lets a reply of the wrong size arrive, to be named as such
_MOST_BYTES_A_TOKEN = 1024
_MOST_IDS_A_BYTE = 16
_LARGEST_VOCABULARY = 1 << 20


def _pack(values: Any, dtype: str) -> bytes:
    return b"" if values is None else np.asarray(values).astype(dtype, copy=False).tobytes()


def _unpack(part: bytes, dtype: Any, shape: tuple[int, ...], what: str) -> Array:
    try:
        return np.frombuffer(part, dtype).reshape(shape)
    except ValueError:
        wanted = f"{np.dtype(dtype).name} of the shape {list(shape)}".replace("-1", "any")
        raise ChildError(f"the child sent {len(part):,} bytes of {what}: not {wanted}") from None


@dataclass
class Command:
    """A program that serves `suite`. `line` is split as by a shell, but no shell runs it."""

    suite: str
    line: str
    timeout: float | None = None  # seconds for one reply
    _hangs: list[ChildHung] = field(default_factory=list, init=False, repr=False)
    _has_computed: bool = field(default=False, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.suite not in _REPLY_SECONDS:
            raise UsageError(f"a command can serve {', '.join(_REPLY_SECONDS)}; not {self.suite}")
        try:
            self.arguments = shlex.split(self.line)
        except ValueError as error:
            raise UsageError(f"the command {self.line!r} cannot be split: {error}") from error
        if not self.arguments:
            raise UsageError("the command is empty")

    def __call__(self, dtype: str, device: str, folder: Path) -> Any:
        """What meets the contract in Python. Each case gets a fresh process."""
        # Waiting out the limit once more in each of dozens of cases would tell nothing new.
        if len(self._hangs) >= (_MOST_HANGS if self._has_computed else 1):
            raise ChildError(f"not tried, since earlier, {self._hangs[-1]}")
        if self.suite == "softmax":
            return _Softmax(self, "", dtype, device, folder)
        if self.suite == "sampler":
            return _Sampler(self, "", dtype, device, folder)
        kind = _Tokenizer if self.suite == "tokenizer" else _Decoder
        return lambda model: kind(self, model, dtype, device, folder)


class _Served:
    def __init__(self, command: Command, model: str, dtype: str, device: str, folder: Path) -> None:
        self._command = command
        self._child = Child(command.arguments, folder)
        settings = [text.encode() for text in (command.suite, model, dtype, device)]
        (ran_on,) = self._call(Operation.LOAD, settings, 1, 0)
        self.ran_on = ran_on.decode(errors="replace").strip("\0\r\n ").lower()

    def _call(self, operation: Operation, parts: list[bytes], count: int, size: int) -> list[bytes]:
        command = self._command
        limit = command.timeout or _REPLY_SECONDS[command.suite]
        try:
            answer = self._child.call(
                operation, parts, count=count, most_bytes=size + _SPARE_BYTES, limit=limit
            )
        except ChildHung as hang:
            command._hangs.append(hang)
            raise
        command._has_computed |= operation is not Operation.LOAD
        return answer

    def clock(self) -> float:
        return self._child.compute_seconds


class _Softmax(_Served):
    def __call__(
        self,
        logits: Array,
        *,
        vocab_size: int,
        bias: Array | None,
        temperature: Array | None,
        end_ids: Array,
        finished: Array,
        beam_widths: Array,
        batch_slots: Array,
        normalize: bool,
    ) -> tuple[Array, Array | None]:
        parts = [
            _pack([*logits.shape, vocab_size, len(finished), normalize], "<i4"),
            logits.tobytes(),
            _pack(bias, "<f4"),
            _pack(temperature, "<f4"),
            _pack(end_ids, "<i4"),
            _pack(finished, "u1"),
            _pack(beam_widths, "<i4"),
            _pack(batch_slots, "<i4"),
        ]
        out, entropy = self._call(Operation.SOFTMAX, parts, 2, 2 * logits.nbytes)
        return (
            _unpack(out, logits.dtype, logits.shape, "out"),
            _unpack(entropy, "<f4", finished.shape, "entropy") if normalize else None,
        )


class _Sampler(_Served):
    def __call__(
        self,
        logits: Array,
        *,
        temperature: Array,
        top_k: Array,
        top_p: Array,
        min_p: Array,
        seeds: Array,
    ) -> Array:
        parts = [
            _pack(logits.shape, "<i4"),
            logits.tobytes(),
            _pack(temperature, "<f4"),
            _pack(top_k, "<i4"),
            _pack(top_p, "<f4"),
            _pack(min_p, "<f4"),
            _pack(seeds, "<u8"),
        ]
        (ids,) = self._call(Operation.SAMPLE, parts, 1, 8 * len(logits))
        return _unpack(ids, "<i4", (len(logits),), "ids")


class _Tokenizer(_Served):
    batches_calls = True

    def encode_batch(self, texts: Sequence[str]) -> list[list[int]]:
        parts = [text.encode() for text in texts]
        size = 4 * _MOST_IDS_A_BYTE * sum(map(len, parts))
        answer = self._call(Operation.ENCODE, parts, len(parts), size)
        return [_unpack(part, "<i4", (-1,), "ids").tolist() for part in answer]

    def decode_batch(self, id_lists: Sequence[Sequence[int]]) -> list[str]:
        parts = [struct.pack(f"<{len(ids)}i", *ids) for ids in id_lists]
        size = _MOST_BYTES_A_TOKEN * sum(map(len, id_lists))
        answer = self._call(Operation.DECODE, parts, len(parts), size)
        return [part.decode(errors="replace") for part in answer]

    def encode(self, text: str) -> list[int]:
        return self.encode_batch([text])[0]

    def decode(self, ids: Sequence[int]) -> str:
        return self.decode_batch([ids])[0]


class _Decoder(_Served):
    def forward(self, ids: Any, position: int) -> Array:
        parts = [_pack([position], "<i4"), _pack(ids, "<i4")]
        (logits,) = self._call(Operation.FORWARD, parts, 1, 4 * _LARGEST_VOCABULARY * len(ids))
        return _unpack(logits, "<f4", (len(ids), -1), "logits")
