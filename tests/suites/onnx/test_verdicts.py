import shutil
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.engine.ort_session import open_session
from perfpar.errors import Cause
from perfpar.suites.onnx import cases, check_cases, layers
from tests.judging import judge_all
from tests.suites.onnx.graphs import (
    bundled_records,
    graph,
    save,
    stack,
    store,
    verdict_on,
    with_outputs,
    with_weights,
)

DEVICES = ["cpu", "cuda", "vulkan"]
COPIES = [case for case in cases() if case.name.endswith(("_5d", "_6d"))]
TWO_OUTPUTS = (
    "(float[8, 40] x) => (float[8, 40] a, int64[8, 1] b) {a = Exp(x) b = ArgMax<axis=1>(x)}"
)


def in_numpy(path):
    """A second right implementation, which returns a list."""
    evaluator = ReferenceEvaluator(path)
    return SimpleNamespace(run=lambda inputs: evaluator.run(None, inputs))


@pytest.mark.parametrize("device", DEVICES)
def test_mnist_passes_all_three_sets(device, outside_data):
    records = bundled_records(device, outside_data / "onnx/mnist_8")
    assert [(r.verdict.status, r.ran_on) for r in records] == [(Status.PASS, device)] * 3
    assert all(record.verdict.metrics["top5"] == 1 for record in records)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", ["_5d", "_6d", "small_cnn", "gpt_neox", "minilm"])
def test_built_in_models_pass(device, case):
    records = bundled_records(device, case=case)
    if case == "minilm" and records[0].verdict.cause is Cause.NO_DOWNLOAD:
        pytest.skip(records[0].verdict.message)
    assert {(r.verdict.status, r.ran_on) for r in records} == {(Status.PASS, device)}, records


def test_mnist_fails_against_another_sets_output(outside_data, tmp_path):
    zoo = shutil.copytree(
        outside_data / "onnx/mnist_8", tmp_path / "zoo", copy_function=shutil.copyfile
    )
    shutil.copyfile(zoo / "test_data_set_0/output_0.pb", zoo / "test_data_set_2/output_0.pb")
    verdicts = list(judge_all(check_cases(Request("onnx", str(zoo))), open_session).values())
    assert [verdict.status for verdict in verdicts] == [Status.PASS, Status.PASS, Status.FAIL]
    assert "stored outputs may not be this model's" in verdicts[2].message


def test_a_stored_output_that_is_slightly_off_fails(tmp_path):
    path = save(stack(), tmp_path / "model.onnx")
    x = np.random.default_rng(1).random((4, 64), np.float32)
    [y] = open_session(path).run({"h0": x}).values()
    store(tmp_path / "test_data_set_0", input_0=x, output_0=y)
    assert verdict_on(tmp_path).passed
    store(tmp_path / "test_data_set_0", output_0=y * np.float32(1.001))
    assert verdict_on(tmp_path).status is verdict_on(path).status is Status.FAIL


def test_an_output_that_is_not_stored_is_still_judged(tmp_path):
    save(graph(TWO_OUTPUTS), tmp_path / "model.onnx")
    x = np.random.default_rng(1).random((8, 40), np.float32)
    store(tmp_path / "test_data_set_0", input_0=x, output_0=np.exp(x))
    verdict = verdict_on(tmp_path, with_outputs(lambda out: out | {"b": out["b"] + 1}))
    assert verdict.status is Status.FAIL
    assert "'b', against the reference run" in verdict.message


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda out: out | {"b": out["b"][::-1]}, "the output 'b'"),
        (lambda out: {"a": out["a"]}, "'b' is missing"),
        (lambda out: [out["a"]], "'b' is missing"),
        (lambda out: out | {"a": out["a"].ravel()}, "the shape is [320]"),
        (lambda out: out | {"a": np.where(out["a"] > 2.7, np.nan, out["a"])}, "NaN"),
        (lambda out: out | {"a": out["a"].astype(np.float16)}, "× the tolerance"),
    ],
)
def test_every_output_is_judged(tmp_path, change, says):
    verdict = verdict_on(save(graph(TWO_OUTPUTS), tmp_path / "m.onnx"), with_outputs(change))
    assert verdict.status is Status.FAIL
    assert says in verdict.message


def test_an_output_that_is_a_sequence_is_judged(tmp_path):
    text = "(float[3, 20] x) => (seq(float[1, 20]) rows) { rows = SplitToSequence(x) }"
    path = save(graph(text), tmp_path / "m.onnx")
    assert verdict_on(path).passed
    assert not verdict_on(path, with_outputs(lambda out: {"rows": out["rows"][::-1]})).passed
    assert not verdict_on(path, with_outputs(lambda out: {"rows": out["rows"] * 2})).passed


