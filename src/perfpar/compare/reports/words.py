"""The words of a comparison, which all its formats share."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from perfpar.compare.comparison import FAILING, WRONG_ELSEWHERE, Comparison, Parity, Row, Speed
from perfpar.core import naming
from perfpar.core.formatting import count, factor, quantity

_NOTABLE_PARITY = set(Parity) - {Parity.PASS, Parity.SKIPPED}
SPEED_COLUMNS = ("Benchmark", "Base", "Head", "Ratio", "Interval", "Verdict", "Parity")
AMONG_SELECTED = " among the selected benchmarks"

_OTHER_WORDS = {Speed.SLOWER: "worse", Speed.FASTER: "better"}
_LONGEST_REASON = 300
_SURELY_FASTER = 0.98


def speed_word(row: Row) -> str:
    if row.speed is None:
        return ""
    return str(row.speed) if row.kind == "time" else _OTHER_WORDS.get(row.speed, str(row.speed))


def verdict_text(row: Row) -> str:
    """Such as "1.23× slower" or "unsure: too little history"."""
    if row.speed in (Speed.SLOWER, Speed.FASTER) and row.ratio:
        return f"{factor(row.ratio)} {speed_word(row)} {row.note}".strip()
    if is_faster_but_wrong(row) and row.ratio:
        return f"{factor(row.ratio)} faster but wrong"
    return ": ".join(filter(None, [speed_word(row), row.note]))


def reason(message: str) -> str:
    """Why something failed, on one line. A traceback ends with its cause, so its end is kept."""
    lines = message.strip().splitlines() or [""]
    line = lines[0] if len(lines) == 1 else f"{lines[0]} … {lines[-1].strip()}"
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "…"


def on_failing_side(comparison: Comparison, row: Row) -> Row:
    """A row has head's name and place. Where only the other side fails, it gets that side's."""
    if not comparison.side_names or row.parity is not Parity.FIXED:
        return row
    base, name = comparison.base, row.benchmark
    if (parsed := naming.parse(name)) and parsed[1]:
        chosen = {"backend": base.backend, "dtype": base.dtype, "device": base.device}
        name = parsed[0]._replace(**{k: v for k, v in chosen.items() if v}).benchmark(parsed[1])
    return replace(
        row, benchmark=name, machine=base.machine or row.machine, env=base.env or row.env
    )


def names(comparison: Comparison) -> dict[Row, str]:
    """Each row's benchmark, with its machine and environment where there are several."""
    rows = comparison.rows
    varying = [key for key in ("machine", "env") if len({getattr(row, key) for row in rows}) > 1]
    shown = {row: on_failing_side(comparison, row) for row in rows}
    return {
        row: own.benchmark + "".join(f" [{getattr(own, key)}]" for key in varying)
        for row, own in shown.items()
    }


def is_faster_but_wrong(row: Row) -> bool:
    """Only where the speed-up is beyond its noise."""
    if row.note == WRONG_ELSEWHERE:
        return True
    broke = row.parity is Parity.NEWLY_FAILING and row.head_status == "FAIL"
    return broke and row.kind == "time" and row.high is not None and row.high < _SURELY_FASTER


def speed_cells(row: Row) -> list[str]:
    """What `SPEED_COLUMNS` holds after the benchmark's name."""
    checked = row.head_status if row.base_status or row.head_status else "not checked"
    if row.wrong_in and (parsed := naming.parse(row.wrong_in)):
        checked = f"wrong in {parsed[0].case}"
    return [
        quantity(row.base, row.unit),
        quantity(row.head, row.unit),
        "" if row.ratio is None else f"{row.ratio:.3f}",
        "" if row.low is None else f"{row.low:.3f} to {row.high:.3f}",
        verdict_text(row),
        checked or "",
    ]


def measured_rows(comparison: Comparison) -> list[Row]:
    return [row for row in comparison.rows if row.head is not None]


def has_moved(row: Row) -> bool:
    return row.speed in (Speed.SLOWER, Speed.FASTER) or is_faster_but_wrong(row)


def notable_rows(comparison: Comparison) -> list[Row]:
    """Those whose parity needs a line of its own."""
    return [row for row in comparison.rows if row.parity in _NOTABLE_PARITY or row.is_unjudged]


def parity_word(comparison: Comparison, parity: Parity) -> str:
    """Between implementations or machines nothing broke and nothing was fixed: a side fails."""
    if not comparison.side_names:
        return str(parity)
    base, head = comparison.side_names
    side = {Parity.FIXED: base, Parity.NEWLY_FAILING: head, Parity.STILL_FAILING: "both"}
    return f"failing on {side[parity]}" if parity in side else str(parity)


