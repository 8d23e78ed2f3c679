"""The words that a comparison and a history share."""

from perfpar.compare.rows import (
    NEW,
)
from perfpar.core.formatting import change, number, without_bare_flags
from perfpar.history.accuracy import LESS_ACCURATE, MORE_ACCURATE
from perfpar.report.states import NOT_CHECKED

FASTER_BUT_WRONG, NOT_COMPARED = "faster but wrong", "not compared"
# The words of a comparison and the kinds of a history's changes, as they need attention.
TONES = {
    "newly failing": "bad",
    "broke": "bad",
    "still failing": "bad",
    "failing on both": "bad",
    "failing on head": "bad",
    "failing on base": "bad",
    FASTER_BUT_WRONG: "bad",
    "slower": "warn",
    "worse": "warn",
    "no longer run": "warn",
    "missing": "warn",
    "not judged": "warn",
    LESS_ACCURATE: "warn",
    "fixed": "good",
    "faster": "good",
    "better": "good",
    MORE_ACCURATE: "good",
    "known failure": "known",
    "unsure": "plain",
    "same": "plain",
    NEW: "plain",
    "skipped": "plain",
    NOT_COMPARED: "plain",
    "pass": "plain",
    NOT_CHECKED: "plain",
}
_SUSPECT = "it computes as if "
_LONGEST_REASON = 300


def tradeoff(speed: str, accuracy: str, ratio: float | None, error_ratio: float | None) -> str:
    """Such as "1.40× faster, 30× less accurate, still within tolerance (at 0.6 of it)"."""
    share = f" (at {number(error_ratio)} of it)" if error_ratio else ""
    within = f"still within tolerance{share}" * (accuracy == LESS_ACCURATE)
    return ", ".join(filter(None, [speed, change(ratio, accuracy), within]))


def reason(message: str) -> str:
    """Why something failed, on one line. A traceback ends with its cause, so its end is kept."""
    first, *rest = without_bare_flags(message).strip().splitlines() or [""]
    rest = [line.strip() for line in rest if not line.endswith(".")]  # sentences only advise
    line = " … ".join([first, *rest[-1:]])
    if suspect := next((each for each in rest if each.startswith(_SUSPECT)), None):
        line = f"{suspect}; {first}"
    return line if len(line) <= _LONGEST_REASON else line[:_LONGEST_REASON] + "…"


def has_words(search: str, tone: str, *texts: str | None) -> bool:
    """Whether the texts hold every word of `search`. "FAIL" finds all that is wrong."""
    held = " ".join(filter(None, [*texts, "FAIL" * (tone == "bad")])).casefold()
    return all(word in held for word in search.casefold().split())