def test_a_modified_input_fails(tmp_path):
    def load(path):
        return SimpleNamespace(run=lambda inputs: [np.exp(inputs["x"], out=inputs["x"])])

    path = save(graph("(float[9] x) => (float[9] y) { y = Exp(x) }"), tmp_path / "m.onnx")
    assert verdict_on(path, load).message == "the input 'x' was modified"


def test_a_reference_of_nan_is_no_pass(tmp_path):
    text = "(float[9] x) => (float[9] y) { n = Neg(x) y = Sqrt(n) }"
    verdict = verdict_on(save(graph(text), tmp_path / "m.onnx"))
    assert verdict.status is Status.ERROR
    assert verdict.message.startswith("reference side")
    assert verdict.cause is Cause.REFERENCE


def _tf32(name, values):
    return ((values.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32)


@pytest.mark.parametrize("depth", [1, 10])
def test_tf32_fails_a_float32_graph(tmp_path, depth):
    path = save(stack(depth), tmp_path / "m.onnx")
    assert verdict_on(path, in_numpy).passed
    assert verdict_on(path, with_weights(_tf32)).status is Status.FAIL


def test_a_float16_graph_is_judged_as_float16(tmp_path):
    path = save(stack(dtype=np.float16), tmp_path / "m.onnx")
    assert check_cases(Request("onnx", str(path)))[0].dtypes == ("float16",)
    assert verdict_on(path, in_numpy).passed
    assert not verdict_on(path, with_weights(lambda name, w: w * np.float16(1.02))).passed


def test_a_graph_that_magnifies_rounding_is_no_false_alarm(tmp_path):
    """Two nearly equal products are subtracted, so right code differs in the third digit."""
    w = np.random.default_rng(0).normal(size=(256, 64)).astype(np.float32)
    text = "(float[4, 256] x) => (float[4, 64] y) {a = MatMul(x, w) b = MatMul(x, v) y = Sub(a, b)}"
    v = w + np.float32(1e-4) * w[::-1]
    path = save(graph(text, w=w, v=v), tmp_path / "m.onnx")

    def exact(scale):
        return lambda _: SimpleNamespace(run=lambda i: [scale * i["x"] @ (w.astype(float) - v)])

    verdict = verdict_on(path, exact(1))
    assert verdict.passed
    assert verdict.metrics["max_rel_error"] > 1e-3
    assert "× the usual tolerance" in verdict.message
    assert verdict_on(path, exact(1.25)).status is Status.FAIL


def _four_strides_only(array):
    """The two leading axes share one index."""
    return np.broadcast_to(array[:1], array.shape)


def _last_axes_swapped(array):
    return array.swapaxes(-1, -2).reshape(array.shape)


def _tail_left_unwritten(array):
    return np.append(array.ravel()[:-1], np.float32(0)).reshape(array.shape)


def _copied_as_float16(array):
    return array.astype(np.float16).astype(np.float32)


@pytest.mark.parametrize(
    "fault", [_four_strides_only, _last_axes_swapped, _tail_left_unwritten, _copied_as_float16]
)
def test_a_wrong_copy_fails_each_5d_and_6d_graph(fault):
    load = with_outputs(lambda out: {name: fault(array) for name, array in out.items()})
    assert [verdict.status for verdict in judge_all(COPIES, load).values()] == [Status.FAIL] * 8


def test_the_copies_pass_with_other_right_code():
    assert [v.status for v in judge_all(COPIES[:3], in_numpy).values()] == [Status.PASS] * 3


@pytest.mark.parametrize("external", [False, True])
def test_a_fault_in_layer_7_is_reported_in_layer_7(tmp_path, external):
    path = save(stack(), tmp_path / "m.onnx", save_as_external_data=external)
    verdict = verdict_on(path, with_weights(lambda name, w: w * 1.001 if name == "w7" else w))
    assert verdict.status is Status.FAIL
    assert "first layer to diverge: layer7 (MatMul)" in verdict.message
    ratios = [layer["error_ratio"] for layer in verdict.evidence["by_layer"]]
    assert len(ratios) == 20
    assert max(ratios[:14]) < 1 < ratios[14]


def test_a_large_graph_shows_only_some_layers(tmp_path, monkeypatch):
    monkeypatch.setattr(layers, "_MOST_ELEMENTS", 5 * 4 * 64)
    load = with_weights(lambda name, w: -w if name == "w7" else w)
    verdict = verdict_on(save(stack(), tmp_path / "m.onnx"), load)
    assert "of those shown, one in 4: layer8 (MatMul)" in verdict.message


def test_a_fault_that_needs_fusion_is_said_to_go_away(tmp_path):
    fused = with_outputs(lambda out: out if "m9" in out else {"h10": -out["h10"]})
    verdict = verdict_on(save(stack(), tmp_path / "m.onnx"), fused)
    assert verdict.status is Status.FAIL
    assert "went away" in verdict.message
    assert verdict.evidence["fault_went_away"]


def test_a_failure_stands_when_its_layers_cannot_be_had(tmp_path):
    def load(path):
        if len(onnx.load_model(path).graph.output) > 1:
            raise ValueError("one output only")
        return with_weights(lambda name, w: -2 * w)(path)

    verdict = verdict_on(save(stack(), tmp_path / "m.onnx"), load)
    assert verdict.status is Status.FAIL
    assert "could not be traced (ValueError: one output only)" in verdict.message


def test_a_model_that_needs_more_memory_is_skipped_with_both_figures(tmp_path):
    save(stack(1), tmp_path / "m.onnx")
    (tmp_path / "zoo.toml").write_text('[[model]]\nfile = "m.onnx"\nmemory_mib = 1_000_000_000')
    verdict = verdict_on(tmp_path / "zoo.toml", Implementation("given", open_session))
    assert verdict.status is Status.SKIP
    assert "976562 GiB" in verdict.message
    assert "iB are free" in verdict.message


def test_weights_stored_in_float16_leave_a_float32_graph_its_tolerance(tmp_path):
    w = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float16)
    text = "(float[4, 64] x) => (float[4, 64] y) { v = Cast<to=1>(w) y = MatMul(x, v) }"
    path = save(graph(text, w=w), tmp_path / "m.onnx")
    in_float16 = SimpleNamespace(run=lambda inputs: [inputs["x"].astype(np.float16) @ w])
    assert verdict_on(path, in_numpy).passed
    assert verdict_on(path, lambda _: in_float16).status is Status.FAIL


