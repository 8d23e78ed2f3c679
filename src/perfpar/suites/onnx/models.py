"""Each kind of model as a file, with its inputs and what it should give."""

import hashlib
import sys
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx.parser

from perfpar.errors import Cause, Skip, missing_extra
from perfpar.suites import separately
from perfpar.suites.onnx.copies import Copy
from perfpar.suites.onnx.draws import draws
from perfpar.suites.onnx.entries import CANDIDATE, Entry, InputSpec
from perfpar.suites.onnx.graphs import read_model
from perfpar.suites.onnx.inputs import seeded_inputs, stored_set
from perfpar.suites.onnx.reference import Reference
from perfpar.system.files import cache_folder, write_atomically
from perfpar.system.hub import model_file


def listed(entry: Entry) -> Reference:
    if not entry.file.exists():
        cause = None if entry.category == CANDIDATE else Cause.MODEL_FILES  # one is optional
        raise Skip(f"{entry.file} is missing", cause)
    model = read_model(entry.file)
    if entry.data_set:
        return Reference(entry.file, *stored_set(model, entry.data_set), original=entry.original)
    inputs = seeded_inputs(model, entry.spec)
    further = partial(draws, entry.file, inputs, entry.spec)
    return Reference(entry.file, inputs, draws=further, original=entry.original)


def downloaded(model: str, shape: tuple[int, ...]) -> Reference:
    return listed(Entry(model, model_file(model, "onnx/model.onnx"), spec=InputSpec([shape])))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def exported(name: str, *libraries: str) -> Reference:
    """Exported once, and again when the exporter or one of its libraries changes."""
    for library in libraries:
        if reason := missing_extra(library):
            raise Skip(reason, Cause.REFERENCE)
    recipe = [Path(__file__).with_name("export.py").read_text("utf-8"), *map(version, libraries)]
    folder = cache_folder("onnx") / f"{name}-{_digest(' '.join(recipe))}"
    if not (folder / "model.onnx").exists():
        separately.run_main(f"{__package__}.export", folder, name, search=sys.path)
    return listed(Entry(name, folder / "model.onnx", data_set=folder / "test_data_set_0"))


def built(copy: Copy) -> Reference:
    x = np.random.default_rng(0).random(copy.shape, np.float32)
    expected = copy.expected(x)
    outputs = ", ".join(f"float{list(array.shape)} {name}" for name, array in expected.items())
    source = (
        '<ir_version: 8, opset_import: ["": 17]> '
        f"copy (float{list(copy.shape)} x) => ({outputs}) {{ {copy.nodes} }}"
    )
    path = cache_folder("onnx") / f"copy-{_digest(source)}.onnx"
    if not path.exists():
        write_atomically(path, onnx.parser.parse_model(source).SerializeToString())
    return Reference(path, {"x": x}, expected)
