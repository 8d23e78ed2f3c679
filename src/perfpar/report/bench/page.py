"""The page of `perfpar bench --output`."""

from collections.abc import Iterator, Sequence

from perfpar.compare.bench import RankedTiming
from perfpar.report.bench import table as words
from perfpar.report.bench.charts import roofline, time_against_shape
from perfpar.report.html.document import Figures, document
from perfpar.report.html.markup import Html, caption, muted, notice, state_chip, table, tag

_NO_ROOFLINE = "A roofline needs the case's FLOP and bytes: give define_case flops=."


def _parts(heading: str, rows: Sequence[RankedTiming], figures: Figures) -> Iterator[Html]:
    yield tag("h2", heading, css="first")
    unranked = {(r.name.backend, r.record.verdict.message): r for r in rows if not r.seconds}
    for (backend, message), row in unranked.items():
        yield tag("p", state_chip(row.record.verdict.status), " ", backend, muted(" has no rank"))
        yield tag("div", message, css="message")
    yield from (notice(warning, "warn") for warning in words.warnings(rows))
    charts = {"Time against shape": time_against_shape(rows), "Roofline": roofline(rows)}
    drawn = [tag("div", tag("h3", name), figures.place(it)) for name, it in charts.items() if it]
    yield tag("div", *drawn, css="plots")
    if len(drawn) == 1:
        yield caption(_NO_ROOFLINE)
    columns = words.columns(rows)
    columns["status"] = [state_chip(row.record.verdict.status) for row in rows]
    yield tag("div", table(columns, zip(*columns.values(), strict=True)), css="wide")


def page(rows: Sequence[RankedTiming]) -> str:
    figures = Figures()
    facts = tag("p", *map(muted, words.circumstances(rows)), css="spaced")
    sections = [tag("section", *_parts(*case, figures)) for case in words.by_case(rows).items()]
    return document("bench", [tag("h1", rows[0].name.suite), facts, *sections], figures)
