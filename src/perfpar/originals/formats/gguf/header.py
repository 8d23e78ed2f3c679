"""The header of a GGUF file. `gguf.GGUFReader` takes many seconds over a large vocabulary."""

import hashlib
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from perfpar.errors import Cause
from perfpar.originals.formats.stored import Shape
from perfpar.system.files import reading

MAGIC = b"GGUF"

_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_TEXT, _LIST = 8, 9
_MOST_BYTES = 1 << 27  # real headers stay under 20 MB
_MOST_ENTRIES = 1 << 21  # and real vocabularies under 300,000 tokens


@dataclass(frozen=True)
class Placement:
    shape: Shape  # in NumPy's order, which is the reverse of the file's
    ggml_type: int
    offset: int  # from the start of the file


@dataclass(frozen=True)
class Header:
    path: Path
    metadata: dict[str, Any]
    placements: dict[str, Placement]
    digest: str


class _Parser:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.at, self.digest = file, 0, hashlib.sha256()
        self.end = min(os.fstat(file.fileno()).st_size, _MOST_BYTES)

    def take(self, size: int) -> bytes:
        self.at += size
        if self.at > self.end:
            raise ValueError("its header is cut off, or damaged")
        data = self.file.read(size)
        self.digest.update(data)
        return data

    def number(self, code: str) -> Any:
        return struct.unpack(f"<{code}", self.take(struct.calcsize(code)))[0]

    def count(self, code: str = "Q", most: int = _MOST_ENTRIES) -> int:
        if (count := int(self.number(code))) > most:
            raise ValueError(f"its header is damaged: it promises {count:,} entries")
        return count

    def text(self) -> str:
        return self.take(int.from_bytes(self.take(8), "little")).decode(errors="replace")

    def value(self, kind: int) -> Any:
        if kind == _TEXT:
            return self.text()
        is_list = kind == _LIST
        kind, count = (self.number("I"), self.count()) if is_list else (kind, 1)
        if kind == _TEXT:
            return [self.text() for _ in range(count)]
        if kind not in _NUMBERS:
            raise ValueError(f"its header is damaged: it has a value of type {kind}")
        dtype = np.dtype(f"<{_NUMBERS[kind]}")
        values = np.frombuffer(self.take(count * dtype.itemsize), dtype)
        if is_list:
            return values.tolist()
        # The short decimal that a float32 stands for: 1e-05, not 9.999999747378752e-06.
        return float(str(values[0])) if dtype.kind == "f" else values.item()

    def placement(self) -> tuple[Shape, int, int]:
        shape = [self.number("Q") for _ in range(self.count("I", most=4))]
        return tuple(shape[::-1]), self.number("I"), self.number("Q")


def read_header(path: Path) -> Header:
    with reading(path, Cause.MODEL_FILES), path.open("rb") as file:
        parser = _Parser(file)
        if parser.take(4) != MAGIC:
            raise ValueError("it is not a GGUF file")
        if (version := parser.number("I")) not in (2, 3):
            is_swapped = version and not version & 0xFFFF
            raise ValueError("it is big-endian" if is_swapped else f"it is GGUF version {version}")
        tensor_count, key_count = parser.count(most=1 << 16), parser.count(most=1 << 16)
        metadata = {parser.text(): parser.value(parser.number("I")) for _ in range(key_count)}
        listed = {parser.text(): parser.placement() for _ in range(tensor_count)}
        if len(listed) < tensor_count or (alignment := metadata.get("general.alignment", 32)) < 1:
            raise ValueError("its header is damaged")
        start = parser.at + -parser.at % alignment
        placements = {
            name: Placement(shape, ggml_type, start + offset)
            for name, (shape, ggml_type, offset) in listed.items()
        }
        return Header(path, metadata, placements, parser.digest.hexdigest())
