"""A sampler's timed calls: each has inputs of its own, and some are compared with untimed ones."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from perfpar.core.verdict import Status, Verdict
from perfpar.harness.arguments import Arguments
from perfpar.harness.fresh_inputs import ChangingInput, with_last_bits
from perfpar.harness.refusals import skipped_if_refused
from perfpar.harness.timed import Chance, Finisher
from perfpar.suites.sampler.draws import SamplerUnderTest
from perfpar.suites.sampler.reference import LogitRow


class TimedDraws:
    """If the rows are refused, those in `plainer` are timed, so that the case is still judged."""

    def __init__(
        self, sampler: SamplerUnderTest, rows: Sequence[LogitRow], plainer: Sequence[LogitRow] = ()
    ) -> None:
        self._sampler, self._plainer = sampler, plainer
        self._chance, self._finish, self._is_checked = Chance(), Finisher(), False
        self._returned: Any = None
        self.failure: Verdict | None = None
        try:
            self._place(rows)
        except NotImplementedError:
            if not plainer:
                raise
            self._place(plainer)

    def _place(self, rows: Sequence[LogitRow]) -> None:
        seeds = np.random.default_rng(0).integers(0, 2**64, len(rows), np.uint64)
        batch = {**self._sampler.batch_of(rows), "seeds": seeds}
        self._logits, self._arguments = batch["logits"], Arguments(self._sampler.context, batch)
        self._run = skipped_if_refused(self._arguments.call())
        logits, *_, placed_seeds = self._arguments.buffers
        ways = with_last_bits(logits), ChangingInput(placed_seeds, ~seeds)
        self._inputs = list(filter(len, ways))

    def _refill(self, values: dict[str, Any]) -> None:
        self._arguments.refill(values)
        self._run = skipped_if_refused(self._arguments.call())

    def before(self) -> None:
        if self._plainer:
            plainer, self._plainer = self._plainer, ()
            with suppress(NotImplementedError):
                self._run()
                plainer = ()
            if plainer:
                self._place(plainer)
        for each in self._inputs:
            if not each.switch():
                self._refill({each.buffer.name: each.operand.values})
        self._is_checked = self._chance.picks()
        if self._is_checked:  # so that even the greedy ids are new
            self._refill({"logits": np.roll(self._logits, self._chance.calls, axis=-1)})

    def call(self) -> Any:
        self._returned = self._finish(self._run())
        return self._returned

    def after(self) -> None:
        if self._is_checked:
            fetch = self._sampler.context.fetch
            if not np.array_equal(timed := fetch(self._returned), untimed := fetch(self._run())):
                ids = (
                    f"{timed.ravel()[:4].tolist()}, and the next one {untimed.ravel()[:4].tolist()}"
                )
                message = f"on the same logits and seeds, a timed call drew {ids}"
                self.failure = Verdict(Status.FAIL, message)
            self._refill({"logits": self._logits})
