"""A comparison in words. Every output renders these, and words nothing of its own."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from perfpar.compare.comparison import PARTS_OF_A_NAME, Comparison
from perfpar.compare.rows import (
    NEW,
    TOO_LITTLE_HISTORY,
    WRONG_ELSEWHERE,
    Parity,
    Row,
    Speed,
    without_repeated_rates,
)
from perfpar.core import naming
from perfpar.core.formatting import change, count, factor, quantity
from perfpar.history.accuracy import LESS_ACCURATE
from perfpar.report.states import FAILING, NOT_CHECKED, title
from perfpar.report.wording import (
    FASTER_BUT_WRONG,
    NOT_COMPARED,
    TONES,
    has_words,
    reason,
    tradeoff,
)

SideNames = tuple[str, str] | None  # as `Comparison.side_names`

# Between implementations or machines nothing broke and nothing was fixed: a side fails.
_OF_SIDES = {
    Parity.NEWLY_FAILING: "failing on head",
    Parity.STILL_FAILING: "failing on both",
    Parity.FIXED: "failing on base",
}


class Headline(NamedTuple):
    text: str
    tone: str


class SpeedCells(NamedTuple):
    """What `speed_columns` holds after the benchmark's name."""

    base: str
    head: str
    ratio: str
    interval: str
    verdict: str
    parity: str


@dataclass(frozen=True)
class Finding:
    """One row of a comparison. Its words are keys of `TONES`."""

    row: Row
    name: str  # the benchmark, with its machine and environment where there are several
    sides: SideNames
    is_paired_among_stored: bool = False

    @property
    def variant(self) -> str | None:
        return str(parsed[0]) if (parsed := naming.parse(self.row.benchmark)) else None

    @property
    def title(self) -> str:
        return title(self.row.benchmark, self.variant)

    @property
    def parity_word(self) -> str:
        """Empty for a figure whose variant has its verdict on another row."""
        row = self.row
        if row.parity is None:
            return "" if row.head_status else NOT_CHECKED
        if row.is_unjudged:
            return "not judged"
        if self.sides and row.is_dropped and not row.head_status and row.base_status in FAILING:
            return _OF_SIDES[Parity.FIXED]  # the other side has no such case
        return (self.sides and _OF_SIDES.get(row.parity)) or str(row.parity)

    @property
    def speed_word(self) -> str:
        """Empty where head has no figure."""
        row = self.row
        if row.is_faster_but_wrong:
            return FASTER_BUT_WRONG
        if row.speed is None:
            return "" if row.head is None else NOT_COMPARED
        return row.speed_word

    @property
    def is_notable(self) -> bool:
        """Whether its parity needs a line of its own."""
        return TONES.get(self.parity_word, "plain") != "plain"

    @property
    def has_moved(self) -> bool:
        return TONES.get(self.speed_word, "plain") != "plain"

    @property
    def word(self) -> str:
        """Of its parity, its speed and its accuracy, the one that says most."""
        if self.row.speed is Speed.SLOWER or self.row.note == WRONG_ELSEWHERE:
            return self.speed_word
        if self.is_notable:
            return self.parity_word
        if self.row.accuracy == LESS_ACCURATE or (self.row.accuracy and not self.has_moved):
            return self.row.accuracy
        return NEW if self.row.note == NEW else self.speed_word or self.parity_word or NOT_COMPARED

    @property
    def words(self) -> list[str]:
        """Its `word`, and the others that are not plain. It is counted and found under each."""
        others = self.parity_word, self.speed_word, self.row.accuracy or ""
        telling = (word for word in others if TONES.get(word, "plain") != "plain")
        behind_accuracy = [self.speed_word] if self.row.accuracy and self.speed_word else []
        return list(dict.fromkeys([self.word, *telling, *behind_accuracy]))

    @property
    def passes(self) -> bool:
        return bool(self.row.parity and self.row.head_status == "PASS" and not self.row.wrong_in)

    def said(self, word: str) -> str:
        """One of its `words` with its size or side: "1.23× slower", "failing on torch"."""
        if word == self.row.accuracy:
            return change(self.row.accuracy_ratio, word)
        is_sized = self.has_moved and word == self.speed_word
        return change(self.row.ratio, word) if is_sized else label(word, self.sides)

    @property
    def tradeoff(self) -> str:
        """Empty unless its accuracy has changed."""
        if not (row := self.row).accuracy:
            return ""
        speed = self.said(self.speed_word) if self.has_moved else ""
        return tradeoff(speed, row.accuracy, row.accuracy_ratio, row.error_ratio)

    @property
    def tone(self) -> str:
        return TONES[self.word]

    @property
    def verdict(self) -> str:
        return self.said(FASTER_BUT_WRONG if self.speed_word == FASTER_BUT_WRONG else self.word)

    @property
    def reason(self) -> str:
        crashed = TONES.get(self.parity_word) == "bad" and not self.row.head_status
        return reason(self.row.message) or "The run failed; asv kept no reason." * crashed

    @property
    def detail(self) -> str:
        """What bears the verdict out."""
        row = self.row
        levels = " → ".join(quantity(v, row.unit) for v in (row.base, row.head) if v is not None)
        if row.wrong_in:
            return f"{levels}, but {row.wrong_in} fails"
        if row.is_faster_but_wrong:
            return f"{levels}, but {self.reason or 'it fails'}"
        if self.word == self.parity_word:
            return self.reason
        if row.accuracy:
            return self.tradeoff
        return f"{levels} {row.note}".strip() if self.has_moved else levels

    @property
    def cells(self) -> SpeedCells:
        row = self.row
        verdict = ": ".join(filter(None, [row.speed and self.speed_word, row.note]))
        if self.has_moved:
            note = "" if row.is_faster_but_wrong else row.note
            verdict = f"{change(row.ratio, self.speed_word)} {note}".strip()
        verdict += ", in pairs" if self.is_paired_among_stored and verdict else ""
        parity = row.head_status or ("" if row.base_status else NOT_CHECKED)
        if self.sides and row.base_status != row.head_status:
            parity = f"{row.base_status or 'not run'}, {row.head_status or 'not run'}"
        elif row.wrong_in and (parsed := naming.parse(row.wrong_in)):
            parity = f"wrong in {parsed[0].case}"
        return SpeedCells(
            quantity(row.base, row.unit),
            quantity(row.head, row.unit),
            "" if row.ratio is None else f"{row.ratio:.3f}",
            "" if row.low is None else f"{row.low:.3f} to {row.high:.3f}",
            verdict,
            parity,
        )

    def matches(self, search: str) -> bool:
        """By its name, verdict, status or reason. A word of `TONES` finds just what has it."""
        if (word := " ".join(search.casefold().split())) == "pass":
            return self.passes
        if word in TONES:
            return word in self.words
        status = self.row.base_status if self.word == "failing on base" else None
        status = status or (self.row.head_status if self.row.parity else None)
        texts = [self.title, status, *map(self.said, self.words), "paired" * bool(self.row.pairs)]
        return has_words(search, self.tone, *texts, self.row.message * (word != "fail"))


