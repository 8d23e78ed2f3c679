import numpy as np
import pytest
import torch

from perfpar.core.verdict import Status
from perfpar.engine import llama_onnx, llama_torch
from perfpar.peers import decoder as peer
from tests.suites.decoder import decoders, faults
from tests.suites.decoder.checking import altered_small_model, check

pytestmark = pytest.mark.slow

DOWN = "model.layers.7.mlp.down_proj.weight"


@pytest.fixture(scope="module")
def spoilt(tmp_path_factory):
    """The small model with one matrix of layer 7 off by a thousandth."""
    folder = tmp_path_factory.mktemp("spoilt")
    return str(altered_small_model(folder, lambda w: w.update({DOWN: w[DOWN] * 1.001})))


@pytest.mark.parametrize(
    "load",
    [
        llama_torch.load,
        llama_onnx.load,
        lambda model: llama_onnx.load(model, fused_attention=False),
        peer.load,
        decoders.TiledTorchDecoder,
        decoders.NumpyWithLayers,
    ],
)
def test_a_fault_in_layer_7_is_reported_in_layer_7(load, spoilt):
    verdict = check(lambda model: load(spoilt), "chunks")
    assert verdict.status is Status.FAIL
    assert "first layer to diverge: layer 7:" in verdict.message
    ratios = {row["layer"]: row["error_ratio"] for row in verdict.evidence["by_layer"]}
    assert len(ratios) == 12
    assert max(ratios[f"layer {n}"] for n in range(7)) < 1 < ratios["layer 7"]


def test_a_fault_that_needs_a_restart_is_traced_after_the_same_past():
    def load(model):
        decoder = decoders.TiledTorchDecoder(model)
        block, attend = decoder.blocks[7], decoder.blocks[7].attend
        block.attend = lambda x, position: attend(x, position or len(block.keys))
        return decoder

    verdict = check(load, "restart")
    assert verdict.message.startswith("after a restart: ")
    assert verdict.evidence["first_bad_layer"] == "layer 7"


def test_the_embedding_and_the_head_are_told_from_the_layers():
    def spoiling(name):
        def load(model):
            decoder = decoders.TiledTorchDecoder(model)
            decoder.w[name] *= 1.001
            return decoder

        return check(load, "whole").evidence["first_bad_layer"]

    assert spoiling("model.embed_tokens") == "the embedding"
    assert spoiling("model.norm") == "the final norm and head"


def test_a_fault_that_goes_away_with_the_layers_exposed_still_fails_and_says_so():
    class WrongWhenFused(decoders.NumpyWithLayers):
        def forward(self, ids, position):
            return super().forward(ids, position) * 1.001

    verdict = check(WrongWhenFused, "whole")
    assert verdict.status is Status.FAIL
    assert "went away in a second run" in verdict.message
    assert "first_bad_layer" not in verdict.evidence


def test_modules_that_do_not_feed_each_other_are_not_taken_for_layers():
    class WithOneModuleALayer(faults.WrongEpsilon):
        def layer(self, x, number, position):
            torch.nn.Tanh()(torch.from_numpy(x))
            return super().layer(x, number, position)

    verdict = check(WithOneModuleALayer, "whole")
    assert "forward_layers()" in verdict.message
    assert "by_layer" not in verdict.evidence


def test_a_crash_while_tracing_leaves_the_verdict():
    class Untraceable(faults.WrongEpsilon):
        def forward_layers(self, ids, position):
            return self.forward(ids, position), [np.zeros(3)]

    verdict = check(Untraceable, "whole")
    assert verdict.status is Status.FAIL
    assert "could not be traced" in verdict.message
