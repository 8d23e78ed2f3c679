"""Joining the verdicts on the parts of a case, of which a server may offer only some."""

from collections.abc import Iterable
from dataclasses import replace

from perfpar.core.verdict import Status, Verdict, worst


def with_remarks(verdicts: Iterable[Verdict]) -> Verdict:
    """The first failure; or else the worst, with all that the parts have remarked."""
    seen = []
    for verdict in verdicts:
        if verdict.status in (Status.FAIL, Status.ERROR):
            return verdict
        seen.append(verdict)
    verdict = next((each for each in seen if each.is_unjudged), None) or worst(seen)
    remarks = dict.fromkeys(each.message for each in (verdict, *seen) if each.message)
    return replace(verdict, message="; ".join(remarks))
