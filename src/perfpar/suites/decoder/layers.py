"""The states between a decoder's layers."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.core.arrays import as_array
from perfpar.core.verdict import Verdict
from perfpar.originals.hidden_states import record_layers
from perfpar.originals.model import Ids, Model
from perfpar.parity.layers import JudgedLayer

UNSEEN = "to see which layer is at fault, give the decoder forward_layers()"


def named(verdicts: Sequence[Verdict]) -> list[JudgedLayer]:
    """From a verdict for each state and one for the logits. As in checkpoints, 0 is the first."""
    inner = (f"layer {number}" for number in range(len(verdicts) - 2))
    return list(map(JudgedLayer, ["the embedding", *inner, "the final norm and head"], verdicts))


def forward_layers(
    decoder: Any, model: Model, ids: Ids, position: int, rows: Any = ...
) -> tuple[Any, NDArray[np.float64] | None]:
    """The logits and, if the decoder can be seen into, its states [rows, 1 + layers, hidden]."""
    states: list[Any] | None
    if hasattr(decoder, "forward_layers"):
        logits, whole = decoder.forward_layers(ids, position)
        states = None if whole is None else [as_array(s).reshape(len(ids), -1)[rows] for s in whole]
    else:
        run = partial(decoder.forward, ids, position)
        logits, states = record_layers(run, len(ids), model.layers, rows)
    if states is None:
        return logits, None
    return logits, np.stack([as_array(state).astype(np.float64) for state in states], axis=1)
