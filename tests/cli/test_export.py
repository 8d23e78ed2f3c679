import csv

import pandas as pd
import pytest

import perfpar.history
from tests import scratch
from tests.history.folders import commit_hash, write_judged, write_result


def export(*arguments):
    return scratch.perfpar(".", "export", *arguments)


def test_csv_has_one_row_a_measurement_and_no_formula(tmp_path):
    subject = '=HYPERLINK("x"), naïve\nsecond line'
    write_judged(tmp_path, 1, {"s.c/b/float32/cpu": (0.1, "PASS")}, subject=subject)
    write_result(tmp_path, 2, {"@track": [[-2.5, None], [["-1", "-x"]]]}, machine="+box")
    (tmp_path / "box" / "cut.json").write_text("{")
    done = export(tmp_path, "--output", tmp_path / "new" / "all.csv")
    assert done.returncode == 0
    assert "cut.json" in done.stderr
    with (tmp_path / "new" / "all.csv").open(encoding="utf-8", newline="") as file:
        time, _, number, word = csv.DictReader(file)
    assert (time["commit"], time["value"], time["subject"]) == (
        commit_hash(1),
        "0.1",
        f"'{subject}",
    )
    assert (number["benchmark"], number["machine"]) == ("'@track(-1)", "'+box")
    assert (number["params"], number["value"]) == ("-1", "-2.5")
    assert (word["params"], word["value"], word["outcome"]) == ("'-x", "", "failed")


def test_parquet_holds_the_table_unchanged(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    write_judged(tmp_path, 1, {"s.c/b/float32/cpu": (0.1, "FAIL")}, subject="=1+1")
    assert export(tmp_path, "--output=~/all.parquet").returncode == 0
    written, loaded = pd.read_parquet(tmp_path / "all.parquet"), perfpar.history.load(tmp_path)
    assert written.to_csv() == loaded.to_csv()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("folder", "output", "reason"),
    [
        ("empty", "kept.csv", "no results"),
        ("missing", "kept.csv", "does not exist"),
        ("results", "all.xlsx", ".csv or .parquet"),
        ("results", "kept.csv/all.csv", "cannot be written"),
    ],
)
def test_a_job_that_cannot_be_done_exits_2_and_loses_nothing(tmp_path, folder, output, reason):
    (tmp_path / "empty").mkdir()
    write_result(tmp_path / "results", 1, {"time_x": 1.0})
    (tmp_path / "kept.csv").write_text("earlier")
    done = export(tmp_path / folder, "--output", tmp_path / output)
    assert done.returncode == 2
    assert reason in done.stderr
    assert (tmp_path / "kept.csv").read_text() == "earlier"
