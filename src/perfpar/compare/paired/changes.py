"""What paired runs add to the changes of a history: they confirm, refute or find them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from perfpar.compare.comparison import Comparison, Side
from perfpar.compare.paired.evidence import paired_rows, runs_of
from perfpar.compare.rows import Parity, Row, Speed
from perfpar.core import naming
from perfpar.history.accuracy import ACCURACY_KINDS, LESS_ACCURATE, errors_of, largest_change
from perfpar.history.changes import BAD_KINDS, Change, ranked
from perfpar.history.lines import on_line
from perfpar.history.loading import History
from perfpar.history.noise import BEYOND_ANY_SPELL, Floats, cautious_noise
from perfpar.history.series import failing, in_place, trusted
from perfpar.history.steps import LONG_SERIES, SMALLEST_STEP, relative_noise

_Change = dict[str, Any]

_OF_VERDICTS = ("broke", "missing", "fixed")
_RESULTS_OF_A_LEVEL = 3
_OPPOSITES = [("slower", "faster"), ("worse", "better"), ("broke", "fixed"), ACCURACY_KINDS]
_UNDONE_BY = {one: other for pair in _OPPOSITES for one, other in (pair, pair[::-1])}


def with_paired_runs(
    history: History,
    changes: pd.DataFrame,
    runs: Sequence[Comparison],
    smallest: float = SMALLEST_STEP,
    since: str | None = None,
) -> pd.DataFrame:
    """Add the column "paired", and what runs of followed commits after `since` alone found."""
    listed: list[Any] = changes.assign(paired=None).to_dict("records")
    found: list[_Change] = []
    for branch, base, head in _followed_pairs(history, runs, since):
        span = history.ancestry.up_to(head.commit) - history.ancestry.up_to(base.commit)
        sides = Side(base.commit), Side(head.commit)
        for row in paired_rows(runs_of(runs, *sides, history.bench), smallest):
            within = [
                c for c in listed + found if _is_of(c, row) and not span.isdisjoint(_suspects(c))
            ]
            kinds = _kinds(row)
            for change in within:
                if (change["previous_commit"], change["commit"]) == (base.commit, head.commit):
                    _settle(change, row)
            new = kinds.keys() - {change["kind"] for change in within}
            found += [
                _as_change(history, branch, base, head, row, k, kinds[k]) for k in sorted(new)
            ]
    for change in found:
        change["still_so"] = not _is_undone(history, change, listed + found)
        change["ratio_left"] = change["ratio"] if change["still_so"] else None
        change["alert"] = change["still_so"] and change["kind"] in {*BAD_KINDS} - {LESS_ACCURATE}
    if not any(change["paired"] for change in listed + found):
        return changes.assign(paired=None)
    table = pd.DataFrame(listed + found, columns=[*changes.columns, "paired"])
    return ranked([table.astype({"ratio": float, "ratio_left": float})])


def is_in_doubt(history: History, change: Change) -> bool:
    """Whether it may be the machine's doing or the judge's, which a paired run would settle."""
    if change["paired"] or not change["still_so"]:
        return False
    if change["kind"] not in ("slower", "worse"):
        return bool(change["kind"] == LESS_ACCURATE and change["judge_changed"])
    is_small = abs(math.log(change["ratio"] or math.inf)) < BEYOND_ANY_SPELL
    is_early = change["shape"] == "newest" or change.get("unconfirmed")
    return bool(is_early or (is_small and len(history.ancestry.order) < LONG_SERIES))


def _followed_pairs(
    history: History, runs: Sequence[Comparison], since: str | None
) -> Iterator[tuple[str, Side, Side]]:
    """The two ends of each run of a commit against its own past. The narrowest come first."""
    ancestry = history.ancestry
    pairs = {
        (run.base.commit, run.head.commit): (run.base, run.head)
        for run in runs
        if not (run.head.uncommitted or run.base.across(run.head))
        and run.base.commit != run.head.commit
        and {run.base.commit, run.head.commit} <= ancestry.generation.keys()
    }
    ends = [*history.branches.items(), *history.heads.items()] if pairs else []
    pasts = [(branch, ancestry.up_to(end)) for branch, end in ends]
    old = ancestry.up_to(since) if since and pairs else set()
    for base, head in sorted(
        pairs, key=lambda p: ancestry.generation[p[1]] - ancestry.generation[p[0]]
    ):
        branch = next((name for name, past in pasts if head in past), None)
        if branch is not None and head not in old and base in ancestry.up_to(head):
            yield branch, *pairs[base, head]


def _series(benchmark: str) -> str:
    """A variant's verdict and its accuracy stand under the name of its time, or of its parity."""
    return benchmark.removesuffix(f".track_{naming.TIME}").removesuffix(f".track_{naming.PARITY}")


def _suspects(change: _Change) -> list[str]:
    return [change["commit"], *(gap["commit"] for gap in change["gaps"])]


def _is_of(change: _Change, row: Row) -> bool:
    own = _series(change["benchmark"]), change["machine"], change["env"]
    return own == (_series(row.benchmark), row.machine, row.env)


