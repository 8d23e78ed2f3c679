"""Graphs that quantise their activations, where right runs differ by whole steps."""

import numpy as np
import onnx
import pytest

from perfpar.core.verdict import Status
from perfpar.engine.ort_session import open_session
from tests.suites.onnx.graphs import graph, save, store, verdict_on, with_weights

STATIC = """
    [quantiser{n}] q{n} = QuantizeLinear(h{n}, s{n}, zero) d{n} = DequantizeLinear(q{n}, s{n}, zero)
    v{n} = DequantizeLinear(w{n}, step{n}) h{m} = MatMul(d{n}, v{n})"""
DYNAMIC = """
    [quantiser{n}] q{n}, t{n}, z{n} = DynamicQuantizeLinear(h{n})
    p{n} = MatMulInteger(q{n}, w{n}, z{n}) f{n} = Cast<to=1>(p{n})
    u{n} = Mul(t{n}, step{n}) h{m} = Mul(f{n}, u{n})"""
ROWS = 2048


def int8_stack(folder, layer=STATIC, output=f"float[{ROWS}, 64] h4"):
    random = np.random.default_rng(0)
    nodes = "".join(layer.format(n=n, m=n + 1) for n in range(4))
    model = graph(
        f"(float[{ROWS}, 64] h0) => ({output}) {{ {nodes} }}",
        zero=np.array(128, np.uint8),
        **{f"step{n}": np.array(np.pi / 850, np.float32) for n in range(4)},
        **{f"s{n}": np.array(np.sqrt(n + 2) / 83, np.float32) for n in range(4)},
        **{f"w{n}": random.integers(-60, 60, (64, 64), np.int8) for n in range(4)},
    )
    return save(model, folder / "model.onnx")


def scaled(factor, *names):
    return with_weights(lambda name, v: v * np.float32(factor) if name in names else v)


rounded_otherwise = scaled(1 + 2**-21, "s0", "step0")


def test_a_few_values_may_tip_into_the_next_step(tmp_path):
    verdict = verdict_on(int8_stack(tmp_path), rounded_otherwise)
    assert (verdict.status, verdict.message) == (Status.PASS, "")
    assert verdict.metrics["max_abs_error"] > 1e-3


def test_so_may_an_output_of_levels(tmp_path):
    path = int8_stack(tmp_path, output=f"uint8[{ROWS}, 64] q3")
    inputs = {"h0": np.random.default_rng(1).random((ROWS, 64), np.float32)}
    store(tmp_path / "test_data_set_0", input_0=inputs["h0"])
    assert (rounded_otherwise(path).run(inputs)["q3"] != open_session(path).run(inputs)["q3"]).any()
    assert verdict_on(path, rounded_otherwise).passed
    assert verdict_on(path, scaled(1.01, "step2")).status is Status.FAIL


@pytest.mark.parametrize("layer", [STATIC, DYNAMIC], ids=["static", "dynamic"])
@pytest.mark.parametrize(("weight", "blamed"), [("step1", "quantiser2"), ("step3", "output 'h4'")])
def test_a_fault_smaller_than_that_fails_where_it_lies(tmp_path, layer, weight, blamed):
    path = int8_stack(tmp_path, layer)
    assert verdict_on(path, rounded_otherwise).passed
    verdict = verdict_on(path, scaled(1.002, weight))
    assert verdict.status is Status.FAIL
    assert blamed in verdict.evidence["first_bad_layer"]


def test_a_runtime_that_shows_no_steps_is_judged_by_the_noise_and_that_is_said(tmp_path):
    def only_this_graph(load):
        def refusing(path):
            if len(onnx.load_model(path).graph.output) > 1:
                raise ValueError("one output only")
            return load(path)

        return refusing

    path = int8_stack(tmp_path)
    verdict = verdict_on(path, only_this_graph(rounded_otherwise))
    assert verdict.passed
    assert "× the usual tolerance" in verdict.message
    assert verdict_on(path, only_this_graph(scaled(1.02, "step3"))).status is Status.FAIL


def test_right_steps_do_not_excuse_a_wrong_stored_output(tmp_path):
    path = int8_stack(tmp_path)
    x = np.random.default_rng(1).random((ROWS, 64), np.float32)
    store(
        tmp_path / "test_data_set_0",
        input_0=x,
        output_0=open_session(path).run({"h0": x})["h4"] * np.float32(1.02),
    )
    assert verdict_on(path).status is Status.FAIL


def test_a_quantiser_inside_a_product_is_followed_too(tmp_path):
    path = int8_stack(tmp_path, "\nh{m} = com.microsoft.DynamicQuantizeMatMul(h{n}, w{n}, step{n})")
    verdict = verdict_on(path, rounded_otherwise)
    assert (verdict.status, verdict.message) == (Status.PASS, "")
    assert verdict.metrics["max_abs_error"] > 1e-3
    assert verdict_on(path, scaled(1.002, "step1")).status is Status.FAIL
