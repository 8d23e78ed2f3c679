"""The two ways in which a job stops without anything being wrong with the code under test."""

from importlib.util import find_spec

_EXTRA_FOR_MODULE = {
    "huggingface_hub": "tokenizers",
    "numba": "kernels",
    "onnx": "onnx",
    "onnxruntime": "onnx",
    "onnxruntime_ep_webgpu": "vulkan",
    "plotly": "dashboard",
    "regex": "tokenizers",
    "safetensors": "torch",
    "sentencepiece": "tokenizers",
    "streamlit": "dashboard",
    "tiktoken": "tokenizers",
    "tokenizers": "tokenizers",
    "torch": "torch",
    "transformers": "torch",
    "triton": "triton",
}


class UsageError(Exception):
    """The job cannot be done as asked. The command prints the message and exits 2."""


class Skip(Exception):
    """A case cannot run here. Its verdict is SKIP, with the message as the reason."""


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
