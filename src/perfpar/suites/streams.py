"""The suite for per-slot random streams, which must be Philox4x32-10 bit for bit.

    random_words(seeds, *, batch_slots, positions, subsequences, count) -> [slots, count]

Slot `batch_slots[i]` has the key `seeds[i]`. Its words come four to a block, from the counter
(`positions[slot]` + block, `subsequences[slot]`). Slots without a row are not judged.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from perfpar.case import Case, Context, Trial
from perfpar.parity import Status, Verdict, judge_ids, worst
from perfpar.parity.arrays import Array
from perfpar.suites.sampler_arguments import as_call, modified_argument, placed

SLOTS = 127
_COUNT = 101
_ALL_ONES = 2**64 - 1
# Seed, position, subsequence and the block, from kat_vectors in D. E. Shaw Research's Random123.
KNOWN_ANSWERS = (
    (0, 0, 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    (_ALL_ONES, _ALL_ONES, _ALL_ONES, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        0x299F31D0_A4093822,
        0x85A308D3_243F6A88,
        0x03707344_13198A2E,
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
)
Arguments = dict[str, Any]
Words = Callable[[Arguments], Array]  # a call's words, by row


def reference_block(seed: int, position: int, subsequence: int) -> list[int]:
    """One block, in Python's exact integers."""
    base = 2**32
    counter = [position % base, position // base % base, subsequence % base, subsequence // base]
    for turn in range(10):
        keys = (seed + turn * 0x9E3779B9) % base, (seed // base + turn * 0xBB67AE85) % base
        high0, low0 = divmod(0xD2511F53 * counter[0], base)
        high1, low1 = divmod(0xCD9E8D57 * counter[2], base)
        counter = [high1 ^ counter[1] ^ keys[0], low1, high0 ^ counter[3] ^ keys[1], low0]
    return counter


def _reference(given: Arguments) -> Array:
    blocks = range(-(-given["count"] // 4))
    rows = []
    for seed, slot in zip(given["seeds"].tolist(), given["batch_slots"], strict=True):
        position, subsequence = int(given["positions"][slot]), int(given["subsequences"][slot])
        rows.append([reference_block(seed, position + n, subsequence) for n in blocks])
    return np.array(rows).reshape(len(rows), -1)[:, : given["count"]]


def _arguments(seeds: Any, batch_slots: Array | None = None, **others: Any) -> Arguments:
    starts = np.zeros(SLOTS, np.uint64)
    return {
        "seeds": np.array(seeds, np.uint64),
        "batch_slots": np.arange(len(seeds)) if batch_slots is None else batch_slots,
        "positions": starts,
        "subsequences": starts,
        "count": _COUNT,
        **others,
    }


def _known_answers() -> Arguments:
    """The published counters come first; the others are about to carry into their high word."""
    random = np.random.default_rng(0)
    seeds, positions, subsequences = random.integers(0, 2**64, (3, SLOTS), np.uint64)
    positions |= np.uint64(0xFFFFFFF0)
    slots = random.permutation(SLOTS)
    for row, (seed, position, subsequence, _) in enumerate(KNOWN_ANSWERS):
        seeds[row], positions[slots[row]], subsequences[slots[row]] = seed, position, subsequence
    return _arguments(seeds, slots, positions=positions, subsequences=subsequences)


def _gives_the_published_blocks(words: Words, given: Arguments) -> Verdict:
    published = [answer[3] for answer in KNOWN_ANSWERS]
    return judge_ids(words(given)[: len(published), :4], published).about("the published answers")


def _repeats(words: Words, given: Arguments) -> Verdict:
    return judge_ids(words(given), words(given)).about("a second call with the same seed")


def _differs_by_seed(words: Words, given: Arguments) -> Verdict:
    ours = words(given)
    for bit in (0, 31, 32, 63):
        alike = (words(given | {"seeds": given["seeds"] ^ np.uint64(1 << bit)}) == ours).all(axis=1)
        if alike.any():
            message = f"slot {alike.argmax()} gives the same words when bit {bit} of its seed flips"
            return Verdict(Status.FAIL, message)
    return Verdict(Status.PASS)


def _equal_seeds_agree(words: Words, given: Arguments) -> Verdict:
    ours = words(given)
    first_with_its_seed = np.arange(len(ours)) // 3 * 3
    return judge_ids(ours, ours[first_with_its_seed]).about("rows with equal seeds")


class _Malformed(Exception):
    """A call broke the contract's form; the argument is the verdict."""


def _case(
    name: str, make: Callable[[], Arguments], holds: Callable[[Words, Arguments], Verdict]
) -> Case:
    def prepare(context: Context) -> Trial:
        def words(given: Arguments) -> Array:
            arguments = placed(context, given)
            out = context.fetch(as_call(context, arguments)())
            if verdict := modified_argument(arguments, given):
                raise _Malformed(verdict)
            if out.shape != (SLOTS, _COUNT) or out.dtype.kind not in "iu":
                message = (
                    f"it returned {out.dtype}{list(out.shape)}, not {SLOTS} × {_COUNT} integers"
                )
                raise _Malformed(Verdict(Status.FAIL, message))
            return np.asarray(out[given["batch_slots"]])

        def verdicts() -> Iterator[Verdict]:
            try:
                yield holds(words, given)
                yield judge_ids(words(given), _reference(given)).about("Philox4x32-10, by row")
            except _Malformed as failure:
                yield failure.args[0]

        given = make()
        return Trial(as_call(context, placed(context, given)), lambda: worst(verdicts()))

    return Case(name, prepare, f"{_COUNT} words for up to {SLOTS} slots", ["uint32"])


def cases() -> list[Case]:
    rows = np.arange((SLOTS + 1) // 2)
    return [
        _case("known_answers", _known_answers, _gives_the_published_blocks),
        _case("same_seed", lambda: _arguments([2**40 + 7] * SLOTS), _repeats),
        _case("other_seed", lambda: _arguments([2**63 + 11] * SLOTS), _differs_by_seed),
        _case("seed_by_row", lambda: _arguments(rows // 3, 2 * rows), _equal_seeds_agree),
    ]
