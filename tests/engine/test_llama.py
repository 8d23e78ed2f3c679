import json
from dataclasses import replace
from functools import partial

import numpy as np
import onnx
import pytest
import transformers
from safetensors.numpy import load_file, save_file

from perfpar import devices
from perfpar.engine import llama_onnx, llama_torch, ort_session
from perfpar.engine.llama.checkpoint import LlamaCheckpoint
from perfpar.engine.llama.graph import LlamaWriter
from perfpar.originals.small import small_model
from tests.suites.decoder.checking import altered_small_model
from tests.suites.decoder.decoders import Float64Decoder

IDS = np.random.default_rng(0).integers(0, 272, 530)
every_loader = pytest.mark.parametrize(
    "load",
    [llama_torch.load, llama_onnx.load, partial(llama_onnx.load, fused_attention=False)],
    ids=["torch", "onnx", "onnx with standard attention"],
)


def assert_alike(got, want):
    np.testing.assert_allclose(np.asarray(got), want, atol=2e-4)


@pytest.mark.slow
@every_loader
def test_the_cache_grows_and_rewinds_and_earlier_logits_stay(load):
    model = str(small_model())
    want, decoder = Float64Decoder(model).forward(IDS, 0), load(model)
    spans = [(0, 510), (510, 511), (511, 512), (512, 513), (513, 530), (100, 101), (101, 110)]
    outputs = [decoder.forward(IDS[start:end].tolist(), start) for start, end in spans]
    for (start, end), logits in zip(spans, outputs, strict=True):
        assert_alike(logits, want[start:end])


@pytest.mark.parametrize("device", ["cuda", "vulkan"])
@pytest.mark.parametrize("dtype", ["float32", "int4"])
def test_the_onnx_decoder_keeps_its_cache_on_another_device(device, dtype):
    if reason := devices.unavailable(device, "onnxruntime"):
        pytest.skip(reason)
    model = str(small_model())
    want = llama_onnx.load(model, dtype=dtype).forward(IDS[:7], 0)
    decoder = llama_onnx.load(model, dtype=dtype, device=device)
    for start, end in ((0, 3), (3, 4), (4, 7), (0, 1)):
        assert_alike(decoder.forward(IDS[start:end], start), want[start:end])


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_onnx_decoder_runs_on_the_second_gpu_and_keeps_its_cache_there(dtype, monkeypatch):
    """The CPU's provider and memory play the GPU's."""
    numbers, from_numpy = set(), ort_session.ort.OrtValue.ortvalue_from_numpy

    def select(options, index):
        numbers.add(index)
        return ["CPUExecutionProvider"]

    def placed(array, memory, index):
        numbers.add(index)
        return from_numpy(array, memory)

    model = str(small_model())
    want = llama_onnx.load(model, dtype=dtype).forward(IDS[:5], 0)
    played = replace(ort_session._DEVICES["cpu"], select=select)
    monkeypatch.setitem(ort_session._DEVICES, "cuda", played)
    monkeypatch.setattr(ort_session.ort.OrtValue, "ortvalue_from_numpy", placed)
    decoder = llama_onnx.load(model, dtype=dtype, device="cuda:1")
    assert_alike(decoder.forward(IDS[:5], 0), want)
    assert (numbers, decoder.ran_on) == ({1}, "cuda:1")


@every_loader
def test_bad_arguments_are_refused_and_leave_the_cache(load):
    decoder = load(str(small_model()))
    want = np.asarray(decoder.forward([1, 2, 3], 0))
    for ids, position in (([], 0), ([272], 0), ([-1], 0), ([[1]], 0), ([0.5], 0), ([1], 4)):
        with pytest.raises(ValueError, match=r"ids must|does not follow"):
            decoder.forward(ids, position)
    assert_alike(decoder.forward([3], 2), want[2:])


@every_loader
def test_shards_a_tied_head_and_small_heads(load, tmp_path):
    model = altered_small_model(
        tmp_path,
        lambda weights: weights.pop("lm_head.weight"),
        tie_word_embeddings=True,
        num_attention_heads=16,
        num_key_value_heads=8,
    )
    want = Float64Decoder(str(model)).forward(IDS[:9], 0)
    weights = load_file(model / "model.safetensors")
    (model / "model.safetensors").unlink()
    places = {name: f"part{number % 2}.safetensors" for number, name in enumerate(weights)}
    for shard in set(places.values()):
        save_file({n: w for n, w in weights.items() if places[n] == shard}, model / shard)
    (model / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_alike(load(str(model)).forward(IDS[:9], 0), want)


@pytest.mark.parametrize(
    "setting",
    [
        {"model_type": "gpt2"},
        {"hidden_act": "gelu"},
        {"attention_bias": True},
        {"rope_scaling": {"rope_type": "yarn"}},
        {"rope_scaling": {"type": "linear", "factor": 2}, "rope_parameters": {"rope_theta": 1e4}},
        {"rope_parameters": {"full_attention": {"rope_theta": 1e3}}},
        {"is_causal": False},
        {"partial_rotary_factor": 0.5},
        {"sliding_window": 64},
        {"layer_types": ["sliding_attention"] * 10},
        {"per_layer_config": {"3": {"rms_norm_eps": 1e-3}}},
    ],
)
def test_what_is_not_implemented_is_refused(setting, tmp_path):
    with pytest.raises(NotImplementedError):
        LlamaCheckpoint(str(altered_small_model(tmp_path, **setting)))


@pytest.mark.parametrize(
    "rope",
    [
        {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}},
        {"rope_parameters": {"rope_theta": 500.0}, "rope_scaling": None},
        {"rope_parameters": {"rope_theta": 500.0}, "rope_scaling": {"rope_theta": 900.0}},
        {"rope_parameters": {"rope_theta": 500.0}, "rope_scaling": {"rope_type": "default"}},
    ],
)
def test_the_rope_base_is_the_one_that_transformers_reads(rope, tmp_path):
    model = altered_small_model(tmp_path, **rope)
    theirs = transformers.AutoConfig.from_pretrained(model).rope_parameters["rope_theta"]
    assert LlamaCheckpoint(str(model)).config.rope_theta == theirs


def test_every_product_of_the_4_bit_graph_is_by_packed_weights(tmp_path):
    checkpoint = LlamaCheckpoint(str(small_model()))
    writer = LlamaWriter(checkpoint, "int4", fused=True)
    graph = onnx.load(writer.write(tmp_path, expose_states=False)).graph
    sizes = {tensor.name: len(tensor.raw_data) for tensor in graph.initializer}
    products = [node for node in graph.node if "MatMul" in node.op_type]
    assert {node.op_type for node in products} == {"MatMulNBits"}
    weights = sum(matrix.size for _, matrix in checkpoint.dequantised())
    assert sum(sizes[node.input[1]] for node in products) == weights // 2
