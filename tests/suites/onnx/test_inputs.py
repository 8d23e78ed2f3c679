import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.errors import UsageError
from perfpar.suites.onnx.entries import InputSpec
from perfpar.suites.onnx.graphs import precision_of, read_model
from perfpar.suites.onnx.inputs import seeded_inputs, stored_set
from tests.suites.onnx.graphs import graph, stack, store


def encoder(rows=30_000):
    text = """(int64[B, T] input_ids, int64[B, T] attention_mask, int64[B, T] token_type_ids,
        int32[B, T] position_ids, float[B, 3, H, W] image, float[B, 2, past, 8] cache, float scale)
        => (float[B, T, 1] y) { ids = Cast<to = 6>(input_ids) y = Gather(table, ids) }"""
    return graph(text, table=np.zeros((rows, 1), np.float32))


def test_each_input_gets_values_that_suit_it():
    inputs = seeded_inputs(encoder(), InputSpec({"input_ids": [2, 5000]}))
    assert (inputs["input_ids"].min(), inputs["input_ids"].max()) == (1, 1000)
    assert inputs["attention_mask"].shape == (2, 5000)
    assert inputs["attention_mask"].all()
    assert not inputs["token_type_ids"].any()
    assert inputs["position_ids"].dtype == np.int32
    assert inputs["position_ids"][1, :3].tolist() == [0, 1, 2]
    assert inputs["image"].shape == (2, 3, 224, 224)
    assert 0 <= inputs["image"].min() < 0.01 < 0.99 < inputs["image"].max() < 1
    assert inputs["cache"].shape == (2, 2, 0, 8)
    assert inputs["scale"].shape == ()


def test_inputs_repeat_between_runs_and_differ_from_each_other():
    model = graph("(float[9] a, float[9] b) => (float[9] y) { y = Sub(a, b) }")
    first, second = (seeded_inputs(model, InputSpec()) for _ in range(2))
    assert np.array_equal(first["a"], second["a"])
    assert not np.array_equal(first["a"], first["b"])


@given(st.integers(1, 3000), st.none() | st.integers(1, 3000))
def test_ids_stay_within_the_vocabulary(rows, declared):
    spec = InputSpec([[1, 64]], {"image": [[[[0.0]]] * 3]}, declared)
    ids = seeded_inputs(encoder(rows), spec)["input_ids"]
    assert 0 <= ids.min() <= ids.max() < min(rows, declared or 1001)


def test_extra_inputs_fill_or_replace():
    inputs = seeded_inputs(
        encoder(), InputSpec(values={"input_ids": [[7, 8]], "token_type_ids": 1})
    )
    assert inputs["input_ids"].tolist() == [[7, 8]]
    assert inputs["token_type_ids"].tolist() == [[1, 1]]


@pytest.mark.parametrize(
    ("spec", "says"),
    [
        (InputSpec({"ids": [1]}), "no input 'ids'; there is: input_ids"),
        (InputSpec({"image": [1, 4, 8, 8]}), r"is \['B', 3, 'H', 'W'\], not \[1, 4, 8, 8\]"),
        (InputSpec([[1]] * 8), "8 shapes"),
        (InputSpec([[10**9, 10**9]]), "too large"),
        (InputSpec(values={"input_ids": 0.5}), "rounded"),
        (InputSpec(values={"scale": "ones"}), "is not float32"),
        (InputSpec(values={"input_ids": [[1], [1, 2]]}), "is not int64"),
    ],
)
def test_a_spec_that_does_not_fit_says_why(spec, says):
    with pytest.raises(UsageError, match=says):
        seeded_inputs(encoder(), spec)


def test_stored_files_go_by_number_not_by_spelling(tmp_path):
    names = [f"x{n}" for n in range(12)]
    declared = ", ".join(f"float {name}" for name in names)
    model = graph(f"({declared}) => (float y) {{ y = Sum({', '.join(names)}) }}")
    store(tmp_path, **{f"input_{n}": np.array(n, np.float32) for n in range(12)})
    inputs, outputs = stored_set(model, tmp_path)
    assert [inputs[name] for name in names] == list(range(12))
    assert outputs == {}
    (tmp_path / "input_3.pb").unlink()
    with pytest.raises(UsageError, match="for the input 'x3'"):
        stored_set(model, tmp_path)


def test_precision_is_that_of_the_arithmetic():
    half = np.ones(4, np.float16)
    head = "(float[4] x) => (float[4] y)"
    widened = graph(f"{head} {{ wide = Cast<to = 1>(w) y = Mul(x, wide) }}", w=half)
    narrowed = graph(f"{head} {{ h = Cast<to = 10>(x) m = Mul(h, w) y = Cast<to = 1>(m) }}", w=half)
    assert (precision_of(widened), precision_of(narrowed)) == ("float32", "float16")


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (b"", "empty"),
        (stack(1).SerializeToString()[:999], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
    ids=["empty", "cut off", "pointer"],
)
def test_a_file_that_is_no_model_is_named(tmp_path, content, says):
    (tmp_path / "m.onnx").write_bytes(content)
    with pytest.raises(UsageError, match=rf"m\.onnx.*{says}"):
        read_model(tmp_path / "m.onnx")
