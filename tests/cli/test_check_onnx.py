import json
import re
from types import SimpleNamespace

import numpy as np
import pytest

from perfpar import devices
from perfpar.cli.check import print_outcomes
from perfpar.compare.gates import exit_of_check
from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.engine.ort_session import open_session
from perfpar.errors import UsageError
from perfpar.runner.judging import judge
from perfpar.suites.onnx import SUITE
from tests.scratch import perfpar
from tests.suites.onnx.graphs import graph, save, stack, store

HEAD = "(float[9] x) => (float[9] y)"
MISBEHAVING = """
import os
from perfpar.engine.ort_session import open_session

def load(model):
    if "crashes" in model:
        os.abort()
    if "raises" in model:
        raise RuntimeError("no such kernel")
    return open_session(model)
"""


@pytest.fixture
def zoo(tmp_path):
    for name in ("right", "crashes", "raises"):
        save(stack(1), tmp_path / f"{name}.onnx")
    save(graph(f"{HEAD} {{ y = Relu(x) }}"), tmp_path / "wrong/model.onnx")
    ones = np.ones(9, np.float32)
    store(tmp_path / "wrong/test_data_set_0", input_0=ones, output_0=2 * ones)
    save(graph(f"{HEAD} {{ y = NoSuchOperator(x) }}"), tmp_path / "invalid.onnx")
    (tmp_path / "cut.onnx").write_bytes(stack(1).SerializeToString()[:999])
    return tmp_path


def manifest(zoo, baselines, candidates=()):
    tables = [
        f'[[model]]\nfile = "{file}"\ncategory = "{category}"\n'
        for category, files in (("baseline", baselines), ("candidate", candidates))
        for file in files
    ]
    (zoo / "zoo.toml").write_text("".join(tables))
    return zoo / "zoo.toml"


@pytest.fixture
def check(capsys):
    """What `check onnx` does, but in this process."""

    def run(model, device="cpu", load=None, in_json=False):
        request = Request("onnx", str(model), device=device)
        given = load and [Implementation("mine", load, devices=[device])]
        chosen = variants("onnx", SUITE.cases_for(request), given or SUITE.implementations(request))
        outcomes = [(each.name, judge(each)) for each in chosen if each.device == device]
        print_outcomes(outcomes, summary := SUITE.summarise(request, outcomes), in_json)
        code, _ = exit_of_check(outcomes, summary.failed)
        return SimpleNamespace(returncode=code, stdout=capsys.readouterr().out)

    return run


def test_candidates_do_not_fail_the_run(zoo, check):
    done = check(
        manifest(zoo, ["right.onnx"], ["wrong", "absent.onnx", "invalid.onnx", "cut.onnx"])
    )
    assert done.returncode == 0
    assert re.search(r"wrong, set 0 +candidate +FAIL +\S+ +1 +0.25 +100.0%", done.stdout)
    assert "1 PASS, 1 FAIL, 2 ERROR, 1 SKIP" in done.stdout
    assert "invalid (reference side): " in done.stdout
    assert "cut (model files): " in done.stdout
    assert "baseline regression" not in done.stdout


@pytest.mark.parametrize(
    ("file", "line"), [("absent.onnx", "absent: SKIP"), ("wrong", "wrong, set 0: FAIL")]
)
def test_a_baseline_that_does_not_pass_fails_the_run(zoo, check, file, line):
    done = check(manifest(zoo, ["right.onnx", file]))
    assert done.returncode == 1
    assert done.stdout.partition("baseline regression:")[2].strip() == line


def test_a_baseline_may_be_declared_to_fail(zoo):
    done = perfpar(zoo, "check", "onnx", "--model", "wrong", "--known-failure", "wrong=a stale set")
    assert done.returncode == 0
    assert "declared to fail: a stale set" in done.stdout


def test_a_json_row_has_the_models_name_and_category(tmp_path, check):
    path = tmp_path / "zoo.toml"
    path.write_text('[[model]]\nname = "my net"\nfile = "a.onnx"\ncategory = "candidate"')
    [row] = json.loads(check(path, in_json=True).stdout)["results"]
    assert (row["model"], row["category"], row["status"]) == ("my net", "candidate", "SKIP")


@pytest.mark.slow
def test_a_crash_costs_one_row(zoo):
    (zoo / "mine.py").write_text(MISBEHAVING)
    files = ["crashes.onnx", "raises.onnx", "right.onnx"]
    done = perfpar(zoo, "check", "onnx", "--model", manifest(zoo, files), "--impl", "mine.py:load")
    assert done.returncode == 1
    assert "1 PASS, 0 FAIL, 2 ERROR" in done.stdout
    assert "crashes (side unknown): crashed" in done.stdout
    assert "raises (tested side, load on cpu): RuntimeError: no such kernel" in done.stdout


@pytest.mark.slow
def test_one_unreadable_model_is_exit_2(zoo, check):
    done = perfpar(zoo, "check", "onnx", "--model", "cut.onnx")
    assert done.returncode == 2
    assert "cut.onnx" in done.stderr
    assert "Traceback" not in done.stderr
    with pytest.raises(UsageError, match=r"absent\.onnx"):
        check(zoo / "absent.onnx")


def test_an_absent_device_is_no_pass(zoo, check):
    if not devices.unavailable("cuda", None):
        pytest.skip("this machine has a GPU")
    done = check(manifest(zoo, ["right.onnx"]), "cuda")
    assert done.returncode == 2
    assert "right: no cuda device" in done.stdout


def test_code_that_ignores_the_device_is_an_error(zoo, check):
    if reason := devices.unavailable("vulkan", None):
        pytest.skip(reason)
    done = check(manifest(zoo, ["right.onnx"]), "vulkan", lambda model: open_session(model))
    assert done.returncode == 1
    assert "asked for vulkan, but it ran on cpu" in done.stdout
