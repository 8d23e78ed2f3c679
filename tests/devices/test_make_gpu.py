"""`make gpu`, as far as it gets with no GPU."""

import os
import subprocess
import sys
import threading
import time
import zipfile

import pytest

from scripts.gpu import environment, parts, table
from scripts.gpu.running import Finding, NoFinding, Part, Right, Runner, Stage
from scripts.gpu.stages import STAGES
from tests.scratch import ROOT, perfpar


@pytest.fixture
def runner(tmp_path):
    return Runner("cuda", None, True, tmp_path, time.monotonic() + 60)


def rows(printed):
    return [line.strip("| ").split(" | ") for line in printed.splitlines() if line[:2] == "| "][1:]


@pytest.mark.slow
def test_it_gets_to_its_table_and_says_which_rows_need_a_real_gpu(with_driver):
    only = "ARGS=--only 'known|crash|^streams'"
    command = ["make", "--no-print-directory", "gpu", f"PYTHON={sys.executable}", only]
    variables = os.environ | with_driver
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.stdout.startswith("On stand-in GPU 0, with torch"), done.stderr
    *timed, crash, streams = rows(done.stdout)
    assert [right for _, _, right in timed] == ["yes"] * 9
    for _, found, right in (crash, streams):
        assert (found.partition(":")[0], right) == ("needs a real GPU", "not run")
    assert done.returncode


@pytest.mark.slow
def test_wheels_fill_in_only_what_the_machine_lacks(tmp_path, monkeypatch):
    (wheels := tmp_path / "wheels").mkdir()
    for name, tags in [
        ("lacking", "py3-none-any"),
        ("psutil", "py3-none-any"),
        ("for_another", "cp27-cp27m-manylinux1_x86_64"),
    ]:
        with zipfile.ZipFile(wheels / f"{name}-1.0-{tags}.whl", "w") as wheel:
            wheel.writestr(f"{name}.py", "is_gathered = True")
    monkeypatch.setattr(environment, "WHEELS", wheels)
    monkeypatch.setattr(environment, "ENVIRONMENT", tmp_path / "python")
    script = (
        "import importlib.util, lacking, perfpar, psutil;"
        "assert not hasattr(psutil, 'is_gathered') and not importlib.util.find_spec('for_another')"
    )
    subprocess.run([environment.make(), "-I", "-c", script], check=True)


def test_the_files_that_it_names_exist():
    assert all((ROOT / name).is_file() for name in parts.TEST_FILES)
    names = [part.name for stage in STAGES for part in stage.parts]
    assert len(set(names)) == len(names)  # each has a folder


def test_parts_run_side_by_side_and_each_keeps_its_rows(runner, capsys):
    both, printed = threading.Barrier(2, timeout=30), []

    def raises(_):
        both.wait()
        yield Finding.of("first", "a | b", True)
        printed.append(capsys.readouterr().out)
        both.wait()
        raise KeyError("this")

    def runs_out(_):
        both.wait()
        both.wait()
        yield Finding.of("second", "1", False)
        raise NoFinding("out of time", Right.UNFINISHED)

    stage = Stage(0.5, [Part("a", "raises", raises), Part("b", "runs out", runs_out)], True)
    assert table.run_stages([stage], runner, 60, 2) == {Right.YES, Right.NO, Right.UNFINISHED}
    assert rows(printed[0]) == [["first", "a \\| b", "yes"]]
    assert sorted(rows("| heading |\n" + capsys.readouterr().out)) == [
        ["raises", "KeyError: 'this'", "**no**"],
        ["runs out", "out of time", "**unfinished**"],
        ["second", "1", "**no**"],
    ]


@pytest.mark.slow
def test_a_time_out_keeps_what_was_printed(runner, tmp_path, monkeypatch):
    (tmp_path / "hangs.py").write_text("import time\nprint('so far')\ntime.sleep(60)")
    wait = subprocess.Popen.wait

    def out_of_time_once_it_has_printed(child, timeout=None):
        while timeout and not (tmp_path / "stdout.log").read_text().endswith("\n"):
            time.sleep(0.01)
        return wait(child, timeout and 0.01)

    monkeypatch.setattr(subprocess.Popen, "wait", out_of_time_once_it_has_printed)
    assert runner.python("hangs", folder=tmp_path) == (None, "so far\n", "")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("factor", "found", "right"), [(2, "2 PASS", Right.UNFINISHED), (3, "2 FAIL", Right.NO)]
)
def test_a_suite_that_runs_out_of_time_keeps_its_verdicts(
    runner, tmp_path, monkeypatch, factor, found, right
):
    (tmp_path / "own.py").write_text(
        f"import perfpar\nkernel = lambda x: {factor} * x\n"
        "case = perfpar.define_case('double', lambda rng: {'x': rng.normal(size=8)},"
        " lambda x: x + x, dtypes=['float32', 'float16'])"
    )
    printed = perfpar(tmp_path, "check", "own.py:case", "--impl=own.py:kernel", "--json").stderr
    monkeypatch.setattr(Runner, "python", lambda *_, **__: (None, "", printed))
    with pytest.raises(NoFinding, match=f"out of time after {found}$") as raised:
        runner.perfpar("check")
    assert raised.value.right is right
