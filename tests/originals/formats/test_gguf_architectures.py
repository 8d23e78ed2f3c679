"""Layouts and settings. The proof of one is that transformers then gives llama.cpp's logits."""

import json

import numpy as np
import pytest
import torch
import transformers
from scipy.stats import norm

from perfpar.errors import Cause, Skip
from perfpar.originals.formats.gguf import described_folder, open_gguf
from perfpar.originals.formats.gguf.architectures import ARCHITECTURES
from tests.originals.formats.gguf_files import (  # noqa: F401
    libllama,
    logits_of_llama_cpp,
    own_cache,
)
from tests.originals.formats.gguf_models import INNER, LLAMA, MODELS, VOCAB, WIDTH

IDS = np.random.default_rng(1).integers(VOCAB, size=40)


def config_of(path):
    return transformers.AutoConfig.from_pretrained(described_folder(path))


def renamed(path, config, kind=transformers.AutoModelForCausalLM):
    with torch.device("meta"):
        network = kind.from_config(config)
    wanted = {name: tuple(x.shape) for name, x in network.state_dict().items()}
    checkpoint = open_gguf(path)
    return network, checkpoint.renaming(
        checkpoint.tensors, config.get_text_config().to_dict(), wanted
    )


def logits_of_transformers(path):
    config = config_of(path)
    if config.model_type == "gemma3n_text":
        # For its sparsity llama.cpp divides a variance by n - 1, which shows at so small an n.
        shares = config.activation_sparsity_pattern
        cutoffs = norm.ppf(shares) * (INNER / (INNER - 1)) ** 0.5
        config.activation_sparsity_pattern = norm.cdf(cutoffs).tolist()
    empty, tensors = renamed(path, config)
    network, loading = type(empty).from_pretrained(
        None,
        config=config,
        state_dict={name: torch.tensor(x.whole()) for name, x in tensors.items()},
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    assert not any(loading.values()), loading
    assert tensors.keys() <= empty.state_dict().keys()
    with torch.no_grad():
        return network(torch.tensor(IDS)[None], use_cache=False).logits[0].numpy()


@pytest.fixture
def gelu_of_ggml(monkeypatch):
    """It is looked up in a table of float16 values, which would hide small faults."""
    exact = torch.nn.functional.gelu

    def looked_up(x, approximate):
        return exact(x.half().float(), approximate=approximate).half().float()

    monkeypatch.setattr(torch.nn.functional, "gelu", looked_up)


def test_every_architecture_is_tested():
    assert {model.architecture for model in MODELS.values()} == ARCHITECTURES.keys()


@pytest.mark.slow
@pytest.mark.usefixtures("gelu_of_ggml")
@pytest.mark.parametrize("name", MODELS)
def test_transformers_gives_the_logits_of_llama_cpp(name, libllama, tmp_path):  # noqa: F811
    path = MODELS[name].write(tmp_path / "model.gguf")
    theirs = logits_of_llama_cpp(libllama, path, IDS)
    error = np.linalg.norm(logits_of_transformers(path) - theirs) / np.linalg.norm(theirs)
    # A value that is rounded to the other entry of GELU's table upsets all the later roundings.
    assert error < (2e-3 if MODELS[name].is_gelu else 1e-5)


@pytest.mark.parametrize("name", ["llama", "gpt-oss", "deepseek v3", "qwen3next", "qwen35"])
def test_any_rows_are_those_of_the_whole(name, tmp_path):
    path = MODELS[name].write(tmp_path / "model.gguf")
    for tensor in renamed(path, config_of(path))[1].values():
        rows = tensor.whole().reshape(tensor.rows, -1)
        start, stop = tensor.rows // 3, tensor.rows // 2 + 1
        np.testing.assert_array_equal(tensor.read(start, stop), rows[start:stop])
        assert rows.dtype == np.float32


@pytest.mark.parametrize(
    ("name", "wrapper"),
    [
        ("gemma3", "gemma3"),
        ("ministral3", "mistral3"),
        ("qwen3vl", "qwen3_vl"),
        ("qwen3vlmoe", "qwen3_vl_moe"),
        ("qwen35", "qwen3_5"),
    ],
)
def test_the_text_model_of_a_wrapper_gets_the_same_tensors(name, wrapper, tmp_path):
    path = MODELS[name].write(tmp_path / "model.gguf")
    text = config_of(path)
    settings = text.to_dict()
    if wrapper.startswith("qwen3_vl"):
        del settings["model_type"]
    config = transformers.AutoConfig.for_model(wrapper, text_config=settings)
    _, inner = renamed(path, config, transformers.AutoModelForImageTextToText)
    _, alone = renamed(path, text)
    assert inner.keys() == {key.replace("model.", "model.language_model.", 1) for key in alone}
    for key, tensor in inner.items():
        np.testing.assert_array_equal(
            tensor.whole(), alone[key.replace("language_model.", "")].whole()
        )


@pytest.mark.parametrize("spare", [-8, 8])
def test_a_vocabulary_is_trimmed_or_padded_to_that_of_the_original(spare, tmp_path):
    path = LLAMA.write(tmp_path / "model.gguf")
    config = config_of(path)
    config.vocab_size += spare
    expected = np.pad(LLAMA.tensors()["output.weight"], [(0, 8), (0, 0)])[: VOCAB + spare]
    np.testing.assert_array_equal(renamed(path, config)[1]["lm_head.weight"].whole(), expected)


def test_the_embeddings_are_the_head_of_a_file_without_one(tmp_path):
    path = MODELS["llama, tied, with biases"].write(tmp_path / "model.gguf")
    config = config_of(path)
    assert config.tie_word_embeddings
    config.tie_word_embeddings = False
    _, tensors = renamed(path, config)
    head, embeddings = tensors["lm_head.weight"], tensors["model.embed_tokens.weight"]
    np.testing.assert_array_equal(head.whole(), embeddings.whole())


def test_a_tensor_without_a_place_keeps_its_name_unless_it_predicts_further_tokens(tmp_path):
    model = MODELS["llama 3"].but({"nextn_predict_layers": 1}, {"output.bias": (VOCAB,)})
    path = model.write(tmp_path / "model.gguf")
    network, tensors = renamed(path, config_of(path))
    assert network.config.num_hidden_layers == 1
    assert tensors.keys() - network.state_dict().keys() == {"output.bias"}


def test_another_models_settings_are_refused(tmp_path):
    path = LLAMA.write(tmp_path / "model.gguf")
    config = config_of(path)
    config.intermediate_size += 1
    with pytest.raises(Skip, match=r"model.gguf.*ffn_gate.weight is \[40, 32\].* \[41, 32\]"):
        renamed(path, config)


def test_glm4_with_vision_is_refused_with_an_original_too(tmp_path):
    config = config_of(MODELS["glm4"].write(tmp_path / "text.gguf"))
    path = MODELS["glm4"].but({"rope.dimension_sections": [2, 1, 1, 0]}).write(tmp_path / "v.gguf")
    with pytest.raises(Skip, match="multimodal rope"):
        renamed(path, config)


def test_settings_are_written_as_their_makers_wrote_them(tmp_path):
    model = MODELS["llama 3"].but({"attention.layer_norm_rms_epsilon": 1e-5})
    folder = described_folder(model.write(tmp_path / "model.gguf"))
    config = json.loads((folder / "config.json").read_bytes())
    assert config["rms_norm_eps"] == 1e-5
    assert config["rope_parameters"] == {
        "rope_type": "llama3",
        "rope_theta": 1e4,
        "factor": 32,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 8192,
    }


def test_files_that_differ_only_in_their_ropes_divisors_are_described_apart(tmp_path):
    for divisor in (2.0, 3.0):
        model = LLAMA.but(others={"rope_freqs.weight": np.full(8, divisor)})
        rope = config_of(model.write(tmp_path / "model.gguf")).rope_parameters
        assert rope["short_factor"] == rope["long_factor"] == [divisor] * 8


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        ({"attention.clamp_kqv": 8.0}, "the effect of its attention.clamp_kqv is not known"),
        ({"attention.head_count_kv": [2, 4]}, "differs between layers"),
        ({"attention.layer_norm_rms_epsilon": None}, "it lacks attention.layer_norm_rms_epsilon"),
        ({"rope.dimension_count": 8}, "rope.dimension_count is 8, not 16"),
        ({"rope.scaling.attn_factor": 2.0}, "its rope is scaled"),
        ({"block_count": 1 << 31}, "too few tensors"),
    ],
)
def test_settings_that_cannot_be_derived_are_refused_with_advice(keys, why, tmp_path):
    path = LLAMA.but(keys).write(tmp_path / "model.gguf")
    with pytest.raises(Skip, match=f"{why}.*--model ORIGINAL --weights") as refusal:
        described_folder(path)
    assert refusal.value.cause is Cause.MODEL_FILES
    assert open_gguf(path).tensors["token_embd.weight"].shape == (VOCAB, WIDTH)
