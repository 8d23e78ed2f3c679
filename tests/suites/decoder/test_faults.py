import re

import pytest

from perfpar.core.verdict import Status
from perfpar.engine import llama_torch
from perfpar.suites.decoder import cases
from tests.judging import judge_all
from tests.suites.decoder import decoders, faults
from tests.suites.decoder.checking import check

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


@pytest.mark.parametrize("case", ["whole", "chunks", "token_by_token", "restart"])
@pytest.mark.parametrize("right", [decoders.NumpyDecoder, decoders.TiledTorchDecoder])
def test_right_decoders_pass(right, case):
    verdict = check(right, case)
    assert verdict.passed, verdict.message
    assert 0 < verdict.error_ratio < 0.7
    assert verdict.metrics["kl"] < 1e-9
    assert min(verdict.metrics["top1"], verdict.metrics["top5"]) > 0.99


@pytest.mark.parametrize(
    ("wrong", "case", "position"),
    [
        (faults.WrongEpsilon, "whole", 0),
        (faults.WrongTheta, "whole", 1),
        (faults.GeluForSilu, "whole", 0),
        (faults.Tf32Products, "whole", 0),
        (faults.HeadsSharedInTurn, "whole", 0),
        (faults.Bfloat16Positions, "whole", 257),
        (faults.Float16Angles, "whole", 1),
        (faults.SeesOneAhead, "whole", 0),
        (faults.WindowOf500, "whole", 500),
        (faults.MaskedRowGivesNan, "whole", 0),
        (faults.MaskAlignedTopLeft, "chunks", 17),
        (faults.StepsRotatedOneLate, "token_by_token", 1),
        (faults.StepsCachedInFloat16, "token_by_token", 0),
        (faults.StepLostAtAPageBoundary, "token_by_token", 384),
        (faults.CacheSurvivesRestart, "restart", 0),
        (faults.OneTokenDoesNotRestart, "restart", 0),
        (faults.PrefixReusedUnseen, "restart", 0),
    ],
)
def test_a_fault_fails_its_case_at_its_position(wrong, case, position):
    verdict = check(wrong, case)
    assert verdict.status is Status.FAIL
    assert verdict.metrics["first_bad_position"] == position
    assert f"first bad position {position} " in verdict.message


@pytest.mark.parametrize(
    "wrong",
    [
        faults.WrongEpsilon,
        faults.Bfloat16Positions,
        faults.MaskAlignedTopLeft,
        faults.StepsRotatedOneLate,
        faults.CacheSurvivesRestart,
    ],
)
def test_the_case_that_each_commit_gets_sees_it_too(wrong):
    tracked = [case for case in cases() if case.name == "small_context"]
    assert judge_all(tracked, wrong, "float32")["small_context/float32"].status is Status.FAIL


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_coarse_angles_fail_at_a_low_precision_too(dtype):
    assert check(faults.Bfloat16Positions, "whole", dtype=dtype).status is Status.FAIL


@pytest.mark.parametrize(
    ("wrong", "complaint"),
    [(faults.OnlyTheLastLogits, r"shape is \[1, 272\]"), (faults.ModifiesItsIds, "modified")],
)
def test_a_broken_contract_fails(wrong, complaint):
    verdict = check(wrong, "whole")
    assert verdict.status is Status.FAIL
    assert re.search(complaint, verdict.message)


def test_activations_that_outgrow_float16_fail_in_the_layer_where_they_do():
    assert check(faults.Float16Stream, "whole", dtype="float16").passed
    assert check(decoders.NumpyDecoder, "whole", "small-growing", "float16").passed
    verdict = check(faults.Float16Stream, "whole", "small-growing", "float16")
    assert verdict.status is Status.FAIL
    assert "NaN" in verdict.message
    assert verdict.evidence["first_bad_layer"] == "layer 4"


def test_squares_that_overflow_float16_fail():
    assert check(faults.Float16Squares, "whole", "small-growing", "float16").status is Status.FAIL


def test_a_lower_precision_than_declared_fails():
    def in_float16(model):
        return llama_torch.load(model, dtype="float16")

    assert check(in_float16, "whole", dtype="float16").passed
    assert check(in_float16, "whole", dtype="float32").status is Status.FAIL


def test_running_on_another_device_is_an_error():
    class Elsewhere(decoders.NumpyDecoder):
        ran_on = "cuda"

    verdict = check(Elsewhere, "whole")
    assert verdict.status is Status.ERROR
    assert "ran on cuda" in verdict.message
