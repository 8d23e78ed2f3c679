"""The ways in which a text is fed to a decoder."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np

from perfpar.originals.model import CONTEXT, OTHER_LENGTH, Ids, Model

# No decoder may refuse so many tokens, one at a time. It may lack a prefill, chunks and rewinds.
CORE_LENGTH = 256


@dataclass(frozen=True)
class ForwardCall:
    ids: Ids
    position: int
    judged: Ids  # the rows of its logits


@dataclass(frozen=True)
class Feed:
    """One pass from position 0, in calls of these sizes.

    A negative size goes back by so many tokens. Those that it drops are drafts: they differ from
    the text, and their logits are not judged.
    """

    label: str
    sizes: tuple[int, ...]
    other_text: bool = False

    def ids(self, model: Model) -> Ids:
        return model.texts[self.other_text][: sum(self.sizes)]

    def positions(self, model: Model) -> Ids:
        """Those that are judged."""
        return np.array(model.chosen or range(len(self.ids(model))))

    def calls(self, model: Model) -> Iterator[ForwardCall]:
        """Calls past the model's last position are left out."""
        text, positions = self.ids(model), self.positions(model)
        drafts = np.abs(text - 1)
        ends = [min(end, len(text)) for end in accumulate(self.sizes, initial=0)]
        for number, (start, end) in enumerate(pairwise(ends)):
            if start < end:
                kept = max(start, min(ends[number + 1 :]))
                judged = positions[(start <= positions) & (positions < kept)] - start
                yield ForwardCall(
                    np.concatenate([text[start:kept], drafts[kept:end]]), start, judged
                )

    def rows(self, model: Model) -> slice:
        """Where the reference keeps this text."""
        start = model.context if self.other_text else 0
        return slice(start, start + len(self.positions(model)))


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
# By one token and by hundreds, over one call and over several, and across the ends of pages.
REWINDS = Feed(
    "with rewinds",
    (
        *(2, -1, 1, 280, -270, 1, 1, 6, -4, 1, *steps(4), -4, 2, 8, -8, 1, 40, 9, -6, *steps(3)),
        *(184, 12, -9, *steps(5), 5, -1, 1, -1, 1, 30, 207, 8, -5, *steps(3), 4, -3, 5),
    ),
)
# A short mixture of the four, cheap enough to run on a large model at every commit.
MIXED = (
    Feed("in chunks and steps", (*steps(3), 61, 2, 187, *steps(6), 251, *steps(2))),
    Feed("after a restart", (30, *steps(2)), other_text=True),
)
