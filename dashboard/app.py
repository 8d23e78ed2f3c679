"""The dashboard's entry point: `streamlit run app.py -- PATH...`, as `perfpar dashboard` does."""

from pathlib import Path

import data
import filters
import streamlit as st
from markup import Html, chip, link, notice, show, tag

from perfpar.errors import UsageError
from perfpar.history.loading import History
from perfpar.history.views.wording import count

_HERE = Path(__file__).parent
_PAGES = {
    "overview": "Overview",
    "trends": "Trends",
    "compare": "Compare",
    "parity": "Parity",
    "accuracy": "Speed against accuracy",
}
_MOST_WARNINGS = 200


def main() -> None:
    st.set_page_config(layout="wide", page_icon=_HERE / "icon.svg")
    pages = {
        name: st.Page(f"app_pages/{name}.py", title=title, default=name == "overview")
        for name, title in _PAGES.items()
    }
    page = st.navigation(list(pages.values()), position="hidden")
    st.set_page_config(page_title=f"{page.title} · perfpar")
    st.html(_HERE / "style.css")
    with st.container(key="unseen"):
        script = (_HERE / "links.js").read_text(encoding="utf-8")
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
    show(_navigation(page.title))
    filters.start()
    try:
        history = data.load()
        _warnings(history)
        paired = any(data.paired_runs()) if history.table.empty else False
        if history.table.empty and not (paired and page.title == _PAGES["compare"]):
            _nothing_yet(history, paired)
        else:
            page.run()
    except UsageError as error:
        show(notice(str(error), "bad"))
    data.watch()


def _navigation(current: str) -> Html:
    place = {key: st.query_params.get(key) for key in ("machine", "env", "commit")}
    links = [
        link(title, name, "current" if title == current else "", **place)
        for name, title in _PAGES.items()
    ]
    return tag("nav", link("perfpar", "overview", "home"), *links, css="bar")


def _warnings(history: History) -> None:
    if history.warnings:
        with st.expander(f"{count(len(history.warnings), 'problem')} in the results"):
            shown = history.warnings[:_MOST_WARNINGS]
            show(tag("ul", *(tag("li", warning) for warning in shown), css="small"))
            if len(shown) < len(history.warnings):
                show(tag("p", "The terminal lists the rest."))


def _nothing_yet(history: History, paired: bool) -> None:
    folders = [tag("code", str(folder)) for folder in history.results_folders]
    heading = "No history yet" if paired else "No results yet"
    show(tag("h1", heading), tag("p", chip("watching", "plain"), " ", *folders))
    if paired:
        show(tag("p", "Paired runs are stored here. ", link("See them on Compare", "compare"), "."))
    show(tag("p", "Results appear here as soon as they are written. In your project, run:"))
    st.code("perfpar run --last 2 --profile smoke", language=None)
    show(tag("p", "To set up a project, or to see a measured example:"))
    st.code("perfpar init\nperfpar demo", language=None)


main()
