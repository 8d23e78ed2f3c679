"""Finding the first of an original's modules that other code gets wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np

from perfpar.core.arrays import Array, is_floating
from perfpar.core.formatting import some_of
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.parity import judge_tensor
from perfpar.parity.calls import Arrays, CallId, ModuleCall, Observed, Trace
from perfpar.parity.layers import MOST_NAMED, Blame, JudgedLayer, blame
from perfpar.parity.tolerance import BASELINE_MULTIPLE, distance

Verdicts = dict[CallId, Verdict]

_SAMPLE = 256
_FARTHEST_PAIR = 0.7  # relative distance; unrelated values lie at 1 or more
_GROSS = 0.3  # a relative error so large that the pair may be a chance one
_MARGINAL, _STEP = 5.0, 2.5  # an error ÷ tolerance, and a factor by which it rises
_MOST_OF_THE_NORM = 0.5  # or an output of zeros could pass
_FAR_OFF = Verdict(Status.FAIL, "no value on the other side is near its output")


def _judge_array(got: Array, want: Array, plain: Array, storage: str) -> Verdict:
    """Quantising can swamp the small elements of an output. Its norm is then judged instead."""
    verdict = judge_tensor(got, want, baseline=plain, precision=storage)
    if verdict.status is not Status.ERROR:
        return verdict
    size = np.linalg.norm(want[np.isfinite(want)])
    error, usual = (float(np.linalg.norm(distance(x, want)) / size) for x in (got, plain))
    ratio = error / (BASELINE_MULTIPLE * usual)
    if ratio > 1:
        message = f"an error of {error:.0%} of the norm is {ratio:.3g}× the tolerance"
        return Verdict(Status.FAIL, message, ratio)
    return Verdict(Status.PASS, error_ratio=ratio) if error < _MOST_OF_THE_NORM else verdict


def judge_call(
    call: ModuleCall, got: Arrays, plain: Arrays, precision: Precision
) -> Verdict | None:
    """None if they have no real numbers of one shape in common."""
    verdicts = [
        _judge_array(got[place], want, plain[place], precision.storage)
        for place, want in call.outputs.items()
        if is_floating(want) and np.isfinite(want).any() and place in got and place in plain
        if got[place].shape == plain[place].shape == want.shape
    ]
    return worst(verdicts) if verdicts else None


def judge_calls(
    calls: list[ModuleCall], got: Observed, plain: Observed, precision: Precision
) -> Verdicts:
    return {
        call.id: verdict
        for call in calls
        if (verdict := judge_call(call, got.get(call.id, {}), plain.get(call.id, {}), precision))
    }


def cleared(calls: list[ModuleCall], verdicts: Verdicts) -> set[CallId]:
    """The calls that agree, or feed one that does, as a convolution feeds the norm folded in it."""
    agreeing = [call for call in calls if call.id in verdicts and verdicts[call.id].passed]
    # An output of zeros would agree whatever fed it.
    telling = (call for call in agreeing if any(x.any() for x in call.outputs.values()))
    upstream = reduce(or_, (call.upstream for call in telling), 0)
    feeding = {call.id for number, call in enumerate(calls) if upstream >> number & 1}
    return feeding | {call.id for call in agreeing}


def upstream_of(call: ModuleCall, calls: list[ModuleCall], verdicts: Verdicts) -> set[CallId]:
    """The calls that feed this one, with none that agrees in between."""
    feeding = [(n, each) for n, each in enumerate(calls) if call.upstream >> n & 1]
    agreeing = (c for _, c in feeding if c.id in verdicts and verdicts[c.id].passed)
    behind = reduce(or_, (each.upstream for each in agreeing), 0)
    return {each.id for n, each in feeding if not behind >> n & 1}


def compensated(calls: list[ModuleCall], verdicts: Verdicts) -> set[CallId]:
    """The calls that differ, though what they feed agrees, as after a scale was folded in."""
    failing = {id for id, verdict in verdicts.items() if verdict.status is Status.FAIL}
    return failing & cleared(calls, verdicts)


def separable(calls: list[ModuleCall], verdicts: Verdicts) -> list[ModuleCall]:
    """The calls that can be judged alone. One that a compensated call feeds keeps its inputs."""
    left_out = compensated(calls, verdicts)
    return [
        replace(call, inputs={})
        if left_out and left_out & upstream_of(call, calls, verdicts)
        else call
        for call in calls
        if call.id in verdicts and call.id not in left_out
    ]


def _sample(array: Array) -> Array:
    places = np.random.default_rng(0).integers(0, array.size, _SAMPLE)
    return np.nan_to_num(array.ravel()[places].astype(np.float64)).clip(-1e30, 1e30)


def _nearest(
    calls: list[ModuleCall], values: Mapping[str, Array]
) -> Iterator[tuple[ModuleCall, str, str]]:
    """Each call with the place of its main output and the value that is nearest to it, unless
    that value is nearer still to another call's."""
    names, outputs = defaultdict(list), defaultdict(list)
    for name, value in values.items():
        if is_floating(value) and value.size:
            names[value.size].append(name)
    for call in calls:
        for place in [place for place, x in call.outputs.items() if is_floating(x)][:1]:
            outputs[call.outputs[place].size].append((call, place))
    for size in names.keys() & outputs.keys():
        offered = np.stack([_sample(values[name]) for name in names[size]])
        wanted = [_sample(call.outputs[place]) for call, place in outputs[size]]
        gaps = np.stack([np.linalg.norm(offered - sample, axis=1) for sample in wanted])
        least = gaps.min(axis=0)
        for (call, place), sample, row in zip(outputs[size], wanted, gaps, strict=True):
            best = row.argmin()
            if row[best] <= min(_FARTHEST_PAIR * np.linalg.norm(sample), 2 * least[best]):
                yield call, place, names[size][best]


