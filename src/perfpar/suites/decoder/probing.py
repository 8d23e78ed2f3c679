"""The health of a forward pass, token by token, with no reference."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfpar.case import Context
from perfpar.suites.decoder import layers
from perfpar.suites.decoder.models import Ids, Model

LOGITS_SHOWN = 20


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


def health(context: Context, model: Model, ids: Ids) -> list[Health]:
    """Feeds one token at a time: in one pass, a later token's NaN can reach the earlier ones."""
    found = []
    for position, id in enumerate(ids.tolist()):
        output = context.loaded.forward(context.place(np.array([id])), position)
        logits = context.fetch(output).astype(np.float64).ravel()
        if not logits.size:
            raise ValueError(f"position {position} has no logits")
        finite = logits[np.isfinite(logits)]
        found.append(
            Health(
                position,
                id,
                model.piece(id),
                logits=len(logits),
                nan=int(np.isnan(logits).sum()),
                inf=int(np.isinf(logits).sum()),
                min=float(finite.min()) if finite.size else None,
                max=float(finite.max()) if finite.size else None,
                first=logits[:LOGITS_SHOWN].tolist(),
            )
        )
        context.progress(position + 1, len(ids))
    return found


def first_bad_layer(context: Context, model: Model, ids: Ids) -> tuple[str | None, str]:
    """Run a fresh decoder with its layers exposed: the layer, and a sentence about it."""
    try:
        return _trace(context, model, ids)
    except Exception as error:  # the finding stands, whatever becomes of its explanation
        return None, f"The layers could not be traced ({type(error).__name__}: {error})."


def _trace(context: Context, model: Model, ids: Ids) -> tuple[str | None, str]:
    decoder = context.load(model.name)
    for position, id in enumerate(ids.tolist()):
        placed = context.place(np.array([id]))
        logits, states = layers.forward_layers(decoder, model, placed, position)
        if states is None:
            return None, "To see which layer produced it, give the decoder forward_layers()."
        finite = [*np.isfinite(states[0]).all(axis=1), np.isfinite(context.fetch(logits)).all()]
        if not all(finite):
            names = [*map(layers.layer_name, range(states.shape[1])), layers.HEAD]
            layer = names[finite.index(False)]
            return layer, f"The first to produce it is {layer}."
    return None, f"It went away {layers.WHEN_EXPOSED}."
