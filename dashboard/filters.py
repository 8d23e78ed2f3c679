"""Widgets whose values live in the URL.

Streamlit's own binding leaves defaults out of the URL, so a shared link would drift as results
arrive. Here a change writes all that the page shows.
"""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar
from urllib.parse import urlencode

import data
import streamlit as st
from page import link, show

from perfpar.history.lines import newest_followed
from perfpar.report.html.markup import Html, notice
from perfpar.report.views.scope import Scope, environments, select

Item = TypeVar("Item")

NEWEST = "newest"  # as a commit: whichever is the newest when the page is drawn

_SHORTEST_HASH = 4
_ROWS_A_PAGE = 100
_NAMED_WHEN_ABSENT = {"machine", "commit", "base", "head", "benchmark", "variant", "case"}


def start() -> None:
    """Forget the filters of the last run."""
    st.session_state["shown"], st.session_state["absent"] = {}, set()


def remember(key: str, value: str | None) -> None:
    """Keep a choice that has no widget when another filter changes."""
    st.session_state["shown"][key] = value


def pin(changed: Mapping[str, Any], dropped: Iterable[str] = ()) -> None:
    """Write the view to the URL, with these filters changed and those back at their defaults."""
    view = {**st.session_state["shown"], **changed}
    st.query_params.from_dict({k: v for k, v in view.items() if v and k not in dropped})


def write_address() -> None:
    """Put the view in the address bar. Streamlit's way would add a step to the Back button."""
    view = {key: value for key, value in st.session_state["shown"].items() if value}
    if view and not st.session_state["absent"]:
        script = f"history.replaceState({{}}, '', {json.dumps('?' + urlencode(view, doseq=True))})"
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)


def _changed(key: str, dropped: Iterable[str]) -> None:
    pin({key: st.session_state[f"filter {key}"]}, dropped)


def _widget(key: str, value: Any, dropped: Iterable[str] = ()) -> dict[str, Any]:
    st.session_state[f"filter {key}"] = st.session_state["shown"][key] = value
    return {"key": f"filter {key}", "on_change": _changed, "args": (key, dropped)}


def resolve(key: str, options: Iterable[str], default: str) -> str:
    """The option that the URL asks for. A commit may be shortened."""
    asked, known = st.query_params.get(key), list(options)
    if asked == NEWEST:
        return default
    if asked is None or asked in known:
        return default if asked is None else asked
    longer = [option for option in known if option.startswith(asked)]
    if len(longer) == 1 and len(asked) >= _SHORTEST_HASH and longer[0].isalnum():
        return longer[0]
    if key in _NAMED_WHEN_ABSENT:
        st.session_state["absent"].add(asked)
    return default


def report_absent() -> None:
    """Never show one thing in place of another without saying so."""
    for asked in sorted(st.session_state["absent"]):
        show(notice(f"There are no results for {asked} here, so the default is shown.", "warn"))


def one(
    key: str,
    label: str,
    options: Mapping[str, str] | list[str],
    *,
    default: str | None = None,
    resets: Iterable[str] = (),
    width: int | None = None,
) -> str:
    """`options` maps values to labels. Changing it puts the filters in `resets` back."""
    labels = options if isinstance(options, Mapping) else {option: option for option in options}
    value = resolve(key, labels, default or next(iter(labels)))
    arguments = _widget(key, value, resets)
    st.selectbox(
        label, list(labels), format_func=labels.__getitem__, width=width or "stretch", **arguments
    )
    return value


def several(key: str, label: str, options: list[str], default: list[str]) -> list[str]:
    asked = st.query_params.get_all(key)
    values = [option for option in asked if option in options] if asked else default
    for gone in sorted(set(asked) - {*options, "none"}):
        show(notice(f"{gone} has no results of this benchmark, so it has no line."))
    if not options:
        return []
    widget = _widget(key, values)
    # An empty list would vanish from the URL, and the default would come back.
    st.session_state["shown"][key] = values or ["none"]
    widget["on_change"] = lambda *_: pin({key: st.session_state[widget["key"]] or ["none"]})
    st.multiselect(label, options, placeholder="Nothing", **widget)
    return values


def text(key: str, label: str, placeholder: str, width: int, resets: Iterable[str] = ()) -> str:
    value = st.query_params.get(key, "")
    st.text_input(label, placeholder=placeholder, width=width, **_widget(key, value, resets))
    return value


def search(placeholder: str) -> str:
    return text("q", "Search", placeholder, 360, ["from"])


def page_of(rows: Sequence[Item]) -> Sequence[Item]:
    starts = range(0, len(rows), _ROWS_A_PAGE)
    pages = {str(n): f"{n + 1} to {min(n + _ROWS_A_PAGE, len(rows))}" for n in starts}
    first = int(one("from", "Rows", pages, width=175)) if len(pages) > 1 else 0
    return rows[first : first + _ROWS_A_PAGE]


def scope(usual_machine: str | None = None, usual_env: str | None = None) -> Scope:
    """The machine and the environment. There is a widget only where there is a choice."""
    places = data.remembered(lambda: environments(data.history()), "environments")
    machine = _if_several("machine", "Machine", list(places), ["env"], usual_machine)
    env = _if_several("env", "Environment", places[machine], [], usual_env)
    return data.remembered(lambda: select(data.history(), machine, env), "scope", machine, env)


def _if_several(
    key: str, label: str, options: list[str], resets: list[str], usual: str | None
) -> str:
    if len(options) > 1:
        default = usual if usual in options else None
        return one(key, label, options, default=default, resets=resets, width=175)
    st.session_state["shown"][key] = value = resolve(key, options, options[0])
    return value


def link_at(content: str, page: str, css: str = "", /, **chosen: str | None) -> Html:
    """A link that stays on the machine and environment being shown."""
    place = {key: st.session_state["shown"].get(key) for key in ("machine", "env")}
    return link(content, page, css, **chosen, **place)


def link_here(content: str, page: str, css: str, /, **changed: str | None) -> Html:
    """A link to the view being shown, with these filters changed."""
    return link(content, page, css, **(st.session_state["shown"] | changed))


def commit(
    labels: Mapping[str, str], default: str | None = None, resets: Iterable[str] = ()
) -> str:
    """By default the newest on a followed branch."""
    default = default or newest_followed(data.history(), labels)
    return one("commit", "Commit", labels, default=default, resets=resets)
