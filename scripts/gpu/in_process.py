"""What needs the GPU in its own process: `python -m scripts.gpu.in_process NAME DEVICE`.

Each finding is a line of JSON, printed as soon as it is known.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial

import perfpar
from perfpar import devices
from perfpar.core.case import PreparedCase
from perfpar.core.context import Context
from perfpar.core.formatting import quantity
from perfpar.core.verdict import Status, Verdict
from perfpar.devices.cuda_driver import Gpu
from perfpar.devices.cuda_timing import AFTER_THE_HOLD
from perfpar.devices.timing import AFTER_A_WAIT
from scripts.gpu.running import Finding

# Any kernel takes a few microseconds to start and end, and the spin reads a coarse clock.
_SPIN_SLACK = 8e-6
_LAUNCHES_BEYOND_THE_HOLD = 400  # and fewer than fill the driver's queue

spelled = partial(quantity, unit="seconds")


def _timed(call: Callable[[], object], warm_cache: bool = False) -> tuple[float, str]:
    prepared = PreparedCase(call, lambda: Verdict(Status.SKIP))
    timer = devices.find("cuda").timer(prepared, Context(call), warm_cache)
    return statistics.median(timer.sample()[0]), timer.timed_by()


def _spins(how: str, spin: Callable[[float], None]) -> Iterator[Finding]:
    for length in (20e-6, 200e-6, 5e-3):
        seconds, timer = _timed(partial(spin, length))
        is_near = abs(seconds - length) <= max(_SPIN_SLACK, 0.02 * length)
        tried = f"a kernel of {spelled(length)}{how}"
        yield Finding.of(tried, spelled(seconds), is_near and timer.endswith("cache"))


def known_lengths(_: str) -> Iterator[Finding]:
    gpu = Gpu(0)

    def after_a_slow_launch(length: float) -> None:
        time.sleep(200e-6)
        gpu.spin(length)

    def spins(number: int, waits: bool) -> None:
        if waits:
            gpu.synchronize()
        for _ in range(number):
            gpu.spin(5e-6)

    yield from _spins("", gpu.spin)
    yield from _spins(", launched after 200 µs", after_a_slow_launch)
    for number, waits, ending in [
        (10, False, "cache"),
        (10, True, AFTER_A_WAIT),
        (_LAUNCHES_BEYOND_THE_HOLD, False, AFTER_THE_HOLD),
    ]:
        seconds, timer = _timed(partial(spins, number, waits))
        tried = f"{number} kernels of 5 µs{', after a wait' * waits}"
        yield Finding.of(tried, f"{spelled(seconds)}, by {timer}", timer.endswith(ending))


def under_torch(_: str) -> Iterator[Finding]:
    import torch
    from triton.testing import do_bench

    gpu, side = Gpu(0), torch.cuda.Stream()

    def on_a_side_stream(length: float) -> None:
        with torch.cuda.stream(side):
            gpu.spin(length)

    yield from _spins(", on a side stream", on_a_side_stream)

    x = torch.ones(torch.cuda.get_device_properties(0).L2_cache_size // 16, device="cuda")
    timer = _timed(lambda: x[0].item())[1]
    yield Finding.of("a call of `.item()`", timer, timer.endswith(AFTER_A_WAIT))
    cold, warm = (_timed(partial(torch.neg, x, out=x), warm)[0] for warm in (False, True))
    found = f"{spelled(cold)} cold, {spelled(warm)} warm"
    yield Finding.of("data that fits in L2", found, cold > 1.1 * warm)

    calls = {}
    for power in (22, 24, 26):
        x = torch.randn(1 << power, device="cuda")
        calls[f"adding 2^{power} floats"] = partial(torch.add, x, x)
    for size in (2048, 4096):
        a = torch.randn(size, size, device="cuda", dtype=torch.float16)
        calls[f"a float16 matmul of {size}"] = partial(torch.matmul, a, a)
    for name, call in calls.items():
        pairs = [(_timed(call)[0], do_bench(call, return_mode="median") / 1e3) for _ in range(3)]
        ours, theirs = map(statistics.median, zip(*pairs, strict=True))
        is_near = theirs < 20e-6 or abs(ours / theirs - 1) <= 0.05
        found = f"{ours / theirs:.3f}× its {spelled(theirs)}"
        yield Finding.of(f"{name}, against `do_bench`", found, is_near)


def assertions(device: str) -> Iterator[Finding]:
    import torch

    from scripts.gpu.specimens import norm

    torch.manual_seed(0)
    x, weight = (torch.randn(size, device=device).bfloat16() for size in ((33, 1024), 1000))
    for kernel, due in [(norm.fused, "PASS"), (norm.with_a_wrong_gradient, "FAIL")]:
        found = "PASS"
        try:
            given = x[:, :1000].requires_grad_(), weight.requires_grad_()
            perfpar.assert_kernel(kernel, norm.plain, *given)
        except AssertionError as error:
            found = str(error).partition("\n")[0][:100]
        tried = f"`assert_kernel` on strided tensors, with gradients: `{kernel.__name__}`"
        yield Finding.of(tried, found, found.startswith(due))


if __name__ == "__main__":
    for finding in globals()[sys.argv[1]](sys.argv[2]):
        print(json.dumps(finding), flush=True)
