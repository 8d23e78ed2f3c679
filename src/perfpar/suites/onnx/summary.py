"""What `check onnx` says of its models: baselines must pass, and candidates may fail."""

from perfpar.core.naming import VariantName
from perfpar.core.record import Record
from perfpar.core.suite import Outcomes, Request, Summary
from perfpar.core.verdict import Status
from perfpar.errors import Cause
from perfpar.suites.onnx.causes import BLAMED
from perfpar.suites.onnx.entries import BASELINE, entries

_HEADINGS = {
    Status.PASS: "passed, with a remark",
    Status.SKIP: "skipped",
    Status.FAIL: "failures",
    Status.ERROR: "errors",
}


def _remark(model: str, name: VariantName, record: Record) -> str:
    verdict = record.verdict
    if record.known_failure and verdict.status in (Status.PASS, Status.FAIL):
        return f"{model} (declared to fail: {record.known_failure}): {verdict.message or 'passes'}"
    if verdict.status is not Status.ERROR:
        return f"{model}: {verdict.message}"
    if verdict.cause in BLAMED:
        blamed = BLAMED[verdict.cause]
    elif verdict.cause in (Cause.CRASHED, Cause.TIMED_OUT):
        blamed = "side unknown"  # the reference runs in the same process
    else:
        blamed = f"tested side, {name.backend} on {name.device}"
    return f"{model} ({blamed}): {verdict.message.removeprefix(f'{blamed}: ')}"


def summarise(request: Request, outcomes: Outcomes) -> Summary:
    """The built-in models are baselines. A baseline that is skipped fails the run."""
    listed = {entry.case: (entry.name, entry.category) for entry in entries(request)}
    labels, regressions = [], []
    sections: dict[str, list[str]] = {heading: [] for heading in _HEADINGS.values()}
    for name, record in outcomes:
        verdict = record.verdict
        model, category = listed.get(name.case, (name.case, BASELINE))
        labels.append({"model": model, "category": category})
        if verdict.message or record.known_failure or not verdict.passed:
            sections[_HEADINGS[verdict.status]].append(_remark(model, name, record))
        if category == BASELINE and (record.fails_gate or verdict.status is Status.SKIP):
            regressions.append(f"{model}: {verdict.status}")
    return Summary(labels, {**sections, "baseline regression": regressions}, bool(regressions))
