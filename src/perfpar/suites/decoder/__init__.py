"""Decoders: `load(model)` returns an object whose `forward(ids, position)` gives logits."""

from perfpar.case import Case, Request
from perfpar.errors import UsageError, require
from perfpar.suites.decoder.cases import decoder_cases, thorough_cases
from perfpar.suites.decoder.kernels import copy_case, kernel_cases
from perfpar.suites.decoder.models import SMOLLM2
from perfpar.suites.decoder.precisions import SCHEMES

__all__ = ["cases", "check_cases", "checked_dtype"]

_SPELLINGS = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}


def cases() -> list[Case]:
    """What asv tracks."""
    return [*decoder_cases(), *kernel_cases(), copy_case()]


def checked_dtype(dtype: str | None) -> str:
    dtype = _SPELLINGS.get(dtype or "fp32", dtype or "")
    if dtype not in SCHEMES:
        raise UsageError(f"a decoder's --dtype is one of {', '.join(SCHEMES)}, not {dtype!r}")
    return dtype


def check_cases(request: Request) -> list[Case]:
    dtype = checked_dtype(request.dtype)
    if unknown := sorted(set(request.options) - {"kernel"}):
        raise UsageError(f"the decoder suite has no option {unknown[0]!r}; it has 'kernel'")
    if "kernel" in request.options:
        kernels = {case.name: case for case in kernel_cases()}
        if request.options["kernel"] not in kernels:
            raise UsageError(f"the option 'kernel' is {' or '.join(kernels)}")
        return [kernels[request.options["kernel"]]]
    require("torch", "transformers", "safetensors", "tokenizers")
    return thorough_cases(request.model or SMOLLM2, dtype)
