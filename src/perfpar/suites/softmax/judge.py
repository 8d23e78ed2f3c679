"""A softmax's outputs against the contract."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict
from perfpar.harness.arguments import spelled
from perfpar.parity import judge_logits, judge_probs
from perfpar.parity.exact import fail_where, mismatch_at, wrong_shape, wrong_structure
from perfpar.parity.tolerance import Errors, conclude
from perfpar.suites.softmax.inputs import SoftmaxInputs
from perfpar.suites.softmax.reference import SoftmaxOutputs

_SPELLED_OUT = 8


def verdicts(
    inputs: SoftmaxInputs, want: SoftmaxOutputs, plain: SoftmaxOutputs, out: Array, *more: Array
) -> Iterator[Verdict]:
    """`more` is the entropy, if there is one. Nothing may be drawn after a failure."""
    dtype = inputs.logits.dtype.name
    yield from _wrong_form("out", out, want.out, dtype)
    out = np.where(inputs.in_use[..., None], out, 0)
    if inputs.normalize:
        verdict = judge_probs(out, want.out, baseline=plain.out, precision=dtype)
    else:
        verdict = _judge_logits(out, want.out, plain.out)
    yield _with_row(verdict.about("out"), inputs, out, want.out)
    for entropy in more:
        yield from _wrong_form("entropy", entropy, want.entropy, "float32")
        judged = np.zeros(entropy.shape, bool)
        judged[inputs.batch_slots] = inputs.in_use
        found = _judge_entropy(np.where(judged, entropy, 0), want.entropy, plain.entropy, dtype)
        yield replace(found.about("entropy"), metrics={**verdict.metrics, **found.metrics})


def _wrong_form(name: str, got: Array, want: Array, dtype: str) -> Iterator[Verdict]:
    if verdict := wrong_shape(got, want):
        yield verdict.about(name)
    if got.dtype != dtype:
        yield Verdict(Status.FAIL, f"{name} is {got.dtype}, expected {dtype}")


def _judge_logits(out: Array, want: Array, plain: Array) -> Verdict:
    """The contract's two special values are exact; the rest is arithmetic."""
    limits = np.finfo(out.dtype)
    got = out.astype(np.float32)
    masked, ends = np.isneginf(want), want == float(limits.max)
    if verdict := fail_where(
        masked & ~(got <= limits.min), "masked logits are neither -inf nor the lowest", got, want
    ) or fail_where(ends & (got != want), "end ids lack the largest value", got, want):
        return verdict
    got[masked] = -np.inf
    got, want, plain = (np.where(ends, 0, values) for values in (got, want, plain))
    verdict = judge_logits(got, want, baseline=plain, precision=out.dtype.name)
    return replace(verdict, evidence={})


def _judge_entropy(got: Array, want: Array, plain: Array, dtype: str) -> Verdict:
    """Errors count against 1 + the entropy: one of zero still carries the rounding of log(1)."""
    if verdict := wrong_structure(got, want):
        return verdict
    precision = Precision.named(dtype)
    by_beam = np.abs(got - want) / (1 + want)
    # There are few beams, so a baseline that is luckier than one rounding is not believed.
    of_plain = max(float((np.abs(plain - want) / (1 + want)).max()), precision.rounding)
    allowed = Errors(of_plain, of_plain).allowance(precision)
    first = mismatch_at(int((by_beam >= min(allowed.worst, by_beam.max())).argmax()), got, want)
    metrics = {"max_entropy_error": float(np.abs(got - want).max())}
    return conclude(Errors(float(by_beam.max()), 0.0), allowed, first, metrics, "entropy error")


def _with_row(verdict: Verdict, inputs: SoftmaxInputs, out: Array, want: Array) -> Verdict:
    """Spell out the failing beam, if it is short enough to read."""
    if verdict.mismatch is None or out.shape[2] > _SPELLED_OUT:
        return verdict
    row, beam, _ = verdict.mismatch.index
    slot = inputs.batch_slots[row]
    facts = {
        "slot": slot,
        "logits": inputs.logits[row, beam],
        "temperature": None if inputs.temperature is None else inputs.temperature[slot],
        "bias": inputs.bias,
        "finished with end id": inputs.end_ids[slot] if inputs.finished[slot, beam] else None,
        "expected": want[row, beam],
        "got": out[row, beam],
    }
    return replace(verdict, message=f"{verdict.message} ({spelled(facts)})")
