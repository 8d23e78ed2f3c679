"""A comparison as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from perfpar.compare.comparison import Comparison
from perfpar.compare.reports import words
from perfpar.core.formatting import printable

# GitHub refuses a comment of more than 65,536 characters.
_CHARACTERS_PER_TABLE = 18_000


def to_markdown(comparison: Comparison, strict: bool = True) -> str:
    names, sides = words.names(comparison), comparison.side_names
    if sides:  # a machine's name is the user's text
        base, head = (
            replace(
                side, machine=_cell(side.machine or "") or None, env=_cell(side.env or "") or None
            )
            for side in (comparison.base, comparison.head)
        )
        named = replace(comparison, base=base, head=head)
    else:
        named = comparison
    lines = [f"## {words.headline(named, strict)}", ""]
    for role, side in (("Base", comparison.base), ("Head", comparison.head)):
        lines.append(f"- {role}: {_code(side.label)} {_code(side.subject)}".rstrip())
    lines += ["", words.selection_text(comparison.bench, _code)] * bool(comparison.bench)

    lines += ["", f"### Parity: {words.parity_summary(named)}", ""]
    lines += [right, ""] if (right := words.both_right(comparison)) else []
    notable = words.notable_rows(comparison)
    lines += _table(
        ("Benchmark", "Parity", "Why"),
        [
            [
                _cell(names[row]),
                f"**{words.parity_word(named, row.parity)}**",
                _cell(words.reason(row.message)),
            ]
            for row in notable
            if row.parity
        ],
    )

    lines += [f"### Speed: {words.speed_summary(comparison)}", ""]
    columns = list(words.SPEED_COLUMNS)
    columns[1:3] = named.side_names or columns[1:3]
    changed: list[list[str]] = []
    others: list[list[str]] = []
    for row in words.measured_rows(comparison):
        old, new, *rest = words.speed_cells(row)
        rest[-1] = _cell(rest[-1]) if row.wrong_in else rest[-1]
        rest[-2] = (
            _cell(rest[-2]) if row.unit not in ("seconds", "bytes") and row.note else rest[-2]
        )
        if sides and row.base_status != row.head_status:
            rest[-1] = f"{row.base_status or 'not run'}, {row.head_status or 'not run'}"
        cells = [*map(_cell, [names[row], old, new]), *rest]  # a unit is the user's text too
        (changed if words.has_moved(row) else others).append(cells)
    lines += _table(columns, changed)
    if others:
        lines += [
            f"<details><summary>{len(others)} with no verdict of slower or faster</summary>",
            "",
        ]
        lines += [*_table(columns, others), "</details>", ""]

    if comparison.environment_changes:
        lines += ["### The environment differs", ""]
        lines += [f"- {_code(str(change))}" for change in comparison.environment_changes] + [""]
    for note in [*comparison.notes, words.method_text(named)]:
        lines += [note, ""]
    return "\n".join(lines)


def _code(text: str) -> str:
    """A code span: the one place where GitHub makes no link, mention or emoji of text."""
    line = printable(" ".join(text.split()))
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
