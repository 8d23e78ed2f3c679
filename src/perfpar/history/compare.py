"""Comparing stored results, each against its own benchmark's noise."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from perfpar.errors import UsageError
from perfpar.history.comparison import (
    DEFAULT_THRESHOLD,
    Comparison,
    Estimate,
    Outcome,
    Parity,
    Side,
    Speed,
    environment_changes,
    finite_outcomes,
    make_row,
    speed_of,
    worst_first,
)
from perfpar.history.noise import FEWEST_DIFFERENCES, Noise, noise_of
from perfpar.history.series import numbered_series, trusted
from perfpar.history.student import t_quantile

__all__ = ["Comparison", "Side", "compare"]

# One row of the table, with None for what is missing.
Result = dict[str, Any]

TOO_LITTLE_HISTORY = "too little history"

_FALSE_ALARM_RATE = 0.05  # of a whole comparison
_COMMITS_OF_HISTORY = 60
# A benchmark that often moves by more than this is never called the same: too much would hide.
_WIDEST_USUAL_NOISE = 0.1
_SELECTORS = ("machine", "env", "backend", "dtype", "device")
_NAME_PARTS = ("suite", "case", "backend", "dtype", "device")
_LONGEST_LIST = 12
_LARGEST_LOG_RATIO = 700.0  # exp() overflows soon after


def compare(
    table: pd.DataFrame, base: Side, head: Side, threshold: float = DEFAULT_THRESHOLD
) -> Comparison:
    """Compare two commits or, at one commit, two back ends, precisions, devices or machines."""
    across = {name for name in _SELECTORS if getattr(base, name) != getattr(head, name)}
    base_results, head_results = _results(table, base), _results(table, head)
    pairs = list(_matched(base_results, head_results, across))
    noises = _noises(table, base_results, head_results)
    tests = sum(bool(old and new and old["value"] and new["value"]) for old, new in pairs)
    rate = _FALSE_ALARM_RATE / max(tests, 1)
    same_code = not across & set(_NAME_PARTS)
    rows = []
    for old, new in pairs:
        about = new or old
        estimate = Estimate()
        before, after = finite_outcomes(_outcome(old), _outcome(new), about["higher_is_better"])
        if before.value is not None and after.value is not None:
            if same_code and old["version"] != new["version"] and old["version"] and new["version"]:
                estimate = Estimate(note="the benchmark itself changed")
            else:
                both = noises.get(_series_of(old)), noises.get(_series_of(new))
                estimate = _estimate(old, new, *both, rate, threshold)
        facts = {name: about[name] for name in ("kind", "unit", "machine", "env")}
        row = make_row(about["benchmark"], before, after, estimate, **facts)
        if about["variant"] and about["kind"] != "parity" and not _carries_parity(about):
            row = replace(row, parity=None, message="")
            if row.base is None and row.head is None:
                continue
        rows.append(row)
    measured = [
        (old["environment"], new["environment"])
        for old, new in pairs
        if old and new and old["value"] is not None and new["value"] is not None
    ]
    notes = []
    compared = {_place(old) for old, _ in pairs if old}
    if absent := {_place(result) for result in base_results} - compared:
        notes.append(
            f"Head has no results in {len(absent)} of the machines and environments that base "
            "was measured in."
        )
    if across and any(row.parity in (Parity.FIXED, Parity.NEWLY_FAILING) for row in rows):
        notes.append(
            'The sides are set up differently, so "fixed" means that only base fails, and '
            '"newly failing" that only head does.'
        )
    if short := sum(row.note == TOO_LITTLE_HISTORY for row in rows):
        notes.append(
            f"Too little history to judge {short} of the benchmarks: their noise is known after "
            f"{FEWEST_DIFFERENCES + 2} stored commits. `perfpar compare --run` needs no history."
        )
    return Comparison(
        replace(base, subject=base_results[0]["subject"] or ""),
        replace(head, subject=head_results[0]["subject"] or ""),
        "stored",
        threshold,
        worst_first(rows),
        environment_changes(measured),
        notes,
    )


def _carries_parity(result: Result) -> bool:
    """A variant's verdict is reported once, with its time, and not again with each figure."""
    return bool(result["name"].endswith(".track_time"))


