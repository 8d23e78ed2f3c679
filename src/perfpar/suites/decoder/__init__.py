"""Decoders: `load(model)` returns an object whose `forward(ids, position)` gives logits."""

from perfpar.core.case import Case
from perfpar.core.suite import Outcomes, Request, Suite, Summary
from perfpar.errors import Cause, UsageError, require
from perfpar.harness.suite import OPTIONS, requested
from perfpar.originals.model import SMOLLM2
from perfpar.suites.decoder.cases import (
    DecoderSettings,
    checked_dtype,
    decoder_cases,
    thorough_cases,
)
from perfpar.suites.decoder.implementations import for_check
from perfpar.suites.decoder.kernels import copy_case, kernel_cases
from perfpar.suites.decoder.protocol import ADAPTER

_OPTIONS = {
    "kernel": "judge one kernel: int4_matmul or attention",
    "context": "how many tokens are fed, in place of enough to pass the model's windows",
    "rewinds": "true if forward() may be given a position that it has passed",
}
_LONGEST_CONTEXT = 10_000_000


def cases() -> list[Case]:
    """What asv tracks."""
    return [*decoder_cases(), *kernel_cases(), copy_case()]


def check_cases(request: Request) -> list[Case]:
    dtype = checked_dtype(request.dtype)
    if "kernel" in request.options:
        kernels = {case.name: case for case in kernel_cases()}
        if request.options["kernel"] not in kernels:
            raise UsageError(f"the option 'kernel' is {' or '.join(kernels)}")
        return requested([kernels[request.options["kernel"]]], request)
    if request.shape or request.options.keys() & OPTIONS.keys():
        raise UsageError("--shape and the probes' options need --option kernel=NAME")
    require("torch", "transformers", "safetensors", "tokenizers")
    context = request.number("context", 2, _LONGEST_CONTEXT)
    settings = DecoderSettings(request.model or SMOLLM2, context, request.switch("rewinds"))
    return thorough_cases(settings, dtype)


def _summarise(request: Request, outcomes: Outcomes) -> Summary:
    offline = all(record.verdict.cause is Cause.NO_DOWNLOAD for _, record in outcomes)
    return Summary(advice="`--model small` needs no network." if offline else None)


SUITE = Suite(
    "decoder",
    check_cases,
    for_check,
    {**_OPTIONS, **OPTIONS},
    takes_model=True,
    takes_shape=True,
    summarise=_summarise,
    adapter=ADAPTER,
)
