"""Arrays as they lie in a file. One is mapped only while it is read, so none stays resident."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from perfpar.core.arrays import Array, is_floating
from perfpar.originals.formats.stored import Encoding, Shape, StoredTensor
from perfpar.system.tensor_files import dtype_named


@dataclass(frozen=True)
class RawTensor:
    path: Path
    offset: int
    dtype: np.dtype[Any]
    shape: Shape

    def __getitem__(self, index: Any) -> Array:
        """A copy of a part."""
        size = math.prod(self.shape) * self.dtype.itemsize
        if not size:
            return np.asarray(np.empty(self.shape, self.dtype)[index])
        data = np.asarray(np.memmap(self.path, np.uint8, "r", self.offset, size))
        return np.array(data.view(self.dtype).reshape(self.shape)[index])

    def reshaped(self, *shape: int) -> "RawTensor":
        if math.prod(shape) != math.prod(self.shape):
            raise ValueError(f"a tensor has the shape {list(self.shape)}, not {list(shape)}")
        return RawTensor(self.path, self.offset, self.dtype, shape)

    def as_rows(self) -> "RawTensor":
        return self.reshaped(math.prod(self.shape[:-1]), math.prod(self.shape[-1:]))

    def plain(self) -> StoredTensor:
        """As the numbers that it holds."""
        rows = self.as_rows()

        def read(start: int, stop: int) -> Array:
            values = rows[start:stop]
            is_narrow = is_floating(values) and values.itemsize < 4
            return values.astype(np.float32) if is_narrow else values

        return StoredTensor(self.shape, Encoding(self.dtype.name), read)


def raw_tensors(path: Path) -> dict[str, RawTensor]:
    """Those of a safetensors file."""
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:  # checks the header
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut off, or not a safetensors file: {error}") from error
    return {
        name: RawTensor(
            path, 8 + length + x["data_offsets"][0], dtype_named(x["dtype"]), tuple(x["shape"])
        )
        for name, x in header.items()
        if name != "__metadata__"
    }
