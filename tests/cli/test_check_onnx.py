import re

import numpy as np
import pytest

from perfpar.case import Request
from perfpar.cli.check_onnx import json_rows
from perfpar.measure import devices
from perfpar.naming import VariantName
from perfpar.parity import Status, Verdict
from perfpar.records import Record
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


def check(zoo, baselines, candidates=(), *arguments):
    tables = [
        f'[[model]]\nfile = "{file}"\ncategory = "{category}"\n'
        for category, files in (("baseline", baselines), ("candidate", candidates))
        for file in files
    ]
    (zoo / "zoo.toml").write_text("".join(tables))
    return perfpar(zoo, "check", "onnx", "--model", "zoo.toml", *arguments)


def test_candidates_do_not_fail_the_run(zoo):
    done = check(zoo, ["right.onnx"], ["wrong", "absent.onnx", "invalid.onnx", "cut.onnx"])
    assert done.returncode == 0
    assert re.search(r"wrong, set 0 +candidate +FAIL +\S+ +1 +0.25 +100%", done.stdout)
    assert "1 PASS, 1 FAIL, 2 ERROR, 1 SKIP" in done.stdout
    assert "invalid (reference side): " in done.stdout
    assert "cut (model files): " in done.stdout
    assert "baseline regression" not in done.stdout


@pytest.mark.parametrize(
    ("file", "line"), [("absent.onnx", "absent: SKIP"), ("wrong", "wrong, set 0: FAIL")]
)
def test_a_baseline_that_does_not_pass_fails_the_run(zoo, file, line):
    done = check(zoo, ["right.onnx", file])
    assert done.returncode == 1
    assert done.stdout.partition("baseline regression:")[2].strip() == line


def test_a_json_row_has_the_models_name_and_category(tmp_path):
    manifest = tmp_path / "zoo.toml"
    manifest.write_text('[[model]]\nname = "my net"\nfile = "a.onnx"\ncategory = "candidate"')
    name = VariantName("onnx", "my_net", "onnxruntime", "float32", "cpu")
    [row] = json_rows(Request("onnx", str(manifest)), [(name, Record(Verdict(Status.SKIP)))])
    assert (row["model"], row["category"], row["status"]) == ("my net", "candidate", "SKIP")


def test_a_crash_costs_one_row(zoo):
    (zoo / "mine.py").write_text(MISBEHAVING)
    files = ["crashes.onnx", "raises.onnx", "right.onnx"]
    done = check(zoo, files, (), "--impl", "mine.py:load")
    assert done.returncode == 1
    assert "1 PASS, 0 FAIL, 2 ERROR" in done.stdout
    assert "crashes (side unknown): crashed" in done.stdout
    assert "raises (tested side, load on cpu): RuntimeError: no such kernel" in done.stdout


@pytest.mark.parametrize("file", ["absent.onnx", "cut.onnx"])
def test_one_unreadable_model_is_exit_2(zoo, file):
    done = perfpar(zoo, "check", "onnx", "--model", file)
    assert done.returncode == 2
    assert file in done.stderr
    assert "Traceback" not in done.stderr


def test_an_absent_device_is_no_pass(zoo):
    if not devices.unavailable("cuda", None):
        pytest.skip("this machine has a GPU")
    done = check(zoo, ["right.onnx"], (), "--device", "cuda")
    assert done.returncode == 2
    assert "right: no cuda device" in done.stdout


def test_code_that_ignores_the_device_is_an_error(zoo):
    if reason := devices.unavailable("vulkan", None):
        pytest.skip(reason)
    (zoo / "mine.py").write_text(MISBEHAVING)
    done = check(zoo, ["right.onnx"], (), "--impl", "mine.py:load", "--device", "vulkan")
    assert done.returncode == 1
    assert "asked for vulkan, but it ran on cpu" in done.stdout
