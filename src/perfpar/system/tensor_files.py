"""Reading saved tensors. Nothing is unpickled, and no header is believed before it is checked."""

import math
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import ml_dtypes
import numpy as np
import psutil
import safetensors
from numpy.lib import format as npy
from numpy.typing import NDArray

from perfpar.core.formatting import quantity
from perfpar.core.precision import ARRAY_TYPES, canonical_name
from perfpar.errors import require
from perfpar.system import printed_numbers
from perfpar.system.files import reading
from perfpar.system.printed_numbers import HEADING, Printed, may_have_heading

Tensors = dict[str, NDArray[Any]]

UNNAMED = ""
MOST_BYTES = 16 * 2**30
_OTHER_SUFFIXES = re.compile(
    r"\.(jsonl?|ya?ml|toml|xml|html?|md|log|txt|[ct]sv|pt|pth|ckpt|pkl|pickle|gguf|onnx|h5|hdf5"
    r"|mat|parquet|arrow|xlsx?|zip|tar|gz|xz|bz2|zst|png|jpe?g|wav)"
)
# Zip (as from torch.save), GGUF, HDF5, a pickle, and lines of text.
_OTHER_CONTENT = re.compile(
    rb"PK\x03\x04|GGUF|\x89HDF|\x80[\x04\x05]\x95.{4}\0{4}|(?=.*\n)[\s -~]{32,}\Z", re.S
)
_START_BYTES = 4096
_BYTES_TO_READ_A_CHARACTER = 20


def dtype_named(name: str) -> np.dtype[Any]:
    """A type as NumPy or safetensors spells it. Here f16 and i8 count bits, not bytes."""
    full = canonical_name(name)
    if full not in ARRAY_TYPES:
        raise ValueError(f"the type {name!r} is not one of {', '.join(ARRAY_TYPES)}")
    dtype: np.dtype[Any] = np.dtype(full)
    return dtype


@dataclass(frozen=True)
class RawLayout:
    """How to read bytes that do not describe themselves. One length of `shape` may be -1."""

    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] | None = None


