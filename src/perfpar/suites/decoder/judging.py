"""Feeding a decoder and judging its logits, down to the position and the layer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfpar.core.context import Context
from perfpar.core.precision import PRECISIONS
from perfpar.core.protocol import Served
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import BrokenContract, Cause, Refused, Skip, Stopped
from perfpar.harness.refusals import Refusals
from perfpar.originals.model import Ids, Model
from perfpar.originals.reference import EXACT, NAN_IN_REFERENCE, CausalReference, Reference
from perfpar.parity import fitting, judge_logits, judge_tensor
from perfpar.parity.exact import describe
from perfpar.parity.fitting import ValueErrors, error_size
from perfpar.parity.layers import Blame, blame, with_layers
from perfpar.parity.logits import spread_multiple
from perfpar.suites.decoder import layers
from perfpar.suites.decoder.feeding import CORE_LENGTH, Feed, ForwardCall, steps

_NO_WEIGHTS = (
    "a quantised decoder is judged on its own weights: give the checkpoint that it loads as "
    "--weights, or give the decoder a dequantised_weights() method"
)


def _core_refused(position: int, refusal: Exception) -> Stopped:
    return Stopped(
        f"it refused a single token at position {position} ({refusal}), though it answers other "
        f"calls. A decoder must take {CORE_LENGTH} tokens one at a time, or the N that "
        "--option context=N declares, and start afresh at position 0",
        Cause.REFUSED,
    )


def feed_singly(context: Context, ids: Ids, has_answered: bool = False) -> Any:
    """The last logits of a text within the core, which are not judged here."""
    for position, id in enumerate(ids.tolist()):
        try:
            logits = context.loaded.forward(context.place(np.array([id], np.int64)), position)
        except NotImplementedError as error:
            if position or has_answered:
                raise _core_refused(position, error) from None
            raise Refused(f"refused ({error})") from None
    return logits


@dataclass
class _Answers:
    """The judged rows of each call of a feed, up to the first that was refused."""

    parts: list[NDArray[Any]] = field(default_factory=list)
    refusal: Exception | None = None


def _judged_logits(context: Context, call: ForwardCall, vocab: int) -> NDArray[Any]:
    ids, where = call.ids.copy(), f"at position {call.position}"
    logits = context.fetch(context.loaded.forward(context.place(ids), call.position))
    if logits.shape != (len(ids), vocab):
        shapes = f"{list(logits.shape)}, not {[len(ids), vocab]}"
        raise BrokenContract(f"{where}, the logits' shape is {shapes}")
    if not np.array_equal(ids, call.ids):
        raise BrokenContract(f"{where}, forward() modified its ids")
    return logits if len(call.judged) == len(ids) else logits[call.judged]


@dataclass(frozen=True)
class DecoderJudge:
    """Judges `context.loaded` on some feeds, which are run one after the other."""

    context: Context
    model: Model
    feeds: Sequence[Feed]
    reference: Reference
    singly: int = CORE_LENGTH  # the tokens that are fed one at a time, after a refusal
    core_length: int = CORE_LENGTH  # and those of them that it must take

    @classmethod
    def of(cls, context: Context, model: Model, feeds: Sequence[Feed]) -> "DecoderJudge":
        weights = None
        if PRECISIONS[context.dtype].weight_bits and not model.is_quantised:
            weights = context.hook("dequantised_weights")
            if not weights:
                raise Skip(_NO_WEIGHTS, Cause.REFERENCE)
        return cls(context, model, feeds, CausalReference(model, weights, context.progress))

    def verdict(self, with_loss: bool = False) -> Verdict:
        try:
            want, _ = self.reference.outputs([EXACT, self.context.dtype])
        except BrokenContract as error:
            return Verdict(Status.FAIL, f"dequantised_weights(): {error}")
        if np.isnan(want[:, 0]).any():
            return Verdict(Status.ERROR, NAN_IN_REFERENCE, cause=Cause.REFERENCE)
        loss: dict[str, float] = {}
        refusals, answered_calls = Refusals("ways of feeding"), 0

        def verdicts() -> Iterator[Verdict]:
            nonlocal answered_calls
            for number, feed in enumerate(self.feeds):
                verdict, answers = self._judged(number, want.shape[1])
                answered_calls += len(answers.parts)
                if answers.refusal:
                    refusals.add(answers.refusal, feed.label)
                else:
                    refusals.answered += 1
                    if with_loss and not number:
                        loss.update(self.reference.loss())
                if not answers.refusal or verdict.status is Status.FAIL:
                    yield verdict
            if not refusals.reasons:  # a start at the core, which this case may not have fed
                feed_singly(self.context, self.model.texts[0][:2], has_answered=True)
                return
            plainest = Feed("token by token", steps(self.singly))
            verdict, core = replace(self, feeds=[plainest])._judged(0, want.shape[1])
            if verdict.status is Status.FAIL:
                yield verdict
            if (
                core.refusal
                and len(core.parts) < self.core_length
                and (answered_calls or core.parts)
            ):
                raise _core_refused(len(core.parts), core.refusal)
            if not refusals.answered:
                yield Verdict(Status.SKIP)

        verdict = refusals.qualify(worst(verdicts()))
        return replace(verdict, metrics={**verdict.metrics, **loss})

    def _judged(self, number: int, vocab: int) -> tuple[Verdict, _Answers]:
        """What came before a refusal is judged too."""
        feed = self.feeds[number]
        try:
            answers = self._run(number, vocab)
        except BrokenContract as error:
            return Verdict(Status.FAIL, str(error)).about(feed.label), _Answers()
        if not any(map(len, answers.parts)):
            return Verdict(Status.SKIP), answers
        logits = np.concatenate(answers.parts) if answers.parts[1:] else answers.parts[0]
        verdict = self._compare(feed, logits)
        if verdict.status is Status.FAIL:
            verdict = self._with_position(verdict, feed)
            is_program = isinstance(self.context.loaded, Served)  # which shows no layers
            if isinstance(self.reference, CausalReference) and not is_program:
                verdict = with_layers(verdict, partial(self._trace, number))
        if not feed.other_text and verdict.status in (Status.PASS, Status.FAIL):
            verdict = self._with_suspects(verdict, logits)
        if self.model.chosen:  # its rows are not one position each
            verdict.evidence.pop("by_position", None)
        return verdict.about(feed.label), answers

    def _run(self, number: int, vocab: int) -> _Answers:
        lengths = [len(feed.ids(self.model)) for feed in self.feeds]
        parts: list[NDArray[Any]] = []
        for call in self.feeds[number].calls(self.model):
            try:
                parts.append(_judged_logits(self.context, call, vocab))
            except NotImplementedError as error:
                return _Answers(parts, error)
            done = sum(lengths[:number]) + call.position + len(call.ids)
            self.context.progress(done, sum(lengths))
        return _Answers(parts)

    def _compare(self, feed: Feed, logits: NDArray[Any]) -> Verdict:
        dtype, start = self.context.dtype, feed.rows(self.model).start
        rows = slice(start, start + len(logits))
        want, baseline = (x[rows] for x in self.reference.outputs([EXACT, dtype]))
        multiple = spread_multiple(PRECISIONS[dtype], len(logits))
        return judge_logits(logits, want, baseline=baseline, precision=dtype, multiple=multiple)

    def _with_suspects(self, verdict: Verdict, logits: NDArray[Any]) -> Verdict:
        if len(logits) < fitting.FEWEST_POSITIONS or logits.shape[1] != self.model.vocab:
            return verdict
        outputs = self.reference.outputs([EXACT, self.context.dtype])
        got, want, plain = (self.model.watched_part(x[: len(logits)]) for x in (logits, *outputs))
        errors = ValueErrors(got, want, error_size(plain, want))
        if not np.array_equal(errors.seen, np.isfinite(want)):  # no suspect gives NaN
            return verdict
        effects, further = self.reference.effects(), partial(self.reference.further_effects, errors)
        return fitting.with_suspects(verdict, errors, effects, further)

    def _with_position(self, verdict: Verdict, feed: Feed) -> Verdict:
        if not verdict.mismatch:
            return verdict
        row, *column = verdict.mismatch.index
        position = int(feed.positions(self.model)[row])
        mismatch = replace(verdict.mismatch, index=(position, *column))
        message = verdict.message.replace(describe(verdict.mismatch), describe(mismatch))
        piece = self.model.piece(int(feed.ids(self.model)[position]))
        return replace(
            verdict,
            message=f"first bad position {position} (token {piece!r}); {message}",
            mismatch=mismatch,
            metrics={**verdict.metrics, "first_bad_position": position},
        )

    def _replay(self, number: int) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """The logits and hidden states of one feed, from a fresh decoder with the same past."""
        decoder = self.context.load(self.model.name)
        logits, states = [], []
        for index, feed in enumerate(self.feeds[: number + 1]):
            for call in feed.calls(self.model):
                ids, at, rows = self.context.place(call.ids), call.position, call.judged.tolist()
                self.context.progress(at, len(feed.ids(self.model)))
                if index < number or not rows:
                    decoder.forward(ids, at)
                    continue
                output, seen = layers.forward_layers(decoder, self.model, ids, at, rows)
                if seen is None:
                    return None
                logits.append(self.context.fetch(output)[rows])
                states.append(seen)
        return np.concatenate(logits), np.concatenate(states)

    def _trace(self, number: int) -> Blame:
        """Exposing the layers changes what gets fused, so that is a run of its own."""
        replayed = self._replay(number)
        if replayed is None:
            return layers.UNSEEN, {}
        logits, states = replayed
        feed, dtype = self.feeds[number], self.context.dtype
        outputs = self.reference.outputs([EXACT, dtype], "layers")
        want, baseline = (x[feed.rows(self.model)] for x in outputs)
        if not states.shape == want.shape == baseline.shape:
            shapes = f"{list(states.shape[1:])}, the reference's {list(want.shape[1:])}"
            return f"the layers cannot be matched: their states are {shapes}", {}
        judge, again = partial(judge_tensor, precision=dtype), self._compare(feed, logits)
        verdicts = [
            judge(states[:, n], want[:, n], baseline=baseline[:, n]) for n in range(want.shape[1])
        ]
        return blame(layers.named([*verdicts, again]), went_away=again.passed)
