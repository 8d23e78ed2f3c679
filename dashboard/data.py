"""The history being served, and a memory of what was worked out from it."""

import sys
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import pandas as pd
import streamlit as st

from perfpar.asv.locking import is_being_written
from perfpar.compare.comparison import Comparison
from perfpar.compare.paired.changes import with_paired_runs
from perfpar.compare.paired.store import load_comparisons
from perfpar.errors import UsageError
from perfpar.history import alerts
from perfpar.history.changes import Change, as_records, find_changes
from perfpar.history.loading import History, fingerprint, open_history
from perfpar.history.sources import find_sources, openable

Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 3


class Folders(NamedTuple):
    """How the served paths stand just now."""

    paths: tuple[str, ...]  # those that can be opened
    problems: list[str]  # of the others
    version: int | None = None
    is_running: bool = False


@st.cache_resource(ttl=_SECONDS_BETWEEN_LOOKS, show_spinner=False)
def _look(served: tuple[str, ...]) -> Folders:
    paths, problems = openable(served or ["."])
    folders = Folders(tuple(paths), problems)
    if paths:
        with suppress(UsageError):  # opening the history says why
            running = any(is_being_written(source.results) for source in find_sources(paths))
            return folders._replace(version=fingerprint(*paths), is_running=running)
    return folders


def look() -> Folders:
    """Call it once a run: the page then sees one history, even while results arrive."""
    st.session_state["folders"] = folders = _look(tuple(sys.argv[1:]))
    return folders


@st.cache_resource(max_entries=1, show_spinner="Reading results")
def _open(paths: tuple[str, ...], version: int | None) -> History:
    _remember.clear()
    return open_history(*paths, for_any_folder=True)


def load(folders: Folders) -> History:
    st.session_state["history"] = loaded = _open(folders.paths, folders.version)
    return loaded


def history() -> History:
    loaded: History = st.session_state["history"]
    return loaded


def paired_runs() -> tuple[list[Comparison], list[str]]:
    """Newest first, and a warning for each that cannot be read."""
    return remembered(lambda: load_comparisons(history().results_folders), "paired")


def lasting_changes() -> list[Change]:
    with st.spinner("Finding the changes"):
        return remembered(lambda: _records(alerts.lasting_changes(history())), "lasting changes")


def all_changes() -> list[Change]:
    with st.spinner("Finding the past changes"):
        return remembered(lambda: _records(find_changes(history())), "all changes")


def _records(changes: pd.DataFrame) -> list[Change]:
    return as_records(with_paired_runs(history(), changes, paired_runs()[0]))


@st.fragment(run_every=_SECONDS_BETWEEN_LOOKS)
def watch() -> None:
    if _look(tuple(sys.argv[1:])) != st.session_state["folders"]:
        st.rerun()


@st.cache_resource(max_entries=24, show_spinner=False)
def _remember(key: str, _work: Callable[[], Any]) -> Any:
    return _work()


def remembered(work: Callable[[], Result], *key: Hashable) -> Result:
    """`key` names the work, and everything but the history that it depends on."""
    result: Result = _remember(repr((st.session_state["folders"].version, key)), work)
    return result
