"""Fitting what a server has shown of its logits to the suspects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause
from perfpar.originals.model import Text
from perfpar.parity import fitting
from perfpar.parity.fitting import Choices, EngineErrors, ValueErrors
from perfpar.suites.server.logprobs import compared_steps
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading

Place = tuple[Reading, int]  # a step of a reply

_RIVALS = 8  # of a chosen token, among which a suspect's own choice is looked for
_LEAST_VALUE = -80.0


def _texts(places: Sequence[Place]) -> list[Text]:
    numbers: dict[int, tuple[Reading, list[int]]] = {}
    for reading, number in places:
        numbers.setdefault(id(reading), (reading, []))[1].append(number)
    return [
        Text(
            reading.prompt + tuple(step.id or 0 for step in reading.steps[: steps[-1]]),
            tuple(len(reading.prompt) - 1 + number for number in steps),
        )
        for reading, steps in numbers.values()
    ]


def _table(rows: Sequence[Mapping[int, float]], columns: Sequence[int]) -> Array:
    table = np.full((len(rows), len(columns)), np.nan)
    for number, row in enumerate(rows):
        table[number, np.searchsorted(columns, [*row])] = [*row.values()]
    return np.where(table > _LEAST_VALUE, table, np.nan)


def _fitted(
    session: ServerSession,
    verdict: Verdict,
    places: Sequence[Place],
    columns: Sequence[int],
    errors: EngineErrors,
) -> Verdict:
    if len(places) < fitting.FEWEST_POSITIONS or verdict.status not in (Status.PASS, Status.FAIL):
        return verdict
    inquiry, want = session.reference.inquiry(_texts(places), tuple(columns)), errors.want
    effects = inquiry.measure(inquiry.usual, want)
    return fitting.with_suspects(verdict, errors, effects, lambda: inquiry.search(errors, want))


def by_logprobs(session: ServerSession, verdict: Verdict, readings: Sequence[Reading]) -> Verdict:
    if not verdict.metrics.get("max_log_error") or not (verdict.passed or verdict.mismatch):
        return verdict  # its fault is not in the values
    steps = compared_steps(session.original, readings)
    columns = sorted({id for step in steps for id in step.ids})
    got = _table([dict(zip(step.ids, step.got, strict=True)) for step in steps], columns)
    want = _table([dict(zip(step.ids, step.want, strict=True)) for step in steps], columns)
    noise = session.allowance.logprobs.whole / session.declared.multiple
    errors = ValueErrors(got, want, noise, is_selected=session.declared.hides_its_weights)
    return _fitted(session, verdict, [(x.reading, x.number) for x in steps], columns, errors)


def by_choices(session: ServerSession, verdict: Verdict, readings: Sequence[Reading]) -> Verdict:
    places, rows, chosen = [], [], []
    for reading in readings:
        for number, step in enumerate(reading.steps):
            if step.id is not None and step.row[step.id] > _LEAST_VALUE:
                places.append((reading, number))
                rows.append({id: step.row[id] for id in [*[*step.row][:_RIVALS], step.id]})
                chosen.append(step.id)
    columns = sorted({id for row in rows for id in row})
    noise = session.allowance.mean_gap
    errors = Choices(np.searchsorted(columns, chosen), _table(rows, columns), noise)
    return _fitted(session, verdict, places, columns, errors)


def is_blind(session: ServerSession, verdict: Verdict) -> bool:
    """Whether the quantiser's loss may be hiding even a rope base that is ten times too small."""
    if not session.declared.hides_its_weights:
        return False
    seen = verdict.evidence.get("suspects_seen", [])
    return any(suspect not in seen for suspect in session.reference.tenfold_rope_bases)


def unjudged(verdict: Verdict) -> Verdict:
    message = (
        "quantising has moved it so far from the original that even a rope_theta ten times too "
        "small is not ruled out: give the checkpoint that it serves as --weights"
    )
    return replace(verdict, status=Status.SKIP, message=message, cause=Cause.REFERENCE)
