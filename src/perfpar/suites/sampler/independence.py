"""A draw depends on all of its own seed, and on nothing in the rest of the batch."""

from collections.abc import Iterator, Sequence

import numpy as np

from perfpar.case import Context
from perfpar.parity import Mismatch, Status, Verdict
from perfpar.parity.arrays import Array
from perfpar.suites.sampler.draws import draw, draw_repeatedly, seeds_for
from perfpar.suites.sampler.frequencies import judge_draws
from perfpar.suites.sampler.reference import Row

_PASS = Verdict(Status.PASS)
_EDGE_SEEDS = (0, 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**63, 2**64 - 1)


def _differs(row: Row, seed: int, place: int, first: str, then: str, ids: Sequence[int]) -> Verdict:
    message = f"on {row}: seed {seed} drew {ids[0]} {first}, but {ids[1]} {then}"
    return Verdict(Status.FAIL, message, mismatch=Mismatch((place,), str(ids[0]), str(ids[1])))


def all_of_the_seed(context: Context, row: Row) -> Iterator[Verdict]:
    """`row` has over a thousand tokens of like weight, so equal draws mean equal streams."""
    bases = np.array([*_EDGE_SEEDS, *seeds_for(row)[1:16:2]], np.uint64)
    first, again = (draw(context, [row] * len(bases), bases) for _ in range(2))
    for at in np.flatnonzero(first != again):
        yield _differs(row, bases[at], int(at), "once", "in the next call", (first[at], again[at]))

    bases, first = bases[len(_EDGE_SEEDS) :], first[len(_EDGE_SEEDS) :]
    flipped = bases ^ (np.uint64(1) << np.arange(64, dtype=np.uint64))[:, None]  # [bit, base]
    same = draw_repeatedly(context, row, flipped.ravel(), 64).reshape(flipped.shape) == first
    # By chance six of eight agree less than once in 10**16.
    if ignored := np.flatnonzero(same.sum(axis=1) >= 6).tolist():
        at = same[ignored[0]].argmax()
        bits = f"bit {ignored[0]}" if len(ignored) == 1 else f"{len(ignored)} bits"
        yield Verdict(
            Status.FAIL,
            f"on {row}: the draw ignores {bits} of the seed, from bit {ignored[0]} to"
            f" {ignored[-1]}; seeds {bases[at]:#x} and {flipped[ignored[0], at]:#x}"
            f" both drew {first[at]}",
        )
    yield _PASS


def ties_at_every_batch_size(context: Context, row: Row) -> Iterator[Verdict]:
    seeds = seeds_for(row)
    alone = draw_repeatedly(context, row, seeds, 1)
    yield judge_draws(row, alone, seeds)
    if (seen := len(np.unique(alone))) < row.top_k:
        yield Verdict(Status.FAIL, f"on {row}: only {seen} different tokens were ever drawn")
    for batch in (4, 8, 32, row.draws):
        ids = draw_repeatedly(context, row, seeds, batch)
        for at in np.flatnonzero(ids != alone):
            there = f"in a batch of {batch}"
            yield _differs(row, seeds[at], int(at), "alone", there, (alone[at], ids[at]))


def alone_and_in_company(context: Context, rows: Sequence[Row]) -> Iterator[Verdict]:
    random = np.random.default_rng(len(rows[0].logits))
    seeds = random.integers(0, 2**64, len(rows), np.uint64)
    seeds[::5] = seeds[0]  # equal seeds must not share a generator

    def together(members: Array) -> Array:
        return draw(context, [rows[member] for member in members], seeds[members])

    everyone = np.arange(len(rows))
    alone = np.concatenate([together(everyone[[member]]) for member in everyone])
    # Pairs come first, since a failure among them is the easiest to read.
    companies = [
        members
        for size in (2, 2, 3, 8, 16, len(rows), len(rows))
        for members in np.array_split(random.permutation(everyone), len(rows) // size)
    ]
    for members in [*companies, random.choice(everyone, 300)]:
        ids = together(members)
        for at in np.flatnonzero(ids != alone[members]):
            member, there = members[at], f"as row {at} of {len(members)}"
            if len(members) == 2:
                there += f", beside {rows[members[1 - at]]} with seed {seeds[members[1 - at]]}"
            found = alone[member], ids[at]
            yield _differs(rows[member], seeds[member], int(at), "alone", there, found)
    yield _PASS
