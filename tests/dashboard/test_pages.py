"""Every page on every kind of history, in Streamlit's own harness."""

import math
import re
import socket
from dataclasses import replace

import pytest
from streamlit import net_util
from streamlit.web.server.server_util import is_url_from_allowed_origins

from perfpar.asv.locking import results_lock
from perfpar.cli.dashboard import keep_streamlit_offline
from perfpar.compare.comparison import Side
from perfpar.compare.known import compare
from perfpar.compare.paired.store import save_comparison
from perfpar.core.record import Record
from perfpar.core.verdict import Status, Verdict
from perfpar.history.loading import open_history
from tests.dashboard import histories as made
from tests.history.folders import commit_hash, unpack, write_judged, write_result
from tests.history.made_up_project import MadeUpProject

PAGES = ("overview", "changes", "trends", "compare", "parity", "accuracy")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return made.write_history(tmp_path_factory.mktemp("results"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["django", "metpy", "openblas"])
def test_real_histories_open_on_every_page(visit, outside_data, tmp_path_factory, name):
    folder = unpack(outside_data, tmp_path_factory, name)
    for page in set(PAGES) - {"changes"}:
        assert "not checked" in visit(folder, page)
    assert "Still broken or slower" in visit(folder, "changes")


@pytest.mark.slow
def test_odd_values_open_on_every_page(visit, tmp_path):
    odd = {"zero": 0, "negative": -1.5, "infinite": math.inf, "failed": None, "skipped": math.nan}
    for number in range(9):
        values = {f"track_{name}": value for name, value in odd.items()}
        write_result(tmp_path, number, {**values, "time_swings": [0, 1e-9, 1e300][number % 3]})
    (tmp_path / "box" / "cut.json").write_text("{")
    for page in PAGES:
        assert "cut.json: not loaded" in visit(tmp_path, page)
    for name in [*(f"track_{name}" for name in odd), "time_swings"]:
        assert name in visit(tmp_path, "trends", benchmark=name)


def test_an_empty_folder_says_what_to_run(visit, tmp_path):
    shown = visit(tmp_path, "overview")
    assert "perfpar init" in shown and "perfpar run" not in shown
    project = MadeUpProject(tmp_path / "project").folder
    assert f"perfpar run --last 2 --profile smoke --config {project}" in visit(project, "overview")


def test_one_commit_is_enough(visit, tmp_path):
    write_result(tmp_path, 0, {"time_x": 0.5})
    assert "500 ms" in visit(tmp_path, "overview")
    assert "not enough history" in visit(tmp_path, "trends")
    assert "Only one commit" in visit(tmp_path, "compare")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("page", "filters", "expected"),
    [
        (
            "overview",
            {},
            ["1 newly failing, 1 still failing", f"{made.SUBJECT} 23", "2PASS", "– 1 SKIP"],
        ),
        ("overview", {"q": "skipped"}, ["no CUDA device"]),
        ("changes", {}, ["2 broke, 1 slower", "Still broken or slower", "20.0 ms → 30.0 ms"]),
        ("changes", {"q": "zebra"}, ["No change matches"]),
        ("overview", {"q": "zebra"}, ["No benchmark matches"]),
        ("overview", {"commit": "feedbeef"}, ["no results for feedbeef"]),
        ("trends", {"benchmark": f"{made.PLAIN}.track_time"}, ["FAIL", "logits are off"]),
        ("trends", {}, [f"{made.SUBJECT} {made.SLOWER_FROM}", "step: 1.50× slower"]),
        ("compare", {"head": commit_hash(made.SLOWER_FROM)[:8]}, ["1 slower", "1.50× slower"]),
        ("compare", {"across": "backend", "commit": commit_hash(5)}, ["onnxruntime", "1 faster"]),
        ("compare", {"across": "backend"}, ["1 failing on torch", "logits are offEvidence"]),
        (
            "compare",
            {"across": "backend", "base": "onnxruntime"},
            ["1 failing on torch", "1PASS on onnxruntime"],
        ),
        ("compare", {"across": "backend", "commit": commit_hash(5)}, ["Both are right"]),
        ("compare", {"across": "dtype", "commit": commit_hash(5)}, ["Quantising ", "int4", "0.27"]),
        ("compare", {"across": "device"}, ["no longer run", "no CUDA device"]),
        ("compare", {"across": "machine"}, ["No commit has been measured on two machines"]),
        ("parity", {}, ["[2, 7]", "first past tolerance: layer <1>", "first past tolerance: 2"]),
        ("parity", {"variant": made.TOKENIZER}, ["✕ 31' <i>'", "the end"]),
        ("parity", {"variant": made.SKIPPED}, ["no CUDA device"]),
        ("accuracy", {"limit": "1e-3"}, ["up to 0.001: onnxruntime/float32/cpu"]),
        ("accuracy", {"case": "decoder.gone"}, ["no results for decoder.gone"]),
        ("accuracy", {"limit": "lots"}, ["is not a limit"]),
        ("accuracy", {"case": "tokenizer.encode"}, ["Nothing passes"]),
    ],
)
def test_a_url_opens_its_view(visit, results, page, filters, expected):
    shown = visit(results, page, **filters)
    for words in expected:
        assert words in shown


