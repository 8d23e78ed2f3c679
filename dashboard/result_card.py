"""One result in full: its commit, its verdict with the evidence, and what to run next."""

from pathlib import Path
from typing import Any

import data
import pandas as pd
from filters import link_at
from page import show, show_command
from plots import draw_parts

from perfpar.asv.companion import SUFFIX
from perfpar.core.formatting import short
from perfpar.history.blame import onset
from perfpar.report.html.evidence import details, evidence_parts, verdict_lines
from perfpar.report.html.markup import Html, chip, commit_link, commit_name, muted, notice, tag
from perfpar.report.views import evidence
from perfpar.report.views.scope import Scope, off_branch_words


def commit_lines(scope: Scope, row: "pd.Series[Any]") -> Html:
    commit = row["commit"]
    date, overview = (
        muted(f"{row['date']:%Y-%m-%d %H:%M} UTC"),
        link_at("Overview", "overview", commit=commit),
    )
    outward = commit_link(data.history().commit_url, commit, "Open the commit ↗")
    about = tag("p", date, overview, outward, css="spaced small")
    return tag(
        "div", tag("p", commit_name(commit, row["subject"]), " ", off_branch(scope, commit)), about
    )


def off_branch(scope: Scope, commit: str) -> str:
    return chip(off_branch_words(scope.history), "known") if commit in scope.off_branch else ""


def show_commands(scope: Scope, row: "pd.Series[Any]") -> None:
    for purpose, command in evidence.commands(scope, row).items():
        show_command(purpose, command)


def show_evidence(scope: Scope, row: "pd.Series[Any]") -> None:
    show(verdict_lines(row), _onset(scope, row))
    if not (record := data.history().record(row)):
        companion = Path(row["file"]).with_suffix(SUFFIX)
        show(notice(f"No details of this result, or of a known failure, are in {companion}."))
    draw_parts(evidence_parts(record), "evidence")
    show_commands(scope, row)
    if record:
        show(*details(record))


def _onset(scope: Scope, row: "pd.Series[Any]") -> str:
    began = onset(scope.past(row))
    if began is None:
        return ""

    def to(commit: str) -> Html:
        return link_at(short(commit), "parity", variant=row["variant"], commit=commit)

    here = began.first_failing == row["commit"]
    since = ["This is the first failure"] if here else ["Failing since ", to(began.first_failing)]
    good = began.last_passing
    passed = ["; it last passed at ", to(good), "."] if good else ["; it has not passed before."]
    return tag("p", *since, *passed, css="small")
