"""A draw depends on all of its own seed, and on nothing in the rest of the batch."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.verdict import Mismatch, Status, Verdict
from perfpar.suites.sampler.draws import SamplerUnderTest, seeds_for
from perfpar.suites.sampler.frequencies import judge_draws
from perfpar.suites.sampler.reference import LogitRow

# Where a generator's state is zero or all ones after a cast, a fold or a modulus; and sentinels.
_SPECIAL_SEEDS = sorted(
    {2**bits + step for bits in (1, 8, 16, 24, 31, 32, 33, 48, 53, 61, 63) for step in (-1, 0, 1)}
    | {0, 42, 2**31 - 2, 2**32 - 2, 2**64 - 2**32, 2**64 - 2**31, 2**64 - 2, 2**64 - 1}
    | {42 << 32 | 42, 0xAAAA_AAAA_AAAA_AAAA, 0x5DEECE66D}
)


def _differs(
    row: LogitRow, seed: int, place: int, first: str, then: str, ids: Sequence[int]
) -> Verdict:
    message = f"on {row}: seed {seed} drew {ids[0]} {first}, but {ids[1]} {then}"
    return Verdict(Status.FAIL, message, mismatch=Mismatch((place,), str(ids[0]), str(ids[1])))


def at_special_seeds(sampler: SamplerUnderTest, row: LogitRow) -> Iterator[Verdict]:
    """Each seed must repeat, and must not give a token that lies 100 below the likeliest."""
    alone = {}
    has_choice = (row.logits > row.logits.max() - 100).sum() > 1  # else a repeat shows nothing
    for seed in _SPECIAL_SEEDS:
        with sampler.skipping_if_refused():
            seeds = np.array([seed], np.uint64)
            alone[seed] = first = int(sampler.draw([row], seeds)[0])
            again = int(sampler.draw([row], seeds)[0]) if has_choice else first
            if float(row.logits[first]) <= float(row.logits.max()) - 100:
                message = f"on {row}: seed {seed} drew {first}, whose chance is all but zero"
                best = Mismatch((0,), str(row.logits.argmax()), str(first))
                yield Verdict(Status.FAIL, message, mismatch=best)
            if first != again:
                yield _differs(row, seed, 0, "once", "in the next call", (first, again))
    if alone:
        with sampler.skipping_if_refused():
            ids = sampler.draw([row] * len(alone), np.array(list(alone), np.uint64))
            for at, (seed, first) in enumerate(alone.items()):
                if ids[at] != first:
                    yield _differs(row, seed, at, "alone", "in a batch", (first, ids[at]))


def all_of_the_seed(sampler: SamplerUnderTest, row: LogitRow) -> Iterator[Verdict]:
    """`row` has over a thousand tokens of like weight, so equal draws mean equal streams."""
    bases = seeds_for(row)[1:16:2]
    first, again = (sampler.draw_batched_if_able(row, bases, len(bases)) for _ in range(2))
    for at in np.flatnonzero(first != again):
        yield _differs(row, bases[at], int(at), "once", "in the next call", (first[at], again[at]))

    flipped = bases ^ (np.uint64(1) << np.arange(64, dtype=np.uint64))[:, None]  # [bit, base]
    same = sampler.draw_batched_if_able(row, flipped.ravel(), 64).reshape(flipped.shape) == first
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


def ties_at_every_batch_size(sampler: SamplerUnderTest, row: LogitRow) -> Iterator[Verdict]:
    seeds = seeds_for(row)
    alone = sampler.draw_repeatedly(row, seeds, 1)
    yield judge_draws(row, alone, seeds)
    if (seen := len(np.unique(alone))) < row.top_k:
        yield Verdict(Status.FAIL, f"on {row}: only {seen} different tokens were ever drawn")
    for batch in (4, 8, 32, row.draws):
        with sampler.skipping_if_refused():
            ids = sampler.draw_repeatedly(row, seeds, batch)
            for at in np.flatnonzero(ids != alone):
                there = f"in a batch of {batch}"
                yield _differs(row, seeds[at], int(at), "alone", there, (alone[at], ids[at]))


def _alone(sampler: SamplerUnderTest, row: LogitRow, seed: Array) -> tuple[LogitRow, int]:
    """The row and its draw. So that a row is not lost, settings that are refused are left off."""
    used, refusals = row.settings_in_use(), []
    for names in (each for count in range(len(used) + 1) for each in combinations(used, count)):
        try:
            drawn = int(sampler.draw([row.without(names)], seed)[0])
        except NotImplementedError as refusal:
            refusals.append(refusal)
            continue
        if refusals:
            sampler.refusals.add(refusals[0])
        return row.without(names), drawn
    raise refusals[0]


def alone_and_in_batches(sampler: SamplerUnderTest, rows: Sequence[LogitRow]) -> Iterator[Verdict]:
    random = np.random.default_rng(len(rows[0].logits))
    seeds = random.integers(0, 2**64, len(rows), np.uint64)
    seeds[::5] = seeds[0]  # equal seeds must not share a generator

    everyone = np.arange(len(rows))
    tried = [_alone(sampler, row, seeds[[member]]) for member, row in enumerate(rows)]
    rows, alone = [row for row, _ in tried], np.array([id_ for _, id_ in tried])
    # Pairs come first, since a failure among them is the easiest to read.
    batches = [
        members
        for size in (2, 2, 3, 8, 16, len(rows), len(rows))
        for members in np.array_split(random.permutation(everyone), len(rows) // size)
    ]
    for members in [*batches, random.choice(everyone, 300)]:
        with sampler.skipping_if_refused():
            ids = sampler.draw([rows[member] for member in members], seeds[members])
            for at in np.flatnonzero(ids != alone[members]):
                member, there = members[at], f"as row {at} of {len(members)}"
                if len(members) == 2:
                    there += f", beside {rows[members[1 - at]]} with seed {seeds[members[1 - at]]}"
                found = alone[member], ids[at]
                yield _differs(rows[member], seeds[member], int(at), "alone", there, found)
