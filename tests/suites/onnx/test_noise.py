"""Graphs that draw noise."""

import numpy as np
import onnx
import pytest

from perfpar.core.verdict import Status
from perfpar.engine.ort_session import open_session
from perfpar.suites.onnx import noise
from tests.suites.onnx.graphs import graph, save, store, verdict_on, with_weights

BRANCH = "{} = b () => (float[?, 8] u) {{ u = RandomUniformLike<low = {}.0, high = 9.0>(h) }}"
DRAWS = {
    "RandomNormal": "n = RandomNormal<shape = [8], mean = 2.0, scale = 0.5>()",
    "RandomUniform": "n = RandomUniform<shape = [8], low = -3.0>()",
    "RandomNormalLike": "n = RandomNormalLike(h)",
    "RandomUniformLike": "n = RandomUniformLike<seed = 3.0>(h)",
    "Bernoulli": "p = Sigmoid(h) n = Bernoulli(p)",
    "Multinomial": "i = Multinomial<sample_size = 8>(h) n = Cast<to = 1>(i)",
    "Dropout": "on = Constant<value = bool {1}>() n, kept = Dropout(h, , on)",
    "If": f"""on = Constant<value = bool {{1}}>()
        n = If(on) <{BRANCH.format("then_branch", 1)}, {BRANCH.format("else_branch", 2)}>""",
}
W = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
scaled = with_weights(lambda name, w: w * np.float32(1.01))


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path / "cache"))


def noisy(folder, draw=DRAWS["RandomNormalLike"], opset=17):
    head = "(float[length, 8] x) => (float[length, 8] y, float[length, 8] h)"
    model = graph(f"{head} {{ h = MatMul(x, w) {draw} y = Add(h, n) }}", opset, w=W)
    return save(model, folder / "model.onnx")


@pytest.mark.parametrize("kind", DRAWS)
def test_a_graph_is_judged_with_its_noise_fixed(tmp_path, kind):
    path = noisy(tmp_path, DRAWS[kind])
    verdict = verdict_on(path)
    if kind == "Bernoulli" and not verdict.passed:  # ONNX Runtime follows the standard's function
        assert verdict.is_unjudged
        assert "with the chance 1 − p" in verdict.message
    else:
        assert verdict.passed
        assert "its noise was fixed" in verdict.message
    assert verdict_on(path, scaled).evidence["first_bad_layer"] == "h (MatMul)"


@pytest.mark.parametrize("kind", DRAWS)
def test_the_fixed_noise_is_distributed_as_the_graph_says(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(noise, "_DRAWS", noise._PERIOD // 3)  # after which it repeats

    def with_fixed_noise(path, inputs):
        return open_session(noise.fixed(path)).run(inputs)

    assert not [*noise.judge_draws(noisy(tmp_path, DRAWS[kind]), with_fixed_noise)]


def test_noise_in_a_function_and_in_float16_is_fixed(tmp_path):
    text = """<ir_version: 8, opset_import: ["": 13, "mine": 1]>
        g (float16[9] x) => (float16[9] y) { y = mine.Noisy(x) }
        <domain: "mine", opset_import: ["": 13]>
        Noisy(a) => (b) { e = Exp(a) n = RandomNormalLike(e) b = Add(e, n) }"""
    assert verdict_on(save(onnx.parser.parse_model(text), tmp_path / "m.onnx")).passed


def test_a_wrong_distribution_fails(tmp_path):
    def load(path):
        model = onnx.load(path)
        for node in noise.sources(model):
            node.attribute.append(onnx.helper.make_attribute("scale", 1.1))
        return open_session(model.SerializeToString())

    verdict = verdict_on(noisy(tmp_path), load)
    assert verdict.status is Status.FAIL
    assert verdict.message.startswith("n (RandomNormalLike), run alone")


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda y: y + 0.1, "not distributed"),
        (lambda y: y.clip(-2, 2), "not distributed"),
        (lambda y: y[:-1], "262,143 values"),
        (lambda y: np.append(y[:-1], -np.inf), "infinity"),
        (lambda y: y[::2].repeat(2), "those 1 apart"),
        (lambda y: np.tile(y[:65536], 4), "those 65,536 apart"),
    ],
)
def test_a_faulty_generator_fails(tmp_path, spoil, says):
    def run(path, inputs):
        return {"y": spoil(open_session(path).run(inputs)["y"])}

    [verdict] = noise.judge_draws(noisy(tmp_path), run)
    assert verdict.status is Status.FAIL
    assert says in verdict.message


def test_dropout_that_is_off_draws_nothing(tmp_path):
    verdict = verdict_on(noisy(tmp_path, DRAWS["Dropout"].replace("{1}", "{0}")))
    assert (verdict.status, verdict.message) == (Status.PASS, "")


def test_only_the_stored_outputs_that_hold_no_noise_count(tmp_path):
    path, x = noisy(tmp_path), W[:4]
    store(tmp_path / "test_data_set_0", input_0=x, output_0=x, output_1=x @ W)
    assert verdict_on(path).passed
    store(tmp_path / "test_data_set_0", output_1=x)
    assert "'h', against its stored value" in verdict_on(path).message


def test_where_the_noise_cannot_be_fixed_nothing_is_judged(tmp_path):
    path = noisy(tmp_path)
    (tmp_path / "mine.py").touch()
    verdicts = {
        "at the path that it gets": verdict_on(path, lambda _: open_session(path)),
        "torch original": verdict_on(path, options={"reference": f"{tmp_path}/mine.py:model"}),
        "before opset 10": verdict_on(noisy(tmp_path / "old", opset=9)),
    }
    for says, verdict in verdicts.items():
        assert verdict.is_unjudged
        assert says in verdict.message
