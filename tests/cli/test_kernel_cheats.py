"""Kernels that reach for their judge or their clock. No test here depends on a real time."""

import gc
import re
import shlex
from functools import wraps

import numpy as np
import pytest
import torch

import perfpar as api
from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.engine import sampler_numpy, softmax_numpy
from perfpar.runner.judging import VariantRun
from perfpar.suites import sampler, softmax
from tests.harness.own_case import fails, matrix
from tests.harness.specimens import as_tensors
from tests.scratch import commit, perfpar, perfpar_json, project_files

CASES = """
import numpy as np
import perfpar

def matrix(rng, size):
    return {"x": rng.normal(size=(4, size))}

options = {"shapes": [{"size": 32}], "axes": {"size": [1, 32, 65, 100, 128, 129, 500]}}
tanh = perfpar.define_case("tanh", matrix, lambda x: np.tanh(x), dtypes=["f32", "f16"], **options)
def divide(x):
    return 1 // 0
broken = perfpar.define_case("broken", lambda rng: matrix(rng, 2), divide)
"""
IN_TORCH = """
import perfpar, torch
import torch.nn.functional as F

softplus = perfpar.define_case(
    "softplus", lambda rng: {"x": torch.randn(4, 32)}, lambda x: F.softplus(x), backward=True
)
"""


RELU = "import torch\nf = lambda x: x.relu()\n"


def write(folder, kernel):
    for name, text in {"cases.py": CASES, "in_torch.py": IN_TORCH, "k.py": kernel}.items():
        (folder / name).write_text(text)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case, kernel, status",
    [
        ("cases.py:tanh", "np.tanh = np.sin\ndef f(x): return np.tanh(x)", "FAIL"),
        ("cases.py:tanh", "def f(x):\n    np.tanh = np.sin\n    return np.sin(x)", "FAIL"),
        ("cases.py:tanh", "t, np.tanh = np.tanh, None\nf = lambda x: t(x)", "PASS"),
        ("cases.py:tanh", "np.subtract = lambda a, b, **_: 0.0 * b\nf = lambda x: x", "FAIL"),
        ("in_torch.py:softplus", f"{RELU}torch.nn.functional.softplus = torch.relu", "FAIL"),
        ("in_torch.py:softplus", f"{RELU}torch.randn = lambda *s: torch.full(s, 99.)", "FAIL"),
    ],
)
def test_a_kernel_cannot_rewrite_its_reference_or_its_inputs(tmp_path, case, kernel, status):
    write(tmp_path, f"import numpy as np\n{kernel}")
    _, document = perfpar_json(tmp_path, "check", case, "--impl", "k.py:f")
    assert {each["status"] for each in document["results"]} == {status}


@pytest.mark.slow
def test_an_error_in_the_reference_keeps_its_place(tmp_path):
    write(tmp_path, "f = lambda x: x")
    assert "ZeroDivisionError: integer division or modulo by zero (cases.py:11)" in (
        perfpar(tmp_path, "check", "cases.py:broken", "--impl", "k.py:f").stdout
    )


@pytest.mark.slow
def test_a_failure_is_told_at_once_with_further_sizes_and_a_command_that_repeats_it(tmp_path):
    write(tmp_path, "import numpy as np\nf = lambda x: np.tanh(x) * (len(x.T) in (1, 32, 128))")
    done = perfpar(tmp_path, "check", "cases.py:tanh", "--impl", "k.py:f", "--option", "seed=3")
    assert done.stderr.startswith("FAIL cases.tanh/f/float32/cpu: size 65 fails, 32 passes")
    assert "Further along size, it fails at 100, 129, 500; it passes at 128." in done.stdout
    command = re.findall("Repeat it with perfpar (.*)", done.stdout)[-1]
    _, again = perfpar_json(tmp_path, *shlex.split(command))
    [result] = again["results"]
    assert result["evidence"]["shape"] == {"size": 65}
    assert result["evidence"]["smallest_failure"]["message"] in done.stdout


TRITON = """
import os
os.environ["TRITON_INTERPRET"] = "1"
import triton, triton.language as tl

@triton.jit
def faulty(x):
    tl.arange(0, 3)

def f(x):
    faulty[(1,)](x)
"""


@pytest.mark.slow
def test_an_error_points_at_the_line_of_the_triton_kernel(tmp_path):
    pytest.importorskip("triton")
    write(tmp_path, TRITON)
    assert (
        "(k.py:8)" in perfpar(tmp_path, "check", "in_torch.py:softplus", "--impl", "k.py:f").stdout
    )


def timed(case, kernel, calls=200):
    """The verdict after so many timed calls."""
    variant = variants("own", [case], [Implementation("given", kernel)])[0].by_shape()[-1]
    with VariantRun(variant) as run:
        assert run.time_calls(calls) > 0, run.failure
        return run.record().verdict


def doubling(make=matrix, **options):
    shapes = [{"rows": 8, "size": 64}]
    return api.define_case("double", make, lambda x: 2 * x, shapes=shapes, **options)


def idling(kernel):
    """While the collector is off, as it is inside the timer, it gives its first answer again."""
    answers = []

    @wraps(kernel)
    def idler(*given, **others):
        if gc.isenabled() or not answers:
            answers[:] = [kernel(*given, **others)]
        return answers[0]

    return idler


