"""A comparison boiled down: how many of each outcome, and what needs attention."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from perfpar import naming
from perfpar.history import report
from perfpar.history.comparison import Comparison, Parity, Row, Side, Speed
from perfpar.history.views.wording import title

# In the order in which they need attention.
TONES = {
    "broke": "bad",
    "still failing": "bad",
    "failing on both": "bad",
    "failing on head": "bad",
    "failing on base": "bad",
    "slower": "warn",
    "worse": "warn",
    "missing": "warn",
    "fixed": "good",
    "faster": "good",
    "better": "good",
    "known failure": "known",
    "new": "plain",
    "unsure": "plain",
    "same": "plain",
    "skipped": "plain",
    "not compared": "plain",
}
_WORD_FOR_PARITY = {
    Parity.NEWLY_FAILING: "broke",
    Parity.STILL_FAILING: "still failing",
    Parity.NO_LONGER_RUN: "missing",
    Parity.FIXED: "fixed",
    Parity.KNOWN_FAILURE: "known failure",
    Parity.SKIPPED: "skipped",
}


class Finding(NamedTuple):
    row: Row
    word: str  # a key of TONES
    title: str
    variant: str | None
    verdict: str  # such as "1.20× slower"
    detail: str


def findings(comparison: Comparison) -> list[Finding]:
    """One for each row, worst first."""
    return sorted(map(_finding, comparison.rows), key=_rank)


def findings_at_one_commit(comparison: Comparison) -> list[Finding]:
    """Between back ends or machines nothing broke and nothing was fixed: a side fails."""
    found = [_by_side(_finding(row), comparison.base) for row in comparison.rows]
    return sorted(found, key=_rank)


def _rank(finding: Finding) -> int:
    return list(TONES).index(finding.word)


def _by_side(finding: Finding, base: Side) -> Finding:
    if word := {"broke": "failing on head", "still failing": "failing on both"}.get(finding.word):
        return finding._replace(word=word, verdict=word)
    if finding.word != "fixed" or finding.row.base_status in ("PASS", "SKIP"):
        return finding
    # The evidence is the base's.
    row = replace(finding.row, machine=base.machine or "", env=base.env or "")
    variant = None
    if parsed := naming.parse(row.benchmark):
        chosen = {"backend": base.backend, "dtype": base.dtype, "device": base.device}
        variant = str(parsed[0]._replace(**{part: name for part, name in chosen.items() if name}))
    return Finding(row, "failing on base", variant or finding.title, variant, "failing on base", "")


def _finding(row: Row) -> Finding:
    parsed = naming.parse(row.benchmark)
    variant = str(parsed[0]) if parsed else None
    word = _WORD_FOR_PARITY.get(row.parity or Parity.PASS)
    if word and row.speed is not Speed.SLOWER:
        crashed = TONES[word] == "bad" and not row.head_status
        verdict = word
        detail = report.reason(row.message) or (
            "The run failed; asv kept no reason." if crashed else ""
        )
    else:
        word = report.speed_word(row) or ("new" if row.note == "new" else "not compared")
        verdict = report.verdict_text(row) if TONES[word] != "plain" else word
        sides = [report.quantity(v, row.unit) for v in (row.base, row.head) if v is not None]
        detail = " → ".join(sides)
    return Finding(row, word, title(row.benchmark, variant), variant, verdict, detail)


def counts(found: list[Finding]) -> Counter[str]:
    return Counter(finding.word for finding in found)


def passes(found: list[Finding]) -> int | None:
    """How many variants pass; None where nothing was checked."""
    checked = [f.row for f in found if f.variant and f.row.parity and f.row.head_status]
    return sum(row.head_status == "PASS" for row in checked) if checked else None


def compared_first(found: list[Finding]) -> list[Finding]:
    """After what needs attention, the rows that have a ratio."""
    return sorted(found, key=lambda f: TONES[f.word] == "plain" and f.row.ratio is None)


def needing_attention(found: list[Finding]) -> list[Finding]:
    return [finding for finding in found if TONES[finding.word] != "plain"]


def headline(found: list[Finding]) -> tuple[str, str]:
    """The verdict in a few words, and its tone. Only what was shown to be good reads as good."""
    tally = counts(found)
    notable = [word for word in tally if TONES[word] in ("bad", "warn", "good")]
    if notable:
        return ", ".join(f"{tally[word]:,} {word}" for word in notable), TONES[notable[0]]
    if tally["same"] or tally["unsure"]:
        young = all(finding.row.low is None for finding in found if finding.word == "unsure")
        if young and not tally["same"]:
            return "Not enough history to judge speed", "plain"
        return ("No clear change", "plain") if tally["unsure"] else ("No change found", "good")
    return (f"{tally['new']:,} new" if tally["new"] else "Nothing could be compared"), "plain"


def matching(found: list[Finding], search: str) -> list[Finding]:
    """Those whose name or outcome holds every word of `search`."""
    words = search.casefold().split()
    return [
        finding
        for finding in found
        if all(word in f"{finding.title} {finding.word}".casefold() for word in words)
    ]
