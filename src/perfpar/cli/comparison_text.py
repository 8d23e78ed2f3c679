"""A comparison on the terminal."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from perfpar.cli.output import out, text
from perfpar.compare.comparison import Comparison, Parity, Row, Speed
from perfpar.compare.reports import words

_STYLES = {
    Parity.NEWLY_FAILING: "bold red",
    Parity.STILL_FAILING: "red",
    Parity.FIXED: "green",
    Parity.NO_LONGER_RUN: "yellow",
    Parity.KNOWN_FAILURE: "yellow",
    Speed.SLOWER: "bold red",
    Speed.FASTER: "green",
    Speed.UNSURE: "yellow",
}
_LONGEST_TABLE = 40


def one_line(value: str) -> str:
    return " ".join(value.splitlines())


def print_comparison(comparison: Comparison, *, strict: bool, everything: bool) -> None:
    names = words.names(comparison)
    for role, side in (("base", comparison.base), ("head", comparison.head)):
        subject = text(one_line(side.subject), "dim")
        out.print(role, text(side.label, "bold"), subject, soft_wrap=True)

    out.print(text("\nParity:", "bold"), text(words.parity_summary(comparison)))
    print_parity(words.notable_rows(comparison), names, partial(words.parity_word, comparison))

    out.print(text("\nSpeed:", "bold"), words.speed_summary(comparison))
    rows = measured = words.measured_rows(comparison)
    if len(measured) > _LONGEST_TABLE and not everything:
        rows = [row for row in measured if words.has_moved(row)]
    print_speed(rows, names)
    if len(rows) < len(measured):
        out.print(f"  --all lists the other {len(measured) - len(rows)}")

    if comparison.environment_changes:
        out.print(text("\nThe environment differs:", "bold yellow"))
        for change in comparison.environment_changes:
            out.print(text(f"  {one_line(str(change))}"), soft_wrap=True)
    out.print()
    for note in filter(None, [*comparison.notes, words.selection_text(comparison.bench)]):
        out.print(text(note, "yellow"), soft_wrap=True)
    out.print(text(words.method_text(comparison), "dim"), soft_wrap=True)
    style = "bold red" if comparison.exit_code(strict) else "bold"
    out.print(text(words.headline(comparison, strict), style))


def print_parity(
    rows: Sequence[Row], names: Mapping[Row, str], spell: Callable[[Parity], str] = str
) -> None:
    for row in rows:
        parity = row.parity or Parity.PASS
        word = text(f"  {one_line(spell(parity)):<14}", _STYLES.get(parity, ""))
        out.print(word, text(one_line(names[row])), soft_wrap=True)
        if why := words.reason(row.message):
            out.print(text(f"{'':17}{why}", "dim"), soft_wrap=True)


def print_speed(rows: Sequence[Row], names: Mapping[Row, str]) -> None:
    """Where names do not fit beside their figures, each goes on a line above them."""
    if not rows:
        return
    cells = {row: words.speed_cells(row) for row in rows}
    header = words.SPEED_COLUMNS[1:]
    widths = [max(map(len, column)) for column in zip(header, *cells.values(), strict=True)]
    longest = max(len(names[row]) for row in rows)
    beside = longest + sum(widths) + 2 * len(widths) + 2 <= out.width

    def line(name: str, figures: Sequence[str], style: str) -> None:
        padded = [
            cell.rjust(width) if column < 3 else cell.ljust(width)
            for column, (cell, width) in enumerate(zip(figures, widths, strict=True))
        ]
        start = f"  {name:<{longest}}  " if beside else f"  {name}\n    "
        out.print(text(start + "  ".join(padded).rstrip(), style), soft_wrap=True)

    line(words.SPEED_COLUMNS[0], header, "dim")
    for row in rows:
        line(one_line(names[row]), cells[row], _STYLES.get(row.speed or Speed.SAME, ""))
