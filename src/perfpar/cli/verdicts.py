"""Verdicts on the terminal, as JSON and as an exit code."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from perfpar.cli.output import err, out, print_json, text
from perfpar.core.formatting import count, number, quantity
from perfpar.core.metric import METRICS
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.suite import Outcomes, Summary
from perfpar.core.verdict import Status

_STYLES = {Status.PASS: "green", Status.FAIL: "bold red", Status.ERROR: "bold red"}
_NAMES_FOR_A_MESSAGE = 4
_MOST_LAYERS = 40

_Columns = Mapping[str, Sequence[Text | str]]  # heading: cells


def status_label(record: Record) -> Text:
    status = record.verdict.status
    if record.known_failure and status is Status.FAIL:
        return Text("FAIL (known)", "yellow")
    return Text(status, _STYLES.get(status, "yellow"))


def totals(records: Iterable[Record]) -> str:
    counts = Counter(status_label(record).plain for record in records)
    known = f", {counts['FAIL (known)']} known to fail" if counts["FAIL (known)"] else ""
    return ", ".join(f"{counts[status]} {status}" for status in Status) + known


def table_of(words: _Columns, numbers: _Columns) -> Table:
    table = Table(
        *(Column(heading, overflow="fold") for heading in words),
        *(Column(heading, justify="right", overflow="fold") for heading in numbers),
        box=None,
        pad_edge=False,
    )
    for cells in zip(*words.values(), *numbers.values(), strict=True):
        table.add_row(*cells)
    return table


def _labels(name: VariantName) -> dict[str, str]:
    cells = (f"{name.suite}.{name.case}", *name[2:])
    return dict(zip(("case", "implementation", "dtype", "device"), cells, strict=True))


def print_table(
    outcomes: Outcomes,
    seconds: Mapping[VariantName, float] | None = None,
    labels: Sequence[Mapping[str, str]] | None = None,
) -> None:
    times = seconds and [quantity(seconds.get(name), "seconds") for name, _ in outcomes]
    labels = labels or [_labels(name) for name, _ in outcomes]
    print_records([record for _, record in outcomes], labels, times or [])


def print_records(
    records: Sequence[Record], labels: Sequence[Mapping[str, str]], times: Sequence[str] = ()
) -> None:
    """The metrics get a table of their own where the terminal is too narrow for one."""
    verdicts = [record.verdict for record in records]
    names = {key: [text(each[key]) for each in labels] for first in labels[:1] for key in first}
    statuses = {"status": [*map(status_label, records)]}
    ratios = ["" if v.error_ratio is None else number(v.error_ratio) for v in verdicts]
    numbers = {"error ÷\ntolerance": ratios, **({"time": times} if times else {})}
    metrics = {
        metric.label: [metric.spell(v.metrics[key]) if key in v.metrics else "" for v in verdicts]
        for key, metric in METRICS.items()
        if any(key in verdict.metrics for verdict in verdicts)
    }
    whole = table_of({**names, **statuses}, numbers | metrics)
    if metrics and out.measure(whole).maximum >= out.width:
        out.print(table_of({**names, **statuses}, numbers), "", table_of(names, metrics))
    else:
        out.print(whole)


def _ratio_cell(ratio: float | None) -> Text:
    if ratio is None:
        return Text("not finite", "red")
    return Text(f"{ratio:.2g}", "red" if ratio > 1 else "")


def print_layers(outcomes: Outcomes) -> None:
    """Failures with the same layers share a table. Of many layers, those around the first bad."""
    tables: dict[tuple[str, ...], dict[str, list[Text]]] = {}
    for name, record in outcomes:
        evidence = record.verdict.evidence
        if record.verdict.passed or not (layers := evidence.get("by_layer")):
            continue
        if len(layers) > _MOST_LAYERS:
            bad = [layer["layer"] == evidence.get("first_bad_layer") for layer in layers]
            start = max(0, bad.index(True) - _MOST_LAYERS // 2) if any(bad) else 0
            layers = layers[start : start + _MOST_LAYERS]
        columns = tables.setdefault(tuple(layer["layer"] for layer in layers), {})
        heading = f"{name.case}\n{name.backend}\n{name.dtype}"
        columns[heading] = [_ratio_cell(layer["error_ratio"]) for layer in layers]
        if "own_error_ratio" in layers[0]:
            own = [_ratio_cell(layer["own_error_ratio"]) for layer in layers]
            columns[f"{name.backend}\nits own\nerror"] = own
    for names, columns in tables.items():
        out.print("", table_of({"error ÷ tolerance": [*map(text, names)]}, columns))


def _remark(record: Record) -> str | None:
    verdict = record.verdict
    if verdict.passed and record.known_failure:
        return f"now passes, but is declared to fail: {record.known_failure}"
    if verdict.passed:
        return verdict.message
    if record.known_failure and verdict.status is Status.FAIL:
        return f"{record.known_failure}\n{verdict.message}"
    return verdict.message or verdict.status


def print_remarks(outcomes: Outcomes, console: Console = out) -> None:
    """Each reason or caveat once, and the worst last, where the eye lands."""
    groups: dict[tuple[Status, str], list[tuple[VariantName, Record]]] = {}
    for name, record in sorted(outcomes, key=lambda outcome: outcome[1].fails_gate):
        if remark := _remark(record):
            groups.setdefault((record.verdict.status, remark), []).append((name, record))
    for (status, remark), group in groups.items():
        names = ", ".join(str(name) for name, _ in group[:_NAMES_FOR_A_MESSAGE])
        if len(group) > _NAMES_FOR_A_MESSAGE:
            names += f" and {len(group) - _NAMES_FOR_A_MESSAGE} more"
        if status is Status.SKIP and len(group) > 1:
            names = f"{len(group)} cases, such as {group[0][0]}"
        console.print()
        console.print(status_label(group[0][1]), text(names), soft_wrap=True)
        console.print(Padding(text(remark), (0, 0, 0, 2), expand=False))


def as_json(name: VariantName, record: Record) -> dict[str, Any]:
    fields = record.to_json()
    return {"name": str(name), **name._asdict(), **fields.pop("verdict"), **fields}


def exit_code(records: Iterable[Record], failed: bool | None = None) -> int:
    records = list(records)
    ran = [record for record in records if record.verdict.status is not Status.SKIP]
    if failed is None:
        failed = any(record.fails_gate for record in ran)
    if ran and failed:
        return 1
    return 2 if not ran or any(record.verdict.is_unjudged for record in records) else 0


def why_undone(outcomes: Outcomes, verb: str = "checked") -> str:
    """The reason for an exit code of 2."""
    unjudged = [(name, record.verdict) for name, record in outcomes if record.verdict.is_unjudged]
    if not unjudged or all(record.verdict.status is Status.SKIP for _, record in outcomes):
        return f"nothing was {verb}"
    name, verdict = unjudged[0]
    return f"{count(len(unjudged), 'case')} could not be judged, such as {name}: {verdict.message}"


def _print_report(outcomes: Outcomes, summary: Summary) -> None:
    print_table(outcomes, labels=summary.labels)
    print_layers(outcomes)
    if summary.sections is None:
        print_remarks(outcomes)
    for device, hardware in {r.ran_on: r.hardware for _, r in outcomes if r.hardware}.items():
        out.print(text(f"\nran on {device}: {hardware}"))
    out.print(f"\n{totals(record for _, record in outcomes)}")
    for heading, lines in (summary.sections or {}).items():
        if lines:
            out.print(f"\n{heading}:", style="bold")
        for line in lines:
            out.print(text("  " + line.replace("\n", "\n    ")), soft_wrap=True)
    if summary.advice:
        out.print(text(summary.advice))


def report(outcomes: Outcomes, summary: Summary, in_json: bool = False) -> int:
    """Print what `check` found, and return its exit code."""
    if in_json:
        labels = summary.labels or [{}] * len(outcomes)
        pairs = zip(outcomes, labels, strict=True)
        print_json({"results": [{**as_json(*outcome), **label} for outcome, label in pairs]})
    else:
        _print_report(outcomes, summary)
    code = exit_code((record for _, record in outcomes), summary.failed)
    if code == 2:
        err.print(text(f"error: {why_undone(outcomes)}"), soft_wrap=True)
    return code
