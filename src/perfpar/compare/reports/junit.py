"""A comparison as JUnit XML: one suite for parity, then one for speed."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from perfpar.compare.comparison import FAILING, Comparison, Parity, Row, Speed
from perfpar.compare.reports import words
from perfpar.core.formatting import printable

# The tag of a test case that did not simply pass, its short message, and the details.
Problem = tuple[str, str, str]


def to_junit(comparison: Comparison, strict: bool = True) -> str:
    names = words.names(comparison)
    root = Element("testsuites", name="perfpar compare")
    checked = [row for row in comparison.rows if row.parity]
    parity = [(names[row], _parity_problem(row, strict)) for row in checked]
    speed = [(names[row], _speed_problem(row)) for row in words.measured_rows(comparison)]
    if comparison.exit_code(strict) == 2 and not comparison.measured_anything:
        speed.append(("comparison", ("error", words.headline(comparison), "")))
    properties = [
        ("base", f"{comparison.base.label} {comparison.base.subject}"),
        ("head", f"{comparison.head.label} {comparison.head.subject}"),
        *(("environment differs", str(change)) for change in comparison.environment_changes),
        *(("note", note) for note in [*comparison.notes, words.method_text(comparison)]),
        *[("note", words.selection_text(comparison.bench))] * bool(comparison.bench),
    ]
    for name, cases in (("parity", parity), ("speed", speed)):
        _add_suite(root, name, cases, properties)
    indent(root)
    # As ASCII with character references, the document is right in whatever encoding it is saved.
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + tostring(root).decode() + "\n"


def _parity_problem(row: Row, strict: bool) -> Problem | None:
    if row.parity is Parity.PASS:
        return None
    if row.parity is Parity.FIXED:
        return "system-out", "", f"fixed {row.message}".strip()
    tag = "skipped"
    if row.is_dropped:
        tag = "failure" if strict else tag
    elif row.parity in FAILING or (row.is_unjudged and strict):
        tag = "failure" if row.head_status == "FAIL" else "error"
    return tag, ": ".join(filter(None, [row.parity, words.reason(row.message)])), row.message


def _speed_problem(row: Row) -> Problem:
    cells = zip(words.SPEED_COLUMNS[1:], words.speed_cells(row), strict=True)
    details = "\n".join(f"{column}: {cell}" for column, cell in cells if cell)
    if row.speed in (Speed.SAME, Speed.FASTER):
        return "system-out", "", details
    return "failure" if row.speed is Speed.SLOWER else "skipped", words.verdict_text(row), details


def _add_suite(
    root: Element,
    name: str,
    cases: list[tuple[str, Problem | None]] | list[tuple[str, Problem]],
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
