from perfpar.demo import HISTORY
from tests.scratch import perfpar


def test_only_the_estimating_commit_fails(demo_project):
    from perfpar.history import load

    table = load(demo_project)
    assert set(table.subject) == set(HISTORY)
    failing = table[table.status == "FAIL"]
    assert set(failing.subject) == {"Estimate the sums from every eighth token"}
    assert set(failing.backend) == {"numpy"}


def test_the_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    done = perfpar(tmp_path, "demo", ".", "--no-dashboard")
    assert (done.returncode, "not empty" in done.stderr) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
