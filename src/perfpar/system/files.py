"""Reading a file so that a fault names it, and writing one so that a kill loses nothing."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from perfpar.core.context import Countdown, Progress, no_progress
from perfpar.errors import Cause, Skip, Stopped, UsageError

_BLOCK_BYTES = 1 << 24
_digests: dict[tuple[int, ...], str] = {}


@contextmanager
def reading(source: object, skip: Cause | None = None) -> Iterator[None]:
    """What the block fails to make of a file is the file's fault: bad usage, or a reason to `skip`.

    Parsers raise all kinds of errors on damaged bytes, and some files hold code.
    """
    try:
        yield
    except Stopped:
        raise
    except Exception as error:
        why = f"it lacks {error}" if type(error) is KeyError else str(error) or type(error).__name__
        if isinstance(error, OSError) and str(error.filename) == str(source):
            why = str(error.strerror)
        message = f"{source} cannot be read: {why}"
        raise Skip(message, skip) if skip else UsageError(message) from error


def read_json(path: Path) -> dict[str, Any]:
    """One of a model's files of settings."""
    with reading(path, Cause.MODEL_FILES):
        return dict(json.loads(path.read_bytes()))


def digest_of_files(*paths: Path) -> str:
    """Of their contents, in this order."""
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def remembered_digest(path: Path, progress: Progress = no_progress) -> str:
    """The SHA-256 of a large file, which is read again only once it has been written to."""
    status, digest = path.stat(), hashlib.sha256()
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if status.st_size < _BLOCK_BYTES or stamp not in _digests:
        countdown = Countdown(f"reading {path.name}", progress)
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES):
                digest.update(block)
                countdown.tell(file.tell() / status.st_size)
        _digests[stamp] = digest.hexdigest()
    return _digests[stamp]


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    except OSError as error:  # a full disk names no file, and other errors name the partial one
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()
