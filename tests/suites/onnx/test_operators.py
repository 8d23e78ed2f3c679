"""The reference's operators, against ONNX Runtime's on seeded nodes."""

from pathlib import Path

import numpy as np
import pytest
from onnx import helper

from perfpar.parity import judge_tensor
from perfpar.suites.onnx import graphs, operators
from perfpar.suites.onnx.evaluation import evaluate, leaves
from perfpar.suites.onnx.nodes import Manner, run_in_onnxruntime
from tests.suites.onnx.graphs import graph

RANDOM = np.random.default_rng(0)


def f(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def u8(*shape, below=128):  # on some CPUs, ONNX Runtime's sums of larger levels saturate
    return np.array(RANDOM.integers(0, below, shape), np.uint8)


def i8(*shape):
    return np.array(RANDOM.integers(-60, 60, shape), np.int8)


def i32(values):
    return np.array(values, np.int32)


def i64(values):
    return np.array(values, np.int64)


def f32(values):
    return np.array(values, np.float32)


def node(name, *inputs, outputs="y", opset=21, **settings):
    return pytest.param(name, inputs, outputs.split(","), opset, settings, id=name)


def ms(name, *inputs, **settings):
    return node(f"com.microsoft/{name}", *inputs, **settings)


def windows():
    for _ in range(12):
        rank = RANDOM.integers(1, 4)
        kernel = RANDOM.integers(2, 4, rank).tolist()
        window = {"kernel_shape": kernel, "strides": RANDOM.integers(1, 3, rank).tolist()}
        if RANDOM.random() < 0.3:
            window["auto_pad"] = str(RANDOM.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))
        else:
            window["pads"] = RANDOM.integers(0, 2, 2 * rank).tolist()
            window["dilations"] = RANDOM.integers(1, 3, rank).tolist()
        x, group = f(2, 4, *RANDOM.integers(5, 9, rank)), int(RANDOM.choice([1, 2, 4]))
        yield node("Conv", x, f(8, 4 // group, *kernel), f(8), group=group, **window)
        yield node("ConvTranspose", x, f(4, 3, *kernel), f(3 * group), group=group, **window)
        window["ceil_mode"] = int("pads" in window and RANDOM.integers(2))
        yield node("MaxPool", x, **window)
        yield node("AveragePool", x, count_include_pad=int(RANDOM.integers(2)), **window)


def resizes():
    for way in ("half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"):
        for mode in ("nearest", "linear", "cubic"):
            settings = {"mode": mode, "coordinate_transformation_mode": way}
            yield node("Resize", f(1, 2, 5, 9), None, f32([1, 1, 2.3, 0.6]), **settings)
            yield node("Resize", f(1, 2, 5, 9), None, None, i64([1, 2, 8, 4]), **settings)


def attentions():
    x, w, b = f(2, 5, 16), f(16, 48) / 4, f(48)
    holes = i32([[1, 0, 1, 1, 0], [1, 1, 0, 1, 1]])
    for mask in (None, holes, i32([3, 5]), i32([4, 5, 1, 2]), np.repeat(holes[:, None], 5, 1)):
        yield ms("Attention", x, w, b, mask, num_heads=2)
    yield ms("Attention", x, w, b, holes, None, f(2, 2, 5, 5), num_heads=2, scale=0.2)
    yield ms("Attention", x, w, b, num_heads=2, qkv_hidden_sizes=[12, 12, 24])
    past = f(2, 2, 2, 3, 8)
    yield ms("Attention", x, w, b, None, past, num_heads=2, unidirectional=1, outputs="y,p")
    q, k, v = f(3, 2, 5, 32)
    yield ms("MultiHeadAttention", q, k, v, f(96), holes, num_heads=2, unidirectional=1)
    yield ms("MultiHeadAttention", q, *f(2, 2, 2, 7, 16), num_heads=2)
    cache = [None] * 3 + [*f(2, 2, 2, 3, 16)]
    yield ms("MultiHeadAttention", q, k, v, *cache, num_heads=2, outputs="y,k,v")
    cos, sin = f(2, 12, 8)
    for interleaved in (0, 1):
        places = RANDOM.integers(0, 12, (2, 5))
        yield ms("RotaryEmbedding", q, places, cos, sin, interleaved=interleaved)
    yield ms("RotaryEmbedding", f(2, 2, 5, 16), i64([3]), cos, sin)
    heads = {"num_heads": 2, "kv_num_heads": 1, "outputs": "y,k,v"}
    k, v, rotary = *f(2, 2, 5, 16), heads | {"do_rotary": 1}
    yield ms("GroupQueryAttention", q, k, v, None, None, i32([4, 4]), i32(5), softcap=2.0, **heads)
    rest = [*f(2, 1, 1, 3, 16), i32([7]), i32(8), cos, sin]
    yield ms("GroupQueryAttention", f(1, 5, 64), None, None, *rest, **rotary)
    rest = [*f(2, 2, 1, 3, 16), i32([3, 2]), i32(4), cos, sin]
    yield ms("GroupQueryAttention", q[:, :1], k[:, :1], v[:, :1], *rest, **rotary)


def quantised():
    a, size, step = f(3, 80), {"K": 80, "N": 6, "block_size": 32}, f32(0.03)
    for zeros in (None, u8(12, below=256), f(18) + 8):
        yield ms("MatMulNBits", a, u8(6, 3, 16, below=256), f(18), zeros, None, f(6), **size)
    yield ms("MatMulNBits", a, u8(6, 3, 32, below=256), f(18), bits=8, **size)
    yield ms("MatMulIntegerToFloat", u8(3, 9), i8(9, 4), step, f(4), u8(), i8(4), f(4))
    yield ms("DynamicQuantizeMatMul", f(3, 9), i8(9, 4), step, i8(), f(4))
    yield node("MatMulInteger", u8(3, 9), i8(9, 4), u8(), i8(4))
    yield node("ConvInteger", u8(1, 2, 5, 5), u8(3, 2, 2, 2), u8(), u8(), pads=[1] * 4)
    x, y = (step, u8()), (f32(0.37), u8())
    yield node("QLinearMatMul", u8(3, 9), *x, i8(9, 4), step, i8(), *y)
    w = (i8(3, 2, 2, 2), f32([0.01, 0.02, 0.03]), 0 * i8(3))
    yield node("QLinearConv", u8(1, 2, 5, 5), *x, *w, *y, i32([900, -700, 0]), pads=[1] * 4)


X, ROW = f(2, 4, 6), f(6)
TABLES = (i32([[1, 4, 2]]), i32([[0, 1, 1]]), f(5, 6), f(4, 6), f(2, 6), ROW, f(6))
NODES = [
    *windows(),
    *resizes(),
    *attentions(),
    *quantised(),
    *(node(name, X) for name in ("Erf", "Gelu", "Softplus", "GlobalAveragePool", "GlobalMaxPool")),
    *(node(name, X, opset=opset) for name in ("Softmax", "LogSoftmax") for opset in (11, 13)),
    node("Squeeze", f(1, 2, 1, 1)),
    node("Squeeze", f(1, 1, 2, 1), axes=[3, 0], opset=11),
    node("Unsqueeze", X, i64([3, 0, -1])),
    node("STFT", f(2, 90, 1), i64(7), f(20)),
    node("STFT", f(1, 40, 2), i64(5), None, i64(16), onesided=0),
    node("OneHot", f32([[0.7, -1.2], [2.5, 9]]), f32(3), f32([2, 5]), axis=1),
    node("Hardmax", X, opset=11),
    node("Gelu", X, approximate="tanh"),
    node("MatMul", X, f(6, 3)),
    node("Gemm", f(6, 2), f(3, 6), f(3), alpha=0.5, beta=2.0, transA=1, transB=1),
    *(node(name, X * X, i64([-1, 0]), keepdims=0) for name in operators.sums.REDUCTIONS),
    node("ReduceMean", X, axes=[1], opset=13),
    node("ReduceSum", X),
    node("ReduceSum", X, i64([]), noop_with_empty_axes=1),
    *(node("LpNormalization", np.maximum(X, 0), axis=0, p=p) for p in (1, 2)),
    node("InstanceNormalization", X, f(4), f(4), epsilon=0.1),
    node("ConvTranspose", X, f(4, 2, 3), strides=[2], output_padding=[1], pads=[1, 1]),
    node("BatchNormalization", X, *np.abs(f(4, 4)), opset=9, momentum=0.9),
    node("LayerNormalization", X, f(4, 6), f(4, 6), axis=1, epsilon=0.1, outputs="y,m,s"),
    node("RMSNormalization", X, ROW, opset=23),
    node("SimplifiedLayerNormalization", X, ROW, epsilon=0.1),
    node("GroupNormalization", X, f(4), f(4), num_groups=2),
    node("LRN", f(1, 6, 2, 2), size=3, alpha=0.5),
    node("GatherElements", X, RANDOM.integers(-4, 4, (2, 7, 3)), axis=1),
    node("GatherND", X, RANDOM.integers(-4, 4, (2, 3, 1)), batch_dims=1),
    node("ScatterND", X, i64([[0, 1], [1, 3]]), f(2, 6)),
    node("ScatterND", X, i64([[0, 1], [0, 1]]), f(2, 6), reduction="add"),
    node("Pad", X, i64([0, -1, 2, 0, 1, -2]), f32(7)),
    node("Pad", X, i64([2, 1]), None, i64([-1]), mode="reflect"),
    node("Pad", X, pads=[0, 1, 2, 0, 1, 0], value=3.0, opset=10),
    node("Upsample", f(1, 2, 3, 4), f32([1, 1, 2, 1.5]), opset=9, mode="linear"),
    node("Resize", f(1, 2, 3, 4), f32([1, 1, 2, 1.5]), opset=10),
    node("ai.onnx.ml/ZipMap", f(2, 2), classlabels_strings=["b", "a"]),
    *(ms(name, X) for name in ("Gelu", "FastGelu", "QuickGelu")),
    *(ms(name, X, ROW) for name in ("BiasGelu", "FastGelu")),
    ms("FusedMatMul", X, f(3, 2, 6), alpha=0.5, transB=1, transBatchB=1),
    ms("SkipLayerNormalization", X, f(2, 4, 6), ROW, None, f(6), outputs="y,,,s"),
    ms("SkipSimplifiedLayerNormalization", X, f(2, 4, 6), ROW, epsilon=0.1, outputs="y,,,s"),
    ms("EmbedLayerNormalization", *TABLES, i32([[1, 1, 0]]), outputs="y,n,s"),
]


def assert_agrees(model, inputs):
    ours = evaluate(model, Path(), inputs, Manner())
    assert not ours.borrowed
    theirs = zip(
        model.graph.output, run_in_onnxruntime(model.SerializeToString(), inputs), strict=True
    )
    theirs = {name: np.asarray(x) for value, y in theirs for name, x in leaves(value.name, y)}
    assert theirs.keys() == ours.outputs.keys()
    for name, values in theirs.items():
        assert (values.dtype, values.shape) == (ours.outputs[name].dtype, ours.outputs[name].shape)
        assert not values.size or (verdict := judge_tensor(values, ours.outputs[name])).passed, (
            verdict
        )


@pytest.mark.parametrize(("name", "inputs", "outputs", "opset", "settings"), NODES)
def test_an_operator_agrees_with_onnxruntime(monkeypatch, name, inputs, outputs, opset, settings):
    monkeypatch.setattr("perfpar.suites.onnx.nodes._evaluator", None)
    domain, _, name = name.rpartition("/")
    names = ["" if array is None else f"x{number}" for number, array in enumerate(inputs)]
    feed = {name: array for name, array in zip(names, inputs, strict=True) if name}
    only = helper.make_graph(
        [helper.make_node(name, names, outputs, domain=domain, **settings)],
        name,
        [graphs.declaration(*each) for each in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs if name],
    )
    opsets = [helper.make_opsetid(*each) for each in ({domain: 1} | {"": opset}).items()]
    assert_agrees(helper.make_model(only, opset_imports=opsets, ir_version=10), feed)


@pytest.mark.parametrize("before", [(), (2,), (3, 1, 2)])
@pytest.mark.parametrize(("batch", "after"), [((), ()), ((), (3,)), ((2,), (3,))])
def test_a_long_product_that_is_summed_in_order_is_the_product(monkeypatch, before, batch, after):
    monkeypatch.setattr(operators.sums, "LONG", 4)
    a, b = f(*before, 5), f(*batch, 5, *after)
    np.testing.assert_allclose(operators.products.matmul(a, b), a @ b, atol=1e-5, strict=True)


def test_every_operator_is_tried():
    tried = {each.values[0] for each in NODES}
    for domain, table in [*operators._BY_DOMAIN.items(), ("", operators._BEFORE)]:
        assert {f"{domain}/{name}".lstrip("/") for name in table} <= tried


@pytest.mark.parametrize("count", [0, 3])
def test_branches_loops_and_scans_agree_with_onnxruntime(count):
    text = """(float[3, 2] x, int64 n)
        => (float[3, 2] y, float[?, 3, 2] all, float[3] s, float[3, 2] t) {
        y, all = Loop(n, , x) <body = b (int64 i, bool on, float[3, 2] h)
            => (bool still, float[3, 2] next, float[3, 2] row) {
            still = Identity(on) odd = Cast<to = 9>(i) row = Neg(h)
            next = If(odd) <
                then_branch = p () => (float[3, 2] u) { u = Mul(h, x) },
                else_branch = q () => (float[3, 2] v) { v = Add(h, w) }> }>
        s, t = Scan(z, y) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [1], body = c (float[3] sum, float[3] column)
            => (float[3] more, float[3] kept) { more = Add(sum, column) kept = Tanh(more) }> }"""
    assert_agrees(graph(text, w=f(3, 2), z=f(3)), {"x": f(3, 2), "n": i64(count)})
