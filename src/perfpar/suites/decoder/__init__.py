"""Decoders: `load(model)` returns an object whose `forward(ids, position)` gives logits."""

from functools import partial
from pathlib import Path

from perfpar.core.case import Case
from perfpar.core.precision import INT8, PLAIN, PRECISIONS
from perfpar.core.suite import Outcomes, Request, Suite, Summary
from perfpar.errors import Cause, Skip, UsageError, require
from perfpar.harness.suite import OPTIONS, requested
from perfpar.originals import weights_case
from perfpar.originals.goldens import Goldens
from perfpar.originals.model import SMOLLM2, Stored, located
from perfpar.suites.decoder.cases import (
    TIMEOUT,
    checked_dtype,
    decoder_cases,
    thorough_cases,
)
from perfpar.suites.decoder.goldens import WRITING, prepare_writing
from perfpar.suites.decoder.implementations import for_check
from perfpar.suites.decoder.kernels import copy_case, kernel_cases
from perfpar.suites.decoder.protocol import ADAPTER
from perfpar.suites.decoder.settings import DecoderSettings

_OPTIONS = {
    "kernel": "int4_matmul or attention, to judge that kernel; --shape and the probes need it",
    "context": "how many tokens are fed, in place of enough to pass the model's windows",
    **weights_case.OPTION,
    "goldens": "judge against the reference in this folder, with no torch",
    WRITING: "write the reference and its baselines to this folder",
    "rewinds": "true if forward() may be given a position that it has passed",
}
_LONGEST_CONTEXT = 10_000_000


def cases() -> list[Case]:
    """What asv tracks."""
    return [*decoder_cases(), *kernel_cases(), copy_case()]


def _against_goldens(request: Request, settings: DecoderSettings) -> list[Case]:
    goldens = Goldens.read(Path(request.options["goldens"]).expanduser())
    index, given = goldens.index, settings.weights or request.model
    name = located(given or index["weights"])
    try:
        goldens.refuse_other_weights([name] if given or Path(name).exists() else [])
        if request.model and settings.weights:
            goldens.refuse_another_original(located(request.model))
    except Skip as refusal:
        raise UsageError(str(refusal), refusal.cause) from None
    if settings.context not in (None, index["context"]):
        raise UsageError("give --option context where the goldens are written")
    dtype = checked_dtype(request.dtype, goldens.stored)
    if dtype not in index["precisions"]:
        written = ", ".join(index["precisions"])
        raise UsageError(f"the goldens have no baseline for {dtype}, only for {written}")
    recorded = DecoderSettings(name, None, index["context"], settings.rewinds, goldens)
    return thorough_cases(recorded, dtype)


def _writing(request: Request, settings: DecoderSettings, stored: Stored, dtype: str) -> Case:
    if PRECISIONS[dtype].weight_bits and not stored.is_quantised:
        raise UsageError(f"goldens for {dtype} need the quantised checkpoint: give --weights")
    precisions = (dtype,) if request.dtype else PLAIN + INT8[:1] * stored.is_quantised
    folder = Path(request.options[WRITING]).expanduser()
    if file := next((each for each in (folder, *folder.parents) if each.is_file()), None):
        raise UsageError(f"--write-goldens takes a folder, and {file} is a file")
    prepare = partial(prepare_writing, settings, folder, precisions)
    return Case(WRITING, prepare, dtypes=(dtype,), timeout=TIMEOUT)


def check_cases(request: Request) -> list[Case]:
    options = request.options
    if "kernel" in options:
        kernels = {case.name: case for case in kernel_cases()}
        if options["kernel"] not in kernels:
            raise UsageError(f"the option 'kernel' is {' or '.join(kernels)}")
        checked_dtype(request.dtype, Stored())
        return requested([kernels[options["kernel"]]], request)
    if request.shape or options.keys() & OPTIONS.keys():
        raise UsageError("--shape and the probes' options need --option kernel=NAME")
    context = request.number("context", 2, _LONGEST_CONTEXT)
    weights = options.get(weights_case.NAME)
    settings = DecoderSettings(
        request.model or SMOLLM2, weights, context, request.switch("rewinds")
    )
    if "goldens" in options:
        if WRITING in options:
            raise UsageError("give either --goldens or --write-goldens")
        return _against_goldens(request, settings)
    weights_case.check_request(request)
    require("torch", "transformers", "safetensors", "tokenizers")
    stored = Stored.of(weights or settings.model)
    dtype = checked_dtype(request.dtype, stored)
    writing = [_writing(request, settings, stored, dtype)] if WRITING in options else []
    cases = thorough_cases(settings, dtype)  # writing compares the weights itself
    return [*writing, *(case for case in cases if not (writing and case.name == weights_case.NAME))]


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
    declares_dtype=True,
    summarise=_summarise,
    adapter=ADAPTER,
)