def _kinds(row: Row) -> dict[str, float | None]:
    """The changes that a row shows, each with its ratio."""
    kinds: dict[str, float | None] = {}
    if row.speed in (Speed.SLOWER, Speed.FASTER):
        kinds[row.speed_word] = row.ratio
    if row.accuracy:
        kinds[row.accuracy] = row.accuracy_ratio
    if row.parity is Parity.NEWLY_FAILING or (
        row.parity is Parity.FIXED and row.base_status != "PASS"
    ):
        kinds["broke" if row.parity is Parity.NEWLY_FAILING else "fixed"] = None
    return kinds


def _outcome(row: Row, of_accuracy: bool) -> dict[str, Any]:
    if of_accuracy:
        return {"run": row.run, "kind": row.accuracy or "same", "ratio": row.accuracy_ratio}
    return {"run": row.run, "kind": row.speed_word or None, "ratio": row.ratio}


def _settle(change: _Change, row: Row) -> None:
    """For a change between the very commits that were measured in pairs."""
    outcome = _outcome(row, change["kind"] in ACCURACY_KINDS)
    if change["kind"] in _OF_VERDICTS or not (outcome["kind"] and outcome["ratio"]):
        return
    change["paired"] = outcome
    if outcome["kind"] == change["kind"]:
        change |= (
            {"unconfirmed": False, "alert": change["still_so"]} if change.get("unconfirmed") else {}
        )
    # Both sides of a paired run have today's libraries, so it says nothing of an upgrade.
    elif outcome["kind"] != Speed.UNSURE and not change["environment_change"]:
        change |= {"still_so": False, "ratio_left": None, "alert": False}


def _as_change(
    history: History, branch: str, base: Side, head: Side, row: Row, kind: str, ratio: float | None
) -> _Change:
    is_of_speed = kind not in (*ACCURACY_KINDS, *_OF_VERDICTS)
    parsed, ancestry = naming.parse(row.benchmark), history.ancestry
    levels = {"before": row.base, "after": row.head, "low": row.low, "high": row.high}
    return {
        **{
            name: getattr(row, name)
            for name in ("benchmark", "machine", "env", "unit", "message", "error_ratio")
        },
        **(levels if is_of_speed else {}),
        **{"kind": kind, "shape": "paired", "ratio": ratio},
        "paired": _outcome(row, kind in ACCURACY_KINDS),
        **{"previous_commit": base.commit, "commit": head.commit, "subject": head.subject},
        **{"variant": parsed and str(parsed[0]), "status": row.head_status, "branch": branch},
        **{"retired": False, "unconfirmed": False, "order_guessed": False, "gaps": []},
        **{"environment_change": "", "judge_changed": False},
        "date": pd.Timestamp(row.run or 0).tz_localize(None).tz_localize("UTC"),
        "order": ancestry.order.get(ancestry.nearest.get(head.commit, ""), 0),
    }


def _is_undone(history: History, change: _Change, others: list[_Change]) -> bool:
    """By a later change the other way, or since the stored results are back where they were."""
    name, commit, kind = _series(change["benchmark"]), change["commit"], change["kind"]
    place, up_to = (name, change["machine"], change["env"]), history.ancestry.up_to
    if any(
        other["kind"] == _UNDONE_BY[kind]
        and (_series(other["benchmark"]), other["machine"], other["env"]) == place
        and commit in up_to(other["commit"]) - {other["commit"]}
        for other in others
    ):
        return True
    rows = in_place(on_line(history, history.branches.get(change["branch"]) or commit), *place[1:])
    rows = rows[(rows["benchmark"] == change["benchmark"]) & (rows["status"] != "SKIP")]
    before = rows[rows["commit"].isin(up_to(change["previous_commit"]))]
    after = rows[~rows["commit"].isin(up_to(commit))]
    if after.empty or commit not in up_to(after["commit"].iloc[-1]) or kind == "fixed":
        return False
    if kind == "broke":
        return bool(after["outcome"].iloc[-1] == "ok" and not failing(after).iloc[-1])
    before, after = (side[trusted(side) | side["errors"].notna()] for side in (before, after))
    if before.empty or after.empty:
        return False
    if kind in ACCURACY_KINDS:
        left, ratio = largest_change(
            *(errors_of(side["errors"].iloc[-1]) for side in (before, after))
        )
        return ratio is not None and left != kind
    return _is_back(before["value"].to_numpy(), after["value"].to_numpy(), change["ratio"])


def _is_back(before: Floats, after: Floats, ratio: float | None) -> bool:
    """Only for a change that stored results could tell from their noise."""
    old, new = (np.median(side[-_RESULTS_OF_A_LEVEL:]) for side in (before, after))
    if not (ratio and old > 0 and new > 0):
        return False
    noise = relative_noise(before) or cautious_noise(np.empty(0)).spread
    return abs(math.log(ratio)) > 4 * noise and math.log(new / old) / math.log(ratio) < 0.5
