"""The effects of suspects on some texts, and the search for one that explains an error."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from perfpar.core.arrays import Array
from perfpar.originals import suspects
from perfpar.originals.causal import FLOAT32, CausalNetworks, ModelRun, Output, layers_of
from perfpar.originals.gains import likeliest_gains, likeliest_losses
from perfpar.originals.model import Text
from perfpar.originals.suspects import Mistake, Suspect
from perfpar.parity import fitting
from perfpar.parity.fitting import Effect, EngineErrors, ValueErrors, error_size

_ROUNDINGS_IN_AN_EFFECT = 3.0  # a smaller effect is lost in the rest
_FLOAT32_NOISE = 1e-4  # in a logit, generously
_MOST_REFINEMENTS = 6
_PROMISING_COSINE, _CONVINCING_COSINE = 0.3, 0.6


def _squares_by_row(values: Array) -> Array:
    return np.asarray(np.nan_to_num(np.square(values).sum(axis=1), nan=1e300))


@dataclass
class Inquiry:
    """`want` has the reference's logits for these `columns`, one text's rows after the other's.

    Suspects run in float32. A run with no mistake is subtracted, so most rounding cancels.
    """

    networks: CausalNetworks
    texts: Sequence[Text]
    columns: tuple[int, ...]
    only: Collection[str] | None = None  # the names of the mistakes that are looked for
    is_want_plain: bool = False  # the reference is in float32 too, and need not run again
    effects: dict[Suspect, Effect] = field(default_factory=dict)
    _plain: Array | None = None
    _rounding: float = 0.0

    def __post_init__(self) -> None:
        known = self.networks.mistakes
        self.mistakes = [each for each in known if not self.only or each.name in self.only]
        self.usual = suspects.suspects_of(self.mistakes)

    def runs(self, wanted: Sequence[Suspect]) -> list[ModelRun]:
        """For a caller who has other runs for the same pass, and hands the outputs to `take`."""
        needs_plain = bool(wanted) and self._plain is None and not self.is_want_plain
        everyone = [*[None] * needs_plain, *wanted]
        return [
            ModelRun(text, FLOAT32, each, self.columns) for each in everyone for text in self.texts
        ]

    def take(
        self, runs: Sequence[ModelRun], outputs: Sequence[Output | Exception], want: Array
    ) -> list[Effect]:
        """A suspect that the architecture cannot run is left out."""
        found, count = [], len(self.texts)
        if self.is_want_plain:
            self._plain, self._rounding = want, _FLOAT32_NOISE
        for start in range(0, len(runs), count):
            parts = [x.logits for x in outputs[start : start + count] if isinstance(x, Output)]
            logits = np.concatenate(parts) if len(parts) == count else np.empty(0)
            if logits.shape != want.shape:
                continue
            if not (suspect := runs[start].suspect):
                self._plain, self._rounding = logits, error_size(logits, want)
            elif self._plain is not None:
                size = error_size(logits, self._plain)
                is_lost = size < _ROUNDINGS_IN_AN_EFFECT * self._rounding
                with np.errstate(invalid="ignore"):
                    values = np.zeros_like(logits) if is_lost else logits - self._plain
                mistake = suspect.mistake
                is_usual = mistake in self.mistakes and suspect.value in (
                    *mistake.usual,
                    *mistake.others,
                )
                found.append(Effect(mistake.name, suspect.state, values, is_usual))
                self.effects[suspect] = found[-1]
        return found

    def measure(self, wanted: Sequence[Suspect], want: Array) -> list[Effect]:
        runs = self.runs([each for each in wanted if each not in self.effects])
        return self.take(runs, self.networks.try_all(runs, "the suspects"), want) if runs else []

    def recall(self, known: Sequence[Effect]) -> None:
        """Take over the effects that another process has measured on the same texts."""
        by_words = {str(effect): effect for effect in known}
        for usual in (True, False):
            for suspect in suspects.suspects_of(self.mistakes, usual):
                if effect := by_words.get(str(suspect)):
                    self.effects[suspect] = effect

    def _is_solved(self, errors: EngineErrors) -> bool:
        found = fitting.culprit(errors, fitting.fits_of(errors, [*self.effects.values()]))
        return bool(found and found[1].is_exact)

    def _next_value(self, mistake: Mistake, errors: ValueErrors) -> Iterator[Suspect]:
        """By a secant step from the two values that fit best, the right one among them."""
        place = math.log if mistake.axis == "log" else float
        points = [(mistake.right, np.zeros_like(errors.error))] + [
            (value, errors.centred(effect.values))
            for (each, value), effect in self.effects.items()
            if each is mistake and value is not suspects.LEFT_OUT and effect.values.any()
        ]
        points.sort(key=lambda point: np.median(_squares_by_row(errors.error - point[1])))
        if len(points) < 2:
            return
        (best, effect), (second, other) = points[:2]
        left, direction = errors.error - effect, other - effect
        # Where a token has gone to another expert, its row says nothing about the way to go.
        rows = _squares_by_row(left) + _squares_by_row(direction)
        weights = (rows + np.median(rows) + 1e-300)[:, None] ** -0.5
        left, direction = left * weights, direction * weights
        step = (left * direction).sum() / (length := max(np.square(direction).sum(), 1e-300))
        if not step**2 * length > fitting.WORTH_A_LESS_USUAL_VALUE * np.square(left).sum():
            return
        at = place(best) + step * (place(second) - place(best))
        value = math.exp(min(at, 50)) if mistake.axis == "log" else at
        tried = [point[0] for point in points]
        rounded = (float(f"{value:.{digits}g}") for digits in (2, 3, 4))
        if (new := next((each for each in rounded if each not in tried), None)) is not None:
            yield Suspect(mistake, new)

    def _promising(self, errors: EngineErrors) -> dict[Mistake, float]:
        """The two that look the most like the error, each with its cosine."""
        cosines = {x: abs(errors.fit(effect.values).cosine) for x, effect in self.effects.items()}
        found: dict[Mistake, float] = {}
        for suspect in sorted(cosines, key=lambda each: -cosines[each]):
            if cosines[suspect] > _PROMISING_COSINE and len(found) < 2:
                found.setdefault(suspect.mistake, cosines[suspect])
        return found

    def _refine(self, errors: ValueErrors, want: Array) -> None:
        for _ in range(_MOST_REFINEMENTS):
            mistakes = [each for each in self._promising(errors) if each.axis]
            wanted = [each for mistake in mistakes for each in self._next_value(mistake, errors)]
            if self._is_solved(errors) or not self.measure(wanted, want):
                return

    def _modules(self, errors: ValueErrors) -> list[Suspect]:
        gains = likeliest_gains(self.networks, self.texts, self.columns, errors)
        layers = layers_of(self.networks.network(FLOAT32), self.networks.model.layers)
        around = (layer for name, _ in gains for layer in layers if name.startswith(f"{layer}."))
        mistakes = [suspects.gain(name, [0.0, float(f"{gain:.3g}")]) for name, gain in gains]
        return suspects.suspects_of([*mistakes, *map(suspects.skipped, dict.fromkeys(around))])

    def _rounds(self, errors: EngineErrors) -> Iterator[list[Suspect]]:
        """The likeliest and the cheapest first."""
        promising = self._promising(errors)
        settings = suspects.suspects_of([*promising], usual=False)
        if not isinstance(errors, ValueErrors) or errors.is_selected:  # too coarse for more
            yield settings
            return
        if self.only or max(promising.values(), default=0) > _CONVINCING_COSINE:
            yield settings
        if errors.is_everywhere and not self.only:
            yield self._modules(errors)
            if errors.is_gross:
                yield likeliest_losses(self.networks, self.texts, self.columns, errors)
        yield suspects.suspects_of([x for x in self.mistakes if self._may_fit(x, errors)], False)

    def _may_fit(self, mistake: Mistake, errors: ValueErrors) -> bool:
        """Where a setting acts smoothly, one wrong value looks somewhat like another."""
        known = [x.values for each, x in self.effects.items() if each.mistake is mistake]
        cosines = [abs(errors.fit(values).cosine) for values in known if values.any()]
        return not mistake.axis or max(cosines, default=1) > _PROMISING_COSINE / 2

    def search(self, errors: EngineErrors | None, want: Array) -> list[Effect]:
        """The effects of further suspects, as long as none is exact."""
        known = len(self.effects)
        self.measure(self.usual, want)
        others = [suspects.suspects_of(self.mistakes, usual=False)]
        for wanted in self._rounds(errors) if errors else others:
            self.measure(wanted, want)
            if isinstance(errors, ValueErrors) and not errors.is_selected:
                self._refine(errors, want)
            if errors and self._is_solved(errors):
                break
        return [*self.effects.values()][known:]
