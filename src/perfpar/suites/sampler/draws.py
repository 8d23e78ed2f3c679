"""Calling a sampler, and holding it to the form of its contract."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.context import Context, parameters_of
from perfpar.errors import BrokenContract, Refused
from perfpar.harness.arguments import Arguments
from perfpar.harness.refusals import Refusals
from perfpar.suites.sampler.reference import OFF, PENALTIES_OFF, LogitRow

_OPTIONAL = {*PENALTIES_OFF, "history", "logit_bias"}
_ELEMENTS_A_CALL = 1 << 21
_ROWS_A_CALL = 2048


def seeds_for(row: LogitRow) -> Array:
    """Fixed seeds: half count up, as callers' seeds often do, and half use all 64 bits."""
    name = zlib.crc32(f"{row} {row.logits.dtype}".encode())
    seeds = np.random.default_rng(name).integers(0, 2**64, row.draws, np.uint64)
    seeds[::2] = name % 2**24 + np.arange(len(seeds[::2]))
    return seeds


def batch_size(row: LogitRow) -> int:
    """The largest power of two that keeps a call's memory small."""
    fitting = min(row.draws, _ROWS_A_CALL, max(1, _ELEMENTS_A_CALL // len(row.logits)))
    return 1 << (fitting.bit_length() - 1)


def _settings_taken(target: Any) -> set[str]:
    """`**settings` stands for the four usual ones. The optional ones must be named."""
    parameters = parameters_of(target)
    open_ended = not parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return parameters.keys() & {*OFF, *_OPTIONAL} | set(OFF if open_ended else ())


def _column(name: str, rows: Sequence[LogitRow]) -> Array | None:
    values = [getattr(row, name) for row in rows]
    if name == "history":
        padded = np.full((len(rows), max(1, *map(len, values))), -1, np.int32)
        for line, ids in zip(padded, values, strict=True):
            line[: len(ids)] = ids
        return padded
    if name == "logit_bias":
        if all(bias is None for bias in values):
            return None
        values = [np.zeros(len(rows[0].logits)) if bias is None else bias for bias in values]
    return np.array(values, np.int64 if name == "top_k" else np.float32)


class SamplerUnderTest:
    """Its methods raise `NotImplementedError` for rows that it declines, or has no argument for."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.settings = _settings_taken(context.target)
        self.refusals = Refusals("inputs")
        self.independent_draws = 0

    @contextmanager
    def skipping_if_refused(self) -> Iterator[None]:
        """Around the judging of one input. One that has inputs within it is not counted itself."""
        before = self.refusals.asked
        try:
            yield
        except NotImplementedError as refusal:
            self.refusals.add(refusal)
        else:
            if self.refusals.asked == before:
                self.refusals.answered += 1

    def batch_of(self, rows: Sequence[LogitRow]) -> dict[str, Any]:
        distinct = {id(row): row for row in rows}.values()
        if lacking := {name for row in distinct for name in row.settings_in_use()} - self.settings:
            raise Refused(f"the sampler takes no {max(lacking)}")
        settings = {name: _column(name, rows) for name in sorted(self.settings)}
        return {"logits": np.stack([row.logits for row in rows]), **settings}

    def draw_batches(self, rows: Sequence[LogitRow], seeds: Array) -> Array:
        """Ids for `seeds[call, row]`: one batch of rows, called once for each line of seeds."""
        arguments = Arguments(self.context, {**self.batch_of(rows), "seeds": seeds[0]})
        drawn = []
        for number, line in enumerate(seeds):
            if number:
                arguments.refill({"seeds": line})
            drawn.append(_as_ids(self.context.fetch(arguments.call()()), rows, line))
            if number in (0, len(seeds) - 1) and (verdict := arguments.damage()):
                raise BrokenContract(verdict.message)
        return np.stack(drawn)

    def draw(self, rows: Sequence[LogitRow], seeds: Array) -> Array:
        """One call."""
        return np.asarray(self.draw_batches(rows, seeds[None])[0])

    def draw_repeatedly(self, row: LogitRow, seeds: Array, batch: int) -> Array:
        """One id for each seed, from batches of copies of one row."""
        return self.draw_batches([row] * batch, seeds.reshape(-1, batch)).ravel()

    def draw_batched_if_able(self, row: LogitRow, seeds: Array, batch: int) -> Array:
        """The same, or one row a call if it is only the size of the batch that is refused."""
        try:
            return self.draw_repeatedly(row, seeds, batch)
        except NotImplementedError:
            return self.draw_repeatedly(row, seeds, 1)


def _as_ids(ids: Array, rows: Sequence[LogitRow], seeds: Array) -> Array:
    if ids.shape != seeds.shape or ids.dtype.kind not in "iu":
        raise BrokenContract(f"it returned {ids.dtype}{list(ids.shape)}, expected {len(seeds)} ids")
    if (outside := (ids < 0) | (ids >= len(rows[0].logits))).any():
        at = int(outside.argmax())
        raise BrokenContract(f"on {rows[at]}: seed {seeds[at]} drew {ids[at]}, which is no token")
    return ids.astype(np.int64)
