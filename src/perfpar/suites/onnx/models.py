"""Each kind of model as a file, with its inputs and what it should give."""

import sys
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx.parser

from perfpar.errors import Cause, Skip, missing_extra
from perfpar.suites.onnx import noise
from perfpar.suites.onnx.copies import Copy
from perfpar.suites.onnx.draws import draws
from perfpar.suites.onnx.entries import CANDIDATE, Entry, InputSpec
from perfpar.suites.onnx.graphs import read_model
from perfpar.suites.onnx.inputs import seeded_inputs, stored_set
from perfpar.suites.onnx.reference import GraphReference
from perfpar.system.cache import Cache
from perfpar.system.hub import model_file
from perfpar.system.worker import run_apart

_CACHE = Cache("onnx")


def listed(entry: Entry) -> GraphReference:
    if not entry.file.exists():
        cause = None if entry.category == CANDIDATE else Cause.MODEL_FILES  # one is optional
        raise Skip(f"{entry.file} is missing", cause)
    model = read_model(entry.file)
    if entry.data_set:
        inputs, stored = stored_set(model, entry.data_set)
        return GraphReference(entry.file, inputs, stored, original=entry.original)
    inputs = seeded_inputs(model, entry.spec)
    further = partial(draws, entry.file, inputs, entry.spec)
    return GraphReference(entry.file, inputs, draws=further, original=entry.original)


def with_fixed_noise(reference: GraphReference) -> GraphReference:
    """What was stored, or the original gives, holds other noise wherever that reaches."""
    path = reference.model
    if not (sources := noise.sources(read_model(path))):
        return reference
    fixed = replace(reference, model=noise.fixed(path), noisy_model=path)
    # Torch drops nothing in evaluation, so a graph that does is a wrong export.
    original_draws = reference.original and any(node.op_type != "Dropout" for node in sources)
    if not (reference.stored or original_draws):
        return fixed
    one, other = (fixed.of(noise.fixed(path, seed)).computed for seed in (0, 1))
    noisy = {name for name in one if not np.array_equal(one[name], other.get(name, ()))}
    if noisy and original_draws:
        why = "the graph draws noise, which cannot be fixed in the torch original: judge it without"
        raise Skip(why, Cause.REFERENCE)
    return replace(fixed, stored={n: x for n, x in reference.stored.items() if n not in noisy})


def downloaded(model: str, shape: tuple[int, ...]) -> GraphReference:
    return listed(Entry(model, model_file(model, "onnx/model.onnx"), spec=InputSpec([shape])))


def exported(name: str, *libraries: str) -> GraphReference:
    """Exported once, and again when the exporter or one of its libraries changes."""
    for library in libraries:
        if reason := missing_extra(library):
            raise Skip(reason, Cause.REFERENCE)
    recipe = [Path(__file__).with_name("export.py").read_text("utf-8"), *map(version, libraries)]
    export = partial(run_apart, "perfpar.suites.onnx.export:export", name, search=sys.path)
    folder = _CACHE.entry((name, recipe), export)
    return listed(Entry(name, folder / "model.onnx", data_set=folder / "test_data_set_0"))


def built(copy: Copy) -> GraphReference:
    x = np.random.default_rng(0).random(copy.shape, np.float32)
    expected = copy.expected(x)
    outputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in expected.items())
    source = (
        '<ir_version: 8, opset_import: ["": 17]> '
        f"copy (float{list(copy.shape)} x) => ({outputs}) {{ {copy.nodes} }}"
    )
    path = _CACHE.entry(source, partial(onnx.save_model, onnx.parser.parse_model(source)), ".onnx")
    return GraphReference(path, {"x": x}, expected)
