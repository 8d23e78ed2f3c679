"""Any ONNX model, on any device.

The contract: `load(model)` takes the path of a model, and returns an object whose
`.run(inputs)` takes arrays by name and gives the outputs by name, or in the graph's order.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.precision import canonical_name
from perfpar.core.profile import Profile
from perfpar.core.suite import Request, Suite
from perfpar.errors import Cause, UsageError, require
from perfpar.suites.onnx.causes import attributed_to
from perfpar.suites.onnx.copies import COPIES
from perfpar.suites.onnx.entries import Entry, entries, is_manifest
from perfpar.suites.onnx.implementations import for_check
from perfpar.suites.onnx.protocol import ADAPTER
from perfpar.suites.onnx.summary import summarise

Source = Callable[[Any], Any]  # from the module `models` to one model's `GraphReference`

_MINILM = "Xenova/all-MiniLM-L6-v2"
_INT8 = "int8"
_RUNTIME_MEMORY = 256 * 2**20
_COPIES_OF_THE_WEIGHTS = 4  # each of two sessions holds the parsed file and its packed weights
_USER_MODEL_SECONDS = 600.0
_SMOKE_COPIES = ("qkv_gather_5d", "transpose_5d")


def _prepare(source: Source, context: Context) -> PreparedCase:
    from perfpar.suites.onnx import judging, models  # listing the cases must not need onnx

    with attributed_to(Cause.MODEL_FILES):
        reference = models.with_fixed_noise(source(models))
    return judging.prepare(context, replace(reference, allows_int8=context.dtype == _INT8))


def _case(
    name: str, source: Source, workload: str, profile: Profile = "default", weight_bytes: int = 0
) -> Case:
    memory = _RUNTIME_MEMORY + _COPIES_OF_THE_WEIGHTS * weight_bytes
    return Case(name, partial(_prepare, source), workload, profile=profile, memory=memory)


def _copy_case(name: str) -> Case:
    copy = COPIES[name]
    profile: Profile = "smoke" if name in _SMOKE_COPIES else "default" if "5d" in name else "full"
    return _case(
        name, lambda models: models.built(copy), f"{list(copy.shape)}: {copy.nodes}", profile
    )


def cases() -> list[Case]:
    """The models that need no download by hand."""
    return [
        _case(
            "minilm",
            lambda models: models.downloaded(_MINILM, (1, 16)),
            f"{_MINILM}, 16 tokens",
            weight_bytes=90 * 2**20,
        ),
        _case(
            "small_cnn",
            lambda models: models.exported("small_cnn", "torch"),
            "a residual CNN of 5 convolutions, one image of 96 × 96",
        ),
        _case(
            "gpt_neox",
            lambda models: models.exported("gpt_neox", "torch", "transformers"),
            "GPT-NeoX of 2 layers, 128 wide, 32 tokens",
        ),
        *map(_copy_case, COPIES),
    ]


def _listed_case(entry: Entry, declared: str | None) -> Case:
    from perfpar.suites.onnx import graphs
    from perfpar.suites.onnx.operators.products import INT8_LEVEL

    try:
        model = graphs.read_model(entry.file)
        files = {entry.file, *graphs.external_files(model, entry.file.parent)}
        dtype, size = graphs.precision_of(model), sum(file.stat().st_size for file in files)
        if canonical_name(declared) == _INT8 and graphs.accuracy_level(model) == INT8_LEVEL:
            dtype = _INT8
    except (UsageError, OSError):  # running the case raises it again, as that case's verdict
        dtype, size = "float32", 0
    return Case(
        entry.case,
        partial(_prepare, lambda models: models.listed(entry)),
        dtypes=(dtype,),
        memory=entry.memory or _RUNTIME_MEMORY + _COPIES_OF_THE_WEIGHTS * size,
        timeout=_USER_MODEL_SECONDS,
    )


def check_cases(request: Request) -> list[Case]:
    require("onnx", "onnxruntime")
    from perfpar.suites.onnx import models

    listed = entries(request)
    if request.model is None:
        return cases()
    if not is_manifest(request.model):
        for entry in listed:  # one unreadable model is a job that cannot be done, not a verdict
            models.listed(entry)
    return [_listed_case(entry, request.dtype) for entry in listed]


_OPTIONS = {
    "shape.*": "the shape of one input, such as shape.input_ids=2,128",
    "vocab_size": "seeded ids stay below this",
    "reference": "the torch original: a Hugging Face name, a folder, or FILE.py:NAME",
    "folder": "where a manifest's files lie",
}
SUITE = Suite(
    "onnx",
    check_cases,
    for_check,
    _OPTIONS,
    ADAPTER,
    takes_model=True,
    declares_dtype=True,
    summarise=summarise,
)
