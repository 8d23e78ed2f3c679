"""Where a page's links and commands lead, in projects with made-up results."""

import math
import re
import shlex
import shutil
from dataclasses import replace

import pytest

from perfpar.compare.comparison import Side
from perfpar.compare.paired.store import load_comparisons
from perfpar.compare.rows import Parity, Row, Speed
from perfpar.core.record import Record
from perfpar.core.verdict import Mismatch, Status, Verdict
from perfpar.history.loading import fingerprint, open_history
from perfpar.history.projects import selecting
from perfpar.report.html.history_page import report_page
from perfpar.report.views import evidence
from perfpar.report.views.scope import select
from tests.dashboard import histories as made
from tests.history.folders import commit_hash, write_judged
from tests.history.made_up_project import A, B, MadeUpProject, passing
from tests.history.made_up_results import noisy

TIME = f"{A}.track_time"


@pytest.fixture
def project(tmp_path):
    return MadeUpProject(tmp_path / "my project")


def timed(project, times, **options):
    return [project.commit("PASS", seconds=seconds, **options) for seconds in times]


def paired(speed, ratio, benchmark=TIME, **changed):
    row = Row(benchmark, speed, ratio, ratio * 0.99, ratio * 1.01, 0.99, Parity.PASS, 1.0, ratio)
    row = replace(row, base_status="PASS", head_status="PASS", machine="box", env="py3", pairs=6)
    return replace(row, **changed)


def follow(visit, folder, text):
    """The first link of the last page that has this text."""
    page, filters = next(link[1:] for link in visit.links if link[0] == text)
    return visit(folder, page, **filters)


def commands(project, commit):
    scope = select(open_history(project.folder), "box", "py3")
    (_, row), *_ = scope.at(commit)[scope.at(commit)["benchmark"] == TIME].iterrows()
    return {title: shlex.split(line) for title, line in evidence.commands(scope, row).items()}


def test_a_short_history_blames_the_right_commits_and_bisects_at_any_slower_point(project, visit):
    commits = timed(project, [5.6, 5.55, 2.3, 2.39, 7.36, 7.5])
    commits += [project.commit("FAIL", seconds=2.0), *timed(project, [7.4, 7.45])]
    shown = visit(project.folder, "changes")
    for said, number in [("2.38× faster", 2), ("3.17× slower", 4)]:
        assert re.search(f"{said}[^×]*{commits[number - 1][:8]}..{commits[number][:8]}", shown)
    assert len(re.findall("× (slower|faster)", shown)) == 2
    for number, fault in [(3, "speed"), (4, "speed"), (6, "parity")]:
        words = commands(project, commits[number])["Bisect"]
        assert words[2:6] == [commits[number - 1][:10], commits[number][:10], "--only", fault]
        assert words[-2:] == ["--config", str(project.folder)]
    assert list(commands(project, commits[2])) == ["Reproduce"]


def test_a_failure_is_bisected_from_its_onset_and_only_in_a_project(project, tmp_path):
    good, bad, later = (project.commit(status) for status in ("PASS", "FAIL", "FAIL"))
    assert commands(project, project.commit("SKIP", seconds=math.nan)) == {}
    assert commands(project, later)["Bisect"][2:4] == [good[:10], bad[:10]]
    scope = select(open_history(shutil.copytree(project.results, tmp_path / "copy")), "box", "py3")
    assert evidence.commands(scope, scope.rows.iloc[0]) == {}


def test_a_command_needs_no_path_in_its_own_project_and_names_a_perfpar_off_the_path(
    project, monkeypatch
):
    commit = project.commit("PASS")
    monkeypatch.chdir(project.results)
    monkeypatch.setenv("PERFPAR_PROGRAM", "/opt/my venv/perfpar")
    words = commands(project, commit)["Reproduce"]
    assert words[0] == "/opt/my venv/perfpar" and "--config" not in words


def test_a_command_selects_one_benchmark_whatever_its_name():
    name = "a+b.time_'$(x)"
    _, pattern = selecting(f"{name}(1)")
    assert re.search(pattern, f"{name}(1)")
    assert not re.search(pattern, f"{name}(2)")


