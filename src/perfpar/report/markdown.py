"""A comparison as Markdown, for a pull request."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from perfpar.compare.comparison import Comparison, Side
from perfpar.core.formatting import printable
from perfpar.report import findings as words
from perfpar.report.findings import Finding, findings

# GitHub refuses a comment of more than 65,536 characters.
_CHARACTERS_PER_TABLE = 18_000


def to_markdown(comparison: Comparison, strict: bool = True) -> str:
    found = findings(comparison)
    quoted = replace(comparison, base=_quoted(comparison.base), head=_quoted(comparison.head))
    lines = [f"## {words.headline(quoted, strict).text}", ""]
    for role, side in (("Base", comparison.base), ("Head", comparison.head)):
        lines.append(f"- {role}: {_code(side.label)} {_code(side.subject)}".rstrip())

    lines += ["", f"### Parity: {words.parity_summary(quoted)}", ""]
    notable = [
        [_cell(f.name), f"**{words.label(f.parity_word, quoted.side_names)}**", _cell(f.reason)]
        for f in found
        if f.is_notable
    ]
    lines += _table(("Benchmark", "Parity", "Why"), notable)

    lines += [f"### Speed: {words.speed_summary(comparison)}", ""]
    columns = words.speed_columns(quoted.side_names)
    lines += _table(columns, [_speed_cells(f) for f in found if f.has_moved])
    if others := [_speed_cells(f) for f in found if f.speed_word and not f.has_moved]:
        summary = f"<summary>{len(others)} with no verdict of slower or faster</summary>"
        lines += [f"<details>{summary}", "", *_table(columns, others), "</details>", ""]

    if summary := words.accuracy_summary(comparison):
        changed = [[_cell(f.name), f.tradeoff] for f in found if f.row.accuracy]
        lines += [f"### Accuracy: {summary}", "", *_table(("Benchmark", "Change"), changed)]

    if comparison.environment_changes:
        lines += ["### The environment differs", ""]
        lines += [f"- {_code(str(change))}" for change in comparison.environment_changes] + [""]
    notes = words.selection_notes(comparison.bench, _code) + comparison.notes
    for note in [*notes, words.method_text(quoted)]:
        lines += [note, ""]
    return "\n".join(lines)


def _quoted(side: Side) -> Side:
    """A machine's name is the user's text."""
    machine, env = (name and _cell(name) for name in (side.machine, side.env))
    return replace(side, machine=machine, env=env)


def _speed_cells(finding: Finding) -> list[str]:
    """A unit is the user's text too, and a note may hold one."""
    row, (base, head, ratio, interval, verdict, parity) = finding.row, finding.cells
    verdict = _cell(verdict) if row.note and row.unit not in ("seconds", "bytes") else verdict
    parity = _cell(parity) if row.wrong_in else parity
    return [*map(_cell, [finding.name, base, head]), ratio, interval, verdict, parity]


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