def _results(table: pd.DataFrame, side: Side) -> list[Result]:
    chosen = table[table["commit"] == side.commit]
    if chosen.empty:
        raise UsageError(
            f"no results are stored for {side.commit[:8]}: measure it with "
            f"`perfpar run {side.commit[:8]}`, or compare with --run"
        )
    for name in _SELECTORS:
        if (wanted := getattr(side, name)) is not None:
            there = sorted(chosen[name].dropna().unique())
            if wanted not in there:
                listed = ", ".join(there[:_LONGEST_LIST]) or "none"
                raise UsageError(f"{side.commit[:8]} has no {name} {wanted!r}; it has: {listed}")
            chosen = chosen[chosen[name] == wanted]
    columns = {
        str(name): [None if pd.isna(item) else item for item in column.tolist()]
        for name, column in chosen.drop(columns="date").items()
    }
    found = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    latest = {(r["benchmark"], r["machine"], r["env"]): r for r in found if r["kind"] != "rate"}
    timed = {(r["variant"], r["machine"], r["env"]) for r in found if _carries_parity(r)}
    results = []
    for result in latest.values():
        if result["kind"] == "parity" and (result["variant"], *_place(result)) in timed:
            continue
        if result["kind"] == "parity":
            result["value"] = None
        results.append(result)
    return results


def _place(result: Result) -> tuple[str, str]:
    return result["machine"], result["env"]


def _matched(
    base: list[Result], head: list[Result], across: set[str]
) -> Iterator[tuple[Result, Result]]:
    """Like with like. A result that has no partner is paired with an empty one."""
    old_places, new_places = _by_place(base, across), _by_place(head, across)
    partners = _partner_places(set(old_places), set(new_places))
    if not partners:
        old, new = (", ".join(sorted({"/".join(_place(r)) for r in s})) for s in (base, head))
        raise UsageError(
            f"the two sides share no machine and environment: base has {old}; head has {new}. "
            "To compare across them, give --machine or --env twice"
        )
    for old_place, new_place in partners:
        olds, news = old_places[old_place], new_places[new_place]
        for key in {**olds, **news}:
            yield olds.get(key, {}), news.get(key, {})
    # What fails where base was never measured still fails.
    for place in sorted(new_places.keys() - {new_place for _, new_place in partners}):
        for result in new_places[place].values():
            yield {}, result


def _by_place(results: list[Result], across: set[str]) -> dict[tuple[str, str], dict[Any, Result]]:
    places: dict[tuple[str, str], dict[Any, Result]] = defaultdict(dict)
    for result in results:
        machine, env = ("" if name in across else result[name] for name in ("machine", "env"))
        key = result["benchmark"]
        if result["variant"]:
            parts = [result[name] for name in _NAME_PARTS if name not in across]
            key = (*parts, key.removeprefix(result["variant"]))
        places[machine, env][key] = result
    return places


def _partner_places(
    base: set[tuple[str, str]], head: set[tuple[str, str]]
) -> list[tuple[tuple[str, str], tuple[str, str]]]:
    """Equal places; and a machine's only environment on each side, since an upgrade renames it."""
    partners = [(place, place) for place in sorted(base & head)]
    for machine in sorted({machine for machine, _ in base}):
        old, new = ([place for place in side if place[0] == machine] for side in (base, head))
        if len(old) == len(new) == 1 and old != new:
            partners.append((old[0], new[0]))
    return partners


def _outcome(result: Result) -> Outcome:
    if not result:
        return Outcome()
    return Outcome(
        result["value"],
        result["status"],
        result["outcome"] == "failed" and result["status"] != "SKIP",
        result["known_failure"],
        result["message"] or "",
    )


