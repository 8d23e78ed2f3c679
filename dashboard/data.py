"""The history being served, and a memory of what was worked out from it."""

import sys
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import streamlit as st

from perfpar.errors import UsageError
from perfpar.history.comparison import Comparison
from perfpar.history.comparisons_store import load_comparisons
from perfpar.history.loading import History, fingerprint, open_history

Result = TypeVar("Result")

_SECONDS_BETWEEN_LOOKS = 3


@st.cache_resource(ttl=_SECONDS_BETWEEN_LOOKS, show_spinner=False)
def _version(paths: tuple[str, ...]) -> int | None:
    try:
        return fingerprint(*paths)
    except UsageError:  # opening the history says why
        return None


@st.cache_resource(max_entries=1, show_spinner="Reading results")
def _open(paths: tuple[str, ...], version: int | None) -> History:
    _remember.clear()
    return open_history(*paths)


def load() -> History:
    """Call it once a run: the page then sees one history, even while results arrive."""
    paths = tuple(sys.argv[1:])
    st.session_state["version"] = version = _version(paths)
    st.session_state["history"] = loaded = _open(paths, version)
    return loaded


def history() -> History:
    loaded: History = st.session_state["history"]
    return loaded


def paired_runs() -> tuple[list[Comparison], list[str]]:
    """Newest first, and a warning for each that cannot be read."""
    return remembered(lambda: load_comparisons(history().results_folders), "paired")


@st.fragment(run_every=_SECONDS_BETWEEN_LOOKS)
def watch() -> None:
    if _version(tuple(sys.argv[1:])) != st.session_state["version"]:
        st.rerun()


@st.cache_resource(max_entries=24, show_spinner=False)
def _remember(key: str, _work: Callable[[], Any]) -> Any:
    return _work()


def remembered(work: Callable[[], Result], *key: Hashable) -> Result:
    """`key` names the work, and everything but the history that it depends on."""
    result: Result = _remember(repr((st.session_state["version"], key)), work)
    return result