def test_a_failure_on_another_machine_shows_on_the_overview(visit, tmp_path):
    for machine, status in [("box", "PASS"), ("gpu", "FAIL"), ("idle", "SKIP")]:
        write_judged(tmp_path, 0, {made.PLAIN: (0.5, status)}, machine=machine)
    shown = visit(tmp_path, "overview", machine="box")
    assert "Failing elsewhere at this commit:1 on gpu · py3" in shown
    assert "idle" not in shown
    assert "elsewhere" not in visit(tmp_path, "overview", machine="gpu")


def test_extreme_times_and_errors_open_on_the_accuracy_page(visit, tmp_path):
    def judged(kl):
        return 0.5, Record(Verdict(Status.PASS, metrics={"kl": kl}))

    errors = {made.PLAIN: 0.0, made.PEER: 1e308, made.SKIPPED: 5e-324, made.QUANTISED: 1e-12}
    write_judged(tmp_path, 0, {variant: judged(kl) for variant, kl in errors.items()})
    write_judged(tmp_path, 1, {made.PLAIN: (math.inf, "PASS")})
    assert "No case was both timed and judged" in visit(tmp_path, "accuracy")
    shown = visit(tmp_path, "accuracy", commit=commit_hash(0), limit="0")
    assert "up to 0: torch/float32/cpu" in shown
    assert "not measured for 1 of them" in shown


def paired_run(folder):
    for number in range(2):
        write_result(folder, number, {"time_x": 0.5})
    stored = compare(open_history(folder), Side(commit_hash(0)), Side(commit_hash(1)))
    rows = [replace(row, pairs=6) for row in stored.rows]
    return replace(stored, rows=rows, method="paired", measured_at="2026-01-01T00:00:00")


def test_paired_runs_open_without_a_history(visit, tmp_path):
    save_comparison(tmp_path / "only", paired_run(tmp_path / "other"))
    assert "Paired runs are stored here" in visit(tmp_path / "only", "overview")
    assert "time_x" in visit(tmp_path / "only", "compare")


def test_a_narrow_paired_run_hides_no_stored_failure(visit, tmp_path):
    save_comparison(tmp_path, paired_run(tmp_path))
    write_judged(tmp_path, 1, {made.PLAIN: (0.5, "FAIL")}, name="more.json")
    for across in ("commit", "paired"):
        shown = visit(tmp_path, "compare", across=across)
        assert "✕ Failed: 1 newly failing" in shown
        assert "Measured in pairs: 1 of 2 benchmarks" in shown


def test_compare_prefers_a_paired_run(visit, tmp_path):
    save_comparison(tmp_path, paired_run(tmp_path))
    assert "Measured in pairs" in visit(tmp_path, "compare")
    assert "Measured in pairs" in visit(tmp_path, "compare", across="paired")
    assert "Measured in pairs" not in visit(tmp_path, "compare", run="stored")