def test_a_slowdown_too_new_for_a_step_has_its_ratio_and_its_commands(project, visit):
    *_, base, head = timed(project, [*noisy([1] * 8, noise=0.0001), 3.0])
    confirm = f"perfpar compare {base[:10]} {head[:10]} --run --bench"
    assert confirm in visit(project.folder, "changes")
    shown = follow(visit, project.folder, A)
    assert "3.00× slower" in shown and confirm in shown
    assert f"perfpar bisect {base[:10]} {head[:10]}" in shown
    for page, filters in [("changes", {}), ("compare", {"across": "paired"})]:
        assert "BASE" not in visit(project.folder, page, **filters)


@pytest.mark.parametrize("leave", [("checkout", "main"), ("checkout", "-B", "main", "HEAD~1")])
def test_the_newest_commit_is_the_followed_branchs(project, visit, leave):
    project.follow("main")
    project.commit("PASS")
    broken = project.commit("FAIL")
    project.git("checkout", "-b", "side")
    aside = project.commit("PASS")
    project.git(*leave)
    shown = visit(project.folder, "overview")
    assert "Failed: 1 newly failing" in shown
    assert f"{aside[:8]} Change 3not on main" in shown
    assert "This commit is not on main" in visit(project.folder, "overview", commit=aside)
    for page in ("compare", "parity"):
        assert f"{broken[:8]} Change 2" in visit(project.folder, page)


@pytest.mark.parametrize("trunk", ["main", "master", "develop"])
def test_a_side_branch_that_is_checked_out_hides_no_broken_trunk(project, visit, trunk):
    project.git("branch", "--move", trunk)
    if trunk == "develop":
        project.git("update-ref", "refs/remotes/origin/develop", "HEAD")
        project.git("symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/develop")
    project.commit("PASS")
    broken = project.commit("FAIL")
    project.git("checkout", "-b", "side", "HEAD~1")
    project.commit("PASS")
    named = f"Failing elsewhere:1 on box · py3 at {broken[:8]}, the end of {trunk}"
    assert named in visit(project.folder, "overview")


def test_a_reset_is_noticed_with_no_new_result(project):
    timed(project, [1, 1])
    before = fingerprint(project.folder)
    project.git("reset", "--hard", "HEAD~1")
    assert fingerprint(project.folder) != before


def test_two_projects_are_both_followed_and_one_that_loses_its_results_is_named(
    project, tmp_path, visit
):
    other = MadeUpProject(tmp_path / "other")
    project.commit("PASS")
    other.commit(b="PASS")
    broken = other.commit(b="FAIL")
    served = [project.folder, other.folder]
    assert "1 broke" in visit(served, "changes")
    assert (
        f"Failing elsewhere:1 on box · py3 at {broken[:8]}, the end of HEAD of {other.folder}"
        in visit(served, "overview")
    )
    assert f"--config {other.folder}" in visit(served, "parity")
    shutil.rmtree(other.results)
    for folders in (served, tmp_path):
        assert f"{other.results} holds no results" in visit(folders, "overview")


def test_a_slowdown_or_a_loss_of_accuracy_on_another_machine_is_named(project, visit):
    for number, seconds in enumerate(noisy([1] * 8 + [3])):
        commit = project.commit("PASS")
        project.measure(
            commit, passing(0.02 if number < 8 else 0.6), seconds=seconds, machine="gpu"
        )
    shown = visit(project.folder, "overview", machine="box")
    for words in ("Slower", "Less accurate"):
        assert f"{words} elsewhere at this commit:1 on gpu · py3" in shown
    assert "Failed: 1 slower, 1 less accurate" in follow(visit, project.folder, "1 on gpu · py3")


def test_a_search_finds_what_the_rows_show(tmp_path, visit):
    folder, wrong = made.write_history(tmp_path), commit_hash(made.WRONG_FROM)
    assert "1 faster but wrong" in visit(folder, "overview").partition("Recent commits")[2]
    for search, filters, found in [
        ("faster but wrong", {"commit": wrong}, made.PLAIN),
        ("faster but wrong", {}, wrong[:8]),
        ("no cuda device", {}, made.SKIPPED),
    ]:
        assert (
            found in visit(folder, "overview", q=search, **filters).partition("All benchmarks")[2]
        )
    before, at = (commit_hash(made.SLOWER_FROM + n) for n in (-1, 0))
    for search in (before[:8], before, f"{before[:8]}..{at[:8]}", "20.0 ms"):
        assert "1.50× slower" in visit(folder, "changes", q=search)


