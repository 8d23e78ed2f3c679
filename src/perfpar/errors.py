"""The ways in which a job or a case stops early."""

from enum import StrEnum
from importlib.util import find_spec

_EXTRA_FOR_MODULE = {
    "gguf": "torch",
    "httpx2": "server",
    "distributed": "cluster",
    "huggingface_hub": "tokenizers",
    "jinja2": "tokenizers",
    "jsonschema": "server",
    "numba": "kernels",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "onnxruntime_ep_webgpu": "vulkan",
    "plotly": "report",
    "regex": "tokenizers",
    "sentencepiece": "tokenizers",
    "streamlit": "dashboard",
    "tiktoken": "tokenizers",
    "tokenizers": "tokenizers",
    "torch": "torch",
    "transformers": "torch",
    "triton": "triton",
}


class Cause(StrEnum):
    """Why a case was not judged. Code branches on this, never on the wording of a message."""

    NOT_FOUND = "not_found"  # the implementation's file, module or function does not exist
    REFUSED = "refused"  # the implementation declined the input
    NO_DOWNLOAD = "no_download"
    BUILD_FAILED = "build_failed"
    RAISED = "raised"
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    WRONG_DEVICE = "wrong_device"
    DRIVER = "driver"  # a GPU's driver is installed, and refuses to work
    MODEL_FILES = "model_files"
    REFERENCE = "reference"  # the judge's own side failed


# A SKIP for one of these leaves undone what was asked for, so no gate passes it. Any other SKIP
# is for what this machine cannot have, or for a case that is optional or does not apply.
UNJUDGED = frozenset(
    {Cause.NOT_FOUND, Cause.NO_DOWNLOAD, Cause.MODEL_FILES, Cause.REFERENCE, Cause.DRIVER}
)


class Stopped(Exception):
    def __init__(self, message: str, cause: Cause | None = None) -> None:
        super().__init__(message)
        self.cause = cause


class UsageError(Stopped):
    """The job cannot be done as asked. The command prints the message and exits 2."""


class Skip(Stopped):
    """A case cannot run here. Its verdict is SKIP, with the message as the reason."""


class Refused(Skip, NotImplementedError):
    """A refusal from a program or a server, which is caught as one from Python is."""

    def __init__(self, message: str) -> None:
        super().__init__(message, Cause.REFUSED)


class BrokenContract(Stopped):
    """The code under test gave what cannot even be compared. Its verdict is FAIL."""


def missing_extra(module: str | None) -> str | None:
    """Name the extra that brings `module`, if it is an optional dependency and is absent."""
    package = (module or "").partition(".")[0]
    if package not in _EXTRA_FOR_MODULE or find_spec(package):
        return None
    extra = _EXTRA_FOR_MODULE[package]
    return (
        f"{package} is not installed: it comes with perfpar's '{extra}' extra "
        f'(in a clone of perfpar, pip install ".[{extra}]")'
    )


def require(*modules: str) -> None:
    """Stop the command if one of these optional dependencies is absent."""
    for module in modules:
        if reason := missing_extra(module):
            raise UsageError(reason)
