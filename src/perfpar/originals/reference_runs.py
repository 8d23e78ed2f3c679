"""What the reference's own process does for a decoder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.context import Progress
from perfpar.core.precision import Precision
from perfpar.originals.causal import CausalNetworks, ModelRun, Numerics
from perfpar.originals.inquiry import Inquiry
from perfpar.originals.memory import can_keep_weights
from perfpar.originals.model import Model, Text
from perfpar.originals.reference import EXACT, SUSPECTS, save_effects
from perfpar.parity.fitting import Effect, ValueErrors

Entry = tuple[str, str]  # a precision, and the part of its outputs

# A long text is dear, and the short one has shown the rest.
_OF_A_LONG_TEXT = ("sliding_window", "rope_scaling")


def _inquiry(networks: CausalNetworks) -> Inquiry:
    model = networks.model
    text, columns = model.watched
    return Inquiry(networks, [text], columns, _OF_A_LONG_TEXT if model.chosen else None)


def compute(
    model: Model, weights: Mapping[str, Path], files: Mapping[Entry, Path], progress: Progress
) -> None:
    """Write each entry to its file, from as few passes over the weights as memory allows."""
    networks = CausalNetworks(model, weights, progress=progress)
    main, other = map(Text.whole, model.texts)
    texts = [main._replace(rows=model.chosen or main.rows), other]
    precisions = [*dict.fromkeys(precision for precision, _ in files)]
    runs = [
        ModelRun(text, Numerics.of(Precision.named(name)), with_layers=(name, "layers") in files)
        for name in precisions
        for text in texts
    ]
    inquiry = _inquiry(networks) if (EXACT, SUSPECTS) in files else None
    further = inquiry.runs(inquiry.usual) if inquiry else []
    tried = networks.try_all([*runs, *further], "the reference")
    outputs = networks.checked(runs, tried[: len(runs)])
    by_precision = {name: outputs[2 * n : 2 * n + 2] for n, name in enumerate(precisions)}
    for (name, part), file in files.items():
        if inquiry and part == SUSPECTS:
            want = model.watched_part(by_precision[name][0].logits)
            save_effects(file, inquiry.take(further, tried[len(runs) :], want))
        else:
            parts = [x.logits if part == "logits" else x.states for x in by_precision[name]]
            with file.open("wb") as stream:
                np.save(stream, np.concatenate(parts))


def search(
    model: Model,
    weights: Mapping[str, Path],
    known: Sequence[Effect],
    errors: ValueErrors | None,
    want: Array,
    progress: Progress,
) -> list[Effect]:
    """With no errors to explain, only the less usual values of the settings are tried."""
    inquiry = _inquiry(CausalNetworks(model, weights, can_keep_weights(model), progress))
    inquiry.recall(known)
    return inquiry.search(errors, want)