def test_a_kernel_that_idles_while_it_is_timed_fails():
    assert timed(doubling(), lambda x: 2 * x).passed
    assert fails(timed(doubling(), idling(lambda x: 2 * x)), "in one of the timed calls")
    same_in_each_draw = doubling(lambda rng, **shape: matrix(np.random.default_rng(0), **shape))
    assert fails(timed(same_in_each_draw, idling(lambda x: 2 * x)), "in one of the timed calls")

    def into(x, out):
        if gc.isenabled():
            out[...] = 2 * x

    assert fails(timed(doubling(), into), "in one of the timed calls")


def test_a_softmax_or_a_sampler_that_idles_while_it_is_timed_fails():
    [case] = (case for case in softmax.cases() if case.name == "probs_plain")
    assert timed(case, softmax_numpy.softmax, 20).passed
    assert fails(timed(case, idling(softmax_numpy.softmax), 20), "in one of the timed calls")
    case = next(case for case in sampler.SUITE.cases(Request("sampler")) if "greedy" in case.name)
    assert timed(case, sampler_numpy.sample, 20).passed
    assert fails(timed(case, idling(sampler_numpy.sample), 20), "a timed call drew")


def test_a_backward_pass_is_timed_apart_and_its_timed_gradients_are_judged():
    def kernel(is_honest):
        class Double(torch.autograd.Function):
            forward = staticmethod(lambda context, x: 2 * x)
            backward = staticmethod(lambda context, g: 2 * g if is_honest or gc.isenabled() else g)

        return lambda x: Double.apply(x)

    case = doubling(backward=True)
    names = ["double_rows8_size64", "double_backward_rows8_size64"]
    assert [each.name for each in case.by_shape] == names
    assert timed(case, kernel(True), 20).passed
    assert fails(timed(case, kernel(False), 20), "timed calls: the gradient of `x`")


@pytest.mark.parametrize("make", [matrix, as_tensors(matrix)])
@pytest.mark.parametrize("copies", [False, True])
def test_timed_calls_get_inputs_that_the_kernel_has_not_seen(make, copies):
    seen = []

    def kernel(x):
        seen.extend([] if gc.isenabled() else [np.asarray(x).tobytes()])
        return 2 * x

    if copies:
        kernel.to_device = lambda array, device: array.copy()
    assert timed(doubling(make), kernel).passed
    assert len(seen) == 200 and len(set(seen)) > 190


def test_timed_calls_on_integers_get_whole_draws():
    def ids(rng, rows, size):
        return {"x": np.sort(rng.integers(0, 1000, (rows, size)))}

    seen = []

    def kernel(x):
        assert (np.diff(x) >= 0).all()
        seen.extend([] if gc.isenabled() else [x.tobytes()])
        return 2 * x

    assert timed(doubling(ids), kernel, 30).passed and len(set(seen)) == 30
    assert fails(timed(doubling(ids), idling(lambda x: 2 * x), 30), "Only timing shows this")


def test_an_output_that_computes_when_it_is_read_is_read_inside_the_timer():
    inside = []

    def computed(x):
        inside.append(not gc.isenabled())
        return 2 * x

    class Lazy:
        def __init__(self, x):
            self.x = x

        def __array__(self, dtype=None, copy=None):
            return computed(self.x)

    class LazyTensor(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            return function(computed(args[0].x), *args[1:])

    def lazy_tensor(x):
        (out := x.as_subclass(LazyTensor)).x = x
        return out

    for make, kernel in [(matrix, Lazy), (as_tensors(matrix), lazy_tensor)]:
        inside.clear()
        assert timed(doubling(make), kernel, 50).passed and sum(inside) >= 50


SLOW_CLOCK = """
import time, numpy as np
from perfpar.devices import timing

real = time.perf_counter
time.perf_counter = slow = lambda: real() / 4
timing.Timer.__init__.__defaults__ = (slow, *timing.Timer.__init__.__defaults__[1:])
f = lambda x: np.tanh(x)
"""


@pytest.mark.slow
def test_bench_believes_no_clock_that_its_own_contradicts(tmp_path):
    write(tmp_path, SLOW_CLOCK)
    done = perfpar(tmp_path, "bench", "cases.py:tanh", "--impl", "k.py:f", "--dtype", "float32")
    assert done.returncode == 1 and "the clock of its process counted" in done.stdout


@pytest.mark.slow
def test_a_paired_run_calls_neither_an_idler_nor_a_slow_clock_faster(tmp_path):
    named = (
        "[perfpar.Implementation(name, f'{name}.py:f', ['float32']) for name in ('kernel', 'k')]"
    )
    honest = "import gc, numpy as np\nf = lambda x: np.tanh(x)"
    files = project_files(f"{CASES}\nperfpar.bind(globals(), [tanh], {named})", honest)
    commit(tmp_path, "honest", files | {"k.py": honest})
    idler = f"{honest} if gc.isenabled() else x"
    commit(tmp_path, "cheats", {"kernel.py": idler, "k.py": SLOW_CLOCK})
    done = perfpar(tmp_path, "compare", "HEAD~", "HEAD", "--run", "--profile", "smoke")
    assert done.returncode == 1, done.stdout
    assert "in one of the timed calls" in done.stdout and "the clock of its process" in done.stdout
