"""From what a user passes to `bind` or `pytest_cases` to cases and implementations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from perfpar.core.case import Case
from perfpar.core.implementation import Implementation
from perfpar.core.precision import canonical_name
from perfpar.core.suite import Request, Suite
from perfpar.core.variant import variants
from perfpar.errors import UsageError
from perfpar.harness.cases import as_siblings
from perfpar.runner.registry import find_suite

Cases = str | Suite | Case | Iterable[Case]
Implementations = Implementation | Sequence[Implementation]


def _suite(cases: str | Suite) -> Suite:
    try:
        return find_suite(cases) if isinstance(cases, str) else cases
    except UsageError as error:
        raise ValueError(str(error)) from None


def _listed(implementations: Implementations) -> list[Implementation]:
    listed = []
    for each in implementations if isinstance(implementations, Iterable) else [implementations]:
        if not isinstance(each, Implementation):
            raise TypeError(f'give perfpar.Implementation("name", target), not {each!r}')
        dtypes = each.dtypes and [canonical_name(dtype) for dtype in each.dtypes]
        listed.append(replace(each, dtypes=dtypes))
    return listed


def select(
    given: Cases, implementations: Implementations, model: str | None, options: Mapping[str, object]
) -> tuple[list[Case], list[Implementation]]:
    """Nothing may go unjudged, in silence, for how a precision or a case is spelled."""
    listed = _listed(implementations)
    if isinstance(given, str | Suite):
        suite, spelled = _suite(given), {key: str(value) for key, value in options.items()}
        requests = [Request(suite.name, model, options=spelled)]
        if suite.declares_dtype:
            if not all(each.dtypes for each in listed):
                usual = [dtype for case in suite.cases_for(requests[0]) for dtype in case.dtypes]
                listed = [replace(x, dtypes=x.dtypes or [*dict.fromkeys(usual)]) for x in listed]
            declared = dict.fromkeys(dtype for each in listed for dtype in each.dtypes or ())
            requests = [replace(requests[0], dtype=dtype) for dtype in declared]
        asked = (case for request in requests for case in suite.cases_for(request))
        cases = [*{(case.name, *case.dtypes): case for case in asked}.values()]
    elif model or options:
        raise TypeError("a model and options go with the name of a suite")
    else:
        cases = [given] if isinstance(given, Case) else as_siblings(list(given))
    offered = {dtype for case in cases for dtype in case.dtypes}
    if cases and listed and not variants("any", cases, listed):
        raise ValueError(
            "no case goes with these implementations: see their dtypes and cases; "
            f"the cases have {', '.join(sorted(offered))}"
        )
    return cases, listed