def _role(call: ModuleCall) -> str:
    return f"{call.kind} {re.sub(r'[0-9]+', '', call.id[0])}"


def _first_suspect(
    calls: list[ModuleCall], verdicts: Verdicts
) -> tuple[ModuleCall | None, list[ModuleCall]]:
    """The first call that is wrong, and the earlier ones that might be.

    A call with no counterpart is far off, or was fused away. Its like in the layers that are
    right tell which.
    """
    right = cleared(calls, verdicts)
    seen: set[str] = set()
    unseen: set[str] = set()
    for call in calls:
        if call.id in right:
            agrees = call.id in verdicts and verdicts[call.id].passed
            (seen if agrees else unseen).update([call.kind, _role(call)])
    doubtful: list[ModuleCall] = []
    for call in calls:
        if call.id in right or not any(map(is_floating, call.outputs.values())):
            continue
        like = _role(call) if _role(call) in seen | unseen else call.kind
        if call.id in verdicts and (_role(call) not in unseen or call is calls[-1]):
            return call, doubtful
        if like in seen - unseen:
            return call, doubtful
        if like not in unseen:
            doubtful.append(call)
    return None, doubtful


def _onset(calls: list[ModuleCall], verdicts: Verdicts, first: ModuleCall) -> ModuleCall:
    """A small error may pass the tolerance only some layers after it rose for good."""
    if (verdicts[first.id].error_ratio or np.inf) > _MARGINAL:
        return first
    before = (call for number, call in enumerate(calls) if first.upstream >> number & 1)
    ratios = {c.id: verdicts[c.id].error_ratio or 0.0 for c in before if c.id in verdicts}
    near = [call for call in calls if 0 < ratios.get(call.id, 0) < _MARGINAL]
    levels = np.array([ratios[call.id] for call in near])
    for number in range(1, len(near)):
        least = max(1 / _STEP, _STEP * levels[:number].max())
        if min(levels[number], np.median(levels[number:])) > least:
            return near[number]
    return first


def blame_by_value(trace: Trace, values: Mapping[str, Array], precision: Precision) -> Blame:
    """Where names do not match: pair modules with the other side's inner `values`, by label."""
    got, labels = {}, {}
    for call, place, label in _nearest(trace.calls, values):
        got[call.id] = {place: values[label].reshape(call.outputs[place].shape)}
        labels[call.id] = label
    verdicts = judge_calls(trace.calls, got, trace.plain, precision)
    first, doubtful = _first_suspect(trace.calls, verdicts)
    paired = verdicts.get(first.id) if first else None
    if doubtful and (not paired or paired.metrics.get("max_rel_error", np.inf) > _GROSS):
        first, doubtful = doubtful[0], []
    elif first and paired:
        first = _onset(trace.calls, verdicts, first)
    right = cleared(trace.calls, verdicts)
    layers, wrong = [], []
    for call in trace.calls:
        if call is first:
            verdict = verdicts.get(call.id, _FAR_OFF)
            what = verdict.message or "the error rises here, and stays"
            pair = f"paired with {labels[call.id]}: " if call.id in labels else ""
            wrong = [JudgedLayer(call.label, replace(verdict, message=pair + what))]
            layers += wrong
        elif call.id in verdicts and verdicts[call.id].passed == (call.id in right):
            layers.append(JudgedLayer(call.label, verdicts[call.id]))
    note, evidence = blame(
        layers,
        wrong=wrong,
        heading="first module to diverge",
        otherwise="no module's output diverges",
    )
    if first and doubtful:
        names = some_of([call.label for call in doubtful], MOST_NAMED)
        note += f"\nit may come from earlier modules that have no counterpart: {names}"
    return note, evidence
