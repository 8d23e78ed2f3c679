"""No token reaches what CI uploads, and the user still sees what was printed."""

import json

import pytest

from perfpar.project.scaffold import asv_config
from tests.scratch import commit, perfpar

SECRET = "open sesame"  # which looks like no token, and is in no variable
BENCHMARKS = """
import os, sys, perfpar

def track_plain():
    print("plain says " + open(os.environ["ASV_CONF_DIR"] + "/secret").read(), file=sys.stderr)
    os._exit(3)

def track_raising():
    raise RuntimeError("exception says " + open(os.environ["ASV_CONF_DIR"] + "/secret").read())

case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=8)}, lambda x: x + x)
for name in ("crashes", "raises", "works"):
    perfpar.bind(globals(), case, perfpar.Implementation(name, f"kernel.py:{name}"))
"""
KERNEL = f"""
import os
works = lambda x: 2 * x
def crashes(x):
    os.write(2, b"kernel says {SECRET}")
    os._exit(4)
def raises(x):
    raise RuntimeError(f"no entry for {{os.environ['GIVEN']}}\\ncompiler says {SECRET}")
"""


def project(folder, **config):
    files = {"benchmarks/__init__.py": "", "benchmarks/own.py": BENCHMARKS, "kernel.py": KERNEL}
    files |= {"asv.conf.json": json.dumps(asv_config("scratch") | config), "secret": SECRET}
    return commit(folder, "Start", files | {"build.sh": ""})


def uploaded(folder):
    return "".join(path.read_text() for path in folder.glob("results/*/*"))


@pytest.mark.slow
def test_what_builds_and_benchmarks_print_is_shown_and_not_stored(tmp_path):
    project(tmp_path, build_command=["true", f"sh build.sh '--password={SECRET}'"])
    commit(tmp_path, "Break the build", {"build.sh": 'echo "build says $(cat secret)"; exit 7'})
    done = perfpar(tmp_path, "run", "--last", 2, "--json", GIVEN="swordfish")
    stored = uploaded(tmp_path) + done.stdout
    assert SECRET not in stored and "swordfish" not in stored
    unbuilt = json.loads(done.stdout)["commits"][1]["other_failures"]["own.track_plain"]
    assert unbuilt == "the build failed: `sh build.sh …` (build_command 2) exited with status 7"
    assert "RuntimeError: no entry for $GIVEN (kernel.py:8)" in stored
    for who in ("build", "plain", "exception", "kernel", "compiler"):
        assert f"{who} says {SECRET}" in done.stderr


@pytest.mark.slow
def test_a_paired_run_stores_and_reports_no_output(tmp_path):
    project(tmp_path)
    arguments = ("compare", "HEAD", "HEAD", "--run", "--max-pairs", 6, "--format", "markdown")
    done = perfpar(tmp_path, *arguments, GIVEN="swordfish")
    stored = uploaded(tmp_path) + done.stdout
    assert SECRET not in stored and "swordfish" not in stored
    assert "exited with status 3" in uploaded(tmp_path)
    for who in ("plain", "exception", "kernel", "compiler"):
        assert f"{who} says {SECRET}" in done.stderr


@pytest.mark.parametrize(
    "matrix",
    [
        {"env": {"HF_TOKEN": "swordfish"}},
        {"env_nobuild": {"PIP_INDEX_URL": "https://me:swordfish@example.invalid/simple"}},
    ],
)
def test_a_credential_in_the_matrix_is_refused(tmp_path, matrix):
    project(tmp_path, matrix=matrix)
    done = perfpar(tmp_path, "run", "--bench", "works")
    assert (done.returncode, "Export it instead" in done.stderr) == (2, True)
    assert "swordfish" not in uploaded(tmp_path) + done.stderr
