"""The memory that a reference takes. It grows with the text and the width, not with the weights."""

from collections.abc import Sized

from perfpar.devices.cpu import free_memory
from perfpar.errors import Cause, Skip
from perfpar.originals.model import Model, Text

QUERIES_AT_ONCE = 128  # in attention, whose scores would otherwise grow with the length squared
_BYTES_A_PAIR = 16  # of tokens: the mask in float64, and what it is made from
_MOST_KEPT_BYTES = 1_500_000_000


def held_bytes(model: Model, text: Text, storage: str, columns: Sized | None = None) -> int:
    """What a run holds while it waits for others."""
    size, length = 8 if storage == "float64" else 4, len(text.ids)
    inside = size * length * (3 * model.mlp_width + 6 * model.width + length)
    return max(inside, 2 * 4 * len(text.rows) * (len(columns) if columns else model.vocab or 0))


def needed_bytes(model: Model, length: int) -> int:
    """For a text of which few rows are kept, in float64 and as a baseline."""
    scores = 3 * 8 * model.heads * min(length, QUERIES_AT_ONCE)
    activations = 12 * (4 * model.mlp_width + 8 * model.width)
    return (scores + activations + _BYTES_A_PAIR * length) * length


def require_memory(model: Model) -> None:
    if (needed := needed_bytes(model, model.context)) > (free := free_memory()):
        sizes = f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
        raise Skip(f"the reference needs {sizes}", Cause.REFERENCE)


def can_keep_weights(model: Model) -> bool:
    """In float32, which spares a reference that makes many passes their dequantising."""
    return 4 * model.parameters <= min(_MOST_KEPT_BYTES, free_memory() / 4)