def test_a_folder_that_is_gone_is_named_and_the_others_stay(visit, results, tmp_path):
    shown = visit([results, tmp_path / "gone"], "overview")
    assert "gone does not exist. Its results come back when it does" in shown
    assert "1 newly failing" in shown
    assert "gone does not exist" in visit(tmp_path / "gone", "overview")


def test_a_run_in_progress_shows(visit, tmp_path):
    for name in ("busy", "idle"):
        write_result(tmp_path / name, 0, {"time_x": 0.5})
    with results_lock(tmp_path / "idle"):
        pass
    with results_lock(tmp_path / "busy"):
        assert "a run is in progress" in visit(tmp_path / "busy", "overview")
        assert "in progress" not in visit(tmp_path / "idle", "overview")


def test_a_file_that_is_cut_off_is_named_and_shares_the_blame(visit, tmp_path):
    paths = [write_result(tmp_path, n, {"time_x": 1.0 + (n >= 10)}) for n in range(20)]
    paths[10].write_bytes(paths[10].read_bytes()[:-30])
    lost = commit_hash(10)
    shown = visit(tmp_path, "trends")
    assert "it is cut off" in shown and "perfpar run" not in shown  # there is no project
    assert f"{lost[:8]} has no point" in shown
    assert "`" not in shown
    assert re.search(f"the range also holds.*{lost[:8]}", visit(tmp_path, "changes"))


def test_one_step_has_one_ratio_on_every_page(visit, tmp_path):
    for number in range(20):
        spike = {9: 1.1, 10: 0.9}.get(number, 1 + number % 3 / 100)
        write_result(tmp_path, number, {"time_x": spike * (150 if number >= 10 else 1)})
    step = commit_hash(10)
    pages = {"overview": "commit", "changes": "commit", "trends": "commit", "compare": "head"}
    ratios = [
        set(re.findall(r"([\d.]+)× slower", visit(tmp_path, page, **{key: step})))
        for page, key in pages.items()
    ]
    assert all(ratios)
    assert len(set().union(*ratios)) == 1


def test_noise_is_not_worded_as_a_change(visit, tmp_path):
    for number in range(12):
        write_judged(tmp_path, number, {made.PLAIN: ([1.0, 1.3, 0.9, 1.4][number % 4], "PASS")})
    assert not re.search("× (slower|faster)", visit(tmp_path, "overview"))


@pytest.mark.parametrize("page", ["overview", "compare"])
def test_a_search_for_fail_finds_the_failures_alone(visit, results, page):
    table = visit(results, page, q="FAIL").rpartition("Verdict")[2]
    assert (made.PLAIN in table, made.TOKENIZER in table, made.PEER in table) == (True, True, False)


def test_a_narrower_range_claims_no_lack_of_results(visit, tmp_path):
    for number in range(60):
        write_result(tmp_path, number, {"time_x": 1.0})
    shown = visit(tmp_path, "trends", commit=commit_hash(2), last="50")
    assert "no results" not in shown
    assert f"{commit_hash(2)[:8]} lies before the last 50 commits, so the newest is shown" in shown
    assert commit_hash(59)[:8] in shown


def test_a_chosen_line_that_cannot_be_drawn_is_named(visit, results):
    filters = {"benchmark": f"{made.PLAIN}.track_time", "with": "jax/float32/cpu"}
    assert "jax/float32/cpu has no results" in visit(results, "trends", **filters)


def test_streamlits_net_util_is_still_all_that_would_contact_another_host(monkeypatch):
    for name in ("get_external_ip", "get_internal_ip"):
        monkeypatch.setattr(net_util, name, getattr(net_util, name))  # to be put back
    reached = []

    def refuse(*address, **_):
        reached.append(address)
        raise OSError

    for owner, name in [(socket, "getaddrinfo"), (socket.socket, "connect")]:
        monkeypatch.setattr(owner, name, refuse)
    keep_streamlit_offline()
    assert not is_url_from_allowed_origins("http://foreign.invalid")
    assert reached == []


@pytest.mark.slow
@pytest.mark.parametrize("page", ["overview", "compare"])
def test_a_timed_shape_says_where_its_code_is_wrong(demo_project, visit, page):
    assert visit(demo_project, page).count("wrong in rms_norm") == 3
