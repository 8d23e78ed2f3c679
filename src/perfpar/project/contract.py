"""Which suite, and which case of a catalogue, `perfpar init` judges the user's code by."""

from perfpar.core.suite import Request
from perfpar.errors import UsageError
from perfpar.runner.registry import find_suite
from perfpar.suites import NAMES

_CATALOGUE, _USUAL_SUITE = "kernels", "softmax"


def _cases_of(suite: str) -> list[str]:
    return [case.name for case in find_suite(suite).cases_for(Request(suite))]


def _cannot_tell(function: str) -> UsageError:
    return UsageError(
        f"cannot tell from its name what {function} computes. Give one of:\n"
        f"  --case {', '.join(_cases_of(_CATALOGUE))}\n"
        f"  --suite {', '.join(name for name in NAMES if name != _CATALOGUE)}\n"
        "For any other operation, leave --impl out and edit the example that init writes."
    )


def chosen_contract(
    suite: str | None, case: str | None, impl: str | None
) -> tuple[str, str | None]:
    """Only an exact name says what a function computes: `log_softmax` is no softmax."""
    function = impl.rpartition(":")[2].rpartition(".")[2] if impl else None
    if suite is None:
        suite = _CATALOGUE if case or function not in (None, _USUAL_SUITE) else _USUAL_SUITE
    if suite not in NAMES:
        raise UsageError(f"unknown suite {suite!r}; there is: {', '.join(NAMES)}")
    if not (case or function):
        return suite, None  # a program is told the case, and may serve several
    if not find_suite(suite).is_catalogue:
        if case:
            raise UsageError(f"--case goes with --suite {_CATALOGUE}, not {suite}")
        return suite, None
    cases = _cases_of(suite)
    if case and case not in cases:
        raise UsageError(f"unknown case {case!r}; there is: {', '.join(cases)}")
    if not case and function and function not in cases:
        raise _cannot_tell(function)
    return suite, case or function
