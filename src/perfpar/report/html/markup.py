"""HTML in which every string is text, unless this module made it.

Streamlit reads Markdown in nearly every element, so whatever comes from results goes through here.
"""

import html
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from perfpar.core.formatting import printable, short
from perfpar.report.states import KNOWN_FAILURE, NOT_CHECKED

STYLE = Path(__file__).with_name("style.css")  # for what lies inside class "pp"

# Not in quotes, where a backtick is part of a token or a text.
_CODE = re.compile(r"(?<![^\s(])`((?:[\w-]|'?/\w)[^`\n]*)`(?![^\s.,;:)])")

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


def chip(text: str, tone: str) -> Html:
    return tag("span", text, css=f"chip {tone}")


def state_chip(state: str, amount: int | None = None) -> Html:
    tone, shape = _LOOKS[state]
    return chip(f"{shape} {state}" if amount is None else f"{shape} {amount:,} {state}", tone)


def state_chips(states: Mapping[str, int]) -> Html:
    return tag("span", *(state_chip(*pair) for pair in states.items()), css="chips")


def notice(text: str, tone: str = "plain") -> Html:
    return tag("div", with_code(text), css=f"notice {tone}")


def with_code(text: str) -> Html:
    """A message, in which backticks mark a command or a name."""
    parts = enumerate([text] if isinstance(text, Html) else _CODE.split(text))
    return Html("".join(tag("code", part) if n % 2 else escape(part) for n, part in parts))


def muted(*content: str) -> Html:
    return tag("span", *content, css="muted")


def caption(*content: str) -> Html:
    return tag("p", muted(*content), css="small")


def heading(level: str, text: str, aside: str, **attributes: str) -> Html:
    return tag(level, text, " ", tag("small", muted(aside)), **attributes)


def spaced(*content: str) -> Html:
    return tag("span", *content, css="spaced")


def explained(what: str, *why: str) -> Html:
    return tag("div", what, *(tag("div", with_code(line), css="why") for line in why if line))


def name(text: str) -> Html:
    """A long name that wraps after its dots and slashes."""
    return Html(escape(text).replace(".", ".<wbr>").replace("/", "/<wbr>"))


def commit_name(commit: str, subject: str) -> Html:
    return tag("span", tag("code", short(commit)), " ", subject)


def commit_link(url: str | None, commit: str, text: str) -> str:
    """`url` is the history's `commit_url`. Only ever a web address is linked to."""
    if not (url and url.startswith(("https://", "http://")) and commit.isalnum()):
        return ""
    return tag("a", text, href=url + commit, target="_blank", rel="noreferrer", title="Open it")


def table(header: Iterable[str], rows: Iterable[Iterable[str]], css: str = "") -> Html:
    head = [tag("th", cell) for cell in header]
    body = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    parts = [tag("thead", tag("tr", *head))] if head else []
    return tag("table", *parts, tag("tbody", *body), css=css)


def state_mark(state: str) -> Html:
    tone, shape = _LOOKS[state]
    return tag("span", shape, css=f"mark {tone}")
