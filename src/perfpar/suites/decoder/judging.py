"""Feeding a decoder and judging its logits, down to the position and the layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.case import Context
from perfpar.errors import Skip
from perfpar.parity import Status, Verdict, judge_logits, worst
from perfpar.parity.logits import agreement
from perfpar.suites.decoder import layers
from perfpar.suites.decoder.feeding import Feed
from perfpar.suites.decoder.models import Ids, Model
from perfpar.suites.decoder.precisions import EXACT, SCHEMES
from perfpar.suites.decoder.reference import Reference, WrongWeights

LOSS_FIGURES = {"quantisation_kl": "nats", "quantisation_top1_changed": "share"}
_NO_WEIGHTS = (
    "a 4-bit decoder is judged on its own weights, so it needs a dequantised_weights() method; "
    "without one, save those weights as a model and check that in float32"
)


class _BrokenContract(Exception):
    pass


def _checked_logits(context: Context, output: Any, tokens: int, vocab: int) -> NDArray[Any]:
    logits = context.fetch(output)
    if logits.shape != (tokens, vocab):
        raise _BrokenContract(f"the logits' shape is {list(logits.shape)}, not {[tokens, vocab]}")
    return logits


@dataclass(frozen=True)
class Judge:
    """Judges `context.loaded` on some feeds, which are run one after the other."""

    context: Context
    model: Model
    feeds: Sequence[Feed]
    reference: Reference

    @classmethod
    def of(cls, context: Context, model: Model, feeds: Sequence[Feed]) -> "Judge":
        weights = None
        if SCHEMES[context.dtype].quantised:
            weights = context.hook("dequantised_weights")
            if not weights:
                raise Skip(_NO_WEIGHTS)
        return cls(context, model, feeds, Reference(model, weights))

    def verdict(self, with_loss: bool = False) -> Verdict:
        try:
            want, _ = self.reference.outputs([EXACT, self.context.dtype])
        except WrongWeights as error:
            return Verdict(Status.FAIL, f"dequantised_weights(): {error}")
        if np.isnan(want[:, 0]).any():
            return Verdict(Status.ERROR, "the model gives NaN even in float64: try `perfpar probe`")
        loss: dict[str, float] = {}

        def verdicts() -> Iterator[Verdict]:
            for number, feed in enumerate(self.feeds):
                try:
                    logits = self._run(number, want.shape[1])
                except _BrokenContract as error:
                    yield Verdict(Status.FAIL, str(error)).about(feed.label)
                    return
                if with_loss and not number:
                    loss.update(self._loss(feed, logits))
                verdict = self._compare(feed, logits)
                if verdict.status is Status.FAIL:
                    verdict = self._with_layers(self._with_position(verdict, feed), number)
                yield verdict.about(feed.label)

        verdict = worst(verdicts())
        return replace(verdict, metrics={**verdict.metrics, **loss})

    def _run(self, number: int, vocab: int) -> NDArray[Any]:
        lengths = [len(feed.ids(self.model)) for feed in self.feeds]
        feed, parts = self.feeds[number], []
        for ids, position in feed.calls(self.model):
            output = self.context.loaded.forward(self.context.place(ids), position)
            try:
                parts.append(_checked_logits(self.context, output, len(ids), vocab))
                if not np.array_equal(ids, feed.ids(self.model)[position:][: len(ids)]):
                    raise _BrokenContract("forward() modified its ids")
            except _BrokenContract as error:
                raise _BrokenContract(f"at position {position}, {error}") from None
            self.context.progress(sum(lengths[:number]) + position + len(ids), sum(lengths))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _compare(self, feed: Feed, logits: NDArray[Any]) -> Verdict:
        dtype, rows = self.context.dtype, feed.rows(self.model)
        want, baseline = (x[rows] for x in self.reference.outputs([EXACT, dtype]))
        return judge_logits(logits, want, baseline=baseline, precision=SCHEMES[dtype].activations)

    def _loss(self, feed: Feed, logits: NDArray[Any]) -> dict[str, float]:
        """How far the quantised model is from the original. No verdict depends on it."""
        if not (self.reference.weights and np.isfinite(logits).all()):
            return {}
        (original,) = Reference(self.model).outputs([EXACT])
        figures = agreement(logits, original[feed.rows(self.model)])
        return dict(zip(LOSS_FIGURES, (figures["kl"], 1 - figures["top1"]), strict=True))

    def _with_position(self, verdict: Verdict, feed: Feed) -> Verdict:
        if not verdict.mismatch:
            return verdict
        position = verdict.mismatch.index[0]
        piece = self.model.piece(int(feed.ids(self.model)[position]))
        return replace(
            verdict,
            message=f"first bad position {position} (token {piece!r}); {verdict.message}",
            metrics={**verdict.metrics, "first_bad_position": position},
        )

    def _replay(self, number: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The logits and hidden states of one feed, from a fresh decoder with the same past."""
        decoder = self.context.load(self.model.name)

        def placed(feed: Feed) -> Iterator[tuple[Ids, int]]:
            return ((self.context.place(ids), at) for ids, at in feed.calls(self.model))

        for earlier in self.feeds[:number]:
            for ids, position in placed(earlier):
                decoder.forward(ids, position)
        logits, states = [], []
        for ids, position in placed(self.feeds[number]):
            output, seen = layers.forward_layers(decoder, self.model, ids, position)
            if seen is None:
                return None
            logits.append(self.context.fetch(output))
            states.append(seen)
            self.context.progress(position + len(ids), len(self.feeds[number].ids(self.model)))
        return np.concatenate(logits), np.concatenate(states)

    def _with_layers(self, verdict: Verdict, number: int) -> Verdict:
        """Exposing the layers changes what gets fused, so that is a run of its own."""
        try:
            note, evidence = self._trace(number)
        except Exception as error:  # the verdict stands, whatever becomes of its explanation
            note, evidence = f"the layers could not be traced ({type(error).__name__}: {error})", {}
        message = f"{verdict.message}; {note}"
        return replace(verdict, message=message, evidence={**verdict.evidence, **evidence})

    def _trace(self, number: int) -> tuple[str, dict[str, Any]]:
        replayed = self._replay(number)
        if replayed is None:
            return "to see which layer is at fault, give the decoder forward_layers()", {}
        logits, states = replayed
        feed, dtype = self.feeds[number], self.context.dtype
        outputs = self.reference.outputs([EXACT, dtype], "layers")
        want, baseline = (x[feed.rows(self.model)] for x in outputs)
        if not states.shape == want.shape == baseline.shape:
            shapes = f"{list(states.shape[1:])}, the reference's {list(want.shape[1:])}"
            return f"the layers cannot be matched: their states are {shapes}", {}
        table, first = layers.compare_layers(states, want, baseline, SCHEMES[dtype].activations)
        again = self._compare(feed, logits)
        evidence = {"by_layer": [*table, {"layer": layers.HEAD, "error_ratio": again.error_ratio}]}
        if again.passed:
            return f"the fault went away {layers.WHEN_EXPOSED}", evidence
        first = first or layers.HEAD
        return f"the first to diverge is {first}", {**evidence, "first_layer": first}
