"""Saying at which layer a network goes wrong, from a second run that exposes its layers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from perfpar.core.evidence import Evidence, LayerError
from perfpar.core.formatting import some_of
from perfpar.core.verdict import Status, Verdict

Blame = tuple[str, Evidence]  # a note for the verdict's message, and what it rests on

WENT_AWAY = (
    "went away in a second run with the layers exposed: suspect fusion, a race or stale state"
)
MOST_NAMED = 4


@dataclass(frozen=True)
class JudgedLayer:
    name: str
    verdict: Verdict
    # If `verdict` is on the reference's inputs: the one that includes what the layer inherits.
    inherited: Verdict | None = None

    @property
    def is_wrong(self) -> bool:
        return self.verdict.status is Status.FAIL

    @property
    def error(self) -> LayerError:
        own = self.verdict.error_ratio
        if self.inherited is None:
            return LayerError(layer=self.name, error_ratio=own)
        ratio = self.inherited.error_ratio
        return LayerError(layer=self.name, error_ratio=ratio, own_error_ratio=own)


def blame(
    layers: Sequence[JudgedLayer],
    *,
    went_away: bool = False,
    wrong: Sequence[JudgedLayer] | None = None,
    heading: str = "first layer to diverge",
    otherwise: str = "no layer diverges",
) -> Blame:
    """Name the first of the `layers`, which are in running order, that is wrong.

    `went_away`: the second run's outputs were right, so none of its layers is to blame. `wrong` is
    for a source that can tell that better than each layer's verdict does.
    """
    errors = [x.error for x in layers if x.verdict.error_ratio is not None or x.is_wrong]
    evidence: Evidence = {"by_layer": errors, "fault_went_away": went_away}
    wrong = [layer for layer in layers if layer.is_wrong] if wrong is None else wrong
    if went_away or not wrong:
        return f"the fault {WENT_AWAY}" if went_away else otherwise, evidence
    first, *others = wrong
    evidence["first_bad_layer"] = first.name
    note = f"{heading}: {first.name}: {first.verdict.message}"
    if first.inherited is not None:
        names = some_of([layer.name for layer in others], MOST_NAMED)
        note += f"\nothers with one: {names}" if others else "\nthe others only inherit it"
    return note, evidence


def with_layers(failure: Verdict, trace: Callable[[], Blame]) -> Verdict:
    """Add the note and the evidence that `trace` gives. If it raises, the failure still stands."""
    try:
        note, evidence = trace()
    except Exception as error:
        note, evidence = f"the layers could not be traced ({type(error).__name__}: {error})", {}
    message = f"{failure.message}\n{note}"
    return replace(failure, message=message, evidence=failure.evidence | evidence)