def test_the_tiles_are_those_that_are_not_zero_and_wrong_code_has_no_pass(tmp_path, visit):
    visit(made.write_gpu_lab(tmp_path), "overview", machine="h100")
    tiles = [text for text, _, filters in visit.links if "q" in filters]
    assert tiles[:2] == ["2still failing", "4PASS"]
    assert not any(text.startswith("0") for text in tiles)


def test_precisions_open_on_a_pair_that_shares_a_case(tmp_path, visit):
    names = [f"norm.case{n}/numpy/bfloat16/cpu" for n in range(4)] + [A, A.replace("32", "16")]
    write_judged(tmp_path, 0, dict.fromkeys(names, (1.0, "PASS")))
    assert "Ratios are float16 ÷ float32" in visit(tmp_path, "compare", across="dtype")


def test_a_failure_that_only_one_back_end_has_is_named_by_its_side(project, visit):
    peer = A.replace("numpy", "torch")
    write_judged(project.results, 0, {A: (1.0, "PASS"), peer: (1.0, "PASS"), B: (1.0, "FAIL")})
    shown = visit(project.folder, "compare", across="backend")
    assert "1 failing on numpy" in shown and "no longer run" not in shown


def test_a_paired_run_of_two_back_ends_shows_where_it_was_asked_for_and_counts_once(project, visit):
    peer, commit = A.replace("numpy", "torch"), project.commit()
    others = {name.replace(".a", ".b"): (1.0, "PASS") for name in (A, peer)}
    write_judged(
        project.results, 0, dict.fromkeys([A, peer], (1.0, "PASS")) | others, commit_hash=commit
    )
    asked = f"perfpar compare {commit[:10]} --run --backend numpy --backend torch"
    assert asked in visit(project.folder, "compare", across="backend")
    rate = paired(Speed.SLOWER, 0.8, f"{peer}.track_rate", kind="rate", unit="B/s", parity=None)
    sides = (Side(commit, backend=backend) for backend in ("numpy", "torch"))
    project.run_in_pairs(*sides, paired(Speed.SLOWER, 1.25, f"{peer}.track_time"), rate)
    for across in ("backend", "paired"):
        shown = visit(project.folder, "compare", across=across)
        assert "Failed: 1 slower" in shown and "worse" not in shown
        assert shown.count("6 pairs") == shown.count("1.25× slower6 pairs") == 1


def test_the_evidence_of_a_working_tree_is_its_own(project, visit):
    commit = project.commit("PASS")
    failure = Verdict(
        Status.FAIL, "off\nRepeat it with --shape n=3", 9.0, Mismatch((7,), "1.5", "1.9")
    )
    row = Row(TIME, parity=Parity.NEWLY_FAILING, base_status="PASS", head_status="FAIL", pairs=1)
    row = replace(row, machine="box", env="py3", message=failure.message, failure=failure)
    project.run_in_pairs(commit, Side(commit, uncommitted=True), row)
    for link in ("Evidence", A):
        visit(project.folder, "compare", across="paired")
        shown = follow(visit, project.folder, link)
        assert "First mismatchIndexExpectedGot[7]1.51.9" in shown
        assert "PASS" not in shown and "--shape" not in shown


def test_the_evidence_of_a_failure_that_was_not_run_again_is_where_it_failed(project, visit):
    project.commit("FAIL", "PASS")
    project.commit(b="PASS")
    visit(project.folder, "overview")
    assert "This is the first failure" in follow(visit, project.folder, "Evidence")


def test_paired_runs_find_confirm_and_refute_changes(project, visit):
    commits = timed(project, noisy([1] * 5 + [1.3] * 5 + [1.6] * 5, noise=0.001))
    for number, speed, ratio in [
        (2, Speed.SLOWER, 1.04),
        (5, Speed.SAME, 1.0),
        (10, Speed.SLOWER, 1.2),
    ]:
        project.run_in_pairs(commits[number - 1], commits[number], paired(speed, ratio))
    still, _, past = visit(project.folder, "changes").partition("Undone since")
    assert "2 slower" in still and "1.04× slower" in still and "found by a paired run" in still
    assert "measured in pairs: 1.20× slower" in still and "confirm it" not in still
    assert re.search("1.30× slower.*measured in pairs: same", past)
    for number, words in [(2, "1.04× slower"), (5, "measured in pairs: same")]:
        assert words in visit(project.folder, "trends", benchmark=TIME, commit=commits[number])


