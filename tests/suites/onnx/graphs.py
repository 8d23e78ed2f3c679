"""Small graphs, and implementations that run them rightly or wrongly."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from perfpar import devices
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.engine.ort_session import open_session
from perfpar.runner.judging import judge
from perfpar.suites.onnx import check_cases
from perfpar.suites.onnx.implementations import for_check
from tests.judging import judge_all


def graph(text, opset=17, **weights):
    opsets = f'["": {opset}, "com.microsoft": 1]' if "com.microsoft" in text else f'["": {opset}]'
    model = parser.parse_model(f"<ir_version: 8, opset_import: {opsets}> g {text}")
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in weights.items())
    return model


def save(model, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save_model(model, path, **options)
    return path


def store(folder, **tensors):
    """`store(folder, input_0=array)` writes input_0.pb."""
    folder.mkdir(parents=True, exist_ok=True)
    for file, array in tensors.items():
        onnx.save_tensor(numpy_helper.from_array(array), folder / f"{file}.pb")


def stack(layers=10, dtype=np.float32):
    """Layers named layer0, layer1, ..., each a MatMul and a Tanh."""
    random = np.random.default_rng(0)
    kind = "float" if dtype is np.float32 else "float16"
    nodes = " ".join(
        f"[layer{n}] m{n} = MatMul(h{n}, w{n}) [tanh{n}] h{n + 1} = Tanh(m{n})"
        for n in range(layers)
    )
    weights = {f"w{n}": (random.normal(size=(64, 64)) / 8).astype(dtype) for n in range(layers)}
    return graph(f"({kind}[4, 64] h0) => ({kind}[4, 64] h{layers}) {{ {nodes} }}", **weights)


def with_weights(change):
    """An implementation that applies `change(name, values)` to every weight."""

    def load(path):
        model = onnx.load_model(path)
        for weights in model.graph.initializer:
            changed = change(weights.name, numpy_helper.to_array(weights))
            weights.CopyFrom(numpy_helper.from_array(changed, weights.name))
        return open_session(model.SerializeToString())

    return load


def with_outputs(change):
    """An implementation that passes its outputs, by name, through `change`."""

    def load(path):
        session = open_session(path)
        return SimpleNamespace(run=lambda inputs: change(session.run(inputs)))

    return load


def with_inputs(change):
    """An implementation that passes its inputs, by name, through `change`."""

    def load(path):
        session = open_session(path)
        return SimpleNamespace(run=lambda inputs: session.run(change(inputs)))

    return load


def verdict_on(path, load=open_session, **asked):
    [verdict] = judge_all(check_cases(Request("onnx", str(path), **asked)), load).values()
    return verdict


def need(device):
    if reason := devices.unavailable(device, "onnxruntime"):
        pytest.skip(reason)


def bundled_records(device, model=None, case=""):
    need(device)
    request = Request("onnx", model and str(model), device=device)
    return [
        judge(variant)
        for variant in variants("onnx", check_cases(request), for_check(request))
        if variant.device == device and variant.case.name.endswith(case)
    ]
