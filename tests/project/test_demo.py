import pytest

from perfpar.errors import UsageError
from perfpar.project.demo import HISTORY, make_repo


@pytest.mark.slow
def test_only_the_estimate_and_the_norms_tail_fail(demo_project):
    from perfpar.history import load

    table = load(demo_project)
    assert set(table.subject) == set(HISTORY)
    failing = table[table.status == "FAIL"]
    estimate, _, tail = list(HISTORY)[-3:]
    assert set(zip(failing.subject, failing.suite, strict=True)) == {
        (estimate, "softmax"),
        (tail, "norm"),
    }
    # The timed shapes are whole blocks, and pass.
    assert set(failing.variant[failing.suite == "norm"]) == {"norm.rms_norm/numpy/bfloat16/cpu"}
    assert set(failing.backend) == {"numpy"}


def test_the_demo_leaves_a_used_folder_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        make_repo(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
