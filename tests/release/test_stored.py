"""Results, companions and a paired run that the release stored open with every value."""

import json
import shutil

import pandas as pd
import pytest

import perfpar.history
from perfpar.asv.companion import Companion  # private: only the dashboard shows stored evidence
from perfpar.compare.paired.store import load_comparisons  # private, for the same reason
from tests.release.using import FROZEN, STORED, STORED_0D4047B, frozen

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # as for a file that cannot be read


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy, away from any git repo."""
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED, tmp_path / "results")


def cut_to(released, today):
    """`today` without the keys that later versions have added."""
    if isinstance(released, dict) and isinstance(today, dict):
        return {key: cut_to(released[key], today[key]) for key in released if key in today}
    if isinstance(released, list) and isinstance(today, list | tuple):
        return [*map(cut_to, released, today), *today[len(released) :]]
    return today


def assert_is_the_releases_table(table, folder, name="table"):
    released = pd.read_csv(FROZEN / f"{name}.csv", dtype=str, keep_default_na=False)
    table["file"] = table.file.astype(str).str.removeprefix(f"{folder}/")
    table.to_csv("today.csv", index=False)
    today = pd.read_csv("today.csv", dtype=str, keep_default_na=False)
    pd.testing.assert_frame_equal(today[released.columns], released)


def test_the_table_is_as_the_release_read_it(stored):
    for _ in "from the files", "from the cache":
        assert_is_the_releases_table(perfpar.history.load(stored), stored)


def test_export_writes_that_table(stored, command):
    assert command("export", stored, "--output", "table.parquet")[0] == 0
    assert_is_the_releases_table(pd.read_parquet("table.parquet"), stored)


def test_compare_finds_what_the_release_found(stored, command):
    released = frozen("compare")
    commits = released["base"]["commit"], released["head"]["commit"]
    code, printed = command("compare", *commits, "--results", stored, "--no-paired", "--json")
    assert code == 1
    assert cut_to(released, json.loads(printed)) == released


def test_every_record_opens_with_its_evidence():
    evidence, statuses = set(), set()
    for path in STORED.glob("*/*.perfpar"):
        released, companion = json.loads(path.read_bytes()), Companion.read(path)
        records = {name: record.to_json() for name, record in companion.records.items()}
        assert cut_to(released["records"], records) == released["records"]
        for field in "subject", "units", "failures":
            assert getattr(companion, field) == released[field]
        for record in records.values():
            evidence.update(record["verdict"]["evidence"])
            statuses.add(record["verdict"]["status"])
    assert evidence >= {"by_position", "by_layer", "first_layer", "first_bad_layer", "tokens"}
    assert statuses == {"PASS", "FAIL", "ERROR", "SKIP"}


def test_the_second_releases_results_open_and_learn_what_covers_their_times(stored, command):
    folder = shutil.copytree(STORED_0D4047B, stored.with_name("second"))
    table = perfpar.history.load(folder)
    assert_is_the_releases_table(table, folder, "table_0d4047b")
    for path in folder.glob("*/*.perfpar"):
        released = json.loads(path.read_bytes())
        assert released.pop("version") == 2
        Companion.read(path).write(path)
        assert cut_to(released, json.loads(path.read_bytes())) == released
    for source in ("--paired", "--no-paired"):
        arguments = *table.commit.unique(), "--results", folder, "--bench", "size256", source
        code, printed = command("compare", *arguments, "--json")
        (timed,) = (row for row in json.loads(printed)["rows"] if row["kind"] == "time")
        assert (code, timed["speed"], timed["wrong_in"]) == (1, None, "own.double/mine/float32/cpu")


@pytest.mark.parametrize("folder", [STORED, STORED_0D4047B])
def test_the_paired_run_opens(folder):
    (path,) = folder.glob("comparisons/*.comparison")
    released = json.loads(path.read_bytes())
    assert released.pop("version") == 1
    (comparison,), warnings = load_comparisons([folder])
    assert warnings == []
    assert cut_to(released, comparison.to_json()) == released
