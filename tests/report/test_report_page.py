"""`perfpar report` and `perfpar changes --since --fail`, as commands."""

import json

import pytest
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.errors import UsageError
from tests.history.folders import unpack
from tests.history.made_up_results import commit, noisy, write


def perfpar(*arguments):
    app = build_app(("changes", "report"))
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("levels", "since", "code"),
    [([1, 2, 2], 5, 1), ([1, 2, 2], 12, 0), ([1, 2, 1], 5, 0), ([2, 1, 1], 5, 0)],
)
def test_only_what_went_bad_since_and_is_still_so_fails(tmp_path, levels, since, code):
    write(tmp_path, {"time_x": noisy([level for level in levels for _ in range(8)])})
    done = perfpar("changes", tmp_path, "--since", commit(since)[:8], "--fail", "--json")
    assert (done.exit_code, json.loads(done.stdout)["alerts"]) == (code, code)


def test_newest_results_that_cannot_be_read_are_no_all_clear(tmp_path):
    write(tmp_path, {"time_x": noisy([1] * 9)})
    (tmp_path / f"box/{commit(9)[:8]}-py.json").write_text("{")
    with pytest.raises(UsageError, match="cannot be read"):
        perfpar("changes", tmp_path, "--since", commit(5), "--fail")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["--output", "page.txt"], "ends in .html"), (["--since", "nowhere"], "nowhere")],
)
def test_bad_usage_writes_no_report(tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "results", {"time_x": [1.0]})
    with pytest.raises(UsageError, match=words):
        perfpar("report", "results", *arguments)
    assert [path.name for path in tmp_path.iterdir()] == ["results"]


@pytest.mark.slow
def test_djangos_report_is_small_and_starts_with_its_regression(outside_data, tmp_path_factory):
    page = tmp_path_factory.mktemp("report") / "django.html"
    perfpar("report", unpack(outside_data, tmp_path_factory, "django"), "--output", page)
    assert page.stat().st_size < 10**7
    assert "FormValidate" in page.read_text().partition("<tr>")[2].partition("</tr>")[0]


@pytest.mark.slow
def test_each_timed_shape_of_the_demo_says_where_its_code_is_wrong(demo_project, tmp_path):
    perfpar("report", demo_project, "--output", tmp_path / "demo.html")
    page = (tmp_path / "demo.html").read_text(encoding="utf-8")
    assert page.count(", but norm.rms_norm/numpy/bfloat16/cpu fails") == 3
