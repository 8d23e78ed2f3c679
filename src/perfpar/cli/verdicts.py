"""Verdicts as `check` and `run` print them."""

from typing import Any

from perfpar.cli.output import out, print_json, show, tell
from perfpar.compare.gates import exit_of_check
from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.suite import Outcomes, Summary
from perfpar.report.terminal.verdicts import check_parts


def as_json(name: VariantName, record: Record) -> dict[str, Any]:
    fields = record.to_json()
    return {"name": str(name), **name._asdict(), **fields.pop("verdict"), **fields}


def report(outcomes: Outcomes, summary: Summary, in_json: bool = False) -> int:
    """Print what `check` found, and return its exit code."""
    if in_json:
        labels = summary.labels or [{}] * len(outcomes)
        pairs = zip(outcomes, labels, strict=True)
        print_json({"results": [{**as_json(*outcome), **label} for outcome, label in pairs]})
    else:
        show(*check_parts(out, outcomes, summary))
    code, reason = exit_of_check(outcomes, summary.failed)
    if reason:
        tell("error", reason)
    return code
