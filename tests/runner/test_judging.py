import itertools
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import perfpar
from perfpar import devices
from perfpar.core.case import PreparedCase
from perfpar.core.implementation import Implementation
from perfpar.core.variant import Variant, variants
from perfpar.core.verdict import Status
from perfpar.devices.device import Device
from perfpar.devices.timing import ClockAudit, Timer
from perfpar.errors import Cause
from perfpar.runner.judging import VariantRun, judge, measure
from perfpar.system.hub import model_file

DOUBLE = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=64)}, lambda x: x + x)


def variant_of(target, case=DOUBLE, device="cpu", **settings):
    return Variant("own", case, Implementation("mine", target, **settings), "float32", device)


@pytest.mark.parametrize(
    ("target", "status", "words"),
    [
        (lambda x: 2 * x, Status.PASS, ""),
        (lambda x: 2.001 * x, Status.FAIL, "first at [0]"),
        (lambda x: np.multiply(x, 2, out=x), Status.FAIL, "modified its argument `x`"),
        (lambda x: 1 / 0, Status.ERROR, "ZeroDivisionError"),
        (lambda x: sys.exit(0), Status.ERROR, "SystemExit"),
        ("no_such_module:double", Status.SKIP, "cannot find"),
        ("math:double", Status.SKIP, "cannot find"),
    ],
)
def test_whatever_the_code_does_becomes_a_verdict(target, status, words):
    for record in (judge(variant_of(target)), measure(variant_of(target)).record):
        assert record.verdict.status is status
        assert words in record.verdict.message
        causes = {Status.ERROR: Cause.RAISED, Status.SKIP: Cause.NOT_FOUND}
        assert record.verdict.cause is causes.get(status)


