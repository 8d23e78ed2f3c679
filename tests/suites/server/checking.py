import re

from perfpar.core.suite import Request
from perfpar.suites.server import SUITE
from perfpar.suites.server.launching import Address
from tests.judging import judge_all
from tests.suites.server.loopback import serving


def check_at(url, model, cases="", dtype="float32", seconds=None, **options):
    """Verdicts by case."""
    request = Request("server", str(model), dtype, options=options)
    chosen = [case for case in SUITE.cases_for(request) if re.search(cases, case.name)]
    verdicts = judge_all(chosen, Address(url, seconds))
    return {name.partition("/")[0]: verdict for name, verdict in verdicts.items()}


def check(model, habits, *arguments, **options):
    with serving(model, habits) as server:
        return check_at(server.url, model, *arguments, **options)
