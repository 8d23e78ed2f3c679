"""Clones that are not whole, and projects that are not at the top."""

import json
import shutil

import pytest

from perfpar.cli.init import command as init
from perfpar.project.scaffold import WORKFLOW
from perfpar.system.checkouts import check_out
from tests.compare.plain_project import PlainProject
from tests.scratch import commit, git, perfpar_json

LOCAL = ("-c", "protocol.file.allow=always")


@pytest.fixture
def upstream(tmp_path):
    folder = tmp_path / "host/project"
    commits = [commit(folder, f"Version {n}", {"version": str(n)}) for n in range(3)]
    git(folder, "config", "uploadpack.allowFilter", "true")
    return folder, commits


def test_a_shallow_clone_gives_commits_that_are_on_no_branch(upstream, tmp_path):
    folder, commits = upstream
    git(tmp_path, "clone", "--depth=2", folder.as_uri(), "clone")
    git(tmp_path / "clone", "switch", "--detach")
    loose = commit(tmp_path / "clone", "Loose", {"version": "loose"})
    git(tmp_path / "clone", "switch", "main")
    git(tmp_path / "clone", "tag", "v1", commits[1])
    for wanted, content in ((loose, "loose"), (commits[1], "1")):
        check_out(tmp_path / "clone", tmp_path / "out", wanted)
        assert (tmp_path / "out/version").read_text() == content
    assert git(tmp_path / "out", "describe", "--tags") == "v1"


def test_a_blobless_clone_fetches_what_it_lacks(upstream, tmp_path):
    folder, commits = upstream
    git(tmp_path, "clone", "--filter=blob:none", folder.as_uri(), "clone")
    before = set((tmp_path / "clone/.git").rglob("*"))
    check_out(tmp_path / "clone", tmp_path / "out", commits[0])
    assert (tmp_path / "out/version").read_text() == "0"
    assert set((tmp_path / "clone/.git").rglob("*")) == before


@pytest.mark.parametrize("offline", [False, True])
def test_a_relative_submodule_is_found_beside_the_remote_or_in_the_clone(
    upstream, tmp_path, offline
):
    folder, commits = upstream
    commit(folder.with_name("library"), "Library", {"kernel": "fast"})
    git(folder, *LOCAL, "submodule", "add", "../library", "vendor/library")
    newest = commit(folder, "Add the library")
    git(tmp_path, *LOCAL, "clone", *["--recursive"] * offline, folder.as_uri(), "clone")
    if offline:
        shutil.rmtree(tmp_path / "host")
    kernel = tmp_path / "out/vendor/library/kernel"
    for wanted in (newest, newest, commits[0], newest):
        check_out(tmp_path / "clone", tmp_path / "out", wanted)
        assert kernel.exists() == (wanted == newest)
        if kernel.exists():
            assert kernel.read_text() == "fast"
            kernel.write_text("changed by a build")


@pytest.mark.slow
def test_files_that_cannot_be_had_stop_the_run_and_nothing_is_stored(tmp_path):
    project = PlainProject.create(tmp_path / "host")
    old, _ = project.commit("COST = 1.0"), project.commit("COST = 2.0")
    project.git("config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", project.folder.as_uri(), "clone")
    shutil.rmtree(project.folder)
    done = PlainProject(tmp_path / "clone").perfpar("run", old)
    assert (done.returncode, "partial clone" in done.stderr) == (2, True), done.stderr
    assert not list(tmp_path.glob(f"clone/results/*/{old[:8]}*"))


@pytest.mark.slow
def test_a_project_in_a_subfolder_is_judged_there_and_its_workflow_is_at_the_top(tmp_path):
    source = "def rms_norm(x):\n    return x / ((x * x).mean(-1, keepdims=True) + 1e-5) ** 0.5\n"
    first = commit(tmp_path, "Start", {"python/norm.py": source})
    init(tmp_path / "python", github=True)
    assert 'path: "python/results"' in (tmp_path / WORKFLOW).read_text()
    example = tmp_path / "python/benchmarks/example.py"
    example.write_text(example.read_text().replace('"mine", rms_norm', '"mine", "norm:rms_norm"'))
    second = commit(tmp_path, "Set up perfpar")
    code, document = perfpar_json(tmp_path / "python", "run")
    assert (code, document["commits"][0]["results"][0]["status"]) == (0, "PASS")
    (companion,) = tmp_path.glob("python/results/*/*.perfpar")
    assert json.loads(companion.read_text())["parents"] == {second: [first], first: []}


@pytest.mark.slow
def test_a_commit_from_before_the_projects_folder_is_judged(tmp_path):
    commit(tmp_path, "Start", {"k.py": "def relu(x):\n    return x.clip(0)\n"})
    (tmp_path / "bench").mkdir()
    init(tmp_path / "bench")
    example = tmp_path / "bench/benchmarks/example.py"
    example.write_text(example.read_text().replace('"mine", rms_norm', '"mine", "../k.py:relu"'))
    _, document = perfpar_json(tmp_path / "bench", "run", "--profile", "smoke")
    assert document["commits"][0]["results"][0]["status"] == "FAIL"