def test_a_failure_while_timing_is_the_verdict_even_if_later_calls_would_work():
    divisors = itertools.chain([0], itertools.repeat(1))
    with VariantRun(variant_of(lambda x: 2 // next(divisors) * x)) as run:
        assert np.isnan([run.time_calls(1), run.time_calls(1)]).all()
        assert "ZeroDivisionError" in run.record().verdict.message


def test_a_module_that_exists_but_cannot_be_imported_is_an_error(tmp_path):
    (tmp_path / "kernel.py").write_text("import no_such_module")
    assert judge(variant_of(f"{tmp_path}/kernel.py:double")).verdict.status is Status.ERROR


def test_a_missing_device_is_a_skip_and_never_a_cpu_run(monkeypatch):
    monkeypatch.setattr(Device, "unavailable", lambda device, runtime: "unplugged")
    verdict = judge(variant_of(lambda x: 1 / 0, device="cuda")).verdict
    assert (verdict.status, verdict.message) == (Status.SKIP, "unplugged")


def test_a_quiet_cpu_run_is_an_error(monkeypatch):
    monkeypatch.setattr(Device, "unavailable", lambda device, runtime: None)
    monkeypatch.setattr("perfpar.devices.cuda.DEVICE", replace(devices.find("cpu"), name="cuda"))
    measurement = measure(variant_of(lambda x: 2 * x, device="cuda"))
    assert measurement.record.verdict.status is Status.ERROR
    assert measurement.record.verdict.cause is Cause.WRONG_DEVICE
    assert measurement.record.ran_on == "cpu"
    assert not measurement.samples


def test_too_little_memory_is_a_skip_with_both_figures():
    verdict = judge(variant_of(lambda x: 2 * x, replace(DOUBLE, memory=2**50))).verdict
    assert verdict.status is Status.SKIP
    assert "1048576 GiB" in verdict.message
    assert "iB are free" in verdict.message


def test_a_known_failure_excuses_a_wrong_answer_but_no_crash():
    known = {"double/float32": "rounds badly"}
    assert not judge(variant_of(lambda x: 3 * x, known_failures=known)).fails_gate
    assert judge(variant_of(lambda x: 1 / 0, known_failures=known)).fails_gate
    assert judge(variant_of(lambda x: 3 * x, known_failures={"float16": "other"})).fails_gate


def test_state_that_timing_corrupts_is_judged():
    calls = []

    def right_only_at_first(x):
        calls.append(None)
        return 2 * x * (len(calls) < 3)

    measurement = measure(variant_of(right_only_at_first))
    assert measurement.record.verdict.status is Status.FAIL
    assert len(measurement.samples) >= 5


def test_the_timer_counts_the_device_and_leaves_out_preparation():
    now, queued = [0.0], []

    def spend(seconds):
        now[0] += seconds

    def synchronize():
        spend(sum(queued))
        queued.clear()

    trial = PreparedCase(lambda: queued.append(2.0), None, before=lambda: queued.append(100.0))
    assert Timer(trial, synchronize, lambda: now[0]).time_calls(3) == 6.0


def test_profiles_nest_and_apply_to_cases_and_implementations():
    cases = [replace(DOUBLE, name=p, profile=p) for p in ("smoke", "default", "full")]
    both = [Implementation("always", abs), Implementation("rarely", abs, profile="full")]
    counts = [len(variants("own", cases, both, p)) for p in ("smoke", "default", "full")]
    assert counts == [1, 2, 6]


@pytest.fixture
def without_triton(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)


@pytest.mark.parametrize(
    "source",
    [
        "import triton\ndouble = lambda x: 2 * x",
        "def double(x):\n    import triton.language",
        "import importlib\ndouble = lambda x: importlib.import_module('triton')",
    ],
)
def test_a_missing_module_is_an_error_unless_it_is_declared(tmp_path, without_triton, source):
    (tmp_path / "kernel.py").write_text(source)
    target = f"{tmp_path}/kernel.py:double"
    for record in (judge(variant_of(target)), measure(variant_of(target)).record):
        assert record.verdict.status is Status.ERROR
        assert 'requires=["triton"]' in record.verdict.message
    declared = judge(variant_of(target, requires=["triton"])).verdict
    assert (declared.status, declared.is_unjudged) == (Status.SKIP, False)


def test_the_bundled_engine_is_code_under_test(without_triton):
    verdict = judge(variant_of("perfpar.engine.softmax_triton:softmax")).verdict
    assert verdict.status is Status.ERROR


def test_an_extra_that_the_judge_lacks_is_named_and_passes_no_gate(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    case = replace(DOUBLE, prepare=lambda context: model_file("any/model", "config.json"))
    verdict = judge(variant_of(abs, case)).verdict
    assert verdict.is_unjudged and "'tokenizers' extra" in verdict.message


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("import broken_a.fast", "broken_a.fast:double"),
        ("def __getattr__(name):\n    return int.removed", "broken_b:double"),
    ],
)
def test_an_import_that_fails_is_not_taken_for_absence(tmp_path, monkeypatch, source, target):
    (package := tmp_path / target[:8]).mkdir()
    (package / "__init__.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    assert judge(variant_of(target)).verdict.status is Status.ERROR


def test_a_mistyped_device_is_an_error():
    assert judge(variant_of(lambda x: 2 * x, device="gpu")).fails_gate


@pytest.mark.parametrize(("share", "timer"), [(1, "own clock"), (0.5, "wall clock")])
def test_a_clock_hook_is_checked_against_the_wall_clock(share, timer):
    spent = []

    def double(x):
        start = time.perf_counter()
        time.sleep(0.002)
        spent.append(share * (time.perf_counter() - start))
        return 2 * x

    double.clock = lambda: sum(spent)
    measurement = measure(variant_of(double))
    assert (measurement.record.timer, min(measurement.samples) >= 0.002) == (timer, True)


@given(st.floats(1e-6, 10), st.floats(0, 0.9), st.lists(st.floats(0, 1), min_size=8, max_size=30))
def test_stalls_neither_discredit_an_honest_clock_nor_excuse_another(compute, share, stalls):
    honest, short = (ClockAudit(PreparedCase(None, None)) for _ in range(2))
    for number, stall in enumerate(stalls):
        delay = 1e-4 + stall * bool(number % 3)
        assert honest.seconds(compute, compute + delay, 1) == compute
        longer = compute + 0.01
        assert short.seconds(share * longer, longer + delay, 1) >= longer
