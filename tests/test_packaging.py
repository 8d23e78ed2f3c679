"""The built wheel, installed with no extras outside the checkout."""

import re
import subprocess
import sys
import venv
import zipfile
from collections import Counter
from importlib import metadata

import numpy as np
import pytest
from packaging.requirements import Requirement

from scripts.lowest_versions import lowest, requirements
from tests.scratch import ROOT, commit


def link_requirements(distribution, packages):
    """Give `packages` what this requires with no extras, from our own: installing takes minutes."""
    for requirement in map(Requirement, distribution.requires or []):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            needed = metadata.distribution(requirement.name)
            assert needed.version in requirement.specifier, requirement
            for name in {file.parts[0] for file in needed.files} - {"..", "__pycache__"}:
                if not (packages / name).exists():
                    (packages / name).symlink_to(needed.locate_file(name))
            link_requirements(needed, packages)


@pytest.mark.slow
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

    venv.create(tmp_path / "venv", symlinks=True)
    python = tmp_path / "venv/bin/python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index"]
    subprocess.run([*pip, wheel], check=True)
    (installed,) = tmp_path.glob("venv/lib/*/site-packages/perfpar-*.dist-info")
    link_requirements(metadata.Distribution.at(installed), installed.parent)

    work = tmp_path / "work"
    kernel = (ROOT / "src/perfpar/engine/softmax_numpy.py").read_text()
    commit(work, "Start", {"kernel.py": kernel})
    np.save(work / "a.npy", np.arange(4.0))

    def run(*arguments):
        command = [python.with_name("perfpar"), *arguments]
        done = subprocess.run(command, cwd=work, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    for arguments in [
        (
            "check",
            "softmax",
            "--impl",
            "kernel.py:softmax",
            "--case",
            "^main$",
            "--dtype",
            "float32",
        ),
        ("diff", "a.npy", "a.npy"),
        ("devices",),
        ("init", "--impl", "kernel.py:softmax"),
        ("run", "--profile", "smoke", "--bench", "/float32/"),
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


@pytest.mark.parametrize("line", requirements())
def test_each_dependency_has_a_lower_bound(line):
    assert lowest(line).partition("==")[2] in Requirement(line).specifier


def test_one_class_name_means_one_thing():
    sources = [
        path.read_text() for name in ("src", "dashboard") for path in (ROOT / name).rglob("*.py")
    ]
    names = Counter(re.findall(r"(?m)^class ([A-Z]\w*)", "".join(sources)))
    assert [name for name, amount in names.items() if amount > 1] == []
