"""The reference on any ids, and how far the declared precision's baseline lies from it.

Both run in this process: the code under test is in another, and cannot patch them.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Stopped
from perfpar.originals import suspects, texts
from perfpar.originals.causal import FLOAT32, CausalNetworks, ModelRun, Numerics
from perfpar.originals.inquiry import Inquiry
from perfpar.originals.memory import can_keep_weights, require_memory
from perfpar.originals.model import Text
from perfpar.originals.reference import NAN_IN_REFERENCE
from perfpar.parity.tolerance import Errors
from perfpar.suites.server.client import TOP
from perfpar.suites.server.declared import Allowance, Declared
from perfpar.suites.server.spelling import Row
from perfpar.suites.server.tokens import ChatTokenizer, Ids

_KEPT = 48  # of each row, beside the tokens that are asked for
_CALIBRATION_TOKENS = 384
_MOST_LOGITS = 1 << 27  # that are held at once


class Continuation(NamedTuple):
    context: Ids
    following: Ids
    wanted: Collection[int] = ()


def _log_totals(logits: Tensor) -> Tensor:
    totals = torch.stack([row.double().logsumexp(0) for row in logits])
    return totals[:, None]


def _baseline_arithmetic(declared: Declared) -> Numerics:
    precision, storage = declared.precision, declared.activations.storage
    weights = precision if declared.hides_its_weights else None
    return Numerics(storage, precision.int8_inputs, weights, declared.cache)


class Scorer:
    def __init__(self, original: ChatTokenizer, storage: str) -> None:
        require_memory(original.model)
        self._original, self._exact = original, Numerics(storage)
        self.networks = CausalNetworks(original.model, None, can_keep_weights(original.model))

    def _rows(self, asked: Continuation, logits: Tensor) -> list[Row]:
        totals = _log_totals(logits)
        best = logits.topk(min(_KEPT, logits.shape[1]))
        others = sorted(id for id in {*asked.following, *asked.wanted} if id < logits.shape[1])
        parts = best.indices, best.values - totals, logits[:, others] - totals
        return [
            dict(zip([*ids, *others], [*top, *rest], strict=True))
            for ids, top, rest in zip(*(part.tolist() for part in parts), strict=True)
        ]

    def logits(self, asked: Sequence[Continuation], is_rough: bool = False) -> Iterator[Array]:
        """For each, the rows from which `following` are chosen, and the row after the last.

        float32 takes under half the time. It serves where `is_rough`, and for long prompts.
        """
        model = self._original.model
        most = max((len(each.following) + 1 for each in asked), default=1) * (model.vocab or 1)

        def run(each: Continuation) -> ModelRun:
            text, start = Text.whole(each.context + each.following), len(each.context) - 1
            is_plain = is_rough or len(each.context) > model.context
            return ModelRun(
                text._replace(rows=text.rows[start:]), FLOAT32 if is_plain else self._exact
            )

        for start in range(0, len(asked), step := max(1, _MOST_LOGITS // most)):
            for output in self.networks.outputs([*map(run, asked[start : start + step])]):
                if np.isnan(output.logits).any():
                    raise Stopped(NAN_IN_REFERENCE, Cause.REFERENCE)
                yield output.logits

    def rows(self, asked: Sequence[Continuation]) -> Iterator[list[Row]]:
        return map(self._rows, asked, map(torch.from_numpy, self.logits(asked)))

    def at_length(self, usual: Allowance, length: int) -> Allowance:
        """float32's error in a rotary angle grows with the position, and the reference has it too.

        Any coarser precision's own error hides that.
        """
        if self._exact == FLOAT32:
            return usual
        growth = max(2 * length / min(_CALIBRATION_TOKENS, self._original.model.context), 1)
        errors = Errors(growth * usual.logprobs.worst, growth * usual.logprobs.whole)
        return replace(usual, margin=growth * usual.margin, logprobs=errors)

    def inquiry(self, texts: Sequence[Text], columns: tuple[int, ...]) -> Inquiry:
        return Inquiry(self.networks, texts, columns, is_want_plain=self._exact == FLOAT32)

    @cached_property
    def tenfold_rope_bases(self) -> list[str]:
        """As evidence names them. A model with no rotary embedding has none."""
        return [
            str(suspect)
            for suspect in self.inquiry((), ()).usual
            if suspect.mistake.name == suspects.ROPE_BASE
            and suspect.value == suspect.mistake.right / 10
        ]

    def allowance(self, declared: Declared) -> Allowance:
        """From a fixed text, so that nothing that a server says can widen its own tolerance."""
        original = self._original
        ids = original.prompt_ids(texts.MAIN)[: min(_CALIBRATION_TOKENS, original.model.context)]
        runs = [ModelRun(Text.whole(ids), x) for x in (self._exact, _baseline_arithmetic(declared))]
        exact, plain = (torch.from_numpy(each.logits) for each in self.networks.outputs(runs))
        totals, plain_totals = _log_totals(exact), _log_totals(plain)
        if totals.isnan().any():
            raise Stopped(NAN_IN_REFERENCE, Cause.REFERENCE)

        def errors_at(tokens: Tensor) -> Tensor:
            got, want = plain.gather(1, tokens) - plain_totals, exact.gather(1, tokens) - totals
            return got - want

        want, likeliest = exact.topk(min(_KEPT, exact.shape[1]))
        want, errors = want - totals, errors_at(likeliest)
        rounding = declared.activations.rounding * float(want[:, :TOP].abs().mean())
        gaps, top = want[:, :1] - want, errors[:, :TOP]
        # A server lists its own likeliest tokens, which favours those that rounding has raised.
        worst = float(torch.cat([top, errors_at(plain.topk(TOP).indices)]).abs().max())
        # Running sums in float32, as llama-server makes them, lose the many small terms.
        running = [
            np.cumsum((row - row.max()).exp().numpy(), dtype=np.float32)[-1] for row in plain
        ]
        lost = np.log(running) - (plain_totals[:, 0] - plain.amax(1)).numpy()
        usual, most = declared.multiple, declared.multiple_at_worst
        chosen = (want + usual * errors).argmax(1, keepdim=True)
        typical = float(top.square().mean().sqrt())
        return Allowance(
            margin=most * float((top - top[:, :1]).abs().max()) + rounding,
            mean_gap=float(gaps.gather(1, chosen).mean()),
            logprobs=Errors(most * worst + rounding, usual * typical + rounding),
            total=most * float(np.abs(lost).max()),
        )
