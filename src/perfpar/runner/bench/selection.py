"""What `perfpar bench` times for a request."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

from perfpar.core.naming import as_word
from perfpar.core.variant import Variant
from perfpar.errors import UsageError
from perfpar.runner.checking import CheckSelection
from perfpar.system.command_line import split_command


def _unused(name: str, taken: set[str]) -> str:
    numbered = (f"{name}_{number}" for number in count(2))
    return name if name not in taken else next(each for each in numbered if each not in taken)


def _fuller_name(side: CheckSelection) -> str:
    """With its file's or its program's name."""
    if side.cmd:
        return as_word(Path(split_command(side.cmd)[0]).name)
    source, _, name = (side.impl or "").rpartition(":")
    return as_word(f"{Path(source).name.removesuffix('.py')} {name.removesuffix('.py')}")


@dataclass(frozen=True)
class BenchSelection:
    """The user's implementations, each under a name of its own, and then the suite's."""

    own: CheckSelection  # with neither `impl` nor `cmd`
    impls: Sequence[str] = ()
    cmds: Sequence[str] = ()

    def given(self) -> list[CheckSelection]:
        any_name = replace(self.own, backends="")
        return [
            *(replace(any_name, impl=impl) for impl in self.impls),
            *(replace(any_name, cmd=cmd) for cmd in self.cmds),
        ]

    def __call__(self) -> list[Variant]:
        sides = [(side, side()) for side in self.given()]
        try:
            peers = self.own()
        except UsageError:
            if not sides:
                raise
            peers = []
        if sides:
            wanted = {(each.case.name, each.dtype) for _, chosen in sides for each in chosen}
            peers = [each for each in peers if (each.case.name, each.dtype) in wanted]

        taken = {peer.implementation.name for peer in peers}
        uses = Counter([*taken, *(chosen[0].implementation.name for _, chosen in sides)])
        named = []
        for side, chosen in sides:
            usual = chosen[0].implementation.name
            name = _unused(usual if uses[usual] == 1 else _fuller_name(side), taken)
            taken.add(name)
            named += [
                replace(v, implementation=replace(v.implementation, name=name)) for v in chosen
            ]
        return named + peers
