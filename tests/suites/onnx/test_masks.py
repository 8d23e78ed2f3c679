"""Masks with padding on the left and with holes, and the elements that padding leaves open."""

from types import SimpleNamespace

import numpy as np
import pytest

from perfpar.core.verdict import Status
from perfpar.engine.ort_session import open_session
from tests.suites.onnx.graphs import graph, save, verdict_on, with_inputs

RANDOM = np.random.default_rng(0)
W = RANDOM.normal(size=(16, 48)).astype(np.float32) / 4
FUSED = "y = com.microsoft.Attention<num_heads = 2, unidirectional = {causal}>(x, w, b, mask)"
PLAIN = """t = Transpose<perm = [0, 2, 1]>(x) s = MatMul(x, t) m = Unsqueeze(mask, one)
    on = Cast<to = 9>(m) seen = And(on, lower) z = Where(seen, s, fill) p = Softmax(z)
    y = MatMul(p, x)"""


def attention(folder, body, length=7, causal=0, fill=-np.inf, batch=1):
    rows = f"float[{batch}, {length}, 16]"
    head = f"({rows} x, int32[{batch}, {length}] mask) => ({rows} y)"
    lower = np.tri(length, k=0 if causal else length, dtype=bool)
    constants = {"one": np.array([1]), "fill": np.array(fill, np.float32), "lower": lower}
    model = graph(f"{head} {{ {body.format(causal=causal)} }}", w=W, b=W[0], **constants)
    return save(model, folder / "m.onnx")


def with_mask(change):
    return with_inputs(lambda inputs: inputs | {"mask": change(inputs["mask"]).astype(np.int32)})


def as_a_length(mask):
    return np.arange(mask.shape[1]) < mask.sum(1, keepdims=True)


def as_one_stretch(mask):
    return (mask.cumsum(1) > 0) & (mask[:, ::-1].cumsum(1)[:, ::-1] > 0)


@pytest.mark.parametrize("body", [FUSED, PLAIN], ids=["fused", "plain"])
@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(
    ("shape", "misread", "says"),
    [
        ({"length": 2}, as_a_length, "on left padding in 'mask'"),
        ({}, as_a_length, "on left padding in 'mask'"),
        ({}, as_one_stretch, "on holes in 'mask'"),
        ({"batch": 2}, lambda mask: mask[[0, 0]], "'mask'"),
    ],
)
def test_a_misread_mask_fails(tmp_path, body, causal, shape, misread, says):
    path = attention(tmp_path, body, causal=causal, **shape)
    assert verdict_on(path).passed
    verdict = verdict_on(path, with_mask(misread))
    assert verdict.status is Status.FAIL
    assert says in verdict.message


def at_padding(value):
    def load(path):
        session = open_session(path)

        def run(inputs):
            outputs = session.run(inputs)
            return outputs | {"y": np.where(inputs["mask"][..., None], outputs["y"], value)}

        return SimpleNamespace(run=run)

    return load


@pytest.mark.parametrize(("value", "fill"), [(0, -np.inf), (np.nan, -1e4), (0, -3e38)])
def test_padded_positions_and_rows_that_see_no_key_may_hold_anything(tmp_path, value, fill):
    verdict = verdict_on(attention(tmp_path, PLAIN, causal=1, fill=fill), at_padding(value))
    assert verdict.passed
    assert "that a mask has turned off" in verdict.message


def test_so_may_the_rows_of_the_standard_operator(tmp_path):
    text = """(float[1, 6, 16] x, bool[1, 6] mask) => (float[1, 6, 16] y) { m = Expand(mask, square)
        y = Attention<is_causal = 1, q_num_heads = 2, kv_num_heads = 2>(x, x, x, m) }"""
    path = save(graph(text, opset=23, square=np.array([6, 6])), tmp_path / "m.onnx")
    assert verdict_on(path, at_padding(np.nan)).passed


@pytest.mark.parametrize(
    "body",
    [
        "u = Unsqueeze(mask, two) m = Cast<to = 1>(u) y = Add(x, m)",
        f"{PLAIN.replace('y =', 'h =')} u = Unsqueeze(mask, two) k = Cast<to = 1>(u) y = Mul(h, k)",
    ],
    ids=["no attention", "zeroed by the graph"],
)
def test_elsewhere_they_are_judged(tmp_path, body):
    path = attention(tmp_path, f"two = Add(one, one) {body}")
    assert verdict_on(path).passed
    assert verdict_on(path, at_padding(5)).status is Status.FAIL


@pytest.mark.parametrize(
    "body",
    [
        """n = ReduceSum<keepdims = 0>(mask, one) last = Sub(n, unit)
        y, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 2>(
            x, x, x, , , last, total)""",
        """e, n = com.microsoft.EmbedLayerNormalization(ids, , table, table, , row, row, mask)
        h = Add(e, x) y = com.microsoft.Attention<num_heads = 2>(h, w, b, n)""",
    ],
    ids=["GroupQueryAttention", "EmbedLayerNormalization"],
)
def test_a_mask_that_is_documented_as_a_length_is_padded_only_on_the_right(tmp_path, body):
    head = "(float[1, 7, 16] x, int32[1, 7] mask) => (float[1, 7, 16] y)"
    counts = {"one": np.array([1]), "unit": np.array(1, np.int32), "total": np.array(7, np.int32)}
    tables = {"ids": np.ones((1, 7), np.int32), "table": W[:, :16], "row": W[0, :16]}
    model = graph(f"{head} {{ {body} }}", w=W, b=W[0], **counts, **tables)
    path = save(model, tmp_path / "m.onnx")
    seen = set()
    assert verdict_on(path, with_mask(lambda mask: seen.add(tuple(mask[0])) or mask)).passed
    assert seen == {(1,) * 7, (1,) * 5 + (0,) * 2}


def test_an_open_batch_gets_a_second_row(tmp_path):
    path = attention(tmp_path, PLAIN, batch="N")
    assert verdict_on(path).passed
    first_row = with_inputs(lambda inputs: {n: x[[0] * len(x)] for n, x in inputs.items()})
    verdict = verdict_on(path, first_row)
    assert verdict.status is Status.FAIL
    assert "on a batch of two" in verdict.message

    def one_row(inputs):
        if len(inputs["x"]) > 1:
            raise NotImplementedError
        return inputs

    assert "it refused a batch of two" in verdict_on(path, with_inputs(one_row)).message
