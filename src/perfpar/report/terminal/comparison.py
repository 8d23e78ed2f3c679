"""A comparison, and the end of a bisection, on the terminal."""

from dataclasses import replace
from typing import TYPE_CHECKING

from rich.console import Console
from rich.table import Table
from rich.text import Text

from perfpar.compare.comparison import Comparison
from perfpar.compare.rows import Speed
from perfpar.core.formatting import factor
from perfpar.report import findings as words
from perfpar.report.findings import Finding, findings
from perfpar.report.terminal.cells import (
    LONGEST_TABLE,
    STYLES,
    Parts,
    entry,
    left_out,
    one_line,
    text,
)
from perfpar.report.wording import TONES

if TYPE_CHECKING:
    from perfpar.compare.bisection import Culprit

_ANY_WIDTH = 10_000


def comparison_parts(comparison: Comparison, width: int, strict: bool, everything: bool) -> Parts:
    found = findings(comparison)
    for role, side in (("base", comparison.base), ("head", comparison.head)):
        yield Text(" ").join([text(role), text(side.label, "bold"), one_line(side.subject, "dim")])

    yield text("\nParity: ", "bold") + text(words.parity_summary(comparison), "not bold")
    yield from _parity([finding for finding in found if finding.is_notable])

    yield text("\nSpeed: ", "bold") + text(words.speed_summary(comparison), "not bold")
    listed = measured = [finding for finding in found if finding.speed_word]
    if len(measured) > LONGEST_TABLE and not everything:
        listed = [finding for finding in measured if finding.has_moved]
    yield from _speed(listed, width)
    yield from left_out(len(measured) - len(listed))

    if summary := words.accuracy_summary(comparison):
        yield text("\nAccuracy: ", "bold") + text(summary, "not bold")
        yield from _accuracy(found)

    if comparison.environment_changes:
        yield text("\nThe environment differs:", "bold yellow")
        yield from (one_line(f"  {change}") for change in comparison.environment_changes)
    yield ""
    for note in [*comparison.notes, *words.selection_notes(comparison.bench)]:
        yield text(note, "yellow")
    yield text(words.method_text(comparison), "dim")
    style = "bold red" if comparison.exit_code(strict) else "bold"
    yield text(words.headline(comparison, strict).text, style)


def culprit_parts(culprit: "Culprit", ends: Comparison, width: int) -> Parts:
    word = culprit.word
    yield text(f"The first {word} commit{' is one of these' * bool(culprit.untested)}:", "bold red")
    for commit in culprit.untested:
        yield f"  {commit.commit} {commit.subject} (could not be judged)"
    yield text(f"  {culprit.commit.commit} {culprit.commit.subject}\n", "bold")
    found = findings(replace(ends, rows=culprit.rows))
    yield from {
        "parity": _parity(found),
        "speed": _speed(found, width),
        "accuracy": _accuracy(found),
    }[culprit.fault]
    if culprit.fault == "speed" and all(row.speed is not Speed.SLOWER for row in culprit.rows):
        yield "Its own step is not clearly slower: the time may have crept up over several."
    if culprit.fault == "accuracy" and not any(row.accuracy for row in culprit.rows):
        own = factor(max(row.accuracy_ratio or 1.0 for row in culprit.rows))
        yield f"It made the error only {own} as large: the rest crept up before it."
    yield ""


def _parity(found: list[Finding]) -> Parts:
    for finding in found:
        word = finding.parity_word
        yield from entry(
            words.label(word, finding.sides), TONES[word], finding.name, finding.reason
        )


def _accuracy(found: list[Finding]) -> Parts:
    for finding in found:
        if word := finding.row.accuracy:
            yield from entry(word, TONES[word], finding.name, finding.tradeoff)


def _speed(found: list[Finding], width: int) -> Parts:
    """A name is never folded, so that it can be copied: if need be, it goes above its figures."""
    if not found:
        return
    first, *headings = words.speed_columns(found[0].sides)
    table = Table(box=None, pad_edge=False)
    for place, heading in enumerate(headings):
        table.add_column(one_line(heading), justify="right" if place < 3 else "left")
    for finding in found:
        table.add_row(*map(one_line, finding.cells))
    laid_out = Console(width=_ANY_WIDTH).render_lines(table, pad=False)
    lines = ["".join(piece.text for piece in line).rstrip() for line in laid_out]
    names = [one_line(name).plain for name in (first, *(finding.name for finding in found))]
    styles = ["dim", *(STYLES[TONES.get(finding.speed_word, "plain")] for finding in found)]
    longest = max(map(len, names))
    beside = longest + max(map(len, lines)) + 4 <= width
    for name, line, style in zip(names, lines, styles, strict=True):
        yield text(f"  {name:<{longest}}  {line}" if beside else f"  {name}\n    {line}", style)
