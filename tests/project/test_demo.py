import pytest

from perfpar.errors import UsageError
from perfpar.history import load
from perfpar.history.changes import find_changes
from perfpar.history.loading import open_history
from perfpar.project.demo import HISTORY, make_repo
from tests.scratch import perfpar


@pytest.mark.slow
def test_only_the_estimate_the_norms_tail_and_the_rope_fail(demo_project):
    table = load(demo_project)
    assert set(table.subject) == set(HISTORY)
    failing = table[table.status == "FAIL"]
    estimate, _, exp2, _, tail, rope = list(HISTORY)[-6:]
    assert set(zip(failing.subject, failing.suite, strict=True)) == {
        (estimate, "softmax"),
        (tail, "norm"),
        (rope, "norm"),
        (rope, "decoder"),
    }
    # The timed shapes are whole blocks, and pass.
    assert set(failing.variant[failing.suite == "norm"]) == {"norm.rms_norm/numpy/bfloat16/cpu"}
    assert set(failing.backend) == {"numpy"}
    assert (
        "as if `rope_theta` were 10,000, not 50,000"
        in failing.message[failing.suite == "decoder"].iloc[0]
    )
    changes = find_changes(open_history(demo_project))
    traded = changes[(changes.subject == exp2) & (changes.kind == "less accurate")]
    assert len(traded) == 2 and traded.ratio.min() > 10


@pytest.mark.slow
def test_the_demo_measures_nothing_twice(demo_project, demo_copy, tmp_path):
    assert perfpar(tmp_path, "demo", demo_copy, "--no-dashboard").returncode == 0
    before, after = (load(x).query("kind == 'time'").value for x in (demo_project, demo_copy))
    assert before.count() > len(HISTORY) and list(after.dropna()) == list(before.dropna())


def test_the_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        make_repo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
