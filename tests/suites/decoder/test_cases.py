import pytest

from perfpar.core.context import Context
from perfpar.core.variant import variants
from perfpar.engine import llama_onnx
from perfpar.errors import Cause
from perfpar.originals.model import SMOLLM2
from perfpar.runner.judging import judge, measure
from perfpar.suites.decoder import cases
from perfpar.suites.decoder.implementations import TRACKED
from tests.suites.decoder import decoders, faults
from tests.suites.decoder.checking import check

VARIANTS = {str(variant.name): variant for variant in variants("decoder", cases(), TRACKED)}


def named(name):
    return next(case for case in cases() if case.name == name)


@pytest.mark.slow
@pytest.mark.parametrize("name", [n for n in VARIANTS if ".small_" in n and n.endswith("/cpu")])
def test_the_bundled_decoders_pass_in_every_precision(name):
    verdict = judge(VARIANTS[name]).verdict
    assert verdict.passed, verdict.message


def test_no_variant_is_bound_twice():
    assert len(VARIANTS) == len(variants("decoder", cases(), TRACKED))


def test_a_4_bit_measurement_has_a_rate_and_the_loss():
    measured = measure(VARIANTS["decoder.small_context/onnxruntime/int4/cpu"])
    assert measured.record.verdict.passed
    assert measured.record.rate_unit == "tokens/s"
    assert set(measured.metrics) == {"quantisation_kl", "quantisation_top1_changed"}


def test_timed_steps_follow_each_other_and_restart_outside_the_timer():
    calls = []

    class Listener:
        def forward(self, ids, position):
            calls.append((position, len(ids), timing))

    prepared = named("small_context").prepare(Context(lambda model: Listener()))
    for _ in range(257):
        timing = False
        prepared.before()
        timing = True
        prepared.call()
    lap = [(0, 256, False), *((position, 1, True) for position in range(256, 512))]
    assert calls == lap + lap[:2]


@pytest.mark.slow
def test_on_real_weights_another_order_of_sums_passes_and_a_wrong_epsilon_fails():
    def verdict_of(load):
        return check(load, "whole", SMOLLM2, context="32")

    bundled = verdict_of(llama_onnx.load)
    if bundled.cause is Cause.NO_DOWNLOAD:
        pytest.skip(bundled.message)
    assert bundled.passed, bundled.message
    assert verdict_of(decoders.NumpyDecoder).passed
    assert verdict_of(faults.WrongEpsilon).error_ratio > 3
