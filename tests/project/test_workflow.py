"""The shell steps of the workflow that `init --github` writes, with a bare repo as GitHub."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from perfpar.asv.companion import Companion
from perfpar.cli.init import command as init
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.history import load
from perfpar.project.scaffold import WORKFLOW
from tests.scratch import commit, git

BASES_CASES = "Compare by the base's cases"
CASES = """
import perfpar
case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=8)}, lambda x: 2 * x)
perfpar.bind(globals(), case, perfpar.Implementation("mine", "kernel.py:double"))
"""
WRONG = "double = lambda x: 3 * x"

needs_jq = pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")


class Hub:
    """A repo whose project lies in `inner`, and its remote."""

    def __init__(self, folder, inner="."):
        self.folder, self.repo, self.remote = folder, folder / "repo", folder / "remote.git"
        commit(self.repo, "Start", {f"{inner}/kernel.py": "double = lambda x: x + x"})
        init(self.repo / inner, github=True)
        (self.repo / inner / "benchmarks/example.py").write_text(CASES)
        commit(self.repo, "Set up perfpar", {".gitignore": "results\n__pycache__\n"})
        git(folder, "clone", "--bare", self.repo, self.remote)
        git(self.repo, "remote", "add", "origin", self.remote)
        self.workflow = yaml.safe_load((self.repo / WORKFLOW).read_text())
        self.summary, self.exported = folder / "summary.md", folder / "exported"
        self.exported.touch()

    def step(self, name, folder=None, **variables):
        steps = (step for job in self.workflow["jobs"].values() for step in job["steps"])
        script = next(step["run"] for step in steps if step.get("name") == name)
        self.summary.write_text("")
        runner = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(self.folder),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_SHA": "abc",
            "GITHUB_ENV": str(self.exported),
        }
        runner |= dict(line.split("=", 1) for line in self.exported.read_text().splitlines())
        variables = {**os.environ, **self.workflow["env"], **runner, **variables}
        command = ["bash", "-eo", "pipefail", "-c", script]
        return subprocess.run(command, cwd=folder or self.repo, env=variables).returncode

    def merge_job(self, name, files):
        """Its folder, with the checkout and `files`."""
        git(self.folder, "clone", "--depth=1", self.remote.as_uri(), f"{name}/repo")
        for path, text in files.items():
            (self.folder / name / path).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name / path).write_text(text)
        return self.folder / name


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
def test_actionlint_accepts_the_workflow(tmp_path):
    subprocess.run(["actionlint", WORKFLOW], cwd=Hub(tmp_path).repo, check=True)


@pytest.mark.slow
def test_results_go_to_the_branch_and_from_there_into_the_gates_report(tmp_path):
    hub = Hub(tmp_path)
    assert hub.step("Install perfpar", PERFPAR_SOURCE="") != 0  # never from an index
    job = hub.merge_job("merge", {})
    for runner in ("linux", "mac-runner"):
        assert hub.step("Measure", MACHINE=runner) == 0
        shutil.move(hub.repo / "results", job / f"handed-in/results-{runner}")
    assert hub.step("Merge", job) == 0
    git(tmp_path, "clone", "--branch=perfpar-history", hub.remote, "history")
    merged = load(tmp_path / "history")
    assert (set(merged.machine), set(merged.status)) == ({"linux", "mac-runner"}, {"PASS"})
    assert hub.step("List the changes", tmp_path) == 0
    assert (tmp_path / "history/report.html").exists()

    commit(hub.repo, "Wrong", {"kernel.py": WRONG})
    assert hub.step("Compare") == 1
    assert "newly failing" in hub.summary.read_text().lower()
    assert hub.step("Report") == 0
    report = (hub.repo / "report.html").read_text()
    assert "1 newly failing" in report and "mac-runner" in report


@needs_jq
def test_the_branch_starts_from_the_cache_and_loses_nothing_in_a_race(tmp_path):
    def handed_in(name):
        return {f"handed-in/r/{file}": "{}" for file in ("benchmarks.json", f"linux/{name}.json")}

    hub = Hub(tmp_path)
    cache = {"history/linux/cached.json": "{}", "history/report.html": ""}
    first = hub.merge_job("first", cache | handed_in("first"))
    leaky = Record(Verdict(Status.ERROR, "the build failed: swordfish"))
    old = Companion(records={"a": leaky}, failures={"b": "swordfish"})
    old.write(first / "history/linux/cached.perfpar")
    shutil.copytree(first / "history", hub.merge_job("second", handed_in("second")) / "history")
    hub.merge_job("third", handed_in("third"))
    # Just before each of the first merge's pushes, another merge lands.
    script = hub.workflow["jobs"]["merge"]["steps"][-1]["run"]
    (tmp_path / "merge.sh").write_text(script)
    (hook := first / "repo/.git/hooks/pre-push").write_text(
        f"#!/bin/sh\ncd {tmp_path}/second || cd {tmp_path}/third || exit 0\n"
        'bash -eo pipefail ../merge.sh && mv "$PWD" "$PWD.done"\n'
    )
    hook.chmod(0o755)
    assert hub.step("Merge", first) == 0

    stored = git(hub.remote, "ls-tree", "-r", "--name-only", "perfpar-history").split()
    results = [f"linux/{name}.json" for name in ("cached", "first", "second", "third")]
    assert set(stored) == {"benchmarks.json", "linux/cached.perfpar", *results}
    assert "swordfish" not in git(hub.remote, "log", "--patch", "perfpar-history")
    assert Companion.read(first / "repo/linux/cached.perfpar").records.keys() == {"a"}
    jobs = hub.workflow["jobs"].items()
    assert {name: job["permissions"] for name, job in jobs if "permissions" in job} == {
        "merge": {"contents": "write"}
    }


@pytest.mark.slow
@pytest.mark.parametrize("moved", [False, True])
def test_a_pull_request_cannot_loosen_its_own_reference(tmp_path, moved):
    inner = "engine" if moved else "."
    hub, loose = Hub(tmp_path, inner), CASES.replace("2 * x", "3 * x")
    files = {"kernel.py": WRONG, "benchmarks/example.py": loose}
    if moved:
        config = json.loads((hub.repo / inner / "asv.conf.json").read_text())
        files = {"kernel.py": WRONG, "lax/example.py": loose, "lax/__init__.py": ""}
        files["asv.conf.json"] = json.dumps(config | {"benchmark_dir": "lax"})
    commit(hub.repo, "Cheat", {f"{inner}/{name}": text for name, text in files.items()})
    assert hub.step(BASES_CASES) == 1
    summary = hub.summary.read_text()
    assert "newly failing" in summary.lower() and "perfpar-new-contract" in summary
    if not moved:
        assert hub.step("Report") == 0
        assert '<h1 class="bad">' in (hub.repo / "report.html").read_text()
    assert hub.step(BASES_CASES, ACCEPTED="true") == 0


def test_the_bases_cases_run_only_where_they_exist_and_differ(tmp_path):
    def judged(files):
        commit(hub.repo, "Change", files)
        return hub.step(BASES_CASES), "base's cases" in hub.summary.read_text()

    hub = Hub(tmp_path)
    assert (hub.step(BASES_CASES), hub.summary.read_text()) == (0, "")  # base has no benchmarks
    assert judged({"kernel.py": WRONG}) == (0, False)
    (hub.repo / "benchmarks/example.py").rename(hub.repo / "cases.py")
    commit(hub.repo, "Leave no case")
    (hub.repo / "benchmarks/example.py").symlink_to("../cases.py")
    assert judged({}) == (0, False)
    assert judged({"cases.py": ""}) == (1, True)
    git(hub.repo, "mv", "asv.conf.json", "benchmarks")
    commit(hub.repo, "Move the project")
    assert hub.step(BASES_CASES, PERFPAR_PROJECT="benchmarks") == 1
