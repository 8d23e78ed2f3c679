import json

import pytest

from perfpar.cli.check import print_outcomes
from perfpar.cli.output import out
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.suite import Request
from perfpar.core.verdict import Status, Verdict
from perfpar.engine import llama_onnx
from perfpar.errors import Cause
from perfpar.suites.decoder import SUITE
from tests.suites.decoder import faults
from tests.suites.decoder.checking import check
from tests.suites.in_process import references_in_this_process  # noqa: F401


def printed(capsys, verdict, suite="decoder", in_json=False):
    outcomes = [(VariantName(suite, "whole", "mine", "float32", "cpu"), Record(verdict))]
    print_outcomes(outcomes, SUITE.summarise(Request("decoder"), outcomes), in_json)
    return " ".join(capsys.readouterr().out.split())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_failure_is_shown_layer_by_layer(capsys):
    verdict = check(faults.Float16Stream, "whole", "small-growing", "float16")
    shown = printed(capsys, verdict)
    assert "layer 3 0." in shown
    assert "layer 4 not finite" in shown
    assert "first bad position 0" in shown
    [row] = json.loads(printed(capsys, verdict, in_json=True))["results"]
    assert row["evidence"]["first_bad_layer"] == "layer 4"


def test_of_any_suites_many_layers_those_around_the_first_bad_one_are_shown(capsys):
    layers = [{"layer": f"<{n}>", "error_ratio": 0.5 if n < 300 else 7} for n in range(500)]
    failure = Verdict(Status.FAIL, evidence={"by_layer": layers, "first_bad_layer": "<300>"})
    shown = printed(capsys, failure, "mine")
    assert "<299> 0.5 <300> 7" in shown
    assert shown.count("<") == 40


@pytest.mark.slow
def test_the_loss_is_shown_beside_the_verdict_however_narrow_the_terminal(capsys, monkeypatch):
    verdict = check(llama_onnx.load, "whole", dtype="int4")
    kl, changed = verdict.metrics["quantisation_kl"], verdict.metrics["quantisation_top1_changed"]
    for width in (200, 120):
        monkeypatch.setattr(out, "_width", width)
        assert f" {kl:.2g} {changed:.1%} " in printed(capsys, verdict)


def test_with_no_network_the_small_model_is_offered(capsys):
    assert "--model small" in printed(capsys, Verdict(Status.SKIP, cause=Cause.NO_DOWNLOAD))
    assert "--model small" not in printed(capsys, Verdict(Status.SKIP, "could not be downloaded"))
