"""Commands in surroundings that work against them."""

import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest

from perfpar.originals.small import small_model
from perfpar.project.scaffold import asv_config
from tests.scratch import (
    ROOT,
    commit,
    is_gone,
    perfpar,
    perfpar_json,
    project_files,
    started,
    wait_for,
)

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "perfpar"]
CASE = """
import perfpar

case = perfpar.define_case(
    "double", lambda rng, n: {"x": rng.normal(size=n)}, lambda x: x + x, shapes=[{"n": 64}]
)
"""
BINDING = f'{CASE}perfpar.bind(globals(), case, perfpar.Implementation("mine", "kernel.py:f"))\n'
KERNEL = "def f(x):\n    return 2 * x\n"
FLOOD = """
import os

def flood():
    for _ in range(300):
        os.write(1, b"chatter\\n" * (1 << 17))
    os.write(2, b"last words, with %d bytes on disk\\n" % os.fstat(1).st_size)
    os._exit(3)
"""


@pytest.fixture
def repo(tmp_path):
    commit(tmp_path / "répo", "Start", project_files(BINDING, KERNEL))
    return tmp_path / "répo"


@pytest.fixture
def unwritable(tmp_path):
    """Variables for a home in which not even root can make a file."""
    (home := tmp_path / "home").touch()
    return {"HOME": str(home), "XDG_CACHE_HOME": "", "PERFPAR_CACHE": "", "NUMBA_CACHE_DIR": ""}


def test_a_run_needs_no_home(repo, unwritable):
    assert perfpar(repo, "run", **unwritable).returncode == 0
    assert len([*repo.glob("results/*/*.perfpar")]) == 1


def test_bench_and_numba_need_no_cache(tmp_path, unwritable):
    narrow = "--backend", "numba", "--case", "^main$", "--dtype", "float32"
    code, document = perfpar_json(tmp_path, "bench", "softmax", *narrow, **unwritable)
    (row,) = document["rows"]
    assert (code, row["status"]) == (0, "PASS")
    assert row["seconds"] > 0


@pytest.mark.parametrize("suite", ["decoder --model small", "onnx --case transpose_5d"])
def test_what_needs_a_cache_names_its_variable_and_blames_no_code(suite, tmp_path, unwritable):
    done = perfpar(tmp_path, "check", *suite.split(), **unwritable)
    assert done.returncode == 2
    assert "Set PERFPAR_CACHE" in done.stdout + done.stderr
    assert "ERROR " not in done.stdout + done.stderr


@pytest.mark.parametrize("launch", ["forkserver", "spawn"])
def test_only_the_end_of_a_flood_of_output_is_kept(launch, tmp_path):
    files = project_files(BINDING, f"{FLOOD}def f(x):\n    flood()\n") | {
        "asv.conf.json": json.dumps(asv_config("scratch") | {"launch_method": launch}),
        "benchmarks/plain.py": f"{FLOOD}def track_plain():\n    flood()\n",
    }
    commit(tmp_path, "Start", files)
    done = perfpar(tmp_path, "run")
    assert done.returncode == 1
    # The case, its timed shape, and the plain benchmark.
    assert done.stderr.count("chatter\nlast words, with 0 bytes on disk") == 3


def has_loaded(library):
    return lambda process: any(library in each.path for each in process.memory_maps())


def is_starting_workers(process):
    return any("spawn_main" in " ".join(x.cmdline()) for x in process.children(recursive=True))


def is_judging(process):
    return any(map(has_loaded("libtorch"), process.children()))


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux signals")
@pytest.mark.parametrize(
    ("line", "is_time"),
    [
        ("bench softmax", has_loaded("_multiarray")),
        ("run --workers 1", has_loaded("msgpack")),
        ("run --workers 1", is_starting_workers),
        ("check kernels --case attention", is_judging),
    ],
    ids=["importing numpy", "importing dask", "starting workers", "judging"],
)
def test_ctrl_c_is_quiet_from_the_start(line, is_time, repo):
    def has_come():
        with suppress(psutil.Error):
            return is_time(psutil.Process(run.pid))

    with started([*COMMAND, *line.split()], cwd=repo, start_new_session=True) as run:
        wait_for(has_come, run)
        helpers = psutil.Process(run.pid).children(recursive=True)
        os.killpg(run.pid, signal.SIGINT)  # as a terminal does
        assert (run.communicate()[1], run.returncode) == ("", 130)
    assert all(is_gone(helper.pid) for helper in helpers)


