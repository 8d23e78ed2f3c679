"""The health of a forward pass, token by token, with no reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.protocol import Served
from perfpar.core.verdict import Status, Verdict
from perfpar.originals.model import Ids, Model
from perfpar.parity.layers import Blame, blame, with_layers
from perfpar.suites.decoder import layers

LOGITS_SHOWN = 20
_FINITE, _NOT_FINITE = Verdict(Status.PASS), Verdict(Status.FAIL, "it gives NaN or an infinity")


@dataclass(frozen=True)
class Health:
    """One position's logits. The extremes are those of the finite ones."""

    position: int
    id: int
    piece: str
    logits: int
    nan: int
    inf: int
    min: float | None
    max: float | None
    first: Sequence[float]

    @property
    def finite(self) -> bool:
        return not (self.nan or self.inf)


def _health(position: int, id: int, piece: str, logits: Array) -> Health:
    if not logits.size:
        raise ValueError(f"position {position} has no logits")
    finite = logits[np.isfinite(logits)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (None, None)
    nan, inf = int(np.isnan(logits).sum()), int(np.isinf(logits).sum())
    first = logits[:LOGITS_SHOWN].tolist()
    return Health(position, id, piece, len(logits), nan, inf, low, high, first)


@dataclass(frozen=True)
class HealthReport:
    rows: Sequence[Health] = ()
    first_bad_layer: str | None = None
    message: str | None = None  # None: every logit is finite


@dataclass(frozen=True)
class HealthCheck:
    model: Model
    ids: Ids

    def case(self, dtype: str, seconds: float) -> Case:
        return Case("probe", self._load, dtypes=(dtype,), timeout=seconds)

    def _load(self, context: Context) -> PreparedCase:
        context.load(self.model.name)
        return PreparedCase(lambda: None, lambda: Verdict(Status.SKIP, "it has no reference"))

    def findings(self, context: Context) -> HealthReport:
        """Feeds one token at a time: in one pass, a later token's NaN can reach earlier ones."""
        rows = []
        for position, id in enumerate(self.ids.tolist()):
            output = context.loaded.forward(context.place(np.array([id])), position)
            logits = context.fetch(output).astype(np.float64).ravel()
            rows.append(_health(position, id, self.model.piece(id), logits))
            context.progress(position + 1, len(self.ids))
        bad = next((row.position for row in rows if not row.finite), None)
        if bad is None:
            return HealthReport(rows)
        failure = Verdict(Status.FAIL, f"Position {bad} is the first that is not finite.")
        traced = with_layers(failure, lambda: self._trace(context, bad))
        return HealthReport(rows, traced.evidence.get("first_bad_layer"), traced.message)

    def _trace(self, context: Context, last: int) -> Blame:
        """Run a fresh decoder with its layers exposed."""
        if isinstance(context.loaded, Served):  # the protocol has no call for them
            return "a program does not show its layers", {}
        decoder = context.load(self.model.name)
        for position, id in enumerate(self.ids[: last + 1].tolist()):
            placed = context.place(np.array([id]))
            logits, states = layers.forward_layers(decoder, self.model, placed, position)
            if states is None:
                return layers.UNSEEN, {}
            finite = [*np.isfinite(states[0]).all(axis=1), np.isfinite(context.fetch(logits)).all()]
            if not all(finite):
                return blame(layers.named([_FINITE if each else _NOT_FINITE for each in finite]))
        return blame([], went_away=True)
