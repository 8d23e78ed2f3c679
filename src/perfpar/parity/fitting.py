"""Fitting an engine's error to the effects of suspects: usual mistakes, made in the reference.

Rounding errors point anywhere, and a mistake's effect in one direction. So a fit finds a fault that
lies below the tolerance, and names it from the outputs alone. All arrays here are logits or
log-probabilities as [positions, tokens], with NaN for what was not seen.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from perfpar.core.arrays import Array
from perfpar.core.formatting import number
from perfpar.core.verdict import Status, Verdict

FEWEST_POSITIONS = 16
_STRETCHES = 32  # of neighbouring positions, whose errors are not independent
_STANDARD_ERRORS = 3.0  # between a fit and one half, for it to count either way
_NEAR_ONE = (0.6, 1.5)
# Right engines' errors also have a direction, and so load a little on anything.
_LEAST_COSINE = 0.25
# A suspect explains a failure if it leaves no more than the noise, or little of the error.
_NOISE_MULTIPLE, _MOST_LEFT = 2.0, 0.2
WORTH_A_LESS_USUAL_VALUE = 0.03  # the share of the squared error that it must remove
_TELLING_COSINE = 0.75
_LEAST_EARLY_SHARE, _GROSS_SHARE = 1e-3, 0.25


@dataclass(frozen=True, eq=False)
class Effect:
    """How the logits change if the setting or module `name` is in this `state`."""

    name: str
    state: str
    values: Array
    is_usual: bool = True  # and not one that was searched for, to fit this very error

    def __str__(self) -> str:
        return f"{self.name} is {self.state}"


@dataclass(frozen=True)
class Fit:
    share: float  # of the effect, in the error: 1 with that mistake, and 0 without
    uncertainty: float  # its standard error
    cosine: float
    left: float  # the size of the error, were the suspect the reference

    @property
    def accuses(self) -> bool:
        is_clear = self.share - _STANDARD_ERRORS * self.uncertainty > 0.5
        return is_clear and _NEAR_ONE[0] < self.share < _NEAR_ONE[1] and self.cosine > _LEAST_COSINE

    @property
    def acquits(self) -> bool:
        return abs(self.share) + _STANDARD_ERRORS * self.uncertainty < 0.5

    @property
    def is_a_lead(self) -> bool:
        """Another value of the same setting may fit."""
        is_clear = abs(self.share) - _STANDARD_ERRORS * self.uncertainty > 0.5
        return is_clear and abs(self.cosine) > _LEAST_COSINE

    @property
    def is_exact(self) -> bool:
        """Whether another value of its setting could gain nothing worth having."""
        explained = self.cosine**2
        missed = explained * (1 - 1 / self.share) ** 2 if self.share else math.inf
        return self.accuses and missed <= WORTH_A_LESS_USUAL_VALUE * max(1 - explained, 1e-4)


_NO_FIT = Fit(0.0, math.inf, 0.0, math.inf)


def centred(values: Array, seen: Array) -> Array:
    """Less each row's mean, which no probability depends on, and 0 where not `seen`."""
    kept = np.where(seen, values, 0.0).astype(np.float64)
    means = kept.sum(axis=1, keepdims=True) / np.maximum(seen.sum(axis=1, keepdims=True), 1)
    return np.where(seen, kept - means, 0.0)


def _without(values: Array, direction: Array) -> Array:
    share = (values * direction).sum() / max(np.square(direction).sum(), 1e-300)
    return np.asarray(values - share * direction)


def _starts_late(values: Array) -> bool:
    squares = np.square(np.nan_to_num(values))
    return bool(squares[: 2 * FEWEST_POSITIONS].mean() < _LEAST_EARLY_SHARE * squares.mean())


def _by_stretch(by_position: Array) -> Array:
    return np.array([part.sum(axis=0) for part in np.array_split(by_position, _STRETCHES)])


