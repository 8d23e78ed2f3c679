"""The ways in which a text is fed to a decoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

from perfpar.suites.decoder.models import CONTEXT, OTHER_LENGTH, Ids, Model


@dataclass(frozen=True)
class Feed:
    """One pass from position 0, in calls of these sizes."""

    label: str
    sizes: tuple[int, ...]
    other_text: bool = False

    def ids(self, model: Model) -> Ids:
        return model.texts[self.other_text][: sum(self.sizes)]

    def calls(self, model: Model) -> Iterator[tuple[Ids, int]]:
        """The arguments of each call. A model with few positions gets fewer."""
        ids = self.ids(model)
        for start, end in pairwise(accumulate(self.sizes, initial=0)):
            if start < len(ids):
                yield ids[start:end].copy(), start

    def rows(self, model: Model) -> slice:
        """Where the reference keeps this text."""
        start = model.context if self.other_text else 0
        return slice(start, start + len(self.ids(model)))


def steps(count: int) -> tuple[int, ...]:
    return (1,) * count


def _filling(length: int, *sizes: int) -> tuple[int, ...]:
    return (*sizes, length - sum(sizes))


WHOLE = (Feed("whole", (CONTEXT,)),)
# Sizes on both sides of the usual tiles, a single token among them, and one across position 256.
CHUNKS = (Feed("in chunks", _filling(CONTEXT, 17, 2, 45, 64, 1, 3, 8, 131, 33, 16, 5, 128)),)
TOKEN_BY_TOKEN = (Feed("token by token", steps(CONTEXT)),)
# A restart must forget a longer text and a shorter one, whether it begins with one token or many.
RESTART = (
    Feed("before a restart", (280, *steps(4))),
    Feed("after a restart", _filling(OTHER_LENGTH, 40, *steps(8)), other_text=True),
    Feed("after a restart with one token", (*steps(4), 92)),
    Feed("after a restart with the same text", (64, *steps(2))),
)
# The parts of all four that find the most for the least time, for each commit of a large model.
MIXED = (
    Feed("in chunks and steps", (*steps(3), 61, 2, 187, *steps(6), 251, *steps(2))),
    Feed("after a restart", (30, *steps(2)), other_text=True),
)
