"""Weights that lie behind links, and graphs in bfloat16."""

import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from ml_dtypes import bfloat16

from perfpar.core.verdict import Status
from perfpar.errors import UsageError
from perfpar.suites.onnx import graphs, reference
from tests.suites.onnx.graphs import graph, save, stack, store, verdict_on, with_outputs

W = np.random.default_rng(0).normal(size=(256, 64)).astype(np.float32)
V = W + np.float32(1e-4) * W[::-1]
CANCELS = "(float[4, 256] x) => (float[4, 64] y) {a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b)}"


def computing(function):
    return lambda path: SimpleNamespace(run=lambda inputs: [function(**inputs)])


def linked(model, folder, how):
    """Laid out as the Hugging Face cache is, with a link for each file, or for the weights."""
    blob = save(model, folder / "blobs/1.onnx", save_as_external_data=True, location="data")
    weights = (folder / "blobs/data").rename(folder / "blobs/2")
    path = folder / "snapshot/m.onnx"
    path.parent.mkdir()
    path.symlink_to(blob) if how == "both" else shutil.copyfile(blob, path)
    data = path.with_name("data")
    data.hardlink_to(weights) if how == "hard" else data.symlink_to("../blobs/2")
    return path


@pytest.mark.parametrize("how", ["both", "weights", "hard"])
def test_rounding_noise_is_measured_behind_links(tmp_path, how):
    path = linked(graph(CANCELS, w=W, v=V), tmp_path, how)
    assert verdict_on(path, computing(lambda x: x @ (W.astype(float) - V))).passed
    assert verdict_on(path, computing(lambda x: x @ (W - V) * 1.25)).status is Status.FAIL


def test_layers_are_traced_behind_links(tmp_path):
    wrong = with_outputs(lambda out: out | {"h10": -out["h10"]})
    verdict = verdict_on(linked(stack(), tmp_path, "both"), wrong)
    assert "first layer to diverge: tanh9" in verdict.message


def test_weights_outside_the_models_folder_are_not_read(tmp_path):
    path = save(stack(1), tmp_path / "m/m.onnx", save_as_external_data=True, location="data")
    model = onnx.load(path, load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../data"
    path.write_bytes(model.SerializeToString())
    copy = graphs.altered(path, lambda model: None)
    with pytest.raises(UsageError, match="outside the model's folder"), copy:
        pass


def test_a_failure_says_why_the_noise_could_not_be_measured(tmp_path, monkeypatch):
    monkeypatch.setattr(reference, "_nudged", None)
    path = save(graph(CANCELS, w=W, v=V), tmp_path / "m.onnx")
    verdict = verdict_on(path, computing(lambda x: x @ (W.astype(float) - V)))
    assert "is unknown ('NoneType' object is not callable)" in verdict.message


@pytest.mark.parametrize(
    ("given", "gives"), [("bfloat16", "float"), ("float", "bfloat16"), ("bfloat16", "bfloat16")]
)
def test_the_bundled_runtime_takes_and_gives_bfloat16(tmp_path, given, gives):
    body = f"a = Cast<to = 1>(x) b = MatMul(a, w) y = Cast<to = {1 if gives == 'float' else 16}>(b)"
    path = save(
        graph(f"({given}[4, 256] x) => ({gives}[4, 64] y) {{ {body} }}", w=W), tmp_path / "m"
    )
    assert verdict_on(path).passed
    wrong = verdict_on(path, with_outputs(lambda out: out | {"y": out["y"][::-1]}))
    assert "first layer to diverge: y (Cast)" in wrong.message


def test_arithmetic_in_bfloat16_has_a_reference(tmp_path):
    w = (W / 16).astype(bfloat16)
    text = "(bfloat16[4, 256] x) => (bfloat16[4, 64] y) { m = MatMul(x, w) y = Tanh(m) }"
    path = save(graph(text, w=w), tmp_path / "model.onnx")

    def right(x):
        assert x.dtype == bfloat16
        return np.tanh((x.astype("f4") @ w.astype("f4")).astype(bfloat16))

    assert verdict_on(path, computing(right)).passed
    assert verdict_on(path, computing(lambda x: right(x) * 1.2)).status is Status.FAIL
    refused = verdict_on(path)
    assert refused.status is Status.SKIP
    assert "no kernel" in refused.message
    store(tmp_path / "test_data_set_0", input_0=w.T[:4], output_0=right(w.T[:4]))
    assert verdict_on(tmp_path, computing(right)).passed