@dataclass(frozen=True, eq=False)
class ValueErrors:
    """An engine's values against the reference's. `noise` is the size of a baseline's error."""

    got: Array
    want: Array
    noise: float
    # The engine has listed its own likeliest tokens, and its noise has had a say in which.
    is_selected: bool = False

    @cached_property
    def seen(self) -> Array:
        return np.asarray(np.isfinite(self.got) & np.isfinite(self.want))

    def centred(self, values: Array) -> Array:
        """`values` may go on past the engine's last position."""
        return centred(values[: len(self.got)], self.seen)

    @cached_property
    def error(self) -> Array:
        return self.centred(self.got) - self.centred(self.want)

    def _size_of(self, values: Array) -> float:
        return math.sqrt(np.square(values).sum() / max(self.seen.sum(), 1))

    @cached_property
    def size(self) -> float:
        return self._size_of(self.error)

    @property
    def is_gross(self) -> bool:
        """Too large for the network to be linear in its cause."""
        return self.size > _GROSS_SHARE * self._size_of(self.centred(self.want))

    @property
    def is_everywhere(self) -> bool:
        """As a wrong weight's error is, and not that of a window, a cache or one size of call."""
        return not _starts_late(self.error)

    def fit(self, values: Array) -> Fit:
        effect, error = self.centred(values), self.error
        if not (0 < (size := self._size_of(effect)) < math.inf and self.size):
            return replace(_NO_FIT, uncertainty=0.0) if 0 < size < math.inf else _NO_FIT
        # Selecting shrinks the effect and the reference's own values alike, so their ratio holds.
        terms = np.stack([effect, self.centred(self.want)] if self.is_selected else [effect])
        inverse = np.linalg.pinv(np.einsum("jpt,kpt->jk", terms, terms))
        shares = inverse @ np.einsum("jpt,pt->j", terms, error)
        residual = error - np.einsum("j,jpt->pt", shares, terms)
        pulls = _by_stretch(np.einsum("jpt,pt->pj", terms, residual)) @ inverse
        shrunk = 1 + shares[1:].sum()
        if shrunk <= 0:
            return _NO_FIT
        share = shares[0] / shrunk
        spread = np.linalg.norm(pulls[:, 0] - share * pulls[:, 1:].sum(axis=1)) / shrunk
        # An effect at a few positions has too few pulls to show the noise, so allow for all of it.
        least = self._size_of(residual) / size / math.sqrt(self.seen.sum())
        left = self._size_of(error - effect)
        if self.is_selected:
            effect, error = (_without(x, terms[1]) for x in (effect, error))
        cosine = (effect * error).sum() / max(
            np.linalg.norm(effect) * np.linalg.norm(error), 1e-300
        )
        return Fit(float(share), max(spread, least), float(cosine), left)


def error_size(got: Array, want: Array) -> float:
    return ValueErrors(got, want, noise=0.0).size


@dataclass(frozen=True, eq=False)
class Choices:
    """The tokens that an engine chose greedily. `noise` is a baseline's mean gap below the best."""

    chosen: Array  # a column for each position
    want: Array
    noise: float
    is_everywhere = True

    def _gaps(self, values: Array) -> Array:
        own = np.take_along_axis(values, self.chosen[:, None], axis=1)[:, 0]
        return np.asarray(np.nanmax(values, axis=1) - own)

    @cached_property
    def size(self) -> float:
        return float(self._gaps(self.want).mean())

    def fit(self, values: Array) -> Fit:
        """The share is that of the votes, where the suspect and the reference would differ."""
        gaps = self._gaps(self.want + values)
        votes = self._gaps(self.want) - gaps
        if not (total := float(np.abs(votes).sum())) > 0:
            return _NO_FIT
        share = float(votes[votes > 0].sum()) / total
        uncertainty = 0.5 * float(np.linalg.norm(votes)) / total
        return Fit(share, uncertainty, share, float(gaps.mean()))


EngineErrors = ValueErrors | Choices
Fits = Sequence[tuple[Effect, Fit]]


