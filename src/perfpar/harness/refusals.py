"""Skipping only what an implementation may refuse, and saying so in the verdict on the rest."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from perfpar.core.verdict import Status, Verdict
from perfpar.errors import Cause, Refused

_MOST_REASONS = 3
Attempt = Callable[[], object]


def _reason(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200] or "no reason given"


def refusal_of_timed_call(refusal: NotImplementedError) -> Refused:
    return Refused(f"the timed call is refused: {_reason(refusal)}")


def skipped_if_refused(call: Callable[[], Any]) -> Callable[[], Any]:
    """For a timed call whose input may be refused. Elsewhere a refusal is an error."""

    def timed() -> Any:
        try:
            return call()
        except NotImplementedError as refusal:
            raise refusal_of_timed_call(refusal) from refusal

    return timed


def refusal_of(call: Attempt) -> str | None:
    """The reason for which this call is refused; None if it is answered."""
    try:
        call()
    except NotImplementedError as error:
        return _reason(error)
    return None


@dataclass(frozen=True)
class Core:
    """What every real implementation of a contract supports. Asked only after a refusal."""

    calls: Iterable[tuple[str, Attempt]]  # each with a description
    advice: str  # what to do about a refusal, other than to support it
    # An answer to any of these shows that it is not the whole precision that is refused.
    other_calls: Iterable[Attempt] = ()

    def error(self, has_answered: bool) -> Verdict | None:
        reasons = [(what, refusal_of(call)) for what, call in self.calls]
        refused = [f"{what} ({reason})" for what, reason in reasons if reason]
        has_answered |= len(refused) < len(reasons)
        if not refused or not (has_answered or None in map(refusal_of, self.other_calls)):
            return None
        message = (
            f"it answers other inputs, but refuses {refused[0]}, which belongs to the core of"
            f" the contract. Support it, or {self.advice}"
        )
        return Verdict(Status.ERROR, message, cause=Cause.REFUSED)


@dataclass
class Refusals:
    """How many of a case's inputs were answered, and why the others were not."""

    unit: str  # what an input is, in the plural
    answered: int = 0
    reasons: Counter[str] = field(default_factory=Counter)

    @property
    def asked(self) -> int:
        return self.answered + self.reasons.total()

    def add(self, error: Exception, what: str = "", count: int = 1) -> None:
        self.reasons[f"{what}: {_reason(error)}" if what else _reason(error)] += count

    def qualify(self, verdict: Verdict, core: Core | None = None) -> Verdict:
        """A PASS names what it leaves out, and is SKIP if that is everything.

        It is ERROR if the implementation refuses a part of `core`, unless it refuses everything.
        """
        if not self.reasons or verdict.status in (Status.FAIL, Status.ERROR):
            return verdict
        if core and (error := core.error(bool(self.answered))):
            return error
        why = "; ".join(reason for reason, _ in self.reasons.most_common(_MOST_REASONS))
        if not (self.answered and verdict.passed):
            return Verdict(Status.SKIP, f"refused ({why})", cause=Cause.REFUSED)
        note = f"{self.reasons.total():,} of {self.asked:,} {self.unit} were refused, and are"
        return replace(verdict, message=f"{note} not judged ({why})")
