"""A contract with its cases, and what a user may ask of it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from perfpar.core.case import Case
from perfpar.core.implementation import Implementation
from perfpar.core.naming import VariantName
from perfpar.core.protocol import Adapter, Launcher
from perfpar.core.record import Record
from perfpar.errors import UsageError

Outcomes = Sequence[tuple[VariantName, Record]]
# The keywords of `bind` that may hold a path, in whichever suite takes them.
PATH_OPTIONS = ("model", "weights", "inputs", "reference", "goldens", "write_goldens", "folder")
_ON, _OFF = ("on", "true", "1"), ("off", "false", "0")


@dataclass(frozen=True)
class Request:
    """What the user asked of a suite."""

    suite: str  # a name of the registry, or FILE.py:NAME
    model: str | None = None
    dtype: str | None = None
    device: str = "cpu"
    options: Mapping[str, str] = field(default_factory=dict)
    shape: Mapping[str, int] = field(default_factory=dict)  # sizes that are held at one value

    def number(self, option: str, least: int, most: int) -> int | None:
        """The value of an option that counts something, or None if it was not given."""
        if option not in self.options:
            return None
        typed = self.options[option].strip().replace(",", "").replace("_", "")
        if not (re.fullmatch("[0-9]{1,20}", typed) and least <= int(typed) <= most):
            raise UsageError(f"the option {option!r} is a whole number from {least} to {most:,}")
        return int(typed)

    def switch(self, option: str) -> bool | None:
        """The value of an option that is on or off, or None if it was not given."""
        typed = self.options.get(option)
        if typed is not None and (typed := typed.strip().lower()) not in _ON + _OFF:
            raise UsageError(f"the option {option} takes on or off; got {typed!r}")
        return None if typed is None else typed in _ON


@dataclass(frozen=True)
class Summary:
    """What a suite changes in the report of `check`. None leaves a part as every suite has it."""

    labels: Sequence[Mapping[str, str]] | None = None  # an outcome's first columns and JSON keys
    sections: Mapping[str, Sequence[str]] | None = None  # heading: lines, in place of the remarks
    failed: bool | None = None
    advice: str | None = None  # a last line


@dataclass(frozen=True)
class Suite:
    name: str
    cases: Callable[[Request], Sequence[Case]]
    # What is judged when the user gives no implementation.
    implementations: Callable[[Request], Sequence[Implementation]] = lambda request: ()
    options: Mapping[str, str] = field(default_factory=dict)  # name, which may end in *: meaning
    adapter: Adapter | Launcher | None = None  # for implementations that are programs
    takes_model: bool = False
    takes_shape: bool = False
    declares_dtype: bool = False  # its cases have only the precision that the request names
    jobs: int = 1  # the processes that judge its own implementations at once, on the CPU
    # What `--impl FILE` means on a device, where the suite's format says what such a file holds.
    in_file: Callable[[str, str], Implementation] | None = None
    is_catalogue: bool = False  # each case has a contract of its own, so a function serves one
    summarise: Callable[[Request, Outcomes], Summary] = lambda request, outcomes: Summary()

    def cases_for(self, request: Request) -> list[Case]:
        """Refuses what the suite would otherwise ignore."""
        for name in request.options:
            if not any(fnmatchcase(name, known) for known in self.options):
                listed = "".join(f"\n  {known}: {use}" for known, use in self.options.items())
                offered = f"only these:{listed}" if listed else "none"
                raise UsageError(f"the {self.name} suite has no option {name!r}; it has {offered}")
        if request.model and not self.takes_model:
            raise UsageError(f"the {self.name} suite takes no model")
        if request.shape and not self.takes_shape:
            raise UsageError(f"the {self.name} suite takes no --shape")
        return list(self.cases(request))
