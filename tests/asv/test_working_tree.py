"""A result is filed under no commit but the one that was measured."""

import json
from types import SimpleNamespace

import pytest

from perfpar.asv.working_tree import files_unlike
from perfpar.history import load
from perfpar.project.scaffold import asv_config
from tests.scratch import commit, git, perfpar, run_module


@pytest.fixture
def repo(tmp_path):
    files = {"benchmarks/__init__.py": "", "benchmarks/own.py": "def track_one(): return 1"}
    files |= {"asv.conf.json": json.dumps(asv_config("scratch")), "kernel.py": "old"}
    commit(tmp_path, "Old", files | {".gitignore": "local*\n*_version.py\n"})
    commit(tmp_path, "New", {"kernel.py": "new"})
    return tmp_path


@pytest.mark.slow
def test_asv_files_nothing_under_a_commit_that_it_did_not_measure(repo):
    def asv(*arguments):
        done = run_module("asv", repo, *arguments, HOME=str(repo / "results"))
        return done.returncode, " ".join((done.stdout + done.stderr).split())

    for arguments, words in [
        (("run", "--python=same", "--set-commit-hash", "HEAD~"), "differs from it in kernel.py"),
        (("run", "HEAD^!", "--set-commit-hash", "HEAD~"), "this run builds"),
        (("find", "-E", "existing", "HEAD~..HEAD", "track_one"), "cannot measure a commit"),
    ]:
        code, said = asv(*arguments)
        assert (code, words in said, "Traceback" in said) == (1, True, False), said
    assert not list(repo.glob("results/*/*-*.json"))
    assert asv("run", "--python=same", "--set-commit-hash", "HEAD")[0] == 0
    (stored,) = repo.glob("results/*/*-*.json")
    assert stored.name.startswith(git(repo, "rev-parse", "HEAD")[:8])

    (repo / "asv.conf.json").write_text(
        json.dumps(asv_config("scratch") | {"environment_type": "existing"})
    )
    assert "use the type 'shared'" in perfpar(repo, "run").stderr


@pytest.mark.slow
def test_asv_judges_the_working_tree_in_an_existing_environment(tmp_path):
    commit(tmp_path, "Start", {"README.md": ""})
    perfpar(tmp_path, "init")
    commit(tmp_path, "Add the starter case")
    for more in (["--bench", "parity"], ["--set-commit-hash", "HEAD"]):
        done = run_module("asv", tmp_path, "run", "--python=same", *more, HOME=str(tmp_path))
        assert (done.returncode, "n/a" in done.stdout) == (0, False), done.stdout + done.stderr
    assert set(load(tmp_path)["status"]) == {"PASS"}


def test_edits_and_new_source_count_but_not_what_always_comes_from_the_tree(repo, monkeypatch):
    monkeypatch.chdir(repo)
    git(repo, "update-index", "--assume-unchanged", "kernel.py")
    counted = ["kernel.py", "local.py", "new/fast.so", "staged.json"]
    others = ["benchmarks/own.py", "benchmarks/new.py", "results/a.py", ".asv/env/a.py"]
    others += ["asv.conf.json", "notes.txt", "_version.py", "venv/pyvenv.cfg", "venv/lib/a.py"]
    for name in (*counted, *others, "local_build/a.py"):
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text("odd")
    git(repo, "add", "staged.json")
    assert files_unlike("HEAD", SimpleNamespace(**asv_config("scratch"))) == counted
