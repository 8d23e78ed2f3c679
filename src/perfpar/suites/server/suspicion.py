"""Fitting what a server has shown of its logits to the suspects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause
from perfpar.originals.model import Text
from perfpar.parity import fitting
from perfpar.parity.fitting import Choices, EngineErrors, ValueErrors
from perfpar.suites.server.logprobs import UNDERFLOW, compared_steps
from perfpar.suites.server.session import ServerSession
from perfpar.suites.server.spelling import Reading

if TYPE_CHECKING:
    from perfpar.originals.inquiry import Inquiry

Place = tuple[Reading, int]  # a step of a reply

_RIVALS = 8  # of a chosen token, among which a suspect's own choice is looked for
_FIRST_READINGS, _SURE = 2, 0.12
_SHORT_PROMPT, _CLEAR_OF_NOISE = 128, 3.0


class Shown(NamedTuple):
    places: Sequence[Place]
    columns: Sequence[int]  # the tokens that have a value at any of them
    errors: EngineErrors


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
    return np.where(table > UNDERFLOW, table, np.nan)


def _inquiry(session: ServerSession, shown: Shown) -> "Inquiry":
    return session.reference.inquiry(_texts(shown.places), tuple(shown.columns))


def _fitted(
    session: ServerSession, verdict: Verdict, shown: Shown, acquitted: fitting.Fits = ()
) -> Verdict:
    if len(shown.places) < fitting.FEWEST_POSITIONS:
        return verdict
    inquiry, errors = _inquiry(session, shown), shown.errors
    cleared = {str(effect) for effect, _ in acquitted}
    effects = inquiry.measure([x for x in inquiry.usual if str(x) not in cleared], errors.want)
    further = partial(inquiry.search, errors, errors.want)
    return fitting.with_suspects(verdict, errors, effects, further, acquitted)


def _values(session: ServerSession, readings: Sequence[Reading]) -> Shown:
    steps = compared_steps(session.original, readings)
    columns = sorted({id for step in steps for id in step.ids})
    got = _table([dict(zip(step.ids, step.got, strict=True)) for step in steps], columns)
    want = _table([dict(zip(step.ids, step.want, strict=True)) for step in steps], columns)
    noise = session.allowance.logprobs.whole / session.declared.multiple
    errors = ValueErrors(got, want, noise, is_selected=session.declared.hides_its_weights)
    return Shown([(step.reading, step.number) for step in steps], columns, errors)


def _acquitted_early(session: ServerSession, readings: Sequence[Reading]) -> fitting.Fits:
    """The shortest replies rule out the gross mistakes, at a tenth of the cost."""
    shown = _values(session, sorted(readings, key=lambda each: len(each.prompt))[:_FIRST_READINGS])
    if len(shown.places) < 2 * fitting.FEWEST_POSITIONS:
        return ()
    inquiry = _inquiry(session, shown)
    fits = fitting.fits_of(shown.errors, inquiry.measure(inquiry.usual, shown.errors.want))
    return [(effect, fit) for effect, fit in fits if fit.acquits and fit.uncertainty < _SURE]


def by_logprobs(session: ServerSession, verdict: Verdict, readings: Sequence[Reading]) -> Verdict:
    if not verdict.metrics.get("max_log_error") or not (verdict.passed or verdict.mismatch):
        return verdict  # its fault is not in the values
    short = [each for each in readings if len(each.prompt) < _SHORT_PROMPT]
    if short and not verdict.passed:  # where they show the fault, they cost a third
        errors = (shown := _values(session, short)).errors
        if errors.size > _CLEAR_OF_NOISE * errors.noise:
            return _fitted(session, verdict, shown)
    acquitted = _acquitted_early(session, readings) if verdict.passed else ()
    return _fitted(session, verdict, _values(session, readings), acquitted)


def by_choices(session: ServerSession, verdict: Verdict, readings: Sequence[Reading]) -> Verdict:
    if verdict.status not in (Status.PASS, Status.FAIL):
        return verdict
    places, rows, chosen = [], [], []
    for reading in readings:
        for number, step in enumerate(reading.steps):
            if step.id is not None and step.row[step.id] > UNDERFLOW:
                places.append((reading, number))
                rows.append({id: step.row[id] for id in [*[*step.row][:_RIVALS], step.id]})
                chosen.append(step.id)
    columns = sorted({id for row in rows for id in row})
    noise = session.allowance.mean_gap
    errors = Choices(np.searchsorted(columns, chosen), _table(rows, columns), noise)
    return _fitted(session, verdict, Shown(places, columns, errors))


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
