"""The manual's `console` blocks are run as a reader would, and must print what they show."""

import os
import re
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

from perfpar.errors import Skip
from perfpar.history import load
from perfpar.originals.model import SMOLLM2, Model
from tests.scratch import IDENTITY, ROOT, started

DOCS = ROOT / "docs"
# Hashes, ports, times and the last digits of errors differ between runs and machines.
VARYING = re.compile(r"\b[0-9a-f]{8}\b|(?<=1:)\d{4}|\d[\d.]* [nµm]?s\b|[\d,.]+×|-?\d+\.\d+(e-\d+)?")


def blocks(page):
    return re.findall(r"(?ms)^```(\w*)\n(.*?)^```", page.read_text())


def shows(shown, printed):
    """Whether each piece between two `…` is printed, in that order and however it is wrapped."""
    printed, *pieces = (" ".join(VARYING.sub("#", x).split()) for x in [printed, *shown.split("…")])
    return bool(re.search(".*".join(map(re.escape, pieces)), printed))


def run_line(line, folder, variables):
    """The exit code and the output. A dashboard is stopped once it has answered."""
    with started(["bash", "-c", line], cwd=folder, env=variables, stderr=subprocess.STDOUT) as run:
        if line != "perfpar dashboard":
            printed = run.stdout.read()
            return run.wait(), printed
        printed = next(each for each in run.stdout if "http://127" in each)
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(re.search(r"http://127[\d.:]+", printed)[0]) as reply:
            return int(reply.status != 200), printed


def follow(page, folder, *programs, **variables):
    """Write each block that names a file, run each command, and return their exit codes."""
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, os.environ["PATH"], *programs]))
    variables |= {**os.environ, **IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull, "PATH": path}
    variables.pop("PYTEST_ADDOPTS", None)
    codes = []
    for language, block in blocks(page):
        if named := re.match(r"(?:#|//) ([\w./]+)\n", block):
            (folder / named[1]).write_text(block)
        elif language == "console":
            for step in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
                line, _, shown = step.partition("\n")
                code, printed = run_line(line, folder, variables)
                assert shows(shown, printed), f"$ {line}\n{printed}"
                codes.append(code)
    return codes


def test_output_that_differs_in_more_than_its_figures_is_noticed():
    shown = "FAIL at 1a2b3c4d in 3.1 ms\n…\nsize 129 fails"
    assert shows(shown, "FAIL at 99ffee00 in 12 µs\nmore\nsize   129\nfails")
    assert not shows(shown, "PASS at 1a2b3c4d in 3.1 ms\nsize 129 fails")
    assert not shows(shown, "FAIL at 1a2b3c4d in 3.1 ms\nsize 128 fails")
    assert not shows(shown, "size 129 fails\nFAIL at 1a2b3c4d in 3.1 ms")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "codes"),
    [
        ("tutorials/replace-assert-close.md", [1, 0, 0]),
        ("tutorials/gate-a-pull-request.md", [0, 0, 0, 0, 1]),
        ("kernels.md", [1]),
        ("your-engine.md", [0]),
    ],
)
def test_a_page_does_what_it_says(page, codes, tmp_path):
    assert follow(DOCS / page, tmp_path, PERFPAR_MAX_PAIRS="6") == codes


@pytest.mark.slow
def test_a_c_kernel_gets_to_the_dashboard_in_20_lines(tmp_path):
    assert follow(DOCS / "tutorials/track-a-repo.md", tmp_path) == [0, 0, 0, 1, 0]
    table = load(tmp_path)
    statuses = dict(zip(table.subject, table.status, strict=True))
    assert statuses == {"Add the kernel": "PASS", "Change the epsilon": "FAIL"}
    assert len(re.findall(r"(?m)^ *\w", (tmp_path / "benchmarks/example.py").read_text())) <= 20


@pytest.mark.slow
def test_llama_server_is_held_to_its_own_file(llama_prefix, tmp_path):
    try:
        Model.find(SMOLLM2)
    except Skip as reason:
        pytest.skip(str(reason))
    page = DOCS / "tutorials/check-a-4-bit-model.md"
    # Its threads spin as they wait for each other, which is slow beside other tests.
    variables = {"CLONE": str(ROOT), "LLAMA_ARG_THREADS": "1"}
    assert follow(page, tmp_path, llama_prefix / "bin", **variables) == [0, 0, 0, 1]


def test_the_readme_shows_only_output_that_a_tutorial_checks():
    (shown,) = [block for language, block in blocks(ROOT / "README.md") if language == "console"]
    assert ("console", shown) in blocks(DOCS / "tutorials/check-a-4-bit-model.md")
