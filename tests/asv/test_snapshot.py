import subprocess

import pytest

from perfpar.asv.snapshot import snapshot_working_tree
from perfpar.errors import UsageError
from tests import scratch
from tests.compare.plain_project import PlainProject


def test_an_edit_inside_a_submodule_is_not_passed_over(tmp_path):
    scratch.commit(tmp_path / "repo/library", "Library", {"kernel": "right"})
    scratch.commit(tmp_path / "repo", "Start")
    snapshot_working_tree(tmp_path / "repo", tmp_path / "store", [])
    (tmp_path / "repo/library/kernel").write_text("wrong")
    with pytest.raises(UsageError, match="submodule library has uncommitted"):
        snapshot_working_tree(tmp_path / "repo", tmp_path / "store", [])


@pytest.mark.parametrize("shallow", [False, True])
def test_a_snapshot_holds_the_files_as_they_are_but_no_outputs(tmp_path, shallow):
    project = PlainProject.create(tmp_path / "origin")
    project.commit("first")
    project.commit("second")
    if shallow:
        project.git("clone", "--quiet", "--depth=1", project.folder.as_uri(), "../clone")
        project = PlainProject(tmp_path / "clone")
    folder = project.folder
    (folder / "staged").write_text("staged")
    project.git("add", "staged")
    (folder / "lib.py").write_text("edited")
    (folder / "new file ü").write_text("untracked")
    (folder / "asv.conf.json").unlink()
    for output in ("results", "not ignored"):
        (folder / output).mkdir()
        (folder / output / "file").touch()
    files, store = project.git_files(), folder / "not ignored/store"

    commit = snapshot_working_tree(folder, store, [folder / "not ignored"])

    assert snapshot_working_tree(folder, store, [folder / "not ignored"]) == commit
    assert project.git_files() == files
    copy = tmp_path / "copy"
    subprocess.run(["git", "clone", "--quiet", "--shared", store, copy], check=True)
    PlainProject(copy).git("checkout", "--quiet", commit)
    names = {path.name for path in copy.iterdir()}
    assert names == {".git", ".gitignore", "benchmarks", "lib.py", "new file ü", "staged"}
    assert (copy / "lib.py").read_text() == "edited"
