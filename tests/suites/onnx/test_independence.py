"""ONNX Runtime does not pass by agreeing with itself, nor fail by a fault of the reference."""

import numpy as np
import onnx
import onnxruntime
import pytest

from perfpar.core.verdict import Status
from perfpar.errors import Cause, UsageError
from perfpar.suites.onnx import nodes, operators
from perfpar.suites.onnx.reference import GraphReference
from tests.suites.onnx.graphs import graph, save, stack, store, verdict_on, with_outputs

HEAD = "(float[4, 64] x) => (float[4, 64] y)"
ONLY_THEIRS = 'com.microsoft.FusedGemm<activation = "Relu", transB = 1>(x, w)'


def built(folder, body):
    return save(
        graph(f"{HEAD} {{ {body} }}", w=np.eye(64, dtype=np.float32)), folder / "model.onnx"
    )


def plant(monkeypatch, right, wrong):
    """In every session of ONNX Runtime, the operator `right` runs the kernel of `wrong`."""

    class Planted(onnxruntime.InferenceSession):
        def __init__(self, model, *arguments, **keywords):
            model = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model)
            for node in model.graph.node:
                node.op_type = wrong if node.op_type == right else node.op_type
            super().__init__(model.SerializeToString(), *arguments, **keywords)

    monkeypatch.setattr(onnxruntime, "InferenceSession", Planted)


def scaled(factor):
    return with_outputs(lambda out: {name: x * np.float32(factor) for name, x in out.items()})


@pytest.mark.parametrize(
    ("right", "wrong"), [("Tanh", "Erf"), ("Erf", "Tanh"), ("com.microsoft.Gelu", "FastGelu")]
)
def test_a_wrong_kernel_in_onnxruntime_itself_fails(tmp_path, monkeypatch, right, wrong):
    path, name = built(tmp_path, f"h = Add(x, x) y = {right}(h)"), right.rpartition(".")[2]
    assert verdict_on(path).message == ""
    plant(monkeypatch, name, wrong)
    verdict = verdict_on(path)
    assert (verdict.status, verdict.evidence["first_bad_layer"]) == (Status.FAIL, f"y ({name})")


def test_a_node_that_only_onnxruntime_computes_is_named(tmp_path):
    path = built(tmp_path, f"h = {ONLY_THEIRS} y = Tanh(h)")
    verdict = verdict_on(path)
    assert verdict.passed
    assert "only ONNX Runtime computes FusedGemm" in verdict.message
    assert verdict_on(path, scaled(1.01)).status is Status.FAIL


def test_with_no_other_node_only_another_runtime_or_a_stored_output_is_judged(tmp_path):
    path = built(tmp_path, f"h = {ONLY_THEIRS} y = Identity(h)")
    assert verdict_on(path).is_unjudged
    assert verdict_on(path, scaled(1 + 2**-22)).passed
    x = np.ones((4, 64), np.float32)
    store(tmp_path / "test_data_set_0", input_0=x, output_0=x)
    verdict = verdict_on(path)
    assert (verdict.status, verdict.message) == (Status.PASS, "")


def test_an_attribute_that_the_reference_does_not_know_is_not_ignored(tmp_path, monkeypatch):
    monkeypatch.setitem(operators._BY_DOMAIN["com.microsoft"], "QuickGelu", lambda x: x)
    verdict = verdict_on(built(tmp_path, "h = com.microsoft.QuickGelu<alpha = 2.0>(x) y = Exp(h)"))
    assert verdict.passed
    assert "only ONNX Runtime computes QuickGelu" in verdict.message


def test_a_fault_in_onnxs_evaluator_is_not_blamed_on_the_runtime(tmp_path, monkeypatch):
    path = built(tmp_path, "h = Celu(x) y = Tanh(h)")
    assert verdict_on(path).passed
    right = nodes._evaluator
    monkeypatch.setattr(
        nodes, "_evaluator", lambda n, *rest: right(n.replace(b"Celu", b"Selu"), *rest)
    )
    verdict = verdict_on(path)
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFERENCE)
    assert "differ at h (Celu)" in verdict.message
    assert verdict_on(path, scaled(2)).status is Status.FAIL


def test_a_graph_of_wrong_types_is_not_blamed_on_the_runtime(tmp_path):
    assert (
        verdict_on(built(tmp_path, "n = Cast<to = 7>(w) y = MatMul(x, n)")).cause
        is Cause.MODEL_FILES
    )


