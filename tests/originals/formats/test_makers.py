"""GPTQ, AWQ and compressed-tensors, against what scripts/make_format_fixtures.py recorded."""

import hashlib
import json
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors

from perfpar.errors import Cause, Skip
from perfpar.originals.formats import raw
from perfpar.originals.formats.folders import open_folder
from perfpar.originals.formats.stored import Encoding
from tests.originals.formats.checkpoints import assert_reads_as, opened, save

FIXTURES = Path(__file__).parent / "fixtures"
ENCODINGS = {
    "awq-32": Encoding("AWQ 4-bit", 4, 32),
    "gptq-2bit-32": Encoding("GPTQ 2-bit", 2, 32),
    "gptq-3bit-32-act-order": Encoding("GPTQ 3-bit", 3, 32),
    "gptq-4bit-32-act-order": Encoding("GPTQ 4-bit", 4, 32),
    "gptq-4bit-64": Encoding("GPTQ 4-bit", 4, 64),
    "gptq-4bit-rows": Encoding("GPTQ 4-bit", 4),
    "gptq-8bit-32": Encoding("GPTQ 8-bit", 8, 32),
    "compressed-act-order": Encoding("compressed-tensors INT4", 4, 32),
    "compressed-int3-zeros": Encoding("compressed-tensors INT3", 3),
    "compressed-int4": Encoding("compressed-tensors INT4", 4, 32),
    "compressed-int4-zeros": Encoding("compressed-tensors INT4", 4, 32),
    "compressed-int8-channel": Encoding("compressed-tensors INT8", 8),
    "compressed-int8-packed": Encoding("compressed-tensors INT8", 8),
    "compressed-int8-zeros": Encoding("compressed-tensors INT8", 8, 32),
    "compressed-fp8-block": Encoding("compressed-tensors FP8", 8, 64, is_float=True),
    "compressed-fp8-tensor": Encoding("compressed-tensors FP8", 8, is_float=True),
    "compressed-mxfp8": Encoding("compressed-tensors FP8", 8, 32, is_float=True),
    "compressed-mxfp4": Encoding("compressed-tensors FP4", 4, 32, is_float=True),
    "compressed-nvfp4": Encoding("compressed-tensors FP4", 4, 16, is_float=True),
}


def facts(name):
    with safetensors.safe_open(FIXTURES / f"{name}.safetensors", "numpy") as file:
        return json.loads(file.metadata()["facts"])


def fixture(name, layer="a"):
    stored = raw.raw_tensors(FIXTURES / f"{name}.safetensors")
    return {layer + key[1:]: x[...] for key, x in stored.items()}, facts(name)["settings"]


def assert_is_the_makers(tensor, name):
    values, expected = tensor.whole(), facts(name)
    assert list(tensor.shape) == expected["shape"]
    assert hashlib.sha256((values + 0).tobytes()).hexdigest() == expected["sha256"]  # no −0
    assert_reads_as(tensor, values)


@pytest.mark.parametrize("name", ENCODINGS)
def test_weights_are_those_of_the_makers_to_the_bit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(raw, "_BAND_BYTES", 1000)
    checkpoint = opened(tmp_path, *fixture(name))
    assert list(checkpoint.tensors) == ["a.weight"]
    assert checkpoint.tensors["a.weight"].encoding == ENCODINGS[name]
    assert checkpoint.is_rescaled == (not name.startswith("gptq"))
    assert_is_the_makers(checkpoint.tensors["a.weight"], name)


@pytest.mark.parametrize(("layout", "less"), [("gptq_v2", 0), ("gptq", 0x11111111)])
def test_gptq_has_zero_points_of_0_as_gptqmodel_stores_them(tmp_path, layout, less):
    tensors = {
        "a.qweight": np.zeros((1, 8), np.int32),
        "a.qzeros": np.array([[0x7F001230 - less]], np.int32),
        "a.scales": np.full((1, 8), -1, np.float16),
    }
    settings = {"quant_method": "gptq", "bits": 4, "group_size": 8, "checkpoint_format": layout}
    weights = opened(tmp_path, tensors, settings).tensors["a.weight"].whole()
    assert weights[:, 0].tolist() == [0, 3, 2, 1, 0, 0, 15, 7]


def test_a_gptq_layer_may_have_settings_of_its_own(tmp_path):
    (a, settings), (b, _) = fixture("gptq-4bit-rows"), fixture("gptq-8bit-32", "b")
    settings["dynamic"] = {"+:b": {"bits": 8, "group_size": 32}}
    tensors = opened(tmp_path, a | b, settings).tensors
    assert_is_the_makers(tensors["a.weight"], "gptq-4bit-rows")
    assert_is_the_makers(tensors["b.weight"], "gptq-8bit-32")


@pytest.mark.parametrize("filename", ["gptq_model-4bit-64g.safetensors", "any.safetensors"])
def test_older_gptq_has_its_own_files(tmp_path, filename):
    tensors, settings = fixture("gptq-4bit-64")
    del settings["quant_method"], tensors["a.g_idx"]
    (tmp_path / "quantize_config.json").write_text(json.dumps(settings))
    checkpoint = open_folder(save(tmp_path, tensors, {}, filename))
    assert (checkpoint.files, checkpoint.arithmetic) == ((tmp_path / filename,), "float16")
    assert_is_the_makers(checkpoint.tensors["a.weight"], "gptq-4bit-64")


