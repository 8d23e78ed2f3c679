"""What came before what, in real scratch repos."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.compare.comparison import Side
from perfpar.compare.known import compare
from perfpar.history.ancestry import trace
from perfpar.history.changes import as_records, find_changes
from perfpar.history.lines import ordering_notes
from perfpar.history.loading import open_history
from perfpar.report import findings as words
from perfpar.report.views.overview import overview
from perfpar.report.views.scope import select
from perfpar.report.views.trend import Line, trend
from perfpar.system.git import recent_parents
from tests.history.made_up_project import A, MadeUpProject


def headline(repo, at):
    scope = select(open_history(repo.folder), "box", "py3")
    return words.headline(overview(scope, at).comparison).text


def flips(folder, **options):
    changes = as_records(find_changes(open_history(folder, **options)))
    return [(c["kind"], c["previous_commit"], c["commit"], c["still_so"]) for c in changes]


@pytest.fixture
def repo(tmp_path):
    return MadeUpProject(tmp_path)


def test_an_amended_commit_fixes_nothing(repo):
    first = repo.commit("PASS", "PASS")
    repo.commit("FAIL", "FAIL")
    repo.git("reset", "--hard", first)
    readme = repo.commit("PASS", "PASS")
    assert select(open_history(repo.folder), "box", "py3").before(readme) == first
    assert "fixed" not in headline(repo, readme)
    assert flips(repo.folder) == []
    assert "Left out: 1 of the measured commits" in ordering_notes(open_history(repo.folder))[0]


def test_a_side_branch_does_not_fix_main(repo):
    good, bad = repo.commit("PASS"), repo.commit("FAIL")
    repo.git("switch", "--create", "side", good)
    side = [repo.commit("PASS") for _ in range(2)]
    repo.follow("main")
    assert flips(repo.folder) == [("broke", good, bad, True)]
    assert flips(repo.folder, branches=["side"]) == []
    line = Line(f"{A}.track_time", "box", "py3")
    for through, drawn in ((None, [good, bad]), (side[0], [good, *side])):
        assert list(trend(open_history(repo.folder), line, (), None, through).focus.commit) == drawn


def test_a_commit_off_the_followed_branch_has_the_noise_of_its_whole_line(repo):
    times = [1, 1.002, 1.3, 1.302, 1.298, 1.301, 1.299, 1.303, 1.3]
    made = [repo.commit("PASS", seconds=seconds) for seconds in times]
    repo.git("branch", "behind", made[0])
    for branch in ("main", "behind"):
        history = open_history(repo.folder, branches=[branch])
        (row,) = compare(history, Side(made[1]), Side(made[2])).rows
        assert row.speed == "slower", branch


@pytest.mark.parametrize(("others", "followed"), [((), "HEAD"), (("main",), "main")])
def test_a_configured_branch_that_git_lacks_is_named(repo, others, followed):
    made = repo.commit("PASS")
    repo.follow("mian", *others)
    history = open_history(repo.folder)
    (warning,) = history.warnings
    assert "'mian'" in warning
    assert warning.endswith(f"following {followed}")
    assert history.branches == {followed: made}


def test_a_measured_commit_of_a_merged_branch_takes_the_blame(repo):
    good = repo.commit("PASS")
    repo.git("switch", "--create", "side")
    bad = repo.commit("FAIL")
    repo.git("switch", "main")
    repo.git("merge", "--no-ff", "--no-edit", "side")
    repo.measure(repo.git("rev-parse", "HEAD"), "FAIL")
    assert flips(repo.folder) == [("broke", good, bad, True)]


def test_stored_parents_give_the_order_with_no_checkout(repo, tmp_path_factory):
    good, unmeasured, bad = repo.commit("PASS"), repo.commit(), repo.commit("FAIL")
    copy = shutil.copytree(repo.results, tmp_path_factory.mktemp("merge") / "history")
    (change,) = as_records(find_changes(open_history(copy)))
    assert (change["kind"], change["previous_commit"], change["commit"]) == ("broke", good, bad)
    assert change["gaps"] == [{"commit": unmeasured, "why": "not measured"}]
    assert (change["order_guessed"], ordering_notes(open_history(copy))) == (False, [])

    for companion in copy.glob("*/*.perfpar"):
        companion.unlink()
    assert "is a guess" in ordering_notes(open_history(copy))[0]
    assert as_records(find_changes(open_history(copy)))[0]["order_guessed"]


def test_a_shallow_clone_takes_the_rest_from_stored_parents(repo, tmp_path_factory):
    good, bad, _ = repo.commit("PASS"), repo.commit("FAIL"), repo.commit("FAIL")
    clone = tmp_path_factory.mktemp("shallow")
    repo.git("clone", "--depth=1", repo.folder.as_uri(), clone)
    shutil.copytree(repo.results, clone / "results")
    shutil.copy(repo.folder / "asv.conf.json", clone)
    assert flips(clone) == [("broke", good, bad, True)]
    assert list(recent_parents(clone, "HEAD", 50)[0].values()) == [[bad]]


def test_a_partial_run_hides_no_failure_and_shifts_no_blame(repo):
    repo.commit("PASS", "PASS")
    repo.commit("PASS", "FAIL")
    partial, full = repo.commit("PASS"), repo.commit("PASS", "FAIL")
    assert headline(repo, partial) == headline(repo, full) == "Failed: 1 still failing"
    view = overview(select(open_history(repo.folder), "box", "py3"), full)
    assert "new" not in {finding.word for finding in view.findings}


def test_the_range_of_a_change_names_what_has_no_result(repo):
    good = repo.commit("PASS", "PASS")
    partial, cut_off, skipped = repo.commit(b="PASS"), repo.commit("FAIL"), repo.commit("SKIP")
    bad = repo.commit("FAIL", "PASS")
    (path,) = repo.results.glob(f"box/{cut_off[:8]}*.json")
    path.write_bytes(path.read_bytes()[:20])
    (change,) = as_records(find_changes(open_history(repo.folder)))
    assert (change["previous_commit"], change["commit"]) == (good, bad)
    assert {gap["commit"]: gap["why"] for gap in change["gaps"]} == {
        partial: "not measured",
        cut_off: f"{path.name} cannot be read",
        skipped: "skipped",
    }


@given(st.data())
def test_any_graph_is_traced_as_git_would(data):
    parents, past = {}, {}
    for one in map(str, range(data.draw(st.integers(1, 12)))):
        earlier = st.lists(st.sampled_from(list(parents)), max_size=2) if parents else st.just([])
        parents[one] = data.draw(earlier)
        past[one] = {one}.union(*(past[parent] for parent in parents[one]))
    dates = data.draw(st.dictionaries(st.sampled_from(list(parents)), st.integers(0, 5)))
    ancestry = trace(dates, parents)
    assert not ancestry.guessed
    for one in dates:
        measured = past[one] & dates.keys() - {one}
        assert all(ancestry.order[other] < ancestry.order[one] for other in measured)
        assert ancestry.up_to(one) == past[one]
        if measured:
            before = ancestry.before[one]
            assert before in measured
            assert set(ancestry.between(before, one)) == past[one] - past[before] - {one}


def test_parents_that_form_a_loop_end():
    ancestry = trace({"a": 1, "b": 2}, {"a": ["b"], "b": ["a"]})
    assert max(len(ancestry.line(one)) for one in "ab") == 2
