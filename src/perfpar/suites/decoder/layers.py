"""Finding the layer at which a forward pass leaves the reference."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.parity import Status, as_array, judge_tensor
from perfpar.suites.decoder.models import Ids, Model
from perfpar.suites.decoder.recorder import record_layers

HEAD = "the final norm and head"
WHEN_EXPOSED = "in a second run with the layers exposed: suspect fusion, a race or stale state"


def layer_name(state: int) -> str:
    """Layers count from 0, as in a checkpoint's names."""
    return f"layer {state - 1}" if state else "the embedding"


def forward_layers(
    decoder: Any, model: Model, ids: Ids, position: int
) -> tuple[Any, NDArray[np.float64] | None]:
    """The logits and, if the decoder can be seen into, its states [tokens, 1 + layers, hidden]."""
    if hasattr(decoder, "forward_layers"):
        logits, states = decoder.forward_layers(ids, position)
    else:
        run = partial(decoder.forward, ids, position)
        logits, states = record_layers(run, len(ids), model.layers)
    if states is None:
        return logits, None
    arrays = [as_array(state).astype(np.float64).reshape(len(ids), -1) for state in states]
    return logits, np.stack(arrays, axis=1)


def compare_layers(
    got: NDArray[Any], want: NDArray[Any], baseline: NDArray[Any], precision: str
) -> tuple[Sequence[dict[str, Any]], str | None]:
    """Each state's error ÷ tolerance, and the name of the first that fails."""
    verdicts = {
        layer_name(n): judge_tensor(
            got[:, n], want[:, n], baseline=baseline[:, n], precision=precision
        )
        for n in range(want.shape[1])
    }
    table = [{"layer": name, "error_ratio": v.error_ratio} for name, v in verdicts.items()]
    return table, next((name for name, v in verdicts.items() if v.status is Status.FAIL), None)
