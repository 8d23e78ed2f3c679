"""What a kernel or a server has besides the line in focus."""

from typing import Any

import data
import pandas as pd
import streamlit as st
from filters import link_at
from page import show
from plots import draw, draw_parts

from perfpar.core.formatting import count, short
from perfpar.core.naming import VariantName
from perfpar.history.projects import spelled
from perfpar.report.bench.charts import share_against_shape, time_against_shape
from perfpar.report.charts.trend import trend_figure
from perfpar.report.html.evidence import evidence_parts, verdict_lines
from perfpar.report.html.markup import (
    caption,
    explained,
    heading,
    name,
    state_chip,
    table,
    tag,
    with_code,
)
from perfpar.report.views import kernel, server
from perfpar.report.views.scope import Scope
from perfpar.report.views.trend import trend
from perfpar.report.wording import reason

_LOW_CHART = 170


def show_kernel(scope: Scope, whole: VariantName, commit: str) -> None:
    rows = kernel.timed_shapes(scope, whole, commit)
    times, shares = time_against_shape(rows), share_against_shape(rows)
    if times:
        show(heading("h2", "Against shape", f"at {short(commit)}"))
        left, right = st.columns(2, gap="medium")
        with left:
            draw(times, "time against shape")
        with right:
            if shares:
                draw(shares, "share against shape")
            else:
                how = f"A share of the peak is stored once `{spelled('devices')}` has run."
                show(caption(with_code(how)))
    judged = kernel.verdict_at(scope, whole, commit)
    if judged is not None:
        show(tag("h2", "All shapes and probes"), verdict_lines(judged))
        draw_parts(evidence_parts(data.history().record(judged)), "kernel")


def show_server(scope: Scope, row: "pd.Series[Any]", most: int | None) -> None:
    served = server.server_of(scope, row)
    if not served:
        return
    commit = row["commit"]
    show(heading("h2", "The server", f"with {count(served.users, 'user')}"))
    left, right = st.columns([6, 5], gap="medium")
    with left:
        for title, lines in served.charts.items():
            (label, first), *others = lines.items()
            view = trend(data.history(), first, tuple(others), most, commit, label=label)
            at = view.commits.index[view.commits["commit"] == commit]
            show(tag("h3", title))
            draw(trend_figure(view, at[0] if len(at) else None, _LOW_CHART), title)
    with right:
        cells = []
        for _, case in served.verdicts.iterrows():
            to = link_at(name(case["case"]), "parity", variant=case["variant"], commit=commit)
            why = reason(case["message"]) if pd.notna(case["message"]) else ""
            cells.append([state_chip(case["state"]), explained(to, why), ""])
        show(tag("h3", f"Its verdicts at {short(commit)}"), table([], cells, "attention"))
        draw_parts(evidence_parts(server.with_departure(scope, served)), "server")
