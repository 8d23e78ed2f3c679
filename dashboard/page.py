"""Putting markup on the page, and links between pages."""

from urllib.parse import urlencode

import streamlit as st

from perfpar.report.html.markup import Html, tag


def show(*content: str) -> None:
    st.html(tag("div", *content, css="pp"))


def show_command(purpose: str, command: str) -> None:
    show(tag("h3", purpose))
    st.code(command, language=None, wrap_lines=True)


def address(page: str, **filters: str | None) -> str:
    query = urlencode({key: value for key, value in filters.items() if value is not None})
    return f"./{'' if page == 'overview' else page}{'?' if query else ''}{query}"


def link(content: str, page: str, css: str = "", /, **filters: str | None) -> Html:
    return tag("a", content, css=f"view {css}", href=address(page, **filters))