def _series_of(result: Result) -> tuple[str, ...]:
    return result["benchmark"], result["machine"], result["env"], result["version"] or ""


def _noises(
    table: pd.DataFrame, base: list[Result], head: list[Result]
) -> dict[tuple[str, ...], Noise | None]:
    """From the commits that lead up to each side or, where those are few, the ones after it."""
    ends = {side[0]["order"] for side in (base, head)}
    orders = table["order"].to_numpy()
    near = np.zeros(len(table), dtype=bool)
    for machine in {result["machine"] for result in base + head}:
        on_machine = (table["machine"] == machine).to_numpy()
        measured = np.flatnonzero(np.bincount(orders[on_machine]))
        for end in ends:
            first = max(0, int(np.searchsorted(measured, end, "right")) - _COMMITS_OF_HISTORY)
            window = measured[first : first + _COMMITS_OF_HISTORY]
            near |= on_machine & (orders >= window[0]) & (orders <= window[-1])
    recent = table[near]
    recent = recent[trusted(recent)]
    values, order = np.abs(recent["value"].to_numpy()), recent["order"].to_numpy()
    noises = {}
    for key, rows in numbered_series(recent):
        sizes = np.log(np.maximum(values[rows], np.finfo(float).tiny))
        # The difference under test is no evidence of noise.
        tested = (order[rows][1:] == max(ends)) & (len(ends) > 1)
        noises[key] = noise_of(np.diff(sizes)[~tested])
    return noises


def _estimate(
    old: Result,
    new: Result,
    old_noise: Noise | None,
    new_noise: Noise | None,
    false_alarm_rate: float,
    threshold: float,
) -> Estimate:
    before, after = old["value"], new["value"]
    worse = -1 if new["higher_is_better"] else 1
    if before == after == 0:
        return Estimate(Speed.SAME)
    if not (before > 0 and after > 0):
        change = worse * (after - before) / max(abs(before), abs(after))
        return _without_ratio(change, old_noise or new_noise, false_alarm_rate, threshold)
    centre = max(-_LARGEST_LOG_RATIO, min(math.log(after) - math.log(before), _LARGEST_LOG_RATIO))
    # A new environment starts a new series, whose noise is taken to be that of the old one.
    known = [noise for noise in (old_noise, new_noise) if noise]
    if not known:
        return Estimate(Speed.UNSURE, math.exp(centre), note=TOO_LITTLE_HISTORY)
    spread = math.sqrt(sum(noise.spread**2 for noise in known) / len(known))
    freedom = min(noise.degrees_of_freedom for noise in known)
    margin = max(spread * t_quantile(freedom, false_alarm_rate), _jitter(old) + _jitter(new))
    low, high = (math.exp(min(centre + side, _LARGEST_LOG_RATIO)) for side in (-margin, margin))
    speed = speed_of(worse * centre, margin, threshold)
    note = ""
    if speed is Speed.UNSURE and 2 * spread > max(_WIDEST_USUAL_NOISE, threshold):
        note = "too noisy"
    elif speed is Speed.UNSURE and abs(centre) <= max(2 * spread, math.log1p(threshold) / 2):
        speed, note = Speed.SAME, "within its noise"
    return Estimate(speed, math.exp(centre), low, high, 1 - false_alarm_rate, note)


def _without_ratio(
    change: float, noise: Noise | None, false_alarm_rate: float, threshold: float
) -> Estimate:
    """For a figure that is zero or negative on one side, such as a count of errors."""
    if noise is None:
        return Estimate(Speed.UNSURE, note=TOO_LITTLE_HISTORY)
    margin = noise.spread * t_quantile(noise.degrees_of_freedom, false_alarm_rate)
    return Estimate(speed_of(change, margin, threshold))


def _jitter(result: Result) -> float:
    """Half the interquartile range of a result's own samples: wide if that run was disturbed."""
    low, high = result["q25"], result["q75"]
    return math.log(high / low) / 2 if low and high and 0 < low <= high else 0.0
