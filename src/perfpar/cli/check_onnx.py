"""The table and the exit code of `perfpar check onnx`."""

from typing import Any

from rich.table import Table

from perfpar.case import Request
from perfpar.cli.output import out, text
from perfpar.cli.verdicts import Outcomes, as_json, status_label, totals
from perfpar.naming import VariantName
from perfpar.parity import Status
from perfpar.records import Record
from perfpar.suites.onnx.entries import BASELINE, entries
from perfpar.suites.onnx.sides import Side

_METRICS = {
    "max_abs_error": ("largest absolute", ".2g"),
    "max_rel_error": ("largest relative", ".2g"),
    "top5": ("top-5", ".0%"),
}
_PROCESS_LOST = ("crashed: ", "timed out: ")


def _rows(request: Request, outcomes: Outcomes) -> list[tuple[str, str, VariantName, Record]]:
    """Each outcome with its model's name and category. The built-in models are baselines."""
    listed = {entry.case: (entry.name, entry.category) for entry in entries(request)}
    return [
        (*listed.get(name.case, (name.case, BASELINE)), name, record) for name, record in outcomes
    ]


def _side_and_cause(name: VariantName, message: str) -> tuple[str, str]:
    for side in Side:
        if message.startswith(side.prefix):
            return side, message.removeprefix(side.prefix)
    if message.startswith(_PROCESS_LOST):
        return "side unknown", message
    return f"tested side, {name.backend} on {name.device}", message


def _section(heading: str, lines: list[str]) -> None:
    if lines:
        out.print(f"\n{heading}:", style="bold")
    for line in lines:
        out.print(text("  " + line.replace("\n", "\n    ")), soft_wrap=True)


def report(request: Request, outcomes: Outcomes) -> None:
    rows = _rows(request, outcomes)
    table = Table("model", "category", "status", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for heading in ["error ÷ tolerance", *(heading for heading, _ in _METRICS.values())]:
        table.add_column(heading, justify="right")
    remarks: dict[Status, list[str]] = {status: [] for status in Status}
    for model, category, name, record in rows:
        verdict = record.verdict
        found = verdict.metrics
        table.add_row(
            text(model),
            category,
            status_label(record),
            "" if verdict.error_ratio is None else f"{verdict.error_ratio:.2g}",
            *(format(found[k], spec) if k in found else "" for k, (_, spec) in _METRICS.items()),
        )
        if verdict.status is Status.ERROR:
            side, cause = _side_and_cause(name, verdict.message)
            remarks[Status.ERROR].append(f"{model} ({side}): {cause}")
        elif verdict.message or not verdict.passed:
            remarks[verdict.status].append(f"{model}: {verdict.message}")
    out.print(table)

    if hardware := next((record.hardware for _, record in outcomes if record.hardware), None):
        out.print(text(f"\nran on {request.device}: {hardware}"))
    out.print(f"\n{totals(record for _, record in outcomes)}")
    _section("passed with a wider tolerance", remarks[Status.PASS])
    _section("skipped", remarks[Status.SKIP])
    _section("failures", remarks[Status.FAIL])
    _section("errors", remarks[Status.ERROR])
    _section(
        "baseline regression",
        [
            f"{model}: {record.verdict.status}"
            for model, category, _, record in rows
            if category == BASELINE and not record.verdict.passed
        ],
    )


def json_rows(request: Request, outcomes: Outcomes) -> list[dict[str, Any]]:
    """The general rows, with what only this suite's table shows."""
    return [
        {**as_json(name, record), "model": model, "category": category}
        for model, category, name, record in _rows(request, outcomes)
    ]


def exit_code(request: Request, outcomes: Outcomes) -> int:
    """Every baseline must pass, so a skipped one fails the run. A candidate never does."""
    if all(record.verdict.status is Status.SKIP for _, record in outcomes):
        return 2
    rows = _rows(request, outcomes)
    return int(any(kind == BASELINE and not record.verdict.passed for _, kind, _, record in rows))
