"""Whose fault an error is. One that names no side comes from the code under test."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum

from perfpar.errors import Skip, UsageError


class Side(StrEnum):
    FILES = "model files"
    REFERENCE = "reference side"

    @property
    def prefix(self) -> str:
        return f"{self}: "


@contextmanager
def blame(side: Side) -> Iterator[None]:
    try:
        yield
    except (Skip, ModuleNotFoundError):
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise UsageError(f"{side.prefix}{str(error).strip()}") from error
