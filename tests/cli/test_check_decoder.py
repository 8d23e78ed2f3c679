from perfpar.case import Request
from perfpar.cli.check_decoder import report
from perfpar.engine import llama_onnx
from perfpar.naming import VariantName
from perfpar.parity import Status, Verdict
from perfpar.records import Record
from tests.suites.decoder import faults
from tests.suites.decoder.checking import check


def printed(capsys, verdict):
    name = VariantName("decoder", "whole", "mine", "float32", "cpu")
    report(Request("decoder"), [(name, Record(verdict))])
    return " ".join(capsys.readouterr().out.split())


def test_a_failure_is_shown_layer_by_layer(capsys, recwarn):
    shown = printed(capsys, check(faults.Float16Stream, "whole", "small-growing", "float16"))
    assert "layer 3 0." in shown
    assert "layer 4 not finite" in shown
    assert "first bad position 0" in shown


def test_the_loss_is_shown_beside_the_verdict(capsys):
    verdict = check(llama_onnx.load, "whole", dtype="int4")
    assert f"mine: KL {verdict.metrics['quantisation_kl']:.3g}" in printed(capsys, verdict)


def test_with_no_network_the_small_model_is_offered(capsys):
    skipped = Verdict(Status.SKIP, "config.json of a/b could not be downloaded: offline")
    assert "--model small" in printed(capsys, skipped)
