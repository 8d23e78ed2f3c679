"""One result in full: its commit, its verdict with the evidence, and what to run next."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import data
import pandas as pd
import streamlit as st
from charts import GREY, LINE_COLOURS, RED, draw, plain
from filters import place
from markup import Html, commit_name, link, muted, notice, show, state_chip, table, tag

from perfpar.history.views import evidence
from perfpar.history.views.scope import Scope
from perfpar.history.views.wording import number, short
from perfpar.records import SUFFIX, Record


def commit_lines(scope: Scope, row: "pd.Series[Any]") -> Html:
    links = [link("Overview", "overview", commit=row["commit"], **place(scope))]
    if url := evidence.commit_link(data.history(), row["commit"]):
        links.append(tag("a", "Open the commit ↗", href=url, target="_blank", rel="noreferrer"))
    date = muted(f"{row['date']:%Y-%m-%d %H:%M} UTC")
    name = commit_name(row["commit"], row["subject"])
    return tag("div", tag("p", name), tag("p", date, *links, css="spaced small"))


def verdict_lines(row: "pd.Series[Any]") -> Html:
    ratio = row["error_ratio"]
    error = "" if pd.isna(ratio) else f"error is {number(ratio)}× the tolerance"
    lines = [tag("p", state_chip(row["state"]), muted(error), css="spaced")]
    if pd.notna(row["known_failure"]):
        lines.append(notice(f"Declared to fail: {row['known_failure']}"))
    if pd.notna(row["message"]):
        lines.append(tag("div", row["message"], css="message"))
    return tag("div", *lines)


def show_commands(scope: Scope, row: "pd.Series[Any]") -> None:
    for purpose, command in evidence.commands(scope, row).items():
        show(tag("h3", purpose))
        st.code(command, language=None, wrap_lines=True)


def show_evidence(scope: Scope, row: "pd.Series[Any]") -> None:
    show(verdict_lines(row), _onset(scope, row))
    record = data.history().record(row)
    if record is None:
        companion = Path(row["file"]).with_suffix(SUFFIX)
        show(notice(f"No details of this result, or of a known failure, are in {companion}."))
        return
    first, kept = record.verdict.mismatch, record.verdict.evidence
    if first:
        cells = [tag("code", text) for text in (str(list(first.index)), first.expected, first.got)]
        show(tag("h3", "First mismatch"), table(["Index", "Expected", "Got"], [cells]))
    if kept.get("tokens"):
        _tokens(kept["tokens"], first.index[0] if first and first.index else None)
    if layers := kept.get("by_layer"):
        ratios = [layer["error_ratio"] for layer in layers]
        _error_bars("layer", ratios, [str(layer["layer"]) for layer in layers])
    if len(ratios := kept.get("by_position") or []) > 1:
        _error_bars("position", ratios, [str(n) for n in range(len(ratios))])


def show_details(row: "pd.Series[Any]") -> None:
    record: Record | None = data.history().record(row)
    if record is None:
        return
    facts = {name: number(value) for name, value in record.verdict.metrics.items()}
    facts |= {"ran on": " · ".join(filter(None, [record.ran_on, record.hardware]))}
    rows = [(muted(k), v) for k, v in {**facts, **record.environment}.items() if v]
    if rows:
        show(tag("h3", "Figures and environment"), table([], rows, "small"))


def _onset(scope: Scope, row: "pd.Series[Any]") -> str:
    began = evidence.onset(scope, row)
    if began is None:
        return ""

    def to(commit: str) -> Html:
        return link(short(commit), "parity", variant=row["variant"], commit=commit, **place(scope))

    here = began.first_failing == row["commit"]
    since = ["This is the first failure"] if here else ["Failing since ", to(began.first_failing)]
    good = began.last_passing
    passed = ["; it last passed at ", to(good), "."] if good else ["; it has not passed before."]
    return tag("p", *since, *passed, css="small")


def _tokens(tokens: Mapping[str, Any], first_position: int | None) -> None:
    def cell(token: dict[str, Any] | None) -> str:
        if token is None:
            return muted("the end")
        if not token["piece"]:
            return str(token["id"])
        return tag("span", tag("code", repr(str(token["piece"]))), " ", muted(str(token["id"])))

    rows = [
        [
            tag("b", f"✕ {pair.position}", css="differs")
            if pair.first_difference
            else str(pair.position),
            cell(pair.expected),
            cell(pair.got),
        ]
        for pair in evidence.token_pairs(tokens, first_position)
    ]
    show(tag("h3", "Tokens"), table(["Position", "Expected", "Got"], rows, "small"))
    if tokens.get("text"):
        # As a literal, since spaces and unseen characters are what tokenizers differ on.
        show(tag("h3", "Text"), tag("div", repr(tokens["text"]), css="message"))


def _error_bars(along: str, ratios: list[float | None], names: list[str]) -> None:
    first = evidence.first_past_tolerance(ratios)
    where = f"the {len(ratios):,} that were kept are within tolerance"
    if first is not None:
        where = f"first past tolerance: {names[first]}"
    show(tag("h3", f"Error by {along} ", tag("small", muted(where))))
    top = max([1.0, *(ratio for ratio in ratios if ratio)]) * 3
    floor = min([0.1, *(ratio for ratio in ratios if ratio)]) / 10  # a log axis has no zero
    bad = [ratio is None or ratio > 1 for ratio in ratios]
    trace = {
        "y": [top if ratio is None else max(ratio, floor) for ratio in ratios],
        "mode": "lines+markers",
        "line": {"color": GREY, "width": 1},
        "marker": {
            "color": [RED if wrong else LINE_COLOURS[0] for wrong in bad],
            "symbol": ["x" if wrong else "circle" for wrong in bad],
            "size": 7 if len(ratios) < 100 else 4,
        },
        "hovertext": [
            plain(name, "not finite" if ratio is None else f"{number(ratio)}× the tolerance")
            for name, ratio in zip(names, ratios, strict=True)
        ],
    }
    step = -(-len(names) // (4 if along == "layer" else 8))
    ticks = list(range((first or 0) % step, len(names), step))
    tolerance = {"color": RED, "width": 1, "dash": "dash"}
    layout = {
        "height": 170,
        "xaxis": {"tickvals": ticks, "ticktext": [plain(names[n], longest=16) for n in ticks]},
        "yaxis": {"type": "log", "title": "error ÷ tolerance", "nticks": 5, "tickformat": ",.6~g"},
        "shapes": [
            {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": 1, "y1": 1, "line": tolerance}
        ],
    }
    draw([trace], layout, f"error by {along}")
