"""What paired runs add to the changes of a history: they confirm, refute or find them."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from perfpar.compare.comparison import Comparison, Parity, Row, Side, Speed
from perfpar.compare.paired.evidence import paired_rows, runs_of
from perfpar.core import naming
from perfpar.history.accuracy import ACCURACY_KINDS, LESS_ACCURATE
from perfpar.history.changes import BAD_KINDS, Change, ranked
from perfpar.history.loading import History
from perfpar.history.noise import BEYOND_ANY_SPELL
from perfpar.history.series import in_place
from perfpar.history.steps import LONG_SERIES, SMALLEST_STEP

_Change = dict[str, Any]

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
            within = [c for c in listed + found if c["commit"] in span and _is_of(c, row)]
            kinds = _kinds(row)
            for change in within:
                if (change["previous_commit"], change["commit"]) == (base.commit, head.commit):
                    _settle(change, row, kinds)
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
    """Whether it is a slowdown that may be the machine's, which a paired run would settle."""
    if change["kind"] not in ("slower", "worse") or change["paired"] or not change["still_so"]:
        return False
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


def _outcome(row: Row) -> dict[str, Any]:
    speed = row.speed and row.speed_word
    return {"run": row.run, "speed": speed, "ratio": row.ratio, "low": row.low, "high": row.high}


def _settle(change: _Change, row: Row, kinds: dict[str, float | None]) -> None:
    """For a change in speed between the very commits that were measured in pairs."""
    if change["shape"] == "flip" or change["kind"] in ACCURACY_KINDS or row.speed is None:
        return
    change["paired"] = _outcome(row)
    if change["kind"] in kinds and change.get("unconfirmed"):
        change |= {"unconfirmed": False, "alert": change["still_so"]}
    # Both sides of a paired run have today's libraries, so it says nothing of an upgrade.
    elif (
        change["kind"] not in kinds
        and row.speed is not Speed.UNSURE
        and not change["environment_change"]
    ):
        change |= {"still_so": False, "ratio_left": None, "alert": False}


def _as_change(
    history: History, branch: str, base: Side, head: Side, row: Row, kind: str, ratio: float | None
) -> _Change:
    is_of_speed = kind not in (*ACCURACY_KINDS, "broke", "fixed")
    parsed, ancestry = naming.parse(row.benchmark), history.ancestry
    levels = {"before": row.base, "after": row.head, "low": row.low, "high": row.high}
    return {
        **{
            name: getattr(row, name)
            for name in ("benchmark", "machine", "env", "unit", "message", "error_ratio")
        },
        **(levels if is_of_speed else {}),
        **{"kind": kind, "shape": "paired", "ratio": ratio, "paired": _outcome(row)},
        **{"previous_commit": base.commit, "commit": head.commit, "subject": head.subject},
        **{"variant": parsed and str(parsed[0]), "status": row.head_status, "branch": branch},
        **{"retired": False, "unconfirmed": False, "order_guessed": False, "gaps": []},
        "environment_change": "",
        "date": pd.Timestamp(row.run or 0).tz_localize(None).tz_localize("UTC"),
        "order": ancestry.order.get(ancestry.nearest.get(head.commit, ""), 0),
    }


def _is_undone(history: History, change: _Change, others: list[_Change]) -> bool:
    name, commit = _series(change["benchmark"]), change["commit"]
    place = name, change["machine"], change["env"]
    undoing = {
        other["commit"]
        for other in others
        if other["kind"] == _UNDONE_BY[change["kind"]]
        and (_series(other["benchmark"]), other["machine"], other["env"]) == place
    }
    if change["kind"] == "broke":
        rows = in_place(history.table, *place[1:])
        is_right = (rows["variant"] == name) & (rows["status"] == "PASS")
        is_right |= (rows["benchmark"] == name) & (rows["outcome"] == "ok")
        undoing.update(rows["commit"][is_right].unique()[-1:])
    return any(commit in history.ancestry.up_to(later) for later in undoing - {commit})
