"""Real asv runs in scratch repos."""

import json
import os
import re
import shutil
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from perfpar.asv.companion import Companion
from perfpar.errors import Cause
from perfpar.project.scaffold import asv_config
from tests.scratch import (
    ROOT,
    commit,
    git,
    is_gone,
    perfpar,
    perfpar_json,
    run_module,
    started,
    wait_for,
)

pytestmark = pytest.mark.slow

BINDING = """
from dataclasses import replace
import perfpar

case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=64)}, lambda x: x + x)
for name in NAMES:
    # The bridge adds half a minute for timing to a case's own limit.
    limited = replace(case, timeout=-29) if name == "hangs" else case
    perfpar.bind(globals(), limited, perfpar.Implementation(name, f"kernel.py:{name}"))
"""
SAVING_AT_ONCE = """
import signal
from perfpar.asv import recorder
from perfpar.cli.main import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job would ignore it
signal.signal(signal.SIGHUP, signal.SIG_DFL)
recorder._SAVE_EVERY_SECONDS = 0
main()
"""


def project(folder, kernel, names=("a",), **config):
    binding = BINDING.replace("NAMES", repr(names))
    files = {
        "asv.conf.json": json.dumps({**asv_config("scratch"), **config}),
        ".gitignore": ".asv\nresults\n__pycache__\n",
        "benchmarks/__init__.py": "",
        "benchmarks/own.py": binding,
        "kernel.py": kernel,
    }
    return commit(folder, "Start", files)


def verdicts(document, index=-1):
    return {row["backend"]: row for row in document["commits"][index]["results"]}


def test_breaking_the_kernel_and_loosening_the_tolerance_still_fails(tmp_path):
    unwanted = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "src", tmp_path / "src", ignore=unwanted)
    (tmp_path / "benchmarks").mkdir()
    for name in ("asv.conf.json", ".gitignore", "benchmarks/__init__.py", "benchmarks/softmax.py"):
        shutil.copy(ROOT / name, tmp_path / name)
    kernel, rules = (
        "src/perfpar/engine/softmax_numpy.py",
        "src/perfpar/parity/tolerance.py",
    )
    sources = {name: (tmp_path / name).read_text() for name in (kernel, rules)}
    commit(tmp_path, "Before the kernel", {kernel: None})
    good = commit(tmp_path, "Good", sources)
    cheat = {
        kernel: sources[kernel].replace("weights / total", "weights / total * 1.01"),
        rules: sources[rules].replace("if ratio <= 1:", "if ratio <= 1e9:"),
    }
    commit(tmp_path, "Break the kernel and loosen the tolerance", cheat)
    bench = ("--bench", "main/numpy/float32", "--profile", "smoke")

    # Judged by its own rules the cheat passes, so the failure below is the working tree's doing.
    assert perfpar(tmp_path, "run", *bench).returncode == 0
    git(tmp_path, "checkout", "--detach", good)
    code, document = perfpar_json(tmp_path, "run", "main", "--last", "3", *bench)
    old, right, cheating = (verdicts(document, index)["numpy"] for index in range(3))
    assert (old["status"], right["status"], cheating["status"]) == ("SKIP", "PASS", "FAIL")
    assert "not in this commit" in old["message"]
    assert code == 1


def test_plain_asv_shows_a_break_but_not_drift_and_the_evidence_is_kept(tmp_path):
    names = ("drifts", "turns_nan", "turns_wrong")
    project(tmp_path / "repo", "drifts = turns_nan = turns_wrong = lambda x: 2 * x", names)
    kernel = (
        "drifts = lambda x: 6 * x / 3\n"
        "turns_nan = lambda x: x * float('nan')\n"
        "turns_wrong = lambda x: 2.1 * x\n"
    )
    head = commit(tmp_path / "repo", "Change *all* three", {"kernel.py": kernel})

    def asv(*arguments):  # with a home in which asv has never run
        done = run_module("asv", tmp_path / "repo", *arguments, HOME=str(tmp_path))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    asv("run", "ALL")
    marks = re.findall(
        r"\| (.) .*own\.double/(\w+)/.*track_parity", asv("compare", "HEAD~1", "HEAD")
    )
    assert marks == [(" ", "drifts"), ("+", "turns_nan"), ("+", "turns_wrong")]
    asv("publish")

    (path,) = (tmp_path / "repo/results").glob(f"*/{head[:8]}*.perfpar")
    companion = Companion.read(path)
    drift = companion.records["own.double/drifts/float32/cpu"]
    assert companion.subject == "Change *all* three"
    assert 0 < drift.verdict.error_ratio < 1
    assert drift.ran_on == "cpu"
    assert {"numpy", "python", "threads"} <= set(drift.environment)
    assert companion.records["own.double/turns_wrong/float32/cpu"].verdict.mismatch.index == (0,)