def findings(comparison: Comparison) -> list[Finding]:
    """One for each row, worst first."""
    rows, sides, order = without_repeated_rates(comparison.rows), comparison.side_names, list(TONES)
    varying = [key for key in ("machine", "env") if len({getattr(row, key) for row in rows}) > 1]
    found = [
        Finding(
            row,
            row.benchmark + "".join(f" [{getattr(row, key)}]" for key in varying),
            sides,
            comparison.method == "stored" and row.pairs is not None,
        )
        for row in (_on_failing_side(comparison, row) if sides else row for row in rows)
    ]
    return sorted(found, key=lambda finding: order.index(finding.word))


def _on_failing_side(comparison: Comparison, row: Row) -> Row:
    """A row has head's name and place. Where only the other side fails, it gets that side's."""
    if row.parity is not Parity.FIXED:
        return row
    base, name = comparison.base, row.benchmark
    if (parsed := naming.parse(name)) and parsed[1]:
        chosen = {part: value for part in PARTS_OF_A_NAME if (value := getattr(base, part))}
        name = parsed[0]._replace(**chosen).benchmark(parsed[1])
    return replace(
        row, benchmark=name, machine=base.machine or row.machine, env=base.env or row.env
    )


def label(word: str, sides: SideNames) -> str:
    """With a side's name in place of "base" or "head"."""
    side = sides and {"failing on base": sides[0], "failing on head": sides[1]}.get(word)
    return f"failing on {side}" if side else word


def speed_columns(sides: SideNames) -> list[str]:
    return ["Benchmark", *(sides or ("Base", "Head")), "Ratio", "Interval", "Verdict", "Parity"]


