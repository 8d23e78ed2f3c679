"""Judging one saved file of tensors against another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from perfpar.compare.saved.files import (
    DiffRequest,
    SavedOutput,
    check_comparable,
    coarsest,
    is_text,
    named_like,
    shaped_like,
    without_headings,
)
from perfpar.compare.saved.top_k import ids_name, judge_listed
from perfpar.core.arrays import Array, is_floating
from perfpar.core.context import StatusLine
from perfpar.core.precision import Precision
from perfpar.core.verdict import Status, Verdict, worst
from perfpar.errors import UsageError
from perfpar.parity.exact import describe
from perfpar.parity.logits import ONLY_SHIFTED
from perfpar.parity.logprobs import Logprobs
from perfpar.parity.outputs import judge_outputs
from perfpar.parity.tolerance import depth_advice, depth_that_passes
from perfpar.system.tensor_files import UNNAMED

# No code runs here, so an ERROR means that the files gave nothing to judge by.
_EXIT_CODES = {Status.FAIL: 1, Status.ERROR: 2, Status.PASS: 0}
_NEAR_MISS = 30  # error ÷ tolerance that a long float32 sum can reach without a baseline
_COARSEST_PRINT = 0.01  # of the values' mean size, beyond which the digits can excuse real faults


@dataclass(frozen=True)
class Diff:
    verdicts: dict[str, Verdict]  # one for each tensor of the reference
    unjudged: list[str]  # the tensors that the reference lacks
    warnings: list[str]

    @property
    def worst(self) -> Verdict:
        return worst(sorted(self.verdicts.values(), key=lambda each: -(each.error_ratio or np.inf)))

    @property
    def status(self) -> Status:
        found = {verdict.status for verdict in self.verdicts.values()}
        return next(status for status in _EXIT_CODES if status in found)

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]


def diff(request: DiffRequest, progress: StatusLine) -> Diff:
    """Without a baseline, the failures name one depth at which every tensor passes."""
    request = without_headings(request)

    def worst_at(depth: int) -> Verdict:
        return _diff(replace(request, depth=depth), progress).worst

    found = _diff(request, progress)
    if request.baseline or not (enough := depth_that_passes(worst_at, request.depth, found.worst)):
        return found
    advice = depth_advice("--depth ", enough)
    failures = {name: each for name, each in found.verdicts.items() if not each.passed}
    advised = {name: replace(v, message=f"{v.message}. {advice}") for name, v in failures.items()}
    return replace(found, verdicts=found.verdicts | advised)


def _diff(request: DiffRequest, progress: StatusLine) -> Diff:
    """Tensors are matched by name."""
    want, got, baseline, kind = request.want, request.got, request.baseline, request.kind
    if baseline and baseline.path.samefile(got.path) and not want.path.samefile(got.path):
        raise UsageError("GOT is its own baseline, so its errors would set their own tolerance")
    check_comparable(want, kind)
    if not any(tensor.size for tensor in want.tensors.values()) and kind != "ids":
        raise UsageError(f"{want.path} holds no values to judge by")
    if kind == "logprobs" and (request.top_k or ids_name(got) or ids_name(want)):
        return Diff({UNNAMED: judge_listed(request)}, [], [])
    got = shaped_like(named_like(got, want), want)
    want = shaped_like(want, got)
    if kind == "probs":
        _check_probabilities(want)
    if baseline:
        baseline = shaped_like(named_like(baseline, want), want)
        check_comparable(baseline, kind)
        _check_baseline(baseline, want)
    if UNNAMED in want.tensors.keys() ^ got.tensors.keys():
        raise UsageError(
            f"{want.path} and {got.path} cannot be matched: only one names its tensors"
        )
    matched = replace(request, want=want, got=got, baseline=baseline)
    verdicts: dict[str, Verdict] = {}
    for name in want.tensors:
        progress(name, len(verdicts) / len(want.tensors))
        if name in got.tensors:
            verdicts[name] = _judge_as_printed(name, matched)
        else:
            verdicts[name] = Verdict(Status.FAIL, f"missing from {got.path}")
    unjudged = [name for name in got.tensors if name not in want.tensors]
    warnings = _warnings(baseline, got, request.precision) if baseline else ()
    return Diff(verdicts, unjudged, [*warnings][:1])


def _judge_as_printed(name: str, request: DiffRequest) -> Verdict:
    """What printing may have added to an error is taken off it, if it fails otherwise."""
    want, got, kind = request.want, request.got, request.kind
    wanted, found = want.tensors[name], got.tensors[name]
    plain = request.baseline.tensors[name] if request.baseline else None
    if (want.rounding is None and got.rounding is None) or is_text(found) or is_text(wanted):
        return _judge(found, wanted, plain, request)
    if want.rounding is not None and is_floating(found):
        wanted = wanted.astype(np.float64)  # "%g" writes 2.0 as 2
    if not request.precision:
        request = replace(request, precision=coarsest((want, wanted), (got, found)).name)
    verdict = _judge(found, wanted, plain, request)
    slack = [side.rounding for side in (want, got) if side.rounding is not None]
    if verdict.status is not Status.FAIL or kind == "ids" or not is_floating(wanted):
        return verdict
    target = Logprobs.of_reference(wanted).values if kind == "logprobs" else wanted
    if kind == "logprobs" and found.shape[:-1] == wanted.shape[:-1] and found.size < wanted.size:
        target = Logprobs(target).top(found.shape[-1]).values
        slack = [each if each.shape == found.shape else each.max() for each in slack]
    if found.shape != target.shape:
        return verdict
    allowed = sum(slack)
    nearest = np.clip(target, found - allowed, found + allowed)
    moved = np.where(np.isfinite(target) & np.isfinite(found), nearest, found)
    if not (again := _judge(moved, wanted, plain, request)).passed:
        return _with_printed_value(again, found)
    finite = np.abs(target[np.isfinite(target)].astype(np.float64))
    if np.mean(allowed) > _COARSEST_PRINT * finite.mean():
        return Verdict(Status.ERROR, "too few digits are printed to judge by: print with %.9g")
    return again


def _with_printed_value(verdict: Verdict, found: Array) -> Verdict:
    if not (first := verdict.mismatch) or len(first.index) != found.ndim:
        return verdict
    printed = replace(first, got=str(found[first.index]))
    message = verdict.message.replace(describe(first), describe(printed))
    return replace(verdict, message=message, mismatch=printed)


def _judge(got: Array, want: Array, baseline: Array | None, request: DiffRequest) -> Verdict:
    kind, precision, depth = request.kind, request.precision, request.depth
    if is_text(want) or not want.size:  # neither has an error to measure
        kind = "ids"
    plain = {} if baseline is None else {UNNAMED: baseline}
    verdict = judge_outputs({UNNAMED: got}, {UNNAMED: want}, kind, plain, precision, depth)
    if baseline is None and verdict.status is Status.ERROR and verdict.metrics:
        return replace(verdict, message="the type is too coarse for this depth: give --baseline")
    if verdict.message.endswith(ONLY_SHIFTED):
        hints = {
            "logits": "If GOT holds log-probabilities, judge it --as logprobs",
            "logprobs": "GOT may hold logits, or have been divided by a wrong sum",
        }
        return replace(verdict, message=f"{verdict.message}. {hints[kind]}")
    if baseline is None and 1 < (verdict.error_ratio or 0) < _NEAR_MISS:
        advice = "Long sums can drift this far in right code: --baseline would tell"
        return replace(verdict, message=f"{verdict.message}. {advice}")
    return verdict


def _check_probabilities(want: SavedOutput) -> None:
    for name, tensor in want.tensors.items():
        if (tensor < 0).any():
            raise UsageError(
                f"{want.path}: {name or 'it'} holds negative values; "
                "judge logits --as logits, and log-probabilities --as logprobs"
            )


def _check_baseline(baseline: SavedOutput, want: SavedOutput) -> None:
    which = f"the baseline {baseline.path}"
    for name, tensor in want.tensors.items():
        if (plain := baseline.tensors.get(name)) is None:
            raise UsageError(f"{which} has no tensor {name!r}")
        if plain.shape != tensor.shape:
            shapes = f"{list(plain.shape)}, the reference {list(tensor.shape)}"
            raise UsageError(f"{which} has the shape {shapes}")
        if is_text(plain) and not is_text(tensor):
            raise UsageError(f"{which} holds text, where the reference has numbers")
        if is_floating(tensor) and (np.isfinite(tensor) & ~np.isfinite(plain)).any():
            raise UsageError(
                f"{which} holds NaN or infinity where the reference is finite, "
                "so its error is unknown"
            )


def _warnings(baseline: SavedOutput, got: SavedOutput, precision: str | None) -> Iterator[str]:
    """A finer baseline can only raise a false alarm. A coarser one would hide faults."""
    for name, tensor in got.tensors.items():
        plain = baseline.tensors.get(name, tensor)
        is_typed = baseline.rounding is None and got.rounding is None and is_floating(tensor)
        if precision is None and is_typed and plain.dtype.name != tensor.dtype.name:
            types = f"the baseline is {plain.dtype.name} and GOT is {tensor.dtype.name}"
            if Precision.coarsest(plain, tensor).name != tensor.dtype.name:
                raise UsageError(f"{types}; if GOT was computed so too, say it with --precision")
            yield f"{types}; the tolerance is fair only if both ran at one precision"
