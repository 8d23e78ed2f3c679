"""A comparison as JUnit XML: one suite for parity, then one for speed."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from perfpar.compare.comparison import Comparison
from perfpar.compare.rows import FAILING, Parity, Speed
from perfpar.core.formatting import printable, without_bare_flags
from perfpar.history.accuracy import LESS_ACCURATE
from perfpar.report import findings as words
from perfpar.report.findings import Finding, findings

# The tag of a test case that did not simply pass, its short message, and the details.
Problem = tuple[str, str, str]


def to_junit(comparison: Comparison, strict: bool = True) -> str:
    found = findings(comparison)
    root = Element("testsuites", name="perfpar compare")
    parity = [
        (each.name, _parity_problem(each, strict) or _accuracy_problem(each, comparison))
        for each in found
        if each.row.parity
    ]
    speed = [(each.name, _speed_problem(each)) for each in found if each.speed_word]
    if comparison.exit_code(strict) == 2 and not comparison.measured_anything:
        speed.append(("comparison", ("error", words.headline(comparison, strict).text, "")))
    notes = [*comparison.notes, words.method_text(comparison)]
    properties = [
        ("base", f"{comparison.base.label} {comparison.base.subject}"),
        ("head", f"{comparison.head.label} {comparison.head.subject}"),
        *(("environment differs", str(change)) for change in comparison.environment_changes),
        *(("note", note) for note in notes + words.selection_notes(comparison.bench)),
    ]
    for name, cases in (("parity", parity), ("speed", speed)):
        _add_suite(root, name, cases, properties)
    indent(root)
    # As ASCII with character references, the document is right in whatever encoding it is saved.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root).decode() + "\n"


def _parity_problem(finding: Finding, strict: bool) -> Problem | None:
    row, word = finding.row, words.label(finding.parity_word, finding.sides)
    if row.parity is Parity.PASS:
        return None
    if row.parity is Parity.FIXED:
        return "system-out", "", f"{word} {row.message}".strip()
    tag = "skipped"
    if row.is_dropped:
        tag = "failure" if strict else tag
    elif row.parity in FAILING or (row.is_unjudged and strict):
        tag = "failure" if row.head_status == "FAIL" else "error"
    return tag, ": ".join(filter(None, [word, finding.reason])), without_bare_flags(row.message)


def _accuracy_problem(finding: Finding, comparison: Comparison) -> Problem | None:
    if comparison.fails_on_accuracy and finding.row.accuracy == LESS_ACCURATE:
        return "failure", finding.tradeoff, ""
    return ("system-out", "", finding.tradeoff) if finding.tradeoff else None


def _speed_problem(finding: Finding) -> Problem:
    speed, cells = finding.row.speed, finding.cells
    named = zip(words.speed_columns(finding.sides)[1:], cells, strict=True)
    details = "\n".join(f"{column}: {cell}" for column, cell in named if cell)
    if speed in (Speed.SAME, Speed.FASTER):
        return "system-out", "", details
    return "failure" if speed is Speed.SLOWER else "skipped", cells.verdict, details


def _add_suite(
    root: Element,
    name: str,
    cases: Sequence[tuple[str, Problem | None]],
    properties: list[tuple[str, str]],
) -> None:
    suite = SubElement(root, "testsuite", name=name, tests=str(len(cases)))
    listed = SubElement(suite, "properties")
    for key, value in properties:
        SubElement(listed, "property", name=key, value=printable(value.strip()))
    for benchmark, problem in cases:
        case = SubElement(suite, "testcase", classname=name, name=printable(benchmark))
        if problem:
            tag, message, details = problem
            child = SubElement(case, tag, {"message": printable(message)} if message else {})
            child.text = printable(details)
    for attribute, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(attribute, str(len(suite.findall(f"testcase/{tag}"))))
