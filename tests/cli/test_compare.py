import json

import pytest
from typer.testing import CliRunner

from perfpar.cli.app import build_app
from perfpar.errors import UsageError
from tests.history.made_up_results import commit, noisy, variant, write

NAME = "time_[bold]x\x1b[2J"
BASE, HEAD = commit(9)[:8], commit(10)[:8]


@pytest.fixture
def perfpar(tmp_path, monkeypatch):
    slowing = noisy([1e-3] * 10 + [2e-3] * 10)
    breaking = variant(noisy([1] * 20), [0] * 10 + [1] * 10)
    write(tmp_path, {NAME: slowing} | breaking | variant(noisy([2] * 20), [0] * 20, "torch"))
    monkeypatch.chdir(tmp_path)
    app = build_app(("compare", "changes"))
    return lambda *arguments: CliRunner().invoke(app, arguments, catch_exceptions=False)


def test_the_terminal_shows_parity_first_and_names_as_text(perfpar):
    done = perfpar("compare", BASE, HEAD)
    assert done.exit_code == 1
    assert done.stdout.index("newly failing") < done.stdout.index("× slower")
    assert "time_[bold]x\\x1b[2J" in done.stdout


def test_json_has_the_documented_fields(perfpar):
    done = perfpar("compare", BASE, HEAD, "--bench", "torch", "--json")
    (row,) = json.loads(done.stdout)["rows"]
    assert (done.exit_code, row["speed"], row["parity"]) == (0, "same", "pass")
    assert row["low"] < row["ratio"] < row["high"]


def test_two_implementations_need_one_commit(perfpar):
    done = perfpar("compare", BASE, "--backend", "torch", "--backend", "numpy", "--json")
    assert [row["speed"] for row in json.loads(done.stdout)["rows"]] == ["faster"]


def test_changes_only_reports(perfpar):
    done = perfpar("changes", "--json")
    found = {(change["kind"], change["commit"]) for change in json.loads(done.stdout)["changes"]}
    assert (done.exit_code, found) == (0, {("slower", commit(10)), ("broke", commit(10))})
    assert f"{BASE}..{HEAD}" in perfpar("changes").stdout
    found = perfpar("changes", "--bench", "torch").stdout
    assert found == "No lasting change found among the selected benchmarks\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([BASE], "give a second commit"),
        ([BASE, "main"], "neither the hash of a stored commit"),
        ([BASE, HEAD, "--bench", "("], "not a regular expression"),
        ([BASE, HEAD, "--bench", "absent"], "no stored benchmark matches"),
        ([BASE, HEAD, "--threshold", "0.05"], "write 5% or 0.05%"),
        ([BASE, HEAD, "--threshold", "nan"], "takes a percentage"),
        ([BASE, HEAD, "--output", "report.txt"], "ends in .md"),
        ([BASE, HEAD, "--run"], "no asv.conf.json"),
    ],
)
def test_bad_usage_names_its_cause(perfpar, arguments, message):
    with pytest.raises(UsageError, match=message):
        perfpar("compare", *arguments)
