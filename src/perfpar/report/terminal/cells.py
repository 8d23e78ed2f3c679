"""What all that is printed is made of."""

from collections.abc import Iterator, Mapping, Sequence

from rich.console import RenderableType
from rich.table import Column, Table
from rich.text import Text

from perfpar.core.formatting import printable

Parts = Iterator[RenderableType]  # each starts a line, and a string is someone else's text
Columns = Mapping[str, Sequence[Text | str]]  # heading: cells

LONGEST_TABLE = 40
STYLES = {"bad": "bold red", "warn": "yellow", "known": "yellow", "good": "green", "plain": ""}


def text(value: object, style: str = "") -> Text:
    """Someone else's text, with the characters that steer a terminal spelled out."""
    return Text(printable(str(value)), style)


def one_line(value: str, style: str = "") -> Text:
    return text(" ".join(value.splitlines()), style)


def entry(word: str, tone: str, name: str, *remarks: str) -> Parts:
    """An item of a list: its verdict and its name, with remarks below the name."""
    yield Text.assemble(one_line(f"  {word:<14} ", STYLES[tone]), one_line(name))
    yield from (one_line(f"{'':17}{remark}".rstrip(), "dim") for remark in remarks if remark)


def left_out(amount: int) -> list[str]:
    return [f"  --all lists the other {amount:,}"] if amount > 0 else []


def table_of(words: Columns, numbers: Columns) -> Table:
    table = Table(
        *(Column(heading, overflow="fold") for heading in words),
        *(Column(heading, justify="right", overflow="fold") for heading in numbers),
        box=None,
        pad_edge=False,
    )
    for cells in zip(*words.values(), *numbers.values(), strict=True):
        table.add_row(*(text(cell) if isinstance(cell, str) else cell for cell in cells))
    return table