def _counted(amounts: Counter[str], sides: SideNames, *tones: str) -> list[str]:
    """Such as ["2 slower", "1 same"]: the words of these tones, or of all."""
    words = (word for word in TONES if amounts[word] and (not tones or TONES[word] in tones))
    return [f"{amounts[word]:,} {label(word, sides)}" for word in words]


def parity_summary(comparison: Comparison) -> str:
    found, sides = findings(comparison), comparison.side_names
    amounts = Counter(finding.parity_word for finding in found)
    said = ", ".join(_counted(amounts, sides)) or NOT_CHECKED
    passed = sum(f.row.base_status == f.row.head_status == "PASS" for f in found if f.row.parity)
    if sides and passed and not _counted(amounts, sides, "bad", "known"):
        return f"{said}. Both are right in the {count(passed, 'case')} that both have run."
    return said


def accuracy_summary(comparison: Comparison) -> str:
    """Empty where nothing has changed."""
    return ", ".join(_counted(Counter(row.accuracy or "" for row in comparison.rows), None))


def speed_summary(comparison: Comparison) -> str:
    amounts = Counter(finding.speed_word for finding in findings(comparison))
    return ", ".join(_counted(amounts, None)) or "nothing was compared"


def headline_of(
    amounts: Counter[str],
    opening: str,
    is_narrowed: bool,
    doubts: Sequence[str] = (),
    sides: SideNames = None,
) -> Headline:
    """Of a comparison or of a history. Only what was shown to be good reads as good."""
    bad, warn, good = (_counted(amounts, sides, tone) for tone in ("bad", "warn", "good"))
    text = ", ".join(filter(None, [opening, *bad, *warn, *doubts, *good]))
    if bad or warn:
        return Headline(text, "bad" if bad else "warn")
    if is_narrowed:
        return Headline(f"{text} among the selected benchmarks", "plain")
    is_good = (good or amounts["same"]) and not amounts["unsure"]
    return Headline(text, "good" if is_good else "plain")


def headline(comparison: Comparison, strict: bool = True) -> Headline:
    sides, code = comparison.side_names, comparison.exit_code(strict)
    said = ((f.parity_word, f.speed_word, f.row.accuracy or "") for f in findings(comparison))
    amounts = Counter(word for words in said for word in words)
    opening, doubts = "", []
    if code == 2 and not comparison.measured_anything:
        opening = "Nothing could be compared"
    elif code != 1:
        doubts = _doubts(comparison, amounts)
    if code == 0 and not _counted(amounts, sides, "bad"):
        opening = "No regression found"
    text, tone = headline_of(amounts, opening, bool(comparison.bench), doubts, sides)
    if code == 0 and {row.note for row in comparison.rows if row.speed} == {TOO_LITTLE_HISTORY}:
        text += ". Not enough history to judge speed"
    return Headline(f"Failed: {text}" if code == 1 else text, tone)


def _doubts(comparison: Comparison, amounts: Counter[str]) -> list[str]:
    """The speeds that a passing comparison has left unjudged."""
    unsure = comparison.with_speed(Speed.UNSURE)
    worst = max((row.ratio or 1.0 for row in unsure if row.kind == "time"), default=1.0)
    suspect = f" (one took {factor(worst)} as long)" if worst > 1 + comparison.threshold else ""
    doubts = {"unsure": suspect, NOT_COMPARED: ""}
    return [f"{amounts[word]:,} {word}{more}" for word, more in doubts.items() if amounts[word]]


def why_undone(comparison: Comparison, strict: bool) -> str:
    """The reason for an exit code of 2; empty for any other."""
    if comparison.exit_code(strict) != 2:
        return ""
    if not comparison.measured_anything:
        return "nothing was measured"
    row = next(row for row in comparison.rows if row.is_unjudged)
    return f"{row.benchmark} could not be judged: {reason(row.message)}"


def selection_notes(bench: Sequence[str], quote: Callable[[str], str] = "`{}`".format) -> list[str]:
    """Empty unless `--bench` has narrowed what is shown."""
    return [
        f"Filtered by --bench {' or '.join(map(quote, bench))}: only those benchmarks, and the "
        "verdicts that cover them, are shown."
    ] * bool(bench)


def method_text(comparison: Comparison) -> str:
    how = {
        "stored": "Stored results, judged against each benchmark's past noise",
        "paired": "Measured in pairs of fresh processes",
    }[comparison.method]
    base, head = comparison.side_names or ("base", "head")
    return (
        f"{how}. Ratios are {head} ÷ {base}. A change counts from {comparison.threshold * 100:g}%."
    )