@pytest.mark.parametrize("library", ["pass", "raise ImportError('numpy')", "raise"])
def test_a_ctrl_c_that_a_library_drops_or_renames_still_ends_the_command(library, repo):
    (repo / "careless.py").write_text(
        "import os, signal, time\n"
        "try: exec('os.kill(os.getpid(), signal.SIGTERM); time.sleep(30)')\n"
        f"except BaseException: {library}\n"
        "time.sleep(30)\n"
    )
    config = asv_config("scratch") | {"plugins": [".careless"]}
    (repo / "asv.conf.json").write_text(json.dumps(config))
    done = subprocess.run([*COMMAND, "run"], cwd=repo, capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


@pytest.mark.parametrize(("flags", "code"), [("", 0), ("--json", 0), ("--fail", 1)])
def test_a_reader_that_has_left_does_not_change_the_exit_code(flags, code):
    reader, writer = os.pipe()
    os.close(reader)
    line = [*COMMAND, "changes", ROOT / "tests/release/stored", *flags.split()]
    assert subprocess.run(line, stdout=writer, stderr=writer).returncode == code
    os.close(writer)


def test_an_ascii_locale_works_in_a_folder_with_accents(tmp_path):
    commit(folder := tmp_path / "café", "Première", {"noyé.py": "def silu_mul(gate, up): ..."})
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = perfpar(folder, "init", "--impl", "noyé.py:silu_mul", **ascii_only)
    assert "café/benchmarks/silu_mul.py" in done.stdout
    (folder / "benchmarks/silu_mul.py").write_text(BINDING.replace("kernel", "déjà"))
    commit(folder, "Deuxième", {"déjà.py": KERNEL})
    done = perfpar(folder, "run", **ascii_only)
    assert done.returncode == 0, done.stderr
    assert "Deuxième" in done.stdout


@pytest.mark.parametrize("command", ["check decoder", "check module --impl copy:copy"])
@pytest.mark.parametrize(
    ("right", "wrong", "cause"),
    [("{", "\ufeff{", "byte order mark"), (": 128,", ": 128.0,", "hidden_size is 128.0")],
)
def test_a_configuration_that_transformers_refuses_is_named(command, right, wrong, cause, tmp_path):
    config = shutil.copytree(small_model("small"), tmp_path / "model") / "config.json"
    config.write_text(config.read_text().replace(right, wrong, 1))
    done = perfpar(tmp_path, *command.split(), "--model", "model")
    assert (done.returncode, cause in done.stdout + done.stderr) == (2, True)


def test_implementations_keep_names_in_any_script(tmp_path):
    for name, source in {"快.py": KERNEL, "错.py": KERNEL.replace("2", "3"), "c.py": CASE}.items():
        (tmp_path / name).write_text(source)
    both = "--impl", "快.py:f", "--impl", "错.py:f"
    code, document = perfpar_json(tmp_path, "bench", "c.py:case", *both)
    statuses = {row["backend"]: row["status"] for row in document["rows"]}
    assert (code, statuses) == (1, {"快_f": "PASS", "错_f": "FAIL"})


@pytest.mark.parametrize(("size", "limit"), [(10**12, "memory"), (10**30, "2⁶³")])
def test_a_huge_shape_meets_its_real_limit(size, limit, tmp_path):
    done = perfpar(tmp_path, "check", "kernels", "--case", "gelu", "--shape", f"size={size}")
    assert done.returncode == 2
    assert limit in done.stdout + done.stderr