def test_a_buffer_that_is_not_cleared_between_runs_fails(tmp_path):
    def load(path):
        total = np.zeros(9, np.float32)
        return SimpleNamespace(run=lambda inputs: [np.add(total, np.exp(inputs["x"]), out=total)])

    path = save(graph("(float[9] x) => (float[9] y) { y = Exp(x) }"), tmp_path / "m.onnx")
    verdict = verdict_on(path, load)
    assert verdict.status is Status.FAIL
    assert verdict.message.startswith("run a second time")


def test_a_choice_that_flips_in_a_few_rows_does_not_excuse_the_others(tmp_path):
    random = np.random.default_rng(0)
    shapes = {"router": (64, 16), "experts": (16, 64), "shared": (64, 64)}
    weights = {n: (random.normal(size=s) / 8).astype(np.float16) for n, s in shapes.items()}
    text = """(float16[2048, 64] x) => (float16[2048, 64] y) {
        scores = MatMul(x, router) wide = Cast<to=1>(scores) best = ArgMax<axis=1, keepdims=0>(wide)
        chosen = Gather(experts, best) h = MatMul(x, shared) y = Add(h, chosen) }"""
    path = save(graph(text, **weights), tmp_path / "m.onnx")
    rounded_otherwise = verdict_on(path, in_numpy)
    assert rounded_otherwise.passed
    assert rounded_otherwise.metrics["max_rel_error"] > 0.1
    too_large = with_outputs(lambda out: out | {"y": out["y"] * np.float16(1.05)})
    assert verdict_on(path, too_large).status is Status.FAIL


def test_a_graph_that_one_rounding_changes_wholly_is_not_judged(tmp_path):
    w = np.random.default_rng(0).normal(size=(256, 64)).astype(np.float32) * 1e7
    text = "(float[4, 256] x) => (float[4, 64] y) { phase = MatMul(x, w) y = Sin(phase) }"
    verdict = verdict_on(save(graph(text, w=w), tmp_path / "m.onnx"))
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFERENCE)
    assert "too much for it to be judged" in verdict.message


def test_a_right_layer_that_magnifies_an_error_is_not_blamed(tmp_path):
    w = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)
    text = """(float[4, 64] x) => (float[4, 64] y) { a = MatMul(x, w) b = MatMul(x, near)
        small = Sub(a, b) sum = Add(a, small) y = MatMul(sum, last) }"""
    path = save(graph(text, w=w, near=w + w.T / 2**12, last=w), tmp_path / "m.onnx")
    factors = {"near": np.float32(1 + 2**-18), "last": np.float32(1.01)}
    verdict = verdict_on(path, with_weights(lambda name, w: w * factors.get(name, 1)))
    assert verdict.evidence["by_layer"][2]["error_ratio"] > 1
    assert verdict.evidence["first_bad_layer"] == "y (MatMul)"
