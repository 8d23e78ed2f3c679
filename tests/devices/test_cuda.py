"""The CUDA device and its timer, over the real bindings and a stand-in for the driver."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import perfpar
from perfpar import devices
from perfpar.core import naming
from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.implementation import Implementation
from perfpar.core.variant import Variant
from perfpar.core.verdict import Status, Verdict
from perfpar.devices import cuda_driver
from perfpar.devices.cuda_timing import HOLD_SECONDS
from perfpar.errors import BrokenContract, Cause, Refused
from perfpar.runner.judging import judge, measure
from perfpar.system.worker import Worker
from tests.devices.stand_in import LAUNCH, SIDE, OnDevice, crash, launch, wait, work_on_host

US = 1e-6
COLD = "cuda events, cold cache"


def _call(function, arguments, _):
    return function(*arguments)


@contextmanager
def stand_in_process(with_driver):
    """Calls functions in another process, since this one could never unload the driver."""
    with Worker(variables=os.environ | with_driver) as worker:
        yield lambda function, *arguments: worker.run(partial(_call, function, arguments), 60)


@pytest.fixture(scope="module")
def on_stand_in(with_driver):
    with stand_in_process(with_driver) as call:
        yield call


def approx(seconds):
    return pytest.approx(seconds, rel=1e-4)  # the driver gives a float32


def doing(*steps):
    """Each step is a function with its arguments."""
    return lambda: [function(*arguments) for function, *arguments in steps]


def timer_of(steps, warm_cache=False, before=(), hooks=None):
    vars(call := doing(*steps)).update({k: doing(step) for k, step in (hooks or {}).items()})
    (device := devices.find("cuda")).prepare(None)
    prepared = PreparedCase(call, None, before=doing(*before) if before else None)
    return device.timer(prepared, Context(call), warm_cache)


def timed(*arguments):
    (timer := timer_of(*arguments)).time_calls(1)
    return timer.seconds_a_call(3), timer.timed_by()


def timed_on_host(steps):
    return replace(timer_of(steps).on_host(), clock=work_on_host).seconds_a_call(1)


def test_the_launch_is_hidden_and_the_host_counts_it(on_stand_in):
    steps = [(launch, 5 * US)] * 10
    assert on_stand_in(timed, steps) == (approx(50 * US), COLD)
    assert on_stand_in(timed_on_host, steps) == approx(10 * LAUNCH + 5 * US)


@pytest.mark.parametrize("place", [0, 4, 10])
def test_a_wait_is_named_and_the_launches_after_it_are_counted(on_stand_in, place):
    steps = [(launch, 5 * US)] * 10
    steps.insert(place, (wait,))
    later = (10 - place) * LAUNCH + 5 * US if place < 10 else 0
    seconds, timer = on_stand_in(timed, steps)
    assert seconds == approx(place * 5 * US + later)
    assert timer == f"{COLD}, with the host's time after a wait"


@pytest.mark.parametrize("holds", [1.2, 10, 200])
def test_a_launch_longer_than_the_hold_is_counted_and_not_taken_for_a_wait(on_stand_in, holds):
    seconds, timer = on_stand_in(timed, [(work_on_host, holds * HOLD_SECONDS), (launch, 5 * US)])
    assert (holds - 1.1) * HOLD_SECONDS < seconds < (holds - 0.9) * HOLD_SECONDS
    assert timer == f"{COLD}, with the launch after its first {HOLD_SECONDS * 1e3:g} ms"


def timer_after_a_first_call_that_waits():
    waits = [wait]
    timer = timer_of([(lambda: waits and waits.pop()(),), (launch, 5 * US)])
    timer.time_calls(3)
    return timer.timed_by()


def test_a_first_call_that_loads_its_kernel_is_no_wait(on_stand_in):
    assert on_stand_in(timer_after_a_first_call_that_waits) == COLD


@pytest.mark.parametrize(("warm", "seconds"), [(False, 32 * US), (True, 20 * US)])
def test_the_cache_is_cold_for_every_call_unless_the_case_asks(on_stand_in, warm, seconds):
    found = on_stand_in(timed, [(launch, 32 * US, 1, 20 * US)], warm)
    assert found == (approx(seconds), f"cuda events, {'warm' if warm else 'cold'} cache")


@pytest.mark.parametrize(("own", "other"), [(0, 40), (10, 40), (40, 10), (0, 9000)])
def test_work_on_another_stream_is_waited_for_and_counted(on_stand_in, own, other):
    found = on_stand_in(timed, [(launch, own * US), (launch, other * US, SIDE)])
    assert found == (approx(max(own, other) * US), COLD)


def test_a_call_that_launches_nothing_still_has_a_time(on_stand_in):
    assert on_stand_in(timed, []) == (approx(0.5 * US), COLD)


def test_preparation_on_any_stream_is_left_out(on_stand_in):
    found = on_stand_in(timed, [(launch, 20 * US)], False, [(launch, 1.0, SIDE)])
    assert found == (approx(20 * US), COLD)


def test_an_own_way_to_wait_is_inside_the_time_and_an_own_clock_comes_first(on_stand_in):
    found = on_stand_in(timed, [], False, (), {"synchronize": (launch, 50 * US)})
    assert found == (approx(50 * US), COLD)
    assert on_stand_in(name_of_timer, {"clock": (work_on_host,)}) == "own clock"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("version", "timer"), [("12040", "wall clock"), ("12060", "wall clock"), ("12080", COLD)]
)
def test_a_driver_that_cannot_time_by_events_gets_the_wall_clock(with_driver, version, timer):
    with stand_in_process(with_driver | {"STAND_IN_VERSION": version}) as call:
        assert call(timed, [(launch, 5 * US)])[1] == timer


def name_of_timer(hooks):
    return timer_of([], hooks=hooks).name


def variant_of(target, device):
    def prepare(context):
        def passes():
            context.fetch(target())
            return Verdict(Status.PASS)

        return PreparedCase(target, passes, flops=4e6, bytes_moved=lambda: 2e6)

    case = Case("any", prepare, shape={"n": 8})
    return Variant("own", case, Implementation("mine", target), "float32", device)


def judged_on(device, ran_on, outputs):
    def kernel():
        return OnDevice([0.0], *outputs) if outputs else np.zeros(1)

    kernel.ran_on = ran_on
    return judge(variant_of(kernel, device))


@pytest.mark.parametrize(
    ("asked", "ran_on", "outputs", "found"),
    [
        ("cuda", "cuda:0", None, "cuda"),
        ("cuda:0", "cuda", None, "cuda"),
        ("cuda", "cuda:1", None, "cuda:1"),
        ("cuda:1", "cuda:1", None, "cuda:1"),
        ("cuda:1", "cuda", None, "cuda"),
        ("cuda", None, (2, 1), "cuda:1"),
        ("cuda:1", None, (2, 1), "cuda:1"),
        ("cuda", None, (13, 0), "cuda"),
        ("cuda:1", None, (13, 0), "cuda:1"),
        ("cpu", None, (13, 0), "cuda"),
        ("cpu", "cpu:0", None, "cpu"),
    ],
)
def test_work_on_another_gpu_than_the_timers_is_an_error(
    on_stand_in, asked, ran_on, outputs, found
):
    record = on_stand_in(judged_on, asked, ran_on, outputs)
    assert record.ran_on == found
    as_asked = found == asked.removesuffix(":0")
    assert record.verdict.cause is (None if as_asked else Cause.WRONG_DEVICE)


def measured_on_the_second_gpu():
    def kernel():
        launch(20 * US)
        return OnDevice([0.0], index=1)

    variant = variant_of(kernel, "cuda:1")
    return variant.name, measure(variant)


def test_a_measurement_on_the_second_gpu_has_its_time_rates_and_timer(on_stand_in):
    name, measured = on_stand_in(measured_on_the_second_gpu)
    record = measured.record
    assert np.median(measured.samples) == approx(20 * US)
    assert (record.bytes_per_second, record.flops_per_second) == approx((1e11, 2e11))
    assert (record.timer, record.hardware) == (COLD, "stand-in GPU 1")
    assert record.host_seconds > 0
    assert naming.parse(name.benchmark("time")) == (name, "time")


def judged_after_a_crash(how):
    def kernel():
        crash()
        if how == "refuses":
            raise Refused("it cannot")
        if how == "is wrong":
            raise BrokenContract("it gave zeros")
        if how == "raises":
            wait()
        return OnDevice([0.0])

    return judge(variant_of(kernel, "cuda")).verdict


def messages_of_two_assertions():
    def crashes_on_zeros(x):
        if (x == 0).all(1).any():
            crash()
        return 2 * x

    devices.find("cuda").prepare(None)
    x = np.random.default_rng(0).normal(size=(8, 64)).astype(np.float32)
    with pytest.raises(AssertionError) as first:
        perfpar.assert_kernel(crashes_on_zeros, lambda x: 2 * x, x)
    perfpar.assert_kernel(lambda x: x + x, lambda x: 2 * x, x)
    return str(first.value)


@pytest.mark.parametrize("how", ["answers", "refuses", "is wrong", "raises"])
def test_a_crash_is_an_error_whatever_the_case_made_of_it(with_driver, how):
    with stand_in_process(with_driver) as call:
        verdict = call(judged_after_a_crash, how)
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.CRASHED)


def test_assert_kernel_names_a_crash_and_blames_no_later_kernel_for_it(with_driver):
    with stand_in_process(with_driver) as call:
        message = call(messages_of_two_assertions)
    assert "zeros" in message
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in message


@pytest.mark.parametrize("name", ["cuda:", "cuda:-1", "cuda:x", "cpu:1", "gpu:0", "cuda:1:1"])
def test_a_name_that_is_no_device_is_refused(name):
    assert "unknown device" in devices.unavailable(name, None)


def test_what_lists_cuda_runs_on_any_gpu():
    both = Implementation("both", abs, devices=["cpu", "cuda"])
    assert both.on("cuda:1").devices == ("cpu", "cuda:1")
    assert Implementation("plain", abs).on("cuda:1").devices == ("cpu",)


def settings_after_preparing():
    import torch

    variables = dict(os.environ)
    torch.set_float32_matmul_precision("high")
    with mock.patch.object(torch.cuda, "set_device"):
        devices.find("cuda").prepare("torch")
    return torch.get_float32_matmul_precision(), os.environ == variables


@pytest.mark.slow
def test_preparing_leaves_the_tf32_settings_alone(with_driver):
    with stand_in_process(with_driver) as call:
        assert call(settings_after_preparing) == ("high", True)


def test_the_spinning_kernel_assembles(tmp_path):
    if not (triton := find_spec("triton")):
        pytest.skip("NVIDIA's assembler comes with Triton, which is not installed")
    (tmp_path / "spin.ptx").write_bytes(cuda_driver.SPIN)
    assembler = Path(triton.origin).with_name("backends") / "nvidia/bin/ptxas"
    subprocess.run([assembler, "-arch=sm_90", "spin.ptx"], cwd=tmp_path, check=True)
