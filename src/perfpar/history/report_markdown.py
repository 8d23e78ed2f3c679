"""A comparison as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Sequence

from perfpar.history import report
from perfpar.history.comparison import Comparison, Speed

# GitHub refuses a comment of more than 65,536 characters.
_CHARACTERS_PER_TABLE = 18_000


def to_markdown(comparison: Comparison, strict: bool = False) -> str:
    names = report.names(comparison)
    lines = [f"## {report.headline(comparison, strict)}", ""]
    for role, side in (("Base", comparison.base), ("Head", comparison.head)):
        lines.append(f"- {role}: {_code(side.label)} {_code(side.subject)}".rstrip())

    lines += ["", f"### Parity: {report.parity_summary(comparison)}", ""]
    notable = [row for row in comparison.rows if row.parity in report.NOTABLE_PARITY]
    lines += _table(
        ("Benchmark", "Parity", "Why"),
        [
            [_cell(names[row]), f"**{row.parity}**", _cell(report.reason(row.message))]
            for row in notable
        ],
    )

    lines += [f"### Speed: {report.speed_summary(comparison)}", ""]
    changed: list[list[str]] = []
    others: list[list[str]] = []
    for row in report.measured_rows(comparison):
        base, head, *rest = report.speed_cells(row)
        cells = [*map(_cell, [names[row], base, head]), *rest]  # a unit is the user's text too
        (changed if row.speed in (Speed.SLOWER, Speed.FASTER) else others).append(cells)
    lines += _table(report.SPEED_COLUMNS, changed)
    if others:
        lines += [
            f"<details><summary>{len(others)} with no verdict of slower or faster</summary>",
            "",
        ]
        lines += [*_table(report.SPEED_COLUMNS, others), "</details>", ""]

    if comparison.environment_changes:
        lines += ["### The environment differs", ""]
        lines += [f"- {_code(str(change))}" for change in comparison.environment_changes] + [""]
    for note in [*comparison.notes, report.method_text(comparison)]:
        lines += [note, ""]
    return "\n".join(lines)


def _code(text: str) -> str:
    """A code span: the one place where GitHub makes no link, mention or emoji of text."""
    line = report.printable(" ".join(text.split()))
    if "`" not in line:
        return f"`{line}`" if line else ""
    fence = "`" * (max(map(len, re.findall("`+", line))) + 1)
    return f"{fence} {line} {fence}"


def _cell(text: str) -> str:
    # Parsers disagree on a backslash just before an escaped bar, so the two are kept apart.
    return _code(text).replace("\\|", "\\ |").replace("|", "\\|")


def _table(header: Sequence[str], rows: list[list[str]]) -> list[str]:
    if not rows:
        return []
    lines = [_line(header), _line(["---"] * len(header))]
    room = _CHARACTERS_PER_TABLE
    for number, cells in enumerate(rows):
        room -= len(line := _line(cells))
        if room < 0:
            return [*lines, "", f"And {len(rows) - number} more, which `--json` lists.", ""]
        lines.append(line)
    return [*lines, ""]


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
