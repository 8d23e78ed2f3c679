"""Verdicts on the terminal, for `check`, `run`, `bench` and `diff`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from perfpar.core.formatting import number, quantity, some_of, without_bare_flags
from perfpar.core.metric import METRICS
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.suite import Outcomes, Summary
from perfpar.core.verdict import Status
from perfpar.report.terminal.cells import LONGEST_TABLE, Parts, table_of, text

if TYPE_CHECKING:
    from perfpar.asv.running import CommitOutcome
    from perfpar.compare.saved.judging import Diff

_STYLES = {Status.PASS: "green", Status.FAIL: "bold red", Status.ERROR: "bold red"}
_NAMES_FOR_A_MESSAGE = 4
_MOST_LAYERS = 40


def status_label(record: Record) -> Text:
    status = record.verdict.status
    if record.known_failure and status is Status.FAIL:
        return Text("FAIL (known)", "yellow")
    return Text(status, _STYLES.get(status, "yellow"))


def verdict_line(name: VariantName, record: Record) -> Text:
    reason = record.verdict.message.partition("\n")[0] if record.fails_gate else ""
    return Text.assemble(
        status_label(record), " ", text(": ".join(filter(None, [str(name), reason])))
    )


def totals(records: Iterable[Record]) -> str:
    counts = Counter(status_label(record).plain for record in records)
    known = f", {counts['FAIL (known)']} known to fail" if counts["FAIL (known)"] else ""
    return ", ".join(f"{counts[status]} {status}" for status in Status) + known


def _labels(outcomes: Outcomes) -> list[dict[str, str]]:
    columns = ("case", "implementation", "dtype", "device")
    cells = ((f"{name.suite}.{name.case}", *name[2:]) for name, _ in outcomes)
    return [dict(zip(columns, each, strict=True)) for each in cells]


def record_tables(
    console: Console,
    records: Sequence[Record],
    labels: Sequence[Mapping[str, str]],
    times: Sequence[str] = (),
) -> Parts:
    """The metrics get a table of their own where the terminal is too narrow for one."""
    verdicts = [record.verdict for record in records]
    names = {key: [each[key] for each in labels] for first in labels[:1] for key in first}
    statuses = {"status": [*map(status_label, records)]}
    ratios = ["" if v.error_ratio is None else number(v.error_ratio) for v in verdicts]
    numbers = {"error ÷\ntolerance": ratios, **({"time": times} if times else {})}
    metrics = {
        metric.label: [metric.spell(v.metrics[key]) if key in v.metrics else "" for v in verdicts]
        for key, metric in METRICS.items()
        if any(key in verdict.metrics for verdict in verdicts)
    }
    whole = table_of({**names, **statuses}, numbers | metrics)
    if metrics and console.measure(whole).maximum >= console.width:
        yield from (table_of({**names, **statuses}, numbers), "", table_of(names, metrics))
    else:
        yield whole


def _ratio_cell(ratio: float | None) -> Text:
    if ratio is None:
        return Text("not finite", "red")
    return Text(f"{ratio:.2g}", "red" if ratio > 1 else "")


def _layer_tables(outcomes: Outcomes) -> Parts:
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
        yield from ("", table_of({"error ÷ tolerance": names}, columns))


def _remark(record: Record) -> str | None:
    verdict = record.verdict
    if verdict.passed and record.known_failure:
        return f"now passes, but is declared to fail: {record.known_failure}"
    if verdict.passed:
        return verdict.message
    if record.known_failure and verdict.status is Status.FAIL:
        return f"{record.known_failure}\n{verdict.message}"
    return verdict.message or verdict.status


def remarks(outcomes: Outcomes) -> Parts:
    """Each reason or caveat once, and the worst last, where the eye lands."""
    groups: dict[tuple[Status, str], list[tuple[VariantName, Record]]] = {}
    for name, record in sorted(outcomes, key=lambda outcome: outcome[1].fails_gate):
        if remark := _remark(record):
            groups.setdefault((record.verdict.status, remark), []).append((name, record))
    for (status, remark), group in groups.items():
        names = some_of([str(name) for name, _ in group], _NAMES_FOR_A_MESSAGE)
        if status is Status.SKIP and len(group) > 1:
            names = f"{len(group)} cases, such as {group[0][0]}"
        yield Text.assemble("\n", status_label(group[0][1]), " ", text(names))
        yield Padding(text(without_bare_flags(remark)), (0, 0, 0, 2), expand=False)


def commit_totals(outcome: "CommitOutcome") -> Text:
    counts = [totals(outcome.records.values())] if outcome.records else []
    if outcome.plain_measured or outcome.plain_failures:
        failed = len(outcome.plain_failures)
        counts.append(f"{outcome.plain_measured} measured with no parity check, {failed} failed")
    commit, subject = text(outcome.commit[:8], "bold"), text(outcome.subject, "dim")
    return Text.assemble(commit, f" {'; '.join(counts)}  ", subject)


def run_parts(console: Console, outcomes: "Sequence[CommitOutcome]") -> Parts:
    """All of the newest commit, and what fails at the others."""
    for outcome in outcomes:
        newest = outcome.commit == outcomes[-1].commit
        listed = [pair for pair in outcome.records.items() if newest or pair[1].fails_gate]
        if not listed and not outcome.plain_failures:
            continue
        yield text(f"{outcome.commit[:8]} {outcome.subject} ({outcome.environment})", "bold")
        timed = [pair for pair in listed if pair[0] in outcome.seconds]
        if newest and 0 < len(timed) <= LONGEST_TABLE:
            times = [quantity(outcome.seconds[name], "seconds") for name, _ in timed]
            yield from record_tables(console, [r for _, r in timed], _labels(timed), times)
        yield from remarks(listed)
        for name, reason in outcome.plain_failures.items():
            yield Text.assemble(("\nERROR ", "bold red"), text(f"{name}\n{reason}"))
        yield ""
    yield from map(commit_totals, outcomes)


def diff_parts(console: Console, judged: "Diff", got: Path) -> Parts:
    verdicts = {name or got.name: verdict for name, verdict in judged.verdicts.items()}
    labels = [{"tensor": name} for name in verdicts]
    yield from record_tables(console, [*map(Record, verdicts.values())], labels)
    yield from (f"\n{name}: {each.message}" for name, each in verdicts.items() if not each.passed)
    if judged.unjudged:
        yield f"\nonly in {got}, so not judged: {', '.join(judged.unjudged)}"
    if len(verdicts) > 1:
        counts = Counter(verdict.status for verdict in verdicts.values())
        yield "\n" + ", ".join(f"{amount} {status}" for status, amount in counts.items())


def check_parts(console: Console, outcomes: Outcomes, summary: Summary) -> Parts:
    records = [record for _, record in outcomes]
    yield from record_tables(console, records, summary.labels or _labels(outcomes))
    yield from _layer_tables(outcomes)
    if summary.sections is None:
        yield from remarks(outcomes)
    for device, hardware in {r.ran_on: r.hardware for r in records if r.hardware}.items():
        yield f"\nran on {device}: {hardware}"
    yield f"\n{totals(records)}"
    for heading, lines in (summary.sections or {}).items():
        if lines:
            yield text(f"\n{heading}:", "bold")
        yield from ("  " + line.replace("\n", "\n    ") for line in lines)
    if summary.advice:
        yield summary.advice
