"""Comparing stored results, each against its own benchmark's noise."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from perfpar.compare.comparison import SELECTORS, Comparison, Side
from perfpar.compare.quantising import quantising_notes
from perfpar.compare.rows import (
    TOO_LITTLE_HISTORY,
    Estimate,
    Parity,
    SideResult,
    Speed,
    finite_outcomes,
    make_row,
    notes_on_unlike_sides,
    relative_change,
    speed_of,
)
from perfpar.core.naming import VariantName
from perfpar.errors import UsageError
from perfpar.history.accuracy import ANOTHER_JUDGE, errors_of
from perfpar.history.environments import environment_changes
from perfpar.history.lines import end_of_line, on_line
from perfpar.history.loading import History
from perfpar.history.noise import (
    COMMITS_OF_HISTORY,
    FALSE_ALARM_RATE,
    Noise,
    cautious_noise,
    noise_of,
    spell_at,
    t_quantile,
    usual_jump,
)
from perfpar.history.series import SERIES_COLUMNS, numbered_series, trusted, verdict_rows
from perfpar.history.steps import LONG_SERIES, quiet_differences

# One row of the table, with None for what is missing.
Result = dict[str, Any]

# A benchmark that often moves by more than this is never called the same: too much would hide.
_WIDEST_USUAL_NOISE = 0.1
_OTHER_WORK = "the benchmark itself changed"
_NAME_PARTS = VariantName._fields
_place = itemgetter("machine", "env")
_series_of = itemgetter(*SERIES_COLUMNS)


def compare_results(
    history: History,
    base: Side,
    head: Side,
    base_results: list[Result],
    head_results: list[Result],
    threshold: float,
) -> Comparison:
    """Row by row. What the rows mean for one another is not decided yet."""
    across = base.across(head)
    pairs = list(_matched(base_results, head_results, across))
    noises = _noises(history, base, head, {r["machine"] for r in base_results + head_results})
    tests = sum(bool(old and new and old["value"] and new["value"]) for old, new in pairs)
    rate = FALSE_ALARM_RATE / max(tests, 1)
    same_code = not across & set(_NAME_PARTS)
    rows, is_judged_anew = [], False
    for old, new in pairs:
        about = new or old
        estimate = Estimate()
        before, after = finite_outcomes(outcome_of(old), outcome_of(new), about["higher_is_better"])
        if before.value is not None and after.value is not None:
            if same_code and old["version"] != new["version"] and old["version"] and new["version"]:
                estimate = Estimate(note=_OTHER_WORK)
            else:
                both = noises.get(_series_of(old)), noises.get(_series_of(new))
                estimate = _estimate(old, new, *both, rate, threshold)
        facts = {name: about[name] for name in ("kind", "unit", "machine", "env", "covered_by")}
        row = make_row(about["benchmark"], before, after, estimate, **facts)
        if across and before.wrong and (row.parity is Parity.FIXED or not new):
            row = replace(row, message=before.message)
        if about["variant"] and not about["name"].endswith((".track_time", ".track_parity")):
            row = row.as_figure()
            if row.base is None and row.head is None:
                continue
        row = row.without_accuracy() if row.note == _OTHER_WORK else row
        is_judged_anew |= bool(row.accuracy) and old["judge"] != new["judge"]
        rows.append(row)
    measured = [
        (old["environment"], new["environment"])
        for old, new in pairs
        if old and new and old["value"] is not None and new["value"] is not None
    ]
    notes = [f"Between the two sides' results, {ANOTHER_JUDGE}."] * is_judged_anew
    compared = {_place(old) for old, new in pairs if old and new} | set(map(_place, head_results))
    if absent := set(map(_place, base_results)) - compared:
        notes.append(
            f"Head has no results in {len(absent)} of the machines and environments that base "
            "was measured in."
        )
    notes += notes_on_unlike_sides(rows) if across and base.commit != head.commit else []
    for results in (base_results, head_results) if "dtype" in across else ():
        notes += quantising_notes(history, results)
    own = [result for result in base_results + head_results if not result.get("failed_at")]
    subjects = {result["commit"]: result["subject"] for result in own}
    return Comparison(
        replace(base, subject=subjects.get(base.commit, "")),
        replace(head, subject=subjects.get(head.commit, "")),
        "stored",
        threshold,
        rows,
        environment_changes(measured),
        notes,
    )


def rows_of_side(table: pd.DataFrame, side: Side) -> pd.DataFrame:
    """At any commit."""
    for name in SELECTORS:
        if (wanted := getattr(side, name)) is not None:
            table = table[table[name] == wanted]
    return table


def as_results(chosen: pd.DataFrame) -> list[Result]:
    if chosen.empty:  # the usual case, and pandas is slow to do nothing
        return []
    chosen = chosen.drop_duplicates(["benchmark", "machine", "env"], keep="last")
    is_verdict = chosen["kind"] == "parity"
    # A verdict has a row of its own only where its variant has no time.
    reported = chosen.index.isin(verdict_rows(chosen).index)
    kept = (chosen["kind"] != "rate") & (reported | ~is_verdict)
    chosen = chosen.assign(value=chosen["value"].mask(is_verdict))[kept].drop(columns="date")
    names, values = chosen.columns.tolist(), chosen.to_numpy(object, copy=True)
    values[pd.isna(values)] = None
    return [dict(zip(names, row, strict=True)) for row in values.tolist()]


def _matched(
    base: list[Result], head: list[Result], across: set[str]
) -> Iterator[tuple[Result, Result]]:
    """Like with like. A result that has no partner is paired with an empty one."""
    old_places, new_places = _by_place(base, across), _by_place(head, across)
    partners = _partner_places(set(old_places), set(new_places))
    if base and not partners:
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
        yield from (({}, result) for result in new_places[place].values())
    for place in sorted(old_places.keys() - {old_place for old_place, _ in partners}):
        yield from ((result, {}) for result in old_places[place].values())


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


def outcome_of(result: Result) -> SideResult:
    if not result:
        return SideResult()
    return SideResult(
        result["value"],
        result["status"],
        result["outcome"] == "failed" and result["status"] != "SKIP",
        result["known_failure"],
        result["message"] or "",
        result["cause"],
        failed_at=result.get("failed_at"),
        errors=errors_of(result["errors"]),
        error_ratio=result["error_ratio"],
    )


def _noises(
    history: History, base: Side, head: Side, machines: set[str]
) -> dict[tuple[str, ...], Noise]:
    """From the commits that lead up to each side or, where those are few, the ones after it."""
    ancestry = history.ancestry
    ends = {ancestry.order[side.commit] for side in (base, head) if side.commit in ancestry.order}
    table = on_line(history, end_of_line(history, head.commit))
    orders = table["order"].to_numpy()
    near = np.zeros(len(table), dtype=bool)
    for machine in machines:
        on_machine = (table["machine"] == machine).to_numpy()
        measured = np.flatnonzero(np.bincount(orders[on_machine]))
        for end in ends if len(measured) else ():
            first = max(0, int(np.searchsorted(measured, end, "right")) - COMMITS_OF_HISTORY)
            window = measured[first : first + COMMITS_OF_HISTORY]
            near |= on_machine & (orders >= window[0]) & (orders <= window[-1])
    recent = table[near]
    values, order = np.abs(recent["value"].to_numpy()), recent["order"].to_numpy()
    is_tested_time = np.isin(order, list(ends)) & (recent["kind"] == "time").to_numpy()
    noises = {}
    for key, rows in numbered_series(recent, trusted(recent)):
        sizes = np.log(np.maximum(values[rows], np.finfo(float).tiny))
        # The difference under test is no evidence of noise.
        tested = (order[rows][1:] == max(ends)) & (len(ends) > 1)
        differences = quiet_differences(sizes)[~tested]
        differences = differences[~np.isnan(differences)]
        noise = noise_of(differences) or cautious_noise(differences)
        if len(rows) < LONG_SERIES:
            spells = (spell_at(sizes, int(n)) for n in np.flatnonzero(is_tested_time[rows]))
            noise = replace(noise, jump=max([usual_jump(differences), *spells]))
        noises[key] = noise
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
    centre, has_ratio = relative_change(before, after), min(before, after) > 0
    # A new environment starts a new series, whose noise is taken to be that of the old one.
    both = [noise or cautious_noise(np.empty(0)) for noise in (old_noise, new_noise)]
    if known := [noise for noise in both if not noise.assumed]:
        spread = math.sqrt(sum(noise.spread**2 for noise in known) / len(known))
        freedom = min(noise.degrees_of_freedom for noise in known)
        margin = max(spread * t_quantile(freedom, false_alarm_rate), _jitter(old) + _jitter(new))
        margin = max(margin, *(noise.jump for noise in known))
    else:
        spread = math.hypot(max(noise.spread for noise in both), _jitter(old), _jitter(new))
        margin = spread * t_quantile(both[0].degrees_of_freedom, false_alarm_rate)
    speed = speed_of(worse * centre, margin, threshold)
    if speed is Speed.UNSURE and not known:  # an interval that is only assumed is not worth showing
        return Estimate(speed, math.exp(centre) if has_ratio else None, note=TOO_LITTLE_HISTORY)
    if not has_ratio:
        return Estimate(speed)
    note = ""
    if speed is Speed.UNSURE and 2 * spread > max(_WIDEST_USUAL_NOISE, threshold):
        note = "too noisy"
    elif speed is Speed.UNSURE and abs(centre) <= max(2 * spread, math.log1p(threshold) / 2):
        speed, note = Speed.SAME, "within its noise"
    return Estimate.around(speed, centre, margin, false_alarm_rate)._replace(note=note)


def _jitter(result: Result) -> float:
    """Half the interquartile range of a result's own samples: wide if that run was disturbed."""
    low, high = result["q25"], result["q75"]
    return math.log(high / low) / 2 if low and high and 0 < low <= high else 0.0
