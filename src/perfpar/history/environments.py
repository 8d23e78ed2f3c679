"""How the environments of two results differ."""

import json
from collections.abc import Iterable
from typing import NamedTuple


class EnvironmentChange(NamedTuple):
    name: str
    base: str | None
    head: str | None

    def __str__(self) -> str:
        return f"{self.name}: {self.base or 'none'} → {self.head or 'none'}"


def environment_changes(pairs: Iterable[tuple[str, str]]) -> list[EnvironmentChange]:
    """How each pair of environments, given as JSON objects, differs."""
    found = set()
    for pair in set(pairs):
        base, head = map(json.loads, pair)
        # Code that raised has reported nothing: all we have is asv's "3.11" for "3.11.7".
        one_is_silent = bool(base.get("hardware")) != bool(head.get("hardware"))
        for name in base.keys() | head.keys():
            old, new = base.get(name), head.get(name)
            vague, exact = sorted([str(old or ""), str(new or "")], key=len)
            if old != new and not (one_is_silent and exact.startswith(vague)):
                found.add(EnvironmentChange(name, old, new))
    return sorted(found, key=str)
