"""The dashboard's entry point: `streamlit run app.py -- PATH...`, as `perfpar dashboard` does."""

from pathlib import Path

import data
import filters
import streamlit as st
from page import link, show, show_command

from perfpar.core.formatting import count
from perfpar.errors import UsageError
from perfpar.history.loading import History
from perfpar.history.projects import spelled
from perfpar.report.html.markup import STYLE, Html, caption, chip, notice, tag, with_code

_HERE = Path(__file__).parent
_PAGES = {
    "overview": "Overview",
    "changes": "Changes",
    "trends": "Trends",
    "compare": "Compare",
    "parity": "Parity",
    "accuracy": "Speed against accuracy",
}
_FOLLOW_THE_NEWEST = ("Overview", "Changes")
_MOST_WARNINGS, _WARNINGS_LEFT_OPEN = 200, 3
_ADVICE = "Its results come back when it does. To do without it, serve the dashboard without it."


def main() -> None:
    st.set_page_config(layout="wide", page_icon=_HERE / "icon.svg")
    pages = {
        name: st.Page(f"app_pages/{name}.py", title=title, default=name == "overview")
        for name, title in _PAGES.items()
    }
    page = st.navigation(list(pages.values()), position="hidden")
    st.set_page_config(page_title=f"{page.title} · perfpar")
    st.html(_HERE / "style.css")
    st.html(STYLE)
    with st.container(key="unseen"):
        script = "".join(path.read_text(encoding="utf-8") for path in sorted(_HERE.glob("*.js")))
        st.html(f"<script>{script}</script>", unsafe_allow_javascript=True)
    folders = data.look()
    show(_navigation(page.title, folders.is_running))
    filters.start()
    # Its own place, so that a notice that comes or goes redraws nothing below it.
    notices = st.container()
    for problem in folders.problems:
        with notices:
            show(notice(f"{problem}. {_ADVICE}", "warn"))
    try:
        if folders.paths:
            history = data.load(folders)
            with notices:
                _warnings(history)
            paired = any(data.paired_runs()) if history.table.empty else False
            if history.table.empty and not (paired and page.title == _PAGES["compare"]):
                _nothing_yet(history, paired)
            else:
                page.run()
    except UsageError as error:
        show(notice(str(error), "bad"))
    if page.title not in _FOLLOW_THE_NEWEST:
        with st.container(key="unseen_address"):
            filters.write_address()
    show(*(caption("Reading ", tag("code", path)) for path in folders.paths))
    data.watch()


def _navigation(current: str, is_running: bool) -> Html:
    place = {key: st.query_params.get(key) for key in ("machine", "env")}
    place["commit"] = st.query_params.get("head") or st.query_params.get("commit")
    links = [
        link(title, name, "current" if title == current else "", **place)
        for name, title in _PAGES.items()
    ]
    running = chip("● a run is in progress", "warn") if is_running else ""
    return tag("nav", link("perfpar", "overview", "home"), *links, running, css="bar")


def _warnings(history: History) -> None:
    if history.warnings:
        title = f"{count(len(history.warnings), 'problem')} in the results"
        with st.expander(title, expanded=len(history.warnings) <= _WARNINGS_LEFT_OPEN):
            shown = history.warnings[:_MOST_WARNINGS]
            show(tag("ul", *(tag("li", with_code(warning)) for warning in shown), css="small"))
            if len(shown) < len(history.warnings):
                show(tag("p", "The terminal lists the rest."))


def _nothing_yet(history: History, paired: bool) -> None:
    folders = [tag("code", str(folder)) for folder in history.results_folders]
    heading = "No history yet" if paired else "No results yet"
    show(tag("h1", heading), tag("p", chip("watching", "plain"), " ", *folders))
    if paired:
        show(tag("p", "Paired runs are stored here. ", link("See them on Compare", "compare"), "."))
    show(tag("p", "Results appear here as soon as they are written."))
    if run := history.projects.command("run", "--last", "2", "--profile", "smoke"):
        show_command("Measure the last two commits", run)
    else:
        show_command("In the folder of your git repo, set up a project", spelled("init"))
    show_command("See a measured example", spelled("demo"))


main()