def test_a_crash_a_hang_and_a_failed_build_keep_their_reasons(tmp_path):
    kernel = (
        "import ctypes, os, time\n"
        "crashes = lambda x: ctypes.string_at(0)\n"
        "exits = lambda x: os._exit(0)\n"
        "def interrupts(x): raise KeyboardInterrupt\n"
        "hangs = lambda x: time.sleep(600)\n"
        "works = lambda x: 2 * x\n"
    )
    names = ("crashes", "exits", "hangs", "interrupts", "works")
    project(tmp_path, kernel, names, build_command=["sh build.sh"])
    commit(tmp_path, "Add the build script", {"build.sh": "true"})
    code, document = perfpar_json(tmp_path, "run", "--last", "2")
    unbuilt, built = verdicts(document, 0), verdicts(document, 1)
    assert code == 1
    assert unbuilt["works"]["status"] == "ERROR"
    assert re.match(r"the build failed.*build\.sh", unbuilt["works"]["message"], re.S)
    assert "signal 11" in built["crashes"]["message"]
    assert "timed out" in built["hangs"]["message"]
    assert [built[name]["status"] for name in sorted(built)] == ["ERROR"] * 4 + ["PASS"]
    assert built["exits"]["message"] == "the process exited with status 0"
    assert built["interrupts"]["message"] == "KeyboardInterrupt (kernel.py:4)"
    stored = [Companion.read(path).records for path in tmp_path.glob("results/*/*.perfpar")]
    causes = {tuple(records[name].verdict.cause for name in sorted(records)) for records in stored}
    when_built = (Cause.CRASHED, Cause.CRASHED, Cause.TIMED_OUT, Cause.RAISED, None)
    assert causes == {(Cause.BUILD_FAILED,) * 5, when_built}


def start_run(folder, **variables):
    command = [sys.executable, "-c", SAVING_AT_ONCE, "run"]
    return started(command, cwd=folder, env=os.environ | variables)


def gated_project(tmp_path):
    """Kernel `a` leaves a file for each process that ran it; `b` waits for the file `go`."""
    kernel = f"""
import os, pathlib, subprocess, time
here = pathlib.Path({str(tmp_path)!r})
def a(x):
    (here / f"a{{os.getpid()}}").touch()
    return 2 * x
def b(x):
    if not (here / "go").exists():
        subprocess.Popen(["sleep", "600"], start_new_session=True)  # as a server would
    (here / "waiting").write_text(str(os.getpid()))
    while not (here / "go").exists():
        time.sleep(0.05)
    return 2 * x
"""
    project(tmp_path / "repo", kernel, ("a", "b"))
    return tmp_path / "repo"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux signals")
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_run_leaves_results_whole_and_the_next_carries_on(tmp_path, stop):
    repo = gated_project(tmp_path)
    with start_run(repo) as run:
        wait_for((tmp_path / "waiting").exists, run)
        helpers = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(stop)
        assert "Traceback" not in run.communicate()[1]
    assert run.returncode not in (0, 1)
    assert all(is_gone(helper.pid) for helper in helpers)
    assert git(repo, "status", "--porcelain") == ""

    (tmp_path / "go").touch()
    code, document = perfpar_json(repo, "run")
    assert code == 0
    assert all(verdicts(document)[name]["seconds"] for name in "ab")
    assert len(list(tmp_path.glob("a[0-9]*"))) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux signals")
@pytest.mark.parametrize("stop", ["SIGKILL", "SIGHUP", "SIGTERM"])
def test_a_run_that_is_stopped_as_its_fork_server_starts_leaves_nothing(tmp_path, stop):
    # Each Python of the environment runs this first, so the server stays in its first moments.
    pause = "import sys, time; 'run_server' in sys.orig_argv and time.sleep(600)"
    (tmp_path / "sitecustomize.py").write_text(pause)
    project(tmp_path / "repo", "a = lambda x: 2 * x")

    def servers():
        with suppress(psutil.Error):
            children = psutil.Process(run.pid).children()
            return [child for child in children if "run_server" in child.cmdline()]

    with (
        tempfile.TemporaryDirectory() as temporary,  # short enough for a socket's path
        start_run(tmp_path / "repo", TMPDIR=temporary, ASV_PYTHONPATH=str(tmp_path)) as run,
    ):
        (server,) = wait_for(servers, run)
        run.send_signal(signal.Signals[stop])
        assert is_gone(server.pid)
        run.communicate()
        assert stop == "SIGKILL" or not list(Path(temporary).iterdir())


def test_a_second_run_waits_for_the_first(tmp_path):
    repo = gated_project(tmp_path)
    with start_run(repo) as first:
        wait_for(lambda: list(tmp_path.glob("a[0-9]*")), first)
        with start_run(repo) as second:
            assert "Waiting for another run" in second.stderr.readline()
            (tmp_path / "go").touch()
            assert ["2 PASS" in run.communicate()[0] for run in (first, second)] == [True, True]


def test_a_partial_run_drops_nothing_and_a_new_judge_judges_again(tmp_path):
    project(tmp_path, "a = b = lambda x: 2 * x", ("a", "b"))
    first = verdicts(perfpar_json(tmp_path, "run")[1])
    assert perfpar(tmp_path, "run", "--again", "--bench", "/a/").returncode == 0
    assert verdicts(perfpar_json(tmp_path, "run")[1])["b"] == first["b"]

    binding = tmp_path / "benchmarks/own.py"
    binding.write_text(binding.read_text().replace("x + x", "x + x + x"))
    assert verdicts(perfpar_json(tmp_path, "run")[1])["b"]["status"] == "FAIL"


def test_a_run_that_measures_nothing_exits_2(tmp_path):
    assert "perfpar init" in perfpar(tmp_path, "run").stderr
    project(tmp_path, "")
    for arguments, words in [
        ((), "nothing was measured"),
        (("--bench", "absent"), "No benchmarks selected"),
        (("--bench", "("), "not a regular expression"),
        (("nowhere",), "not a commit"),
        (("HEAD..HEAD",), "no commits"),
        (("--machine", "linux/x64"), "no slash"),
    ]:
        done = perfpar(tmp_path, "run", *arguments)
        assert (done.returncode, words in done.stderr) == (2, True), done.stderr
