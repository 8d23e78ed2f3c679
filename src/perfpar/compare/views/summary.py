"""A comparison boiled down: how many of each outcome, and what needs attention."""

from collections import Counter
from typing import NamedTuple

from perfpar.compare.comparison import WRONG_ELSEWHERE, Comparison, Parity, Row, Speed
from perfpar.compare.reports import words
from perfpar.compare.views.states import title
from perfpar.core import naming
from perfpar.core.formatting import factor, quantity

# In the order in which they need attention.
TONES = {
    "broke": "bad",
    "still failing": "bad",
    "failing on both": "bad",
    "failing on head": "bad",
    "failing on base": "bad",
    "faster but wrong": "bad",
    "slower": "warn",
    "worse": "warn",
    "missing": "warn",
    "not judged": "warn",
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
_WORD_FOR_SIDE = {
    Parity.NEWLY_FAILING: "failing on head",
    Parity.STILL_FAILING: "failing on both",
    Parity.FIXED: "failing on base",
}


class Finding(NamedTuple):
    row: Row
    word: str  # a key of TONES
    title: str
    variant: str | None
    verdict: str  # such as "1.20× slower"
    detail: str
    label: str  # `word`, with a side's name in place of "base" or "head"


def findings(comparison: Comparison) -> list[Finding]:
    """One for each row, worst first."""
    return sorted((_finding(comparison, row) for row in comparison.rows), key=_rank)


def _rank(finding: Finding) -> int:
    return list(TONES).index(finding.word)


def _finding(comparison: Comparison, row: Row) -> Finding:
    row = words.on_failing_side(comparison, row)
    parsed = naming.parse(row.benchmark)
    variant = str(parsed[0]) if parsed else None
    levels = " → ".join(quantity(v, row.unit) for v in (row.base, row.head) if v is not None)
    word = label = _WORD_FOR_PARITY.get(row.parity or Parity.PASS, "")
    if row.is_unjudged:
        word = label = "not judged"
    if row.note == WRONG_ELSEWHERE:
        word = label = "faster but wrong"
        verdict, detail = words.verdict_text(row), f"{levels}, but {row.wrong_in} fails"
    elif word and row.speed is not Speed.SLOWER:
        if comparison.side_names and row.parity in _WORD_FOR_SIDE:
            word, label = _WORD_FOR_SIDE[row.parity], words.parity_word(comparison, row.parity)
        crashed = TONES[word] == "bad" and not row.head_status
        verdict = label
        detail = words.reason(row.message) or (
            "The run failed; asv kept no reason." if crashed else ""
        )
        if words.is_faster_but_wrong(row):
            verdict, detail = words.verdict_text(row), f"{levels}, but {detail or 'it fails'}"
    else:
        word = label = words.speed_word(row) or ("new" if row.note == "new" else "not compared")
        firm = TONES[word] != "plain" and row.ratio
        verdict = f"{factor(row.ratio or 1)} {word}" if firm else word
        detail = f"{levels} {row.note}".strip() if firm else levels
    return Finding(row, word, title(row.benchmark, variant), variant, verdict, detail, label)


def counts(found: list[Finding]) -> Counter[str]:
    return Counter(finding.word for finding in found)


def passes(found: list[Finding], side: str = "head") -> int | None:
    """How many variants pass on that side; None where nothing was checked."""
    statuses = [getattr(f.row, f"{side}_status") for f in found if f.variant and f.row.parity]
    return statuses.count("PASS") if any(statuses) else None


def compared_first(found: list[Finding]) -> list[Finding]:
    """After what needs attention, the rows that have a ratio."""
    return sorted(found, key=lambda f: TONES[f.word] == "plain" and f.row.ratio is None)


def needing_attention(found: list[Finding]) -> list[Finding]:
    return [finding for finding in found if TONES[finding.word] != "plain"]


def headline(found: list[Finding], is_narrowed: bool = False) -> tuple[str, str]:
    """The verdict in a few words, and its tone. Only what was shown to be good reads as good."""
    said, tone = _headline(found)
    if is_narrowed and tone in ("good", "plain"):
        return said + words.AMONG_SELECTED, "plain"
    return said, tone


def _headline(found: list[Finding]) -> tuple[str, str]:
    amounts = counts(found)
    notable = [word for word in amounts if TONES[word] in ("bad", "warn", "good")]
    if notable:
        labels = {finding.word: finding.label for finding in found}
        counted = [word for word in notable if word != "faster but wrong"] or notable
        listed = ", ".join(f"{amounts[word]:,} {labels[word]}" for word in counted)
        tempting = any(words.is_faster_but_wrong(finding.row) for finding in found)
        return f"Faster but wrong: {listed}" if tempting else listed, TONES[notable[0]]
    if amounts["same"] or amounts["unsure"]:
        young = all(finding.row.low is None for finding in found if finding.word == "unsure")
        if young and not amounts["same"]:
            return "Not enough history to judge speed", "plain"
        return ("No clear change", "plain") if amounts["unsure"] else ("No change found", "good")
    return (f"{amounts['new']:,} new" if amounts["new"] else "Nothing could be compared"), "plain"


def matching(found: list[Finding], search: str) -> list[Finding]:
    """Those whose name, outcome or status holds every word. An outcome alone finds just itself."""
    wanted = search.casefold().split()
    if " ".join(wanted) in TONES:
        return [finding for finding in found if finding.word == " ".join(wanted)]
    return [finding for finding in found if all(word in _searched(finding) for word in wanted)]


def _searched(finding: Finding) -> str:
    status = finding.row.base_status if finding.word == "failing on base" else None
    status = status or (finding.row.head_status if finding.row.parity else None)
    failure = "FAIL" if TONES[finding.word] == "bad" else ""
    return f"{finding.title} {finding.label} {finding.verdict} {status or ''} {failure}".casefold()