def test_nodes_may_be_stored_in_any_order_but_no_circle(tmp_path):
    model = stack(3, np.float16)
    model.graph.node.reverse()
    assert verdict_on(save(model, tmp_path / "m.onnx")).passed
    with pytest.raises(UsageError, match="circle"):
        verdict_on(built(tmp_path, "h = Add(x, y) y = Tanh(h)"))


def int4_product(folder, level, massive):
    random = np.random.default_rng(0)
    gains = np.ones(64, np.float32)
    gains[[3, 40]] = massive
    packed = random.integers(0, 256, (48, 2, 16), np.uint8)
    packed[:, 0, 1] = packed[:, 1, 4] = 0x88  # the weights ignore those two channels
    settings = f"K = 64, N = 48, bits = 4, block_size = 32, accuracy_level = {level}"
    body = f"h = Mul(x, gains) y = com.microsoft.MatMulNBits<{settings}>(h, packed, scales)"
    weights = {"gains": gains, "packed": packed, "scales": np.full(96, 0.1, np.float32)}
    model = graph(f"(float[16, 64] x) => (float[16, 48] y) {{ {body} }}", **weights)
    return save(model, folder / "m.onnx")


def test_activations_that_are_rounded_to_int8_fail_as_float32(tmp_path):
    assert verdict_on(int4_product(tmp_path, 1, 1000)).passed
    verdict = verdict_on(int4_product(tmp_path, 4, 1000))
    assert (verdict.status, verdict.evidence["first_bad_layer"]) == (Status.FAIL, "y (MatMulNBits)")
    assert "--dtype int8" in verdict.message


def test_as_int8_they_pass_unless_massive_channels_leave_nothing_to_judge(tmp_path):
    path = int4_product(tmp_path, 4, 1)
    assert verdict_on(path, dtype="int8").passed
    assert verdict_on(path, scaled(1.1), dtype="int8").status is Status.FAIL
    verdict = verdict_on(int4_product(tmp_path, 4, 1000), dtype="int8")
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFERENCE)


@pytest.mark.parametrize("activation", ["Sigmoid(h)", "Sigmoid(h) Mul", "com.microsoft.Gelu(h)"])
def test_the_flat_tail_of_an_activation_is_judged_to_a_few_roundings_of_one(tmp_path, activation):
    last = "y = Mul(a, h)" if activation.endswith("Mul") else "y = Identity(a)"
    nine = "nine = Constant<value = float {9}>() h = Sub(x, nine)"
    path = built(tmp_path, f"{nine} a = {activation.split()[0]} {last}")
    assert verdict_on(path).passed
    shifted = with_outputs(lambda out: out | {"y": out["y"] + np.float32(1e-5)})
    assert verdict_on(path, shifted).status is Status.FAIL
    assert (
        verdict_on(path, with_outputs(lambda out: {"y": out["y"] * np.nan})).status is Status.FAIL
    )


@pytest.mark.parametrize(
    "body", ["y = ReduceSumSquare(x)", "y = ReduceL2(x)", "t = Transpose(x) y = MatMul(x, t)"]
)
@pytest.mark.parametrize(("terms", "fault"), [(1 << 20, 3e-3), (1 << 10, 3e-5)])
def test_a_sum_may_err_as_much_as_a_plain_loop_of_its_length(tmp_path, body, terms, fault):
    path = save(
        graph(f"(float[1, {terms}] x) => (float[1, 1] y) {{ {body} }}"), tmp_path / "m.onnx"
    )
    x = np.random.default_rng(0).random((1, terms), np.float32)
    y = (x * x).cumsum(1)[:, -1:] ** (0.5 if "L2" in body else 1)
    reference = GraphReference(path, {"x": x})
    assert reference.judge({"y": y}).passed
    assert reference.judge({"y": y * (1 + fault)}).status is Status.FAIL


def test_a_recurrent_gate_that_is_shut_is_a_flat_tail_too(tmp_path):
    head = "(float[1, 3, 2] x) => (float[1, 3, 3] y)"
    weights = {"w": np.full((1, 12, 2), 0.1, np.float32), "r": np.full((1, 12, 3), 0.1, np.float32)}
    body = "none, y = LSTM<hidden_size = 3>(x, w, r, b)"
    model = graph(f"{head} {{ {body} }}", b=np.full((1, 24), -3, np.float32), **weights)
    model.graph.node[0].output[0] = ""
    path = save(model, tmp_path / "m.onnx")
    assert verdict_on(path).passed
    shifted = with_outputs(lambda out: {"y": out["y"] + np.float32(2e-6)})
    assert verdict_on(path, shifted).status is Status.FAIL
