"""The suite for per-slot random streams, which must be Philox4x32-10 bit for bit.

    random_words(seeds, *, batch_slots, positions, subsequences, count) -> [slots, count]

Slot `batch_slots[i]` has the key `seeds[i]`. Its words come four to a block, from the counter
(`positions[slot]` + block, `subsequences[slot]`). Slots without a row are not judged.
"""

from functools import cache
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.case import Case, PreparedCase
from perfpar.core.context import Context
from perfpar.core.suite import Suite
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.harness.arguments import Arguments
from perfpar.parity import judge_ids
from perfpar.suites.streams.implementations import STREAMS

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
Given = dict[str, Any]
Calls = dict[str, Given]  # by what a failure is to call them


@cache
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


def _reference(given: Given) -> Array:
    blocks = range(-(-given["count"] // 4))
    rows = []
    for seed, slot in zip(given["seeds"].tolist(), given["batch_slots"], strict=True):
        position, subsequence = int(given["positions"][slot]), int(given["subsequences"][slot])
        rows.append([reference_block(seed, position + n, subsequence) for n in blocks])
    return np.array(rows).reshape(len(rows), -1)[:, : given["count"]]


def _arguments(seeds: Any, batch_slots: Array | None = None, **others: Any) -> Given:
    starts = np.zeros(SLOTS, np.uint64)
    return {
        "seeds": np.array(seeds, np.uint64),
        "batch_slots": np.arange(len(seeds)) if batch_slots is None else batch_slots,
        "positions": starts,
        "subsequences": starts,
        "count": _COUNT,
        **others,
    }


def _known_answers() -> Given:
    """The published counters come first; the others are about to carry into their high word."""
    random = np.random.default_rng(0)
    seeds, positions, subsequences = random.integers(0, 2**64, (3, SLOTS), np.uint64)
    positions |= np.uint64(0xFFFFFFF0)
    slots = random.permutation(SLOTS)
    for row, (seed, position, subsequence, _) in enumerate(KNOWN_ANSWERS):
        seeds[row], positions[slots[row]], subsequences[slots[row]] = seed, position, subsequence
    return _arguments(seeds, slots, positions=positions, subsequences=subsequences)


def _with_bits_flipped(given: Given) -> Calls:
    flipped = {bit: given["seeds"] ^ np.uint64(1 << bit) for bit in (0, 31, 32, 63)}
    return {f"seed bit {bit} flipped": given | {"seeds": seeds} for bit, seeds in flipped.items()}


def _judge_call(context: Context, given: Given) -> Verdict:
    arguments = Arguments(context, given)
    out = context.fetch(arguments.call()())
    if verdict := arguments.damage():
        return verdict
    if out.shape != (SLOTS, _COUNT) or out.dtype.kind not in "iu":
        message = f"it returned {out.dtype}{list(out.shape)}, not {SLOTS} × {_COUNT} integers"
        return Verdict(Status.FAIL, message)
    return judge_ids(out[given["batch_slots"]], _reference(given))


def _case(name: str, given: Given, later: Calls) -> Case:
    def prepare(context: Context) -> PreparedCase:
        calls = {"Philox4x32-10, by row": given, **later}
        return PreparedCase(
            Arguments(context, given).call(),
            lambda: worst(_judge_call(context, each).about(what) for what, each in calls.items()),
        )

    workload = f"{_COUNT} words for up to {SLOTS} slots"
    return Case(name, prepare, workload, ["uint32"], contract="streams")


def cases() -> list[Case]:
    rows = np.arange((SLOTS + 1) // 2)
    same, other = _arguments([2**40 + 7] * SLOTS), _arguments([2**63 + 11] * SLOTS)
    return [
        _case("known_answers", _known_answers(), {}),
        _case("same_seed", same, {"a second call with the same seed": same}),
        _case("other_seed", other, _with_bits_flipped(other)),
        _case("seed_by_row", _arguments(rows // 3, 2 * rows), {}),
    ]


SUITE = Suite("streams", lambda request: cases(), lambda request: STREAMS)
