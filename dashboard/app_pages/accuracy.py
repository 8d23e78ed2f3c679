"""Which precision and implementation is the fastest that is good enough?"""

import data
import filters
import streamlit as st
from filters import link_at
from page import show
from plots import draw

from perfpar.core.formatting import number, quantity
from perfpar.report.charts.accuracy import tradeoff_figure
from perfpar.report.html.markup import muted, notice, spaced, state_chip, table, tag
from perfpar.report.views import tradeoff
from perfpar.report.views.scope import Scope
from perfpar.report.views.tradeoff import Choice, Point


def main() -> None:
    with st.container(horizontal=True):
        scope = filters.scope()
        commit = filters.commit(scope.commits)
        cases = tradeoff.cases(scope, commit)
        if cases:
            case = filters.one("case", "Case", cases, resets=["measure", "limit"], width=260)
            points = tradeoff.points(data.history(), scope, commit, case)
            measures = tradeoff.measures(points)
            measure = (
                filters.one("measure", "Error", measures, resets=["limit"], width=220)
                if measures
                else None
            )
            typed = filters.text("limit", "Good enough up to", "Any pass", 150) if measures else ""
    filters.report_absent()
    if not cases:
        _not_checked(commit)
        return
    limit = _limit(typed)
    choice = tradeoff.choose(points, measure, limit)
    _verdict(choice, measure, limit)
    if measure:
        _unmeasured(scope, commit, case, points, measure)
    left, right = st.columns([6, 5], gap="medium")
    with left:
        draw(tradeoff_figure(points, choice, measure, limit), "accuracy")
    with right:
        rows = [
            [
                link_at(p.label, "parity", variant=p.variant, commit=commit),
                quantity(p.seconds, "seconds"),
                number(p.errors[measure])
                if measure in p.errors
                else muted("not measured" if measure else ""),
                state_chip(p.state),
            ]
            for p in points
        ]
        show(
            table(["Implementation", "Time", "Error" if measure else "", "Parity"], rows, "results")
        )


def _unmeasured(scope: Scope, commit: str, case: str, points: list[Point], measure: str) -> None:
    """Say which points no limit can choose, and where their loss was measured."""
    if not (amount := sum(measure not in point.errors for point in points)):
        return
    others = [other for other in tradeoff.loss_cases(scope, commit) if other != case]
    words = [f"This error is not measured for {amount} of them, so a limit leaves those out."]
    if others:
        words += ["What quantising loses is in:"]
        words += [link_at(other, "accuracy", case=other, commit=commit) for other in others]
    show(notice(spaced(*(tag("span", part) for part in words))))


def _limit(typed: str) -> float | None:
    if not typed.strip():
        return None
    if (limit := tradeoff.read_limit(typed)) is not None:
        return limit
    show(notice(f"{typed!r} is not a limit. Type a number such as 1e-4.", "warn"))
    return None


def _verdict(choice: Choice, measure: str | None, limit: float | None) -> None:
    within = "" if limit is None else f" with an error up to {number(limit)}"
    if choice.fastest is None:
        show(tag("h1", f"Nothing passes{within}", css="warn"))
        return
    best = choice.fastest
    about = [f"It takes {quantity(best.seconds, 'seconds')}."]
    if measure is None:
        about.append("This case has no measure of error: it passes or it does not.")
    elif measure in best.errors:
        about.append(f"{tradeoff.MEASURES[measure]}: {number(best.errors[measure])}.")
    else:
        about.append("What its precision loses was not measured in this case.")
    if measure == tradeoff.ERROR_RATIO:
        about.append("Each precision has a tolerance of its own.")
    show(tag("h1", f"Fastest that passes{within}: {best.label}"), tag("p", muted(" ".join(about))))


def _not_checked(commit: str) -> None:
    show(
        tag("h1", "Accuracy: not checked"),
        tag("p", "No case was both timed and judged at this commit."),
        tag("p", link_at("See its times", "overview", commit=commit)),
    )


main()
