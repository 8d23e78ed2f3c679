"""What the commands make of a driver that refuses, a fork, and a kernel that crashes the GPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.scratch import commit, perfpar, perfpar_json, project_files
from tests.warm import run_module

pytestmark = pytest.mark.slow

STAND_IN = Path(__file__).with_name("stand_in.py").read_text()
CASE = """
import perfpar

case = perfpar.define_case(
    "double",
    lambda rng, n: {"x": rng.normal(size=(4, n))},
    lambda x: 2 * x,
    dtypes=["float32", "float16"],
    shapes=[{"n": 64}],
    axes={"n": range(1, 2050)},
    probes={"huge": False},
)
"""
KERNELS = """
import traceback
import numpy as np
import stand_in as gpu

def on_gpu(kernel):
    def launched(x):
        gpu.launch(20e-6)
        return kernel(x)
    launched.ran_on = "cuda"
    return launched

right = on_gpu(lambda x: 2 * x)
wrong = on_gpu(lambda x: 3 * x)

@on_gpu
def waits(x):
    gpu.wait()
    return 2 * x

def overrunning(x):
    if x.shape[1] == 1025 and x.dtype == np.float32:
        gpu.crash()
    return 2 * x

overruns_unseen = on_gpu(overrunning)
overruns = on_gpu(lambda x: [overrunning(x), gpu.wait()][0])
is_a_little_off_and_overruns = on_gpu(lambda x: overrunning(x) * (1 + 3e-4 * (x.itemsize == 4)))

@on_gpu
def crashes_on_masks(x):
    if np.isinf(x).any() or (x == 0).all(1).any():
        gpu.crash(gpu.MISALIGNED_ADDRESS)
    gpu.wait()
    return 2 * x

@on_gpu
def wrong_and_crashes_when_smaller(x):
    if x.shape[1] < 64 and x.dtype == np.float32:
        gpu.crash()
    gpu.wait()
    return (3 if x.dtype == np.float32 else 2) * x

@on_gpu
def crashes_when_timed(x):
    callers = [frame.name for frame in traceback.extract_stack(limit=8)]
    if x.dtype == np.float32 and "time_calls" in callers:
        gpu.crash()
    return 2 * x
"""


@pytest.fixture
def folder(tmp_path):
    for name, content in {"case": CASE, "kernels": KERNELS, "stand_in": STAND_IN}.items():
        (tmp_path / f"{name}.py").write_text(content)
    return tmp_path


def results(folder, variables, command, *arguments):
    code, document = perfpar_json(folder, command, *arguments, **variables)
    (rows,) = document.values()
    return code, rows


def checked(folder, variables, kernel, *more):
    arguments = "case.py:case", f"--impl=kernels.py:{kernel}", "--device=cuda", *more
    return results(folder, variables, "check", *arguments)


@pytest.mark.parametrize("kernel", ["overruns", "overruns_unseen"])
def test_a_crash_keeps_its_shape_and_costs_no_other_verdict(folder, with_driver, kernel):
    code, (in_float32, in_float16) = checked(folder, with_driver, kernel)
    assert (code, in_float32["status"], in_float32["cause"]) == (1, "ERROR", "crashed")
    assert in_float32["evidence"]["shape"] == {"n": 1025}
    assert in_float32["evidence"]["shapes_tried"]["failed"] == [[1025]]
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in in_float32["message"]
    assert in_float32["message"].endswith("--device cuda --shape n=1025")
    assert in_float16["status"] == "PASS"


def test_a_crash_is_not_taken_for_a_kernel_that_checks_its_inputs(folder, with_driver):
    _, (row,) = checked(folder, with_driver, "crashes_on_masks", "--dtype=float32")
    assert row["status"] == "ERROR"
    assert "CUDA_ERROR_MISALIGNED_ADDRESS" in row["message"]
    assert row["evidence"]["smallest_failure"]["probe"]


@pytest.mark.parametrize(
    ("kernel", "n"), [("wrong_and_crashes_when_smaller", 1), ("is_a_little_off_and_overruns", 1025)]
)
def test_a_crash_while_a_failure_is_looked_into_is_not_excused_with_it(
    folder, with_driver, kernel, n
):
    known = "--known-failure=float32=a little off"
    code, (in_float32, in_float16) = checked(folder, with_driver, kernel, known)
    assert (code, in_float32["cause"], in_float32["evidence"]["shape"]) == (1, "crashed", {"n": n})
    assert "Before that it failed, at n 64" in in_float32["message"]
    assert in_float16["status"] == "PASS"


def test_bench_goes_on_after_a_crash_and_says_what_each_time_means(folder, with_driver):
    (folder / "case.py").write_text(CASE.replace("range(1, 2050)", "[64, 1025]"))
    others = [
        f"--impl=kernels.py:{name}" for name in ("overruns_unseen", "crashes_when_timed", "waits")
    ]
    arguments = "case.py:case", *others, "--device=cuda"
    done = perfpar(folder, "bench", *arguments, "--json", **with_driver)
    assert done.returncode == 1, done.stderr
    (rows,) = json.loads(done.stdout).values()
    errors = {(row["backend"], row["dtype"]) for row in rows if row["status"] != "PASS"}
    assert errors == {("overruns_unseen", "float32"), ("crashes_when_timed", "float32")}
    timers = {row["backend"]: row["timer"] for row in rows if row["dtype"] == "float16"}
    assert timers.pop("waits") == "cuda events, cold cache, with the host's time after a wait"
    assert set(timers.values()) == {"cuda events, cold cache"}
    assert "waits/float16/cuda waits for the GPU" in done.stderr
    assert done.stderr.count("CUDA_ERROR_ILLEGAL_ADDRESS") == 2


def test_a_crash_costs_no_other_test(folder, with_driver):
    (folder / "test_it.py").write_text(
        "import perfpar, kernels\nfrom case import case\n"
        "mine = perfpar.Implementation('mine', kernels.overruns, devices='cuda')\n"
        "test_it = perfpar.pytest_cases(case, mine)\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | with_driver, capture_output=True, text=True
    )
    assert "1 failed, 1 passed" in done.stdout
    assert "at n 1,025" in done.stdout
    assert "--shape" not in done.stdout  # pytest does not take it


def test_devices_prints_json_alone_and_names_what_onnx_runtime_lacks(tmp_path, with_driver):
    _, rows = results(tmp_path, with_driver, "devices")
    gpus = [row for row in rows if row["device"].startswith("cuda")]
    assert [row["hardware"] for row in gpus] == ["stand-in GPU 0", "stand-in GPU 1"]
    assert "cannot use cuda" in gpus[0]["unusable_runtimes"]["onnxruntime"]


def test_devices_lists_a_gpu_that_refuses_a_context(tmp_path, with_driver):
    variables = with_driver | {"STAND_IN_CONTEXT_REFUSAL": "46"}
    code, (_, gpu, *_) = results(tmp_path, variables, "devices")
    assert (code, gpu["available"]) == (0, False)
    assert "CUDA_ERROR_DEVICE_UNAVAILABLE" in gpu["reason"]


@pytest.mark.parametrize(
    ("refusal", "cause", "words"),
    [
        ("100", None, "no cuda device: the NVIDIA driver sees none"),
        ("34", None, "no cuda device: no NVIDIA driver is installed"),
        ("803", "driver", "refused to start: CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ("3", "driver", "refused to start: CUDA_ERROR_NOT_INITIALIZED"),
        ("12345", "driver", "refused to start: 12345"),
    ],
)
def test_a_driver_that_refuses_is_no_absent_gpu(folder, with_driver, refusal, cause, words):
    variables = with_driver | {"STAND_IN_REFUSAL": refusal}
    code, (row,) = checked(folder, variables, "right", "--dtype=float32")
    assert (code, row["status"], row["cause"]) == (2, "SKIP", cause)
    assert words in row["message"]


def test_inputs_may_be_made_on_a_gpu_that_the_case_started_as_it_was_imported(folder, with_driver):
    starting = CASE.replace('{"x": rng', 'gpu.start() or {"x": rng')
    (folder / "case.py").write_text(f"import stand_in as gpu\ngpu.is_available()\n{starting}")
    _, (row,) = checked(folder, with_driver, "wrong", "--dtype=float32")
    assert row["status"] == "FAIL"


GRADIENTS = """
import perfpar, torch

