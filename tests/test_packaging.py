"""The built wheel, installed with no extras outside the checkout."""

import subprocess
import sys
import venv
import zipfile

import numpy as np
import pytest

from tests.scratch import ROOT, commit


def test_the_wheel_works_with_no_extras(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    for wanted in ("_dashboard/.streamlit/config.toml", "templates/workflow.yml", "/demo.py"):
        assert any(name.endswith(wanted) for name in names), wanted

    venv.create(tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-compile"]
    done = subprocess.run(
        [*pip, "-c", ROOT / "constraints.txt", wheel], capture_output=True, text=True
    )
    if "NewConnectionError" in done.stderr:
        pytest.skip("the package index cannot be reached")
    assert done.returncode == 0, done.stderr

    work = tmp_path / "work"
    kernel = (ROOT / "src/perfpar/engine/softmax_numpy.py").read_text()
    commit(work, "Start", {"kernel.py": kernel})
    np.save(work / "a.npy", np.arange(4.0))

    def run(*arguments):
        command = [python.with_name("perfpar"), *arguments]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    for arguments in [
        ("check", "softmax", "--impl", "kernel.py:softmax", "--case", "main"),
        ("diff", "a.npy", "a.npy"),
        ("devices",),
        ("init", "--impl", "kernel.py:softmax"),
        ("run", "--profile", "smoke"),
    ]:
        code, output = run(*arguments)
        assert code == 0, output
    for arguments, extra in [
        (("dashboard",), "dashboard"),
        (("demo",), "dashboard"),
        (("check", "tokenizer"), "tokenizers"),
        (("check", "decoder"), "torch"),
        (("check", "onnx", "--model", "a.npy"), "onnx"),
        (("probe", "any/model", "--prompt", "Hello"), "torch"),
    ]:
        code, output = run(*arguments)
        assert (code, f"'{extra}' extra" in output) == (2, True), output
