"""Showing a figure, and hearing of clicks on it."""

from collections.abc import Callable, Iterable
from typing import Any

import plotly.graph_objects as go
import streamlit as st
from page import show

from perfpar.report.charts.figures import Figure
from perfpar.report.html.markup import Html


def draw(figure: Figure, key: str, on_click: Callable[[list[Any]], None] | None = None) -> None:
    """`on_click` gets the `customdata` of the clicked point."""

    def clicked() -> None:
        points = st.session_state[key]["selection"]["points"]
        if on_click and points and "customdata" in points[0]:
            on_click(points[0]["customdata"])

    st.plotly_chart(
        go.Figure(figure),
        key=key,
        height=figure["layout"]["height"],
        on_select=clicked if on_click else "ignore",
        selection_mode="points",
        config={"displayModeBar": False},
    )


def draw_parts(parts: Iterable[Html | Figure], key: str) -> None:
    for place, part in enumerate(parts):
        if isinstance(part, Html):
            show(part)
        else:
            draw(part, f"{key} {place}")