def test_what_a_paired_run_found_is_undone_by_a_later_result(project, visit):
    base, head = project.commit("PASS"), project.commit()
    broke = paired(None, 1.0, parity=Parity.NEWLY_FAILING, head_status="FAIL", message="off by one")
    project.run_in_pairs(base, head, broke)
    assert "1 broke" in visit(project.folder, "changes")
    assert "off by one" in follow(visit, project.folder, A)
    shown = visit(project.folder, "overview")
    assert f"moved on to {head[:8]}, which has no stored results. perfpar run {head[:10]}" in shown
    assert f"{head[:8]}, was measured in pairs against {base[:8]}: Failed: 1 newly failing" in shown
    project.commit("PASS")
    assert "No lasting change" in visit(project.folder, "changes")


@pytest.mark.parametrize(
    ("later", "said"), [(1, "No lasting change"), (3, "1 slower, 1 less accurate")]
)
def test_a_slowdown_that_only_a_paired_run_saw_ends_with_its_revert(project, visit, later, said):
    base, head = project.commit(passing(0.02)), project.commit()
    loss = {"accuracy": "less accurate", "accuracy_ratio": 9.0}
    project.run_in_pairs(base, head, paired(Speed.SLOWER, 3.0, **loss))
    project.commit(passing(0.02 * later**2), seconds=later)
    assert said in visit(project.folder, "changes").partition("Breaks")[0]


def test_the_report_lists_a_paired_run_of_older_commits(project):
    base, head, _ = timed(project, [1, 1, 1])
    project.run_in_pairs(base, head, paired(Speed.SLOWER, 1.04))
    runs, _ = load_comparisons([project.results])
    page = report_page(open_history(project.folder), runs, None, 0.02, lambda *_: None)
    assert re.search(f"Earlier paired runs.*{head[:8]}.*Failed: 1 slower", page)
    assert "1.04× slower" in page


def test_a_paired_runs_advice_is_a_whole_command_on_a_page(project, visit):
    base, head = timed(project, [1, 1])
    note = "To settle the 1 unsure, give `--max-pairs 360`."
    project.run_in_pairs(base, head, paired(Speed.UNSURE, 1.02), notes=[note])
    whole = f"perfpar compare {base[:10]} {head[:10]} --run .* --max-pairs 360"
    assert re.search(whole, visit(project.folder, "compare", across="paired"))


KERNEL_FAILURE = {
    "smallest_failure": {"shape": {"n": 3}, "probe": "with a row of zeros", "error_ratio": 2.0},
    "worst_failure": {"shape": {"n": 99}, "probe": "", "error_ratio": None},
    "by_output": {"": 0.25, "the gradient of `x`": 2.0},
}


@pytest.mark.parametrize(
    ("verdict", "expected"),
    [
        (
            Verdict(Status.FAIL, "off\nRepeat it with --shape n=3", evidence=KERNEL_FAILURE),
            [
                "The smallestn=3with a row of zeros2× the tolerance",
                "The worstn=99with the case's own inputsplainly wrong",
                "the output0.25× the tolerancethe gradient of x2× the tolerance",
            ],
        ),
        (
            Verdict(Status.FAIL, evidence={"suspect": "rope_theta is 10, not 20"}),
            ["The suspect: rope_theta is 10, not 20"],
        ),
        (
            Verdict(
                Status.PASS,
                metrics={"kl": 1e-9, "top1": 1.0, "quantisation_kl": 0.14},
                evidence={"suspects_seen": ["a", "b"], "suspects_unseen": ["eps is 1e-06"]},
            ),
            [
                "could not have seen",
                "rules out 2",
                "eps is 1e-06",
                "weights1e-090.0%",
                "original0.14",
            ],
        ),
    ],
)
def test_the_evidence_of_kernels_and_models_is_shown(project, visit, verdict, expected):
    project.commit(Record(verdict))
    shown = visit(project.folder, "parity")
    assert [words for words in expected if words not in shown] == []
    assert "--shape" not in shown + visit(project.folder, "overview") + visit(
        project.folder, "changes"
    )
