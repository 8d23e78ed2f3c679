"""Arrays as they lie in a file. One is mapped only while it is read, so none stays resident."""

import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import safetensors

from perfpar.core.arrays import Array, is_floating
from perfpar.originals.formats.stored import Encoding, Shape, StoredTensor
from perfpar.system.tensor_files import dtype_named

E8M0 = np.dtype(ml_dtypes.float8_e8m0fnu)  # powers of two, which only scales are stored as

_BAND_BYTES = 1 << 23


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

    def columns(self, start: int, stop: int) -> Array:
        """Of a matrix, as rows. They lie on most of its pages, so it is mapped in bands."""
        step = max(1, _BAND_BYTES // (self.shape[1] * self.dtype.itemsize))
        bands = [self[at : at + step, start:stop] for at in range(0, self.shape[0], step)]
        return np.ascontiguousarray(np.concatenate(bands).T)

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


def _header(path: Path) -> tuple[int, dict[str, Any]]:
    """Where the values of a safetensors file begin, and what it says of them."""
    try:
        with safetensors.safe_open(path, "numpy"), path.open("rb") as file:  # checks the header
            length = int.from_bytes(file.read(8), "little")
            return 8 + length, json.loads(file.read(length))
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut off, or not a safetensors file: {error}") from error


def saved_by(path: Path) -> str | None:
    """The framework that a safetensors file names, such as "pt" or "mlx"."""
    return (_header(path)[1].get("__metadata__") or {}).get("format")


def raw_tensors(path: Path) -> dict[str, RawTensor]:
    """Those of a safetensors file."""
    start, header = _header(path)
    return {
        name: RawTensor(
            path,
            start + x["data_offsets"][0],
            E8M0 if x["dtype"] == "F8_E8M0" else dtype_named(x["dtype"]),
            tuple(x["shape"]),
        )
        for name, x in header.items()
        if name != "__metadata__"
    }
