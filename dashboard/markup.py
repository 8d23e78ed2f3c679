"""HTML in which every string is text, unless this module made it.

Streamlit reads Markdown in nearly every element, so whatever comes from results goes through here.
"""

import html
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

import streamlit as st

from perfpar.history.report import printable
from perfpar.history.views.wording import KNOWN_FAILURE, NOT_CHECKED, short

# A shape for each state, so that none rests on colour alone.
_LOOKS = {
    "PASS": ("good", "✓"),
    "FAIL": ("bad", "✕"),
    "ERROR": ("bad", "!"),
    "SKIP": ("plain", "–"),
    KNOWN_FAILURE: ("known", "◆"),
    NOT_CHECKED: ("plain", "?"),
}


class Html(str):
    """Markup that is safe as it stands."""


def escape(text: str) -> str:
    return text if isinstance(text, Html) else html.escape(printable(str(text)))


def tag(name: str, /, *content: str, css: str = "", **attributes: str) -> Html:
    given = {"class": css, **attributes}
    listed = "".join(f' {key}="{html.escape(value)}"' for key, value in given.items() if value)
    return Html(f"<{name}{listed}>{''.join(map(escape, content))}</{name}>")


def show(*content: str) -> None:
    st.html(tag("div", *content, css="pp"))


def address(page: str, **filters: str | None) -> str:
    query = urlencode({key: value for key, value in filters.items() if value is not None})
    return f"./{'' if page == 'overview' else page}{'?' if query else ''}{query}"


def link(content: str, page: str, css: str = "", /, **filters: str | None) -> Html:
    return tag("a", content, css=f"view {css}", href=address(page, **filters))


def chip(text: str, tone: str) -> Html:
    return tag("span", text, css=f"chip {tone}")


def state_chip(state: str, amount: int | None = None) -> Html:
    tone, shape = _LOOKS[state]
    return chip(f"{shape} {state}" if amount is None else f"{shape} {amount:,} {state}", tone)


def state_chips(states: Mapping[str, int]) -> Html:
    return tag("span", *(state_chip(*pair) for pair in states.items()), css="chips")


def notice(text: str, tone: str = "plain") -> Html:
    return tag("div", text, css=f"notice {tone}")


def muted(*content: str) -> Html:
    return tag("span", *content, css="muted")


def name(text: str) -> Html:
    """A long name that wraps after its dots and slashes."""
    return Html(escape(text).replace(".", ".<wbr>").replace("/", "/<wbr>"))


def commit_name(commit: str, subject: str) -> Html:
    return tag("span", tag("code", short(commit)), " ", subject)


def table(header: Iterable[str], rows: Iterable[Iterable[str]], css: str = "") -> Html:
    head = [tag("th", cell) for cell in header]
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    parts = [tag("thead", tag("tr", *head))] if head else []
    return tag("table", *parts, tag("tbody", *body), css=css)


def state_mark(state: str) -> Html:
    tone, shape = _LOOKS[state]
    return tag("span", shape, css=f"mark {tone}")