def _refuse_oversized(size: int) -> None:
    # The other file, and the comparison, need room too.
    limit = min(MOST_BYTES, psutil.virtual_memory().available // 3)
    if size > limit:
        found, allowed = quantity(size, "bytes"), quantity(limit, "bytes")
        raise ValueError(f"it is too large: {found}; the limit here is {allowed}")


def _check_length(found: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if any(length < 0 for length in shape):
        raise ValueError(f"the shape {list(shape)} has a negative length")
    needed = math.prod(shape) * dtype.itemsize
    if found != needed:
        fault = "cut off" if found < needed else "too long"
        takes = f"{dtype.name} {list(shape)} takes {needed:,} bytes"
        raise ValueError(f"it is {fault}: {takes}, and there are {found:,}")


def _npy_array(stream: IO[bytes], size: int, raw: RawLayout) -> NDArray[Any]:
    version = npy.read_magic(stream)
    header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = header(stream)
    if dtype.hasobject:
        raise ValueError("it holds pickled Python objects, which are never loaded")
    _check_length(size - stream.tell(), shape, dtype)
    stream.seek(0)
    array = npy.read_array(stream, allow_pickle=False)
    if dtype.kind != "V":
        return array
    # NumPy saves the types of ml_dtypes as untyped bytes. Only bfloat16 has two.
    meant = np.dtype(ml_dtypes.bfloat16) if dtype.itemsize == 2 else raw.dtype
    if meant is None or meant.itemsize != dtype.itemsize or dtype.names:
        raise ValueError(f"its type {dtype} holds no numbers; if they are float8, give --dtype")
    return array.view(meant)


def _read_npy(path: Path, raw: RawLayout) -> Tensors:
    with path.open("rb") as stream:
        return {UNNAMED: _npy_array(stream, path.stat().st_size, raw)}


def _read_npz(path: Path, raw: RawLayout) -> Tensors:
    tensors = {}
    if not zipfile.is_zipfile(path):
        raise ValueError("it is cut off, or not a zip archive")
    with zipfile.ZipFile(path) as archive:
        _refuse_oversized(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name in tensors:
                raise ValueError(f"it holds {name!r} twice")
            with archive.open(member) as stream:
                tensors[name] = _npy_array(stream, member.file_size, raw)
    return tensors


def _read_safetensors(path: Path, raw: RawLayout) -> Tensors:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names = file.offset_keys()
        # Taken as bytes, since the library's own NumPy reader has no float8.
        stored = dict(safetensors.deserialize(path.read_bytes()))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut off, or not a safetensors file: {error}") from error
    return {
        name: np.ndarray(entry["shape"], dtype_named(entry["dtype"]), entry["data"])
        for name, entry in ((name, stored[name]) for name in names)
    }


def _read_pb(path: Path, raw: RawLayout) -> Tensors:
    require("onnx")
    import onnx
    from google.protobuf.message import DecodeError

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        if tensor.data_location == tensor.EXTERNAL:
            raise ValueError("it keeps its values in another file")
        return {tensor.name: onnx.numpy_helper.to_array(tensor)}
    except (DecodeError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"it is cut off, or not an ONNX tensor: {error}") from error


def _start_of(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_START_BYTES)


def _read_raw(path: Path, raw: RawLayout) -> Tensors:
    start = _start_of(path)
    if start.startswith(npy.MAGIC_PREFIX):
        return _read_npy(path, raw)
    may_be_text = raw.dtype is not None and raw.dtype.itemsize == 1 and start.isascii()
    if _OTHER_SUFFIXES.fullmatch(path.suffix.lower()) or (
        _OTHER_CONTENT.match(start) and not may_be_text
    ):
        raise ValueError(f"it is no raw dump, but another kind of file: save {', '.join(_READERS)}")
    if raw.dtype is None or raw.shape is None:
        raise ValueError(
            f"it is not {', '.join(_READERS)}; for a raw dump give --dtype and --shape"
        )
    size, shape = path.stat().st_size, raw.shape
    step = abs(math.prod(shape)) * raw.dtype.itemsize
    shape = tuple(math.ceil(size / step) if length == -1 else length for length in shape)
    _check_length(size, shape, raw.dtype)
    return {UNNAMED: np.fromfile(path, raw.dtype).reshape(shape)}


_READERS: dict[str, Callable[[Path, RawLayout], Tensors]] = {
    ".npy": _read_npy,
    ".npz": _read_npz,
    ".safetensors": _read_safetensors,
    ".pb": _read_pb,
}


def _checked_size(path: Path) -> int:
    size = path.stat().st_size
    if not path.is_file():
        raise ValueError("it is not a regular file")
    if not size:
        raise ValueError("it is empty")
    _refuse_oversized(size)
    return size


def read_tensors(path: Path, raw: RawLayout | None = None) -> Tensors:
    """Every tensor in a binary file, by name."""
    with reading(path):
        _checked_size(path)
        return _READERS.get(path.suffix.lower(), _read_raw)(path, raw or RawLayout())


def read_text(path: Path, raw: RawLayout) -> Printed | None:
    """The numbers in a text file, or None for a file of another kind."""
    with reading(path):
        size, suffix = _checked_size(path), path.suffix.lower()
        is_bytes = suffix in _READERS or (raw.dtype is not None and raw.dtype.itemsize == 1)
        if suffix not in printed_numbers.SUFFIXES and (
            is_bytes or not printed_numbers.looks_printed(_start_of(path))
        ):
            return None
        _refuse_oversized(size * _BYTES_TO_READ_A_CHARACTER)
        printed = printed_numbers.read_printed(path)
        shape = raw.shape or printed.values.shape
        if may_have_heading(printed.values) and printed.values[1:].size == math.prod(shape):
            raise ValueError(HEADING)
        return Printed(printed.values.reshape(shape), printed.rounding.reshape(shape))
