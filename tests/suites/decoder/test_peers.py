import pytest
import torch
import transformers

from perfpar.core.verdict import Status
from perfpar.engine import llama_torch
from perfpar.peers import decoder as peer
from tests.suites.decoder.checking import check


@pytest.mark.slow
def test_another_architecture_runs_through_the_adapter_and_is_traced(tmp_path):
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=100, n_positions=96, n_embd=32, n_layer=9, n_head=2, initializer_range=0.2
    )
    config.save_pretrained(tmp_path)
    torch.save(transformers.GPT2LMHeadModel(config).state_dict(), tmp_path / "pytorch_model.bin")

    def with_the_other_gelu_in_layer_7(model):
        adapter = peer.load(model)
        adapter.network.transformer.h[7].mlp.act = torch.nn.GELU()
        return adapter

    assert check(peer.load, "chunks", tmp_path).passed
    assert check(peer.load, "restart", tmp_path).passed
    wrong = check(with_the_other_gelu_in_layer_7, "whole", tmp_path)
    assert wrong.evidence["first_bad_layer"] == "layer 7"
    refused = check(llama_torch.load, "whole", tmp_path)
    assert refused.status is Status.SKIP
    assert "gpt2" in refused.message


def test_a_mixture_of_experts_has_a_reference(tmp_path):
    torch.manual_seed(0)
    config = transformers.MixtralConfig(
        vocab_size=100,
        max_position_embeddings=64,
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
    )
    transformers.MixtralForCausalLM(config).save_pretrained(tmp_path)
    assert check(peer.load, "chunks", tmp_path).passed