def both_right(comparison: Comparison) -> str:
    """Empty unless the sides are one commit, and both pass all that both have run."""
    wrong = (Parity.NEWLY_FAILING, Parity.STILL_FAILING, Parity.FIXED, Parity.KNOWN_FAILURE)
    rows = [row for row in comparison.rows if row.parity]
    passed = sum(row.base_status == row.head_status == "PASS" for row in rows)
    if not (comparison.side_names and passed) or any(row.parity in wrong for row in rows):
        return ""
    return f"Both are right in the {count(passed, 'case')} that both have run."


def parity_summary(comparison: Comparison) -> str:
    counts = Counter(row.parity for row in comparison.rows)
    parts = [f"{counts[p]} {parity_word(comparison, p)}" for p in Parity if counts[p]]
    if unchecked := sum(row.parity is None and not row.head_status for row in comparison.rows):
        parts.append(f"{unchecked} not checked")
    return ", ".join(parts) or "not checked"


def speed_summary(comparison: Comparison) -> str:
    ranked = [row for speed in Speed for row in comparison.with_speed(speed)]
    parts = [f"{amount} {word}" for word, amount in Counter(map(speed_word, ranked)).items()]
    rest = Counter(is_faster_but_wrong(row) for row in measured_rows(comparison) if not row.speed)
    parts += [f"{rest[True]} faster but wrong"] * bool(rest[True])
    parts += [f"{rest[False]} not compared"] * bool(rest[False])
    return ", ".join(parts) or "nothing was compared"


def headline(comparison: Comparison, strict: bool = True) -> str:
    code = comparison.exit_code(strict)
    if code == 2:
        unjudged = sum(row.is_unjudged for row in comparison.rows)
        return f"Not judged: {unjudged}" if comparison.measured_anything else "Nothing was measured"
    on_base = [Parity.FIXED] if comparison.side_names else []
    failing = [*FAILING, *on_base, *[Parity.NO_LONGER_RUN] * strict]
    counts = {parity_word(comparison, p): len(comparison.with_parity(p)) for p in failing}
    counts |= Counter(map(speed_word, comparison.with_speed(Speed.SLOWER)))
    found = [f"{amount} {word}" for word, amount in counts.items() if amount]
    if code == 0:
        clear = f"No regression found{AMONG_SELECTED * bool(comparison.bench)}"
        return ", ".join([*(found or [clear]), *_doubts(comparison)])
    return "Failed: " + ", ".join(found)


def why_undone(comparison: Comparison) -> str:
    """The reason for an exit code of 2."""
    if not comparison.measured_anything:
        return "nothing was measured"
    row = next(row for row in comparison.rows if row.is_unjudged)
    return f"{row.benchmark} could not be judged: {reason(row.message)}"


def selection_text(bench: Sequence[str], quote: Callable[[str], str] = "`{}`".format) -> str:
    """Empty unless `--bench` has narrowed what is shown."""
    return (
        f"Filtered by --bench {' or '.join(map(quote, bench))}: only those benchmarks, and the "
        "verdicts that cover them, are shown."
    ) * bool(bench)


def _doubts(comparison: Comparison) -> list[str]:
    """What a passing comparison has left unjudged."""
    doubts = []
    if unsure := comparison.with_speed(Speed.UNSURE):
        worst = max((row.ratio or 1.0 for row in unsure if row.kind == "time"), default=1.0)
        suspect = f" (one took {worst:.2f}× as long)" if worst > 1 + comparison.threshold else ""
        doubts.append(f"{len(unsure)} unsure{suspect}")
    if uncompared := sum(row.speed is None for row in measured_rows(comparison)):
        doubts.append(f"{uncompared} not compared")
    if dropped := comparison.with_parity(Parity.NO_LONGER_RUN):
        doubts.append(f"{len(dropped)} no longer run")
    if unjudged := sum(row.is_unjudged for row in comparison.rows):
        doubts.append(f"{unjudged} not judged")
    return doubts


def method_text(comparison: Comparison) -> str:
    how = {
        "stored": "Stored results, judged against each benchmark's past noise",
        "paired": "Measured in pairs of fresh processes",
    }[comparison.method]
    base, head = comparison.side_names or ("base", "head")
    return (
        f"{how}. Ratios are {head} ÷ {base}. A change counts from {comparison.threshold * 100:g}%."
    )
