"""A 4-bit decoder has two figures: is its kernel right, and what does quantising lose."""

import numpy as np
import pytest

from perfpar.core.verdict import Status
from perfpar.engine import llama_onnx
from perfpar.engine.llama.quantise import quantise
from tests.suites.decoder.checking import check
from tests.suites.decoder.decoders import NumpyDecoder


class CoarseButRight(NumpyDecoder):
    """Another quantiser than the bundled one: a single group to a row."""

    def __init__(self, model):
        super().__init__(model)
        self.quantised = {
            name: quantise(matrix, 256).dequantised()
            for name, matrix in self.weights.items()
            if name.endswith("_proj")
        }
        self.weights |= self.quantised

    def dequantised_weights(self):
        return {f"{name}.weight": matrix for name, matrix in self.quantised.items()}


class WrongForOneRow(CoarseButRight):
    def linear(self, x, name):
        return super().linear(x, name) * (1.001 if len(x) == 1 and "down" in name else 1)


@pytest.mark.slow
def test_a_coarser_quantiser_passes_and_loses_more():
    fine, coarse = (
        check(load, "whole", dtype="int4") for load in (llama_onnx.load, CoarseButRight)
    )
    assert fine.passed and coarse.passed
    assert max(fine.metrics["kl"], coarse.metrics["kl"]) < 1e-9
    assert 0.01 < fine.metrics["quantisation_kl"] < coarse.metrics["quantisation_kl"]
    assert 0 < fine.metrics["quantisation_top1_changed"] < 1


@pytest.mark.slow
def test_a_kernel_error_far_below_the_loss_fails():
    assert check(WrongForOneRow, "whole", dtype="int4").passed
    verdict = check(WrongForOneRow, "chunks", dtype="int4")
    assert verdict.status is Status.FAIL
    assert verdict.metrics["first_bad_position"] == 128


@pytest.mark.slow
def test_int8_activations_are_a_precision_of_their_own():
    def load(model):
        return llama_onnx.load(model, dtype="int4_int8")

    assert check(load, "chunks", dtype="int4_int8").passed
    assert check(load, "whole", dtype="q4_0").passed
    assert check(load, "chunks", dtype="int4").status is Status.FAIL


def test_a_decoder_that_hides_its_weights_is_not_judged():
    verdict = check(NumpyDecoder, "whole", dtype="int4")
    assert verdict.status is Status.SKIP
    assert "dequantised_weights()" in verdict.message


@pytest.mark.parametrize(
    ("weights", "complaint"),
    [({}, "gave none"), ({"lm_head.weight": np.zeros((272, 128))}, "from the model's own")],
)
def test_weights_that_do_not_stand_for_the_models_fail(weights, complaint):
    class Pretender(NumpyDecoder):
        def __init__(self, model):
            super().__init__(model)
            self.weights |= {name.removesuffix(".weight"): w for name, w in weights.items()}
            self.dequantised_weights = lambda: weights

    verdict = check(Pretender, "whole", dtype="int4")
    assert verdict.status is Status.FAIL
    assert complaint in verdict.message
