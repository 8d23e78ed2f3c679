"""Errors that do not come from the code under test."""

from collections.abc import Iterator
from contextlib import contextmanager

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Skip, UsageError

BLAMED = {Cause.MODEL_FILES: "model files", Cause.REFERENCE: "reference side"}


@contextmanager
def attributed_to(cause: Cause) -> Iterator[None]:
    try:
        yield
    except (Skip, ModuleNotFoundError):
        raise
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        raise UsageError(f"{BLAMED[cause]}: {str(error).strip()}", cause) from error


def reference_error(message: str) -> Verdict:
    return Verdict(Status.ERROR, message, cause=Cause.REFERENCE).about(BLAMED[Cause.REFERENCE])
