"""Reading saved tensors. Nothing is unpickled, and no header is believed before it is checked."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import ml_dtypes
import numpy as np
import psutil
from numpy.lib import format as npy
from numpy.typing import NDArray

from perfpar.errors import UsageError, require

Tensors = dict[str, NDArray[Any]]

UNNAMED = ""
MOST_BYTES = 16 * 2**30
_MOST_HEADER_BYTES = 100 * 2**20  # the safetensors format's own limit
_SHORT_NAMES = {
    "bool": "bool",
    **{f"{kind[0]}{bits}": f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8_e4m3": ml_dtypes.float8_e4m3fn.__name__,
    "f8_e5m2": ml_dtypes.float8_e5m2.__name__,
}


def dtype_named(name: str) -> np.dtype[Any]:
    """A type as NumPy or safetensors spells it. Here f16 and i8 count bits, not bytes."""
    full = _SHORT_NAMES.get(name.lower(), name.lower())
    if full not in _SHORT_NAMES.values():
        known = ", ".join(dict.fromkeys(_SHORT_NAMES.values()))
        raise ValueError(f"the type {name!r} is not one of {known}")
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
        raise ValueError(
            f"it is too large: {size / 2**30:,.1f} GiB; the limit here is {limit / 2**30:.1f} GiB"
        )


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
    """The format is read directly, so that `diff` needs no extra."""
    content = memoryview(path.read_bytes())
    header_size = int.from_bytes(content[:8], "little")
    if header_size > min(len(content) - 8, _MOST_HEADER_BYTES):
        raise ValueError("it is cut off in its header, or not a safetensors file")
    header = json.loads(bytes(content[8 : 8 + header_size]))
    body, tensors, used = content[8 + header_size :], {}, 0
    try:
        header.pop("__metadata__", None)
        for name, entry in sorted(header.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            dtype, shape = dtype_named(entry["dtype"]), tuple(entry["shape"])
            if start != used or end < start:
                raise ValueError(f"{name!r} does not start where the tensor before it ends")
            _check_length(len(body[start:end]), shape, dtype)
            tensors[name], used = np.frombuffer(body[start:end], dtype).reshape(shape), end
    except (AttributeError, KeyError, TypeError) as error:
        raise ValueError("its header is not a table of tensors") from error
    if used != len(body):
        raise ValueError(f"its tensors take {used:,} bytes, and there are {len(body):,}")
    return tensors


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


def _read_raw(path: Path, raw: RawLayout) -> Tensors:
    with path.open("rb") as stream:
        if stream.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
            return _read_npy(path, raw)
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
# What NumPy's header parser, json and zipfile raise on damaged bytes.
_DAMAGE = (
    EOFError,
    MemoryError,
    OverflowError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_tensors(path: Path, raw: RawLayout | None = None) -> Tensors:
    """Every tensor in a file, by name. Raises UsageError, naming the file, if it is unreadable."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise ValueError("it is not a regular file")
        if not size:
            raise ValueError("it is empty")
        _refuse_oversized(size)
        return _READERS.get(path.suffix.lower(), _read_raw)(path, raw or RawLayout())
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise UsageError(f"{path} cannot be read: {error}") from error