def test_only_a_bias_that_is_zero_and_unwanted_is_dropped(tmp_path):
    tensors, settings = fixture("gptq-4bit-64")
    tensors |= {"a.bias": np.zeros(4), "b.bias": np.ones(4), "0.mlp.c.bias": np.zeros(4)}
    checkpoint = opened(tmp_path, tensors, settings)
    kept = checkpoint.renaming(checkpoint.tensors, {}, {"model.0.mlp.c.bias": (4,)})
    assert set(kept) == {"a.weight", "b.bias", "0.mlp.c.bias"}


def test_each_layer_has_its_config_group_and_scales_of_activations_are_no_weights(tmp_path):
    (a, settings), (b, other) = fixture("compressed-int4"), fixture("compressed-int8-channel", "b")
    inputs = {"type": "int", "num_bits": 8, "strategy": "token"}
    own = other["config_groups"]["group_0"] | {"targets": ["re:.*b$"], "input_activations": inputs}
    settings["config_groups"]["group_1"] = own
    spare = dict.fromkeys(("b.input_scale", "b.input_zero_point", "attn.k_scale"), np.ones(1))
    tensors = opened(tmp_path, a | b | spare, settings | {"format": "mixed-precision"}).tensors
    blocks = {name: tensor.encoding.input_block for name, tensor in tensors.items()}
    assert blocks == {"a.weight": 32, "b.weight": 96}
    assert_is_the_makers(tensors["a.weight"], "compressed-int4")
    assert_is_the_makers(tensors["b.weight"], "compressed-int8-channel")


@pytest.mark.parametrize("name", ENCODINGS)
def test_no_part_of_a_matrix_may_be_missing_or_short(tmp_path, name):
    tensors, settings = fixture(name)
    is_in_order = name.startswith("gptq") and "act-order" not in name
    for key, values in tensors.items():
        others = {other: x for other, x in tensors.items() if other != key}
        damaged = [others | {key: values[:-1]}] if values.size > 1 else []
        if key == "a.weight" and name.endswith(("block", "tensor")):
            damaged = []  # a shorter matrix suits the same scales
        if not (key == "a.g_idx" and is_in_order):
            damaged.append(others)
        for each in damaged:
            with pytest.raises(Skip, match=r"cannot be read: .*\ba\b") as refusal:
                opened(tmp_path, each, settings)
            assert refusal.value.cause == Cause.MODEL_FILES


@pytest.mark.parametrize("name", ENCODINGS)
def test_levels_with_no_settings_are_not_taken_for_weights(tmp_path, name):
    with pytest.raises(Skip, match=r"looks quantised, but config\.json does not say how"):
        opened(tmp_path, fixture(name)[0], None)


@pytest.mark.parametrize(
    ("name", "declared", "message"),
    [
        ("gptq-4bit-64", {"checkpoint_format": "marlin"}, "layout marlin is not read"),
        ("gptq-4bit-64", {"is_marlin_format": True}, "layout marlin is not read"),
        ("gptq-4bit-64", {"rotation": "hadamard"}, "with a rotation"),
        ("gptq-4bit-64", {"bits": 8}, "a mean 4 bits, but its setting `bits` is 8"),
        ("awq-32", {"version": "GEMV"}, "layout gemv is not read"),
        ("awq-32", {"backend": "llm-awq"}, "layout llm-awq is not read"),
        ("awq-32", {"bits": 3}, "AWQ in 3 bits"),
        ("awq-32", {"group_size": 48}, r"a.scales has the shape \[3, 64\]"),
        ("compressed-int4", {"format": "marlin-24"}, "format marlin-24 is not read"),
        ("compressed-int4", {"sparsity_config": {"format": "sparse-bitmask"}}, "sparse-bitmask"),
        ("compressed-int4", {"transform_config": {"config_groups": {}}}, "rotations"),
        ("compressed-int4", {"config_groups": {}}, "the target of no config group"),
    ],
)
def test_other_layouts_are_refused_by_name(tmp_path, name, declared, message):
    tensors, settings = fixture(name)
    with pytest.raises(Skip, match=message):
        opened(tmp_path, tensors, settings | declared)


def test_gptq_in_bits_that_it_never_has_is_refused(tmp_path):
    tensors, settings = fixture("gptq-8bit-32")
    tensors["a.qzeros"] = np.tile(tensors["a.qzeros"], 2)
    with pytest.raises(Skip, match="16 bits, and only 2, 3, 4 and 8 are read"):
        opened(tmp_path, tensors, settings | {"bits": 16})


@pytest.mark.parametrize(("method", "words"), [("gptq", (256, 4096)), ("awq", (2048, 512))])
def test_a_few_rows_of_a_transposed_matrix_take_little_memory(tmp_path, method, words):
    tensors = {
        "a.qweight": np.ones(words, np.int32),
        "a.qzeros": np.ones((16, 512), np.int32),
        "a.scales": np.ones((16, 4096), np.float16),
    }
    settings = {"quant_method": method, "bits": 4, "group_size": 128}
    tensor = opened(tmp_path, tensors, settings).tensors["a.weight"]
    tracemalloc.start()
    try:
        rows = tensor.read(1003, 1035)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 4 * rows.nbytes
