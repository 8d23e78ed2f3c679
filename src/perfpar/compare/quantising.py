"""What quantising loses. A quantised variant is judged on its own weights, so PASS does not say."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from perfpar.core.metric import QUANTISATION_LOSS
from perfpar.history.loading import History

QUANTISED = re.compile(r"int[48]")
LOSS_NOTE = "Quantising "


def quantising_notes(history: History, results: Iterable[Mapping[str, Any]]) -> list[str]:
    """For the results of one side: one note for each case that measures the loss."""
    kl, changed = QUANTISATION_LOSS
    notes, dtype = {}, None
    for result in results:
        record = history.record(result) if result["variant"] else None
        metrics = record.verdict.metrics if record else {}
        if QUANTISED.match(result["dtype"] or ""):
            dtype = result["dtype"]
        lost = []
        if changed.name in metrics:
            lost.append(f"changes {changed.spell(metrics[changed.name])} of top-1 tokens")
        if kl.name in metrics:
            lost.append(f"has a {kl.label} of {kl.spell(metrics[kl.name])} {kl.unit}")
        if lost:
            where = f"`{result['variant']}`"
            notes[where] = f"{LOSS_NOTE}{', and '.join(lost)}, in {where}."
    if dtype and not notes:
        what = "loses accuracy that PASS does not cover, and no case measured it"
        return [f"{LOSS_NOTE}for {dtype} {what}."]
    return list(notes.values())