# Only a torch that counts a device refuses a backward pass in a fork.
torch.utils.backend_registration._setup_privateuseone_for_python_backend()
torch.ones(1, requires_grad=True).backward()
double = lambda x: x + x
case = perfpar.define_case(
    "double", lambda rng: {"x": torch.tensor(rng.normal(size=8))}, lambda x: 2 * x, backward=True
)
"""


def test_gradients_are_judged_after_a_backward_pass_on_a_machine_with_a_gpu(tmp_path):
    (tmp_path / "own.py").write_text(GRADIENTS)
    _, (row,) = results(tmp_path, {}, "check", "own.py:case", "--impl=own.py:double")
    assert row["status"] == "PASS", row["message"]


BINDING = """
import perfpar
from . import stand_in

HAS_GPU = stand_in.is_available()
case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=64)}, lambda x: 2 * x)
perfpar.bind(
    globals(),
    case,
    [
        perfpar.Implementation("mine", "kernel.py:double", devices="cuda"),
        perfpar.Implementation("plain", lambda x: x + x),
    ],
)
"""


@pytest.fixture
def project(tmp_path):
    """Its benchmarks start the driver as they are imported. Its second commit is wrong."""
    kernel = KERNELS + "double = right\n"
    files = {"stand_in.py": STAND_IN, "benchmarks/stand_in.py": STAND_IN}
    commit(tmp_path, "right", project_files(BINDING, kernel) | files)
    commit(tmp_path, "wrong", {"kernel.py": kernel + "double = wrong\n"})
    return tmp_path


def on_cuda(commit):
    return next(row for row in commit["results"] if row["device"] == "cuda")


def test_run_judges_a_kernel_whose_benchmarks_started_the_driver(project, with_driver):
    code, (first, second) = results(project, with_driver, "run", "--last=2")
    assert (code, on_cuda(first)["status"], on_cuda(second)["status"]) == (1, "PASS", "FAIL")
    assert on_cuda(first)["seconds"] == pytest.approx(20e-6, rel=1e-4)


def test_a_paired_run_does_so_too(project, with_driver):
    arguments = "HEAD~1", "HEAD", "--run", "--max-pairs=6", "--bench=cuda", "--json"
    done = perfpar(project, "compare", *arguments, **with_driver)
    assert done.returncode == 1, done.stderr
    assert [row["parity"] for row in json.loads(done.stdout)["rows"]] == ["newly failing"]


def test_a_refusing_driver_fails_a_run_beside_a_pass(project, with_driver):
    done = perfpar(project, "run", **with_driver, STAND_IN_REFUSAL="803")
    assert done.returncode == 2
    assert "1 PASS" in done.stdout
    assert "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" in done.stderr
    assert "no cuda device" not in done.stdout + done.stderr
    plain = run_module("asv", project, "run", "HEAD^!", **with_driver, STAND_IN_REFUSAL="803")
    assert plain.returncode == 2
