"""Faults that inputs between 0 and 1 never show, and graphs that take no others."""

from types import SimpleNamespace

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from perfpar.core.verdict import Status
from perfpar.engine.ort_session import open_session
from tests.suites.onnx.graphs import graph, save, verdict_on, with_inputs

POOL = "y = MaxPool<kernel_shape = [3, 3]"
PADDED = f"at = Constant<value_ints = [0, 0, 1, 1, 0, 0, 1, 1]>() p = Pad(x, at) {POOL}>(p)"
FOLDED = f"{POOL}, pads = [1, 1, 1, 1]>(x)"
FLOATS = "(float[64] x) => (float[64] y)"
TWO = "(float[1] x, float[1] v) => (float[1] y)"
TEXT = "(int64[1, 9] attention_mask, int64[1, 9] token_type_ids) => (float[1, 9] y)"
WEIGHTS = {"zero": np.float32(0), "six": np.float32(6), "table": np.array([1, 2], np.float32)}


def built(head, body):
    return graph(f"{head} {{ {body} }}", **{n: np.array(w) for n, w in WEIGHTS.items()})


def in_numpy(path):
    return SimpleNamespace(run=lambda inputs: ReferenceEvaluator(path).run(None, inputs))


@pytest.mark.parametrize(
    ("head", "right", "wrong", "says"),
    [
        ("(float[1, 1, 1, 1] x) => (float[1, 1, 1, 1] y)", PADDED, FOLDED, "negative inputs"),
        (FLOATS, "y = Relu(x)", "y = Identity(x)", "negative inputs"),
        (FLOATS, "y = Clip(x, zero, six)", "y = Relu(x)", "large inputs and zeros"),
        (FLOATS, "y = Sign(x)", "a = Abs(x) y = Div(x, a)", "large inputs and zeros"),
        (
            "(float[64] x) => (float[1] y)",
            "y = ReduceL1(x)",
            "s = ReduceSum(x) y = Abs(s)",
            "inputs of both signs",
        ),
        (TWO, "s = Log(v) r = Relu(x) y = Mul(r, s)", "s = Log(v) y = Mul(x, s)", "a negative 'x'"),
        (
            "(int32[64] a, int32[64] b) => (int32[64] y)",
            "y = Max(a, b)",
            "m = Max(a, b) y = Abs(m)",
            "negative inputs",
        ),
        (
            TEXT,
            "m = Cast<to = 1>(attention_mask) t = Gather(table, token_type_ids) y = Mul(m, t)",
            "y = Gather(table, token_type_ids)",
            "a varied 'attention_mask'",
        ),
        (
            TEXT,
            "y = Gather(table, token_type_ids)",
            "z = Sub(token_type_ids, token_type_ids) y = Gather(table, z)",
            "a varied 'attention_mask' and 'token_type_ids'",
        ),
    ],
)
def test_a_rewrite_that_holds_for_some_inputs_only_fails(tmp_path, head, right, wrong, says):
    path = save(built(head, right), tmp_path / "m.onnx")
    assert verdict_on(path).passed
    assert "Pool" in right or verdict_on(path, in_numpy).passed
    verdict = verdict_on(path, lambda _: open_session(built(head, wrong).SerializeToString()))
    assert verdict.status is Status.FAIL
    assert verdict.message.startswith(f"on {says}")


@pytest.mark.parametrize(
    ("outputs", "body", "status"),
    [
        ("", "y = Log(x)", Status.PASS),
        ("", "s = Sqrt(x) n = Less(s, six) y = Cast<to = 1>(n)", Status.ERROR),
        (", float[64] z", "y = Log(x) z = Relu(x)", Status.ERROR),
    ],
    ids=["out", "inside", "beside"],
)
def test_only_an_output_that_is_nan_itself_is_passed_over(tmp_path, outputs, body, status):
    def takes_the_magnitude(path):
        session = open_session(path)
        return SimpleNamespace(run=lambda inputs: session.run({"x": np.abs(inputs["x"])}))

    path = save(built(f"{FLOATS[:-1]}{outputs})", body), tmp_path / "m.onnx")
    assert verdict_on(path).passed
    verdict = verdict_on(path, takes_the_magnitude)
    assert verdict.status is status
    assert verdict.passed or "meets NaN" in verdict.message


def test_a_set_that_gives_only_nan_is_passed_over_though_the_first_gave_some(tmp_path):
    body = "half = Constant<value = float {0.5}>() d = Sub(x, half) y = Sqrt(d)"
    assert verdict_on(save(built(FLOATS, body), tmp_path / "m.onnx")).passed


def test_a_given_value_and_an_index_keep_their_sign(tmp_path):
    head = "(float[1] x, float[1] v, int64[1] at) => (float[1] y)"
    save(built(head, "t = Gather(table, at) y = Sum(x, v, t)"), tmp_path / "m.onnx")
    (tmp_path / "zoo.toml").write_text('[[model]]\nfile = "m.onnx"\nextra_inputs = { v = 2 }')
    seen = []

    def load(path):
        return SimpleNamespace(run=lambda inputs: seen.append(inputs) or in_numpy(path).run(inputs))

    assert verdict_on(tmp_path / "zoo.toml", load).passed
    assert {(each["v"].item(), each["at"].item()) for each in seen} == {(2, 1)}
    assert min(each["x"].item() for each in seen) < 0


@pytest.mark.parametrize(
    "text",
    [
        "(int32[64] a, int32[64] b) => (int32[64] y) { y = Div(a, b) }",
        "(float[8, 64] x) => (int64[8, 1] y) { s = Sqrt(x) y = ArgMax<axis = 1>(s) }",
        "(float[64] x) => (uint32[64] y) { h = Mul(x, x) c = Mul(h, x) y = Cast<to = 12>(c) }",
    ],
    ids=["by zero", "of NaN", "out of range"],
)
def test_an_answer_that_the_standard_leaves_open_is_no_false_alarm(tmp_path, text):
    assert verdict_on(save(graph(text), tmp_path / "m.onnx")).passed


def test_an_error_on_a_further_set_counts_unless_onnxruntime_raises_one_too(tmp_path):
    def only_positive(inputs):
        assert (inputs["x"] >= 0).all()
        return inputs

    path = save(built(FLOATS, "y = Exp(x)"), tmp_path / "m.onnx")
    assert verdict_on(path, with_inputs(only_positive)).status is Status.ERROR
    # NumPy takes any negative length for −1.
    body = "s = Sign(x) t = ReduceSum(s) n = Cast<to = 7>(t) y = Reshape(x, n)"
    verdict = verdict_on(save(built("(float[64] x) => (float[?] y)", body), path))
    assert verdict.passed
    assert "raised an error on negative inputs, as ONNX Runtime does" in verdict.message


def test_a_graph_may_find_nothing_in_a_further_set(tmp_path):
    head, body = "(float[8] x) => (int64[1, ?] y)", "on = Greater(x, zero) y = NonZero(on)"
    path = save(built(head, body), tmp_path / "m.onnx")
    assert verdict_on(path).passed
    verdict = verdict_on(path, with_inputs(lambda inputs: {"x": np.abs(inputs["x"])}))
    assert verdict.status is Status.FAIL
    assert "negative inputs" in verdict.message