def fits_of(errors: EngineErrors, effects: Sequence[Effect]) -> Fits:
    return [(effect, errors.fit(effect.values)) for effect in effects]


def culprit(errors: EngineErrors, fits: Fits) -> tuple[Effect, Fit] | None:
    """A large fault loads on other suspects too, so this is the one that leaves the least."""
    most = max(_NOISE_MULTIPLE * errors.noise, _MOST_LEFT * errors.size)
    explaining = [(effect, fit) for effect, fit in fits if fit.accuses and fit.left <= most]
    least = min((fit.left for _, fit in explaining), default=0.0)
    as_good = (x for x in explaining if x[1].left ** 2 * (1 - WORTH_A_LESS_USUAL_VALUE) <= least**2)
    return next(as_good, None)


def _listed(effects: Sequence[Effect]) -> str:
    states: dict[str, list[str]] = {}
    for effect in effects:
        states.setdefault(effect.name, []).append(effect.state.partition(", not ")[0])
    return "; ".join(f"{name} {' or '.join(each)}" for name, each in states.items())


def _reach(verdict: Verdict, fits: Fits) -> Verdict:
    """A suspect counts as seen only if these very outputs rule it out."""
    unseen = [effect for effect, fit in fits if not fit.acquits]
    seen = [effect for effect, fit in fits if fit.acquits]
    parts = [verdict.message]
    for words, effects in (("mistakes ruled out", seen), ("too faint to have been seen", unseen)):
        parts += [f"{words}: {_listed(effects)}"] * bool(effects)
    evidence = verdict.evidence.copy()
    evidence["suspects_seen"], evidence["suspects_unseen"] = [*map(str, seen)], [*map(str, unseen)]
    return replace(verdict, message="\n".join(filter(None, parts)), evidence=evidence)


def with_suspects(
    verdict: Verdict,
    errors: EngineErrors,
    effects: Sequence[Effect],
    further: Callable[[], Sequence[Effect]],
    acquitted: Fits = (),
) -> Verdict:
    """A FAIL with its cause, or a PASS with its reach. `further` is dear, so it is asked last.

    `acquitted` are those that a part of the same outputs has already ruled out.
    """
    fits = screened = fits_of(errors, effects)
    found = culprit(errors, fits)
    has_lead = any(fit.is_a_lead for _, fit in fits)
    may_be_any = errors.is_everywhere or any(_starts_late(each.values) for each in effects)
    if (has_lead or (may_be_any and not verdict.passed)) and not (found and found[1].is_exact):
        fits = [*screened, *fits_of(errors, further())]
    accused = [(effect, fit) for effect, fit in fits if effect.is_usual and fit.accuses]
    if verdict.passed and not accused:
        return _reach(verdict, [*acquitted, *screened])
    if verdict.passed:
        message = (
            f"the error is {number(verdict.error_ratio or 0)}× the tolerance, but is not noise"
        )
        verdict = replace(verdict, status=Status.FAIL, message=message, error_ratio=None)
        found = culprit(errors, fits) or min(accused, key=lambda pair: pair[1].left)
    elif not (found := culprit(errors, fits)):
        leads = [
            (fit.cosine, effect.name) for effect, fit in fits if fit.is_a_lead and effect.is_usual
        ]
        cosine, name = max(leads, default=(0.0, ""))
        is_telling = cosine > _TELLING_COSINE and isinstance(errors, ValueErrors)
        nearest = f"; it is most like a change in {name} (cosine {cosine:.2f})" * is_telling
        return replace(verdict, message=f"{verdict.message}\nno suspect explains it{nearest}")
    effect, fit = found
    note = (
        f"it computes as if `{effect.name}` were {effect.state} "
        f"(a fit of {fit.share:.2f} ± {fit.uncertainty:.2f})"
    )
    evidence = verdict.evidence.copy()
    evidence["suspect"] = str(effect)
    return replace(verdict, message=f"{verdict.message}\n{note}", evidence=evidence)
