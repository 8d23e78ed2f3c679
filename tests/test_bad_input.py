"""Files and text that must get a clear message, and no traceback."""

import errno
import json
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfpar.asv.project import Project
from perfpar.compare.paired.store import load_comparisons
from perfpar.errors import UsageError
from perfpar.history.environments import environment_changes
from perfpar.history.export import export
from perfpar.history.loading import open_history
from perfpar.system.command_line import join_command, split_command
from perfpar.system.files import write_atomically
from tests.scratch import ROOT

DEEP = "[" * 200_000


@pytest.fixture
def results(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path / "cache"))
    return shutil.copytree(ROOT / "tests/release/stored", tmp_path / "results")


@pytest.mark.parametrize("file", ["*/*.perfpar", "benchmarks.json", "*/*.comparison"])
def test_a_stored_file_nested_without_end_is_one_warning(results, file):
    (path := min(results.glob(file))).write_text(DEEP)
    history = open_history(results)
    (warning,) = [*history.warnings, *load_comparisons([results])[1]]
    assert path.name in warning
    assert not history.table.empty


@pytest.mark.parametrize("read", [Project.load, open_history])
@pytest.mark.parametrize(
    ("value", "words"),
    [("[" * 5000 + "]" * 5000, "nested too deeply"), (f'"{"a" * 2**21}"', "limit of 100,000")],
    ids=["deep", "large"],
)
def test_a_configuration_past_the_limits_is_refused(tmp_path, read, value, words):
    (tmp_path / "asv.conf.json").write_text(f'{{"version": 1, "repo": ".", "x": {value}}}')
    with pytest.raises(UsageError, match=f"asv.conf.json.*{words}"):
        read(tmp_path)


def test_a_csv_holds_no_terminal_escape(results, tmp_path):
    for path in results.glob("*/*.perfpar"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"subject": "\x1b[2Jgone"}))
    export(open_history(results).table, tmp_path / "table.csv")
    written = (tmp_path / "table.csv").read_text()
    assert ("\x1b" in written, r"\x1b[2Jgone" in written) == (False, True)


def test_a_write_that_fails_names_its_file(tmp_path, monkeypatch):
    def fill_disk(path, content):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.raises(OSError, match=r"No space left.*[/\\]result\.json'"):
        write_atomically(tmp_path / "result.json", b"{}")


def test_an_environment_that_is_unknown_has_not_changed():
    judged = {"python": "3.11.7", "numpy": "2.4", "hardware": "a chip", "os": "one"}
    raised = {"python": "3.11", "os": "another"}
    changes = environment_changes([(json.dumps(judged), json.dumps(raised))])
    assert changes == [("os", "one", "another")]


def test_a_windows_path_keeps_its_backslashes(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    words = [r"C:\Users\O'Neil\kernel.exe", r"\\host\my models\a.gguf", "#1"]
    assert split_command(f'{words[0]} "{words[1]}" #1') == words
    assert split_command(join_command(words)) == words


@given(st.lists(st.text("a \\'\"#$"), min_size=1))
def test_elsewhere_a_command_is_split_as_by_a_shell(words):
    assert split_command(shlex.join(words)) == words
