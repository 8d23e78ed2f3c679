"""Calling a sampler, and holding it to the form of its contract."""

import zlib
from collections.abc import Sequence

import numpy as np

from perfpar.case import Context
from perfpar.parity import Status, Verdict
from perfpar.parity.arrays import Array
from perfpar.suites.sampler.reference import Row
from perfpar.suites.sampler_arguments import as_call, modified_argument, placed

_SETTINGS = {"temperature": "float32", "top_k": "int64", "top_p": "float32", "min_p": "float32"}
_ELEMENTS_A_CALL = 1 << 21
_ROWS_A_CALL = 2048


class Malformed(Exception):
    """A call gave no ids that could be counted."""

    def __init__(self, message: str) -> None:
        self.verdict = Verdict(Status.FAIL, message)


def seeds_for(row: Row) -> Array:
    """Fixed seeds: half count up, as callers' seeds often do, and half use all 64 bits."""
    name = zlib.crc32(f"{row} {row.logits.dtype}".encode())
    seeds = np.random.default_rng(name).integers(0, 2**64, row.draws, np.uint64)
    seeds[::2] = name % 2**24 + np.arange(len(seeds[::2]))
    return seeds


def batch_of(rows: Sequence[Row]) -> dict[str, Array]:
    settings = {n: np.array([getattr(r, n) for r in rows], kind) for n, kind in _SETTINGS.items()}
    return {"logits": np.stack([row.logits for row in rows]), **settings}


def draw_batches(context: Context, rows: Sequence[Row], seeds: Array) -> Array:
    """Ids for `seeds[call, row]`: one batch of rows, called once for each line of seeds."""
    batch = batch_of(rows)
    arguments = placed(context, batch)
    vocab = batch["logits"].shape[1]
    drawn = []
    for number, line in enumerate(seeds):
        batch["seeds"] = line
        arguments |= placed(context, {"seeds": line})
        ids = context.fetch(as_call(context, arguments)())
        if ids.shape != line.shape or ids.dtype.kind not in "iu":
            raise Malformed(f"it returned {ids.dtype}{list(ids.shape)}, expected {len(line)} ids")
        if (outside := (ids < 0) | (ids >= vocab)).any():
            row = outside.argmax()
            raise Malformed(f"on {rows[row]}: seed {line[row]} drew {ids[row]}, which is no token")
        if number in (0, len(seeds) - 1) and (verdict := modified_argument(arguments, batch)):
            raise Malformed(verdict.message)
        drawn.append(ids.astype(np.int64))
    return np.stack(drawn)


def draw(context: Context, rows: Sequence[Row], seeds: Array) -> Array:
    """One call."""
    return np.asarray(draw_batches(context, rows, seeds[None])[0])


def batch_size(row: Row) -> int:
    """The largest power of two that keeps a call's memory small."""
    fitting = min(row.draws, _ROWS_A_CALL, max(1, _ELEMENTS_A_CALL // len(row.logits)))
    return 1 << (fitting.bit_length() - 1)


def draw_repeatedly(context: Context, row: Row, seeds: Array, batch: int) -> Array:
    """One id for each seed, from batches of copies of one row."""
    return draw_batches(context, [row] * batch, seeds.reshape(-1, batch)).ravel()
