"""Nobody's history is cut, and today's benchmarks measure the release's engine."""

import json
import subprocess

import pytest

from perfpar.suites import streams
from perfpar.suites.softmax import RECIPES
from tests.release import benchmark_list
from tests.release.using import FROZEN, PROJECT, frozen
from tests.scratch import ROOT, commit, perfpar_json, run_module

pytestmark = pytest.mark.slow

RELEASE = "9bace0c"
_FLIP_A_BIT = """
_right = random_words
def random_words(*arguments, **keywords):
    return _right(*arguments, **keywords) ^ 1
"""


def unpack_release(path, folder):
    archive = subprocess.run(["git", "archive", RELEASE, path], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this clone lacks the release's commit, {RELEASE}")
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x"], cwd=folder, input=archive.stdout, check=True)


def statuses(document):
    return [{row["name"]: row["status"] for row in c["results"]} for c in document["commits"]]


def test_names_units_and_versions_stay(tmp_path):
    released = benchmark_list.from_text((FROZEN / "benchmarks.txt").read_text())
    assert len(released) == 1304
    today = benchmark_list.discover(tmp_path)
    assert {row[:2] for row in released} <= {row[:2] for row in today}
    # CUDA is now timed by its events, and those times must not join the wall clock's.
    assert released - today == {row for row in released if row[0].endswith("/cuda.track_time")}


def test_a_users_benchmarks_keep_their_versions(tmp_path):
    released = benchmark_list.from_text((FROZEN / "project_benchmarks.txt").read_text())
    assert released == benchmark_list.discover(tmp_path, PROJECT)


def test_the_releases_engine_is_measured(tmp_path):
    unpack_release("src/perfpar/engine", tmp_path)
    # One planted fault shows that the verdicts are not those of today's engine.
    with (tmp_path / "src/perfpar/engine/philox_numpy.py").open("a") as file:
        file.write(_FLIP_A_BIT)
    config = json.loads((ROOT / "asv.conf.json").read_bytes())
    config["benchmark_dir"] = str(ROOT / "benchmarks")
    commit(tmp_path, "Add the release's engine", {"asv.conf.json": json.dumps(config)})
    expected = {f"softmax.{case}/numpy/float32/cpu": "PASS" for case in RECIPES}
    expected |= {f"streams.{case.name}/numpy/uint32/cpu": "FAIL" for case in streams.cases()}
    chosen = ["--bench", "(softmax.main/numpy/float32|streams.known_answers/numpy/uint32)/cpu"]
    assert statuses(perfpar_json(tmp_path, "run", *chosen, "--profile", "full")[1]) == [expected]


def test_every_bundled_target_is_found_in_the_releases_engine(tmp_path):
    unpack_release("src/perfpar/engine", tmp_path / "project")
    variables = {"ASV_ENV_DIR": str(tmp_path), "PERFPAR_PROFILE": "full"}
    done = run_module("tests.release.find_targets", ROOT, **variables)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    released = frozen("targets")
    assert {name: found.get(name) for name in released} == released
