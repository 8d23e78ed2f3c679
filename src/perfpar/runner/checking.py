"""What `perfpar check` judges for a request."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from perfpar.core.formatting import REPEAT
from perfpar.core.implementation import Implementation
from perfpar.core.naming import VariantName, as_word
from perfpar.core.record import Record
from perfpar.core.suite import Request, Suite
from perfpar.core.variant import Variant, variants
from perfpar.errors import UsageError
from perfpar.runner.command import Command
from perfpar.runner.registry import find_suite
from perfpar.system.command_line import join_command

Patterns = str | Sequence[str]  # regular expressions, each of which must find something


def _listed(patterns: Patterns) -> Sequence[str]:
    return [patterns] if isinstance(patterns, str) else patterns or [""]


def _narrowed(chosen: list[Variant], part: str, patterns: Mapping[str, str]) -> list[Variant]:
    """The variants whose name has such a `part`. `patterns` are keyed by what the user typed."""
    offered = dict.fromkeys(getattr(variant.name, part) for variant in chosen)
    kept = set()
    for wanted, pattern in patterns.items():
        if not (found := {name for name in offered if re.search(pattern, name)}):
            raise UsageError(
                f"nothing to check with the {part} {wanted!r}; there is: {', '.join(offered)}"
            )
        kept |= found
    return [variant for variant in chosen if getattr(variant.name, part) in kept]


@dataclass(frozen=True)
class CheckSelection:
    """Picklable, so that only the worker imports the suite and the user's files."""

    request: Request
    impl: str | None = None  # with neither this nor `cmd`, the suite's own implementations
    cmd: str | None = None
    reply_seconds: float | None = None
    cases: Patterns = ""
    backends: Patterns = ""
    known_failures: Mapping[str, str] = field(default_factory=dict)  # as in `Implementation`

    def _implementations(self, suite: Suite) -> Sequence[Implementation]:
        devices = [self.request.device]
        if self.cmd:
            command = Command(self.request.suite, self.cmd, self.reply_seconds)
            return [Implementation("cmd", command, devices=devices)]
        if self.impl and self.impl.endswith((".py", ".json")):
            if not suite.in_file:
                raise UsageError(f"--impl takes FILE.py:NAME or MODULE:NAME, not {self.impl!r}")
            return [suite.in_file(self.impl, self.request.device)]
        if self.impl:
            name = as_word(self.impl.rpartition(":")[2])
            return [Implementation(name, self.impl, devices=devices)]
        return [each.on(self.request.device) for each in suite.implementations(self.request)]

    def _case_pattern(self, typed: str, suite: Suite, names: Sequence[str]) -> str:
        """In a catalogue, a case's name means that case alone, and so does a function's."""
        if not suite.is_catalogue:
            return typed
        wanted = typed or (self.impl or "").rpartition(":")[2]
        if wanted in names:
            return f"^{wanted}$"
        if self.impl and not typed:
            raise UsageError(
                f"say with --case what {wanted} computes; there is: {', '.join(names)}"
            )
        return typed

    def with_whole_command(self, name: VariantName, record: Record) -> Record:
        """A kernel's failure ends in the flags that repeat it, and here gets the rest."""
        request, verdict = self.request, record.verdict
        words = ["perfpar", "check", request.suite]
        if self.cmd or self.impl:
            words += ["--cmd", self.cmd] if self.cmd else ["--impl", str(self.impl)]
        else:
            words += ["--backend", f"^{name.backend}$"]
        words += ["--case", f"^{name.case}$", "--dtype", name.dtype]
        words += ["--device", name.device] if name.device != "cpu" else []
        words += ["--model", request.model] if request.model else []
        options = (f"{key}={value}" for key, value in request.options.items() if key != "seed")
        words += [word for each in options for word in ("--option", each)]
        message = verdict.message.replace(f"\n{REPEAT}--", f"\n{REPEAT}{join_command(words)} --")
        return replace(record, verdict=replace(verdict, message=message))

    def __call__(self) -> list[Variant]:
        request = self.request
        suite = find_suite(request.suite)
        cases = suite.cases_for(request)
        implementations = [
            replace(each, known_failures={**each.known_failures, **self.known_failures})
            for each in self._implementations(suite)
        ]
        if not implementations:
            ways = "--impl or --cmd" if suite.adapter else "--impl"
            raise UsageError(f"{request.suite} has no implementation of its own: give {ways}")
        chosen = variants(suite.name, cases, implementations)
        names = [case.name for case in cases]
        by_case = {each: self._case_pattern(each, suite, names) for each in _listed(self.cases)}
        for part, patterns in [
            ("device", {request.device: f"^{re.escape(request.device)}$"}),
            ("dtype", {request.dtype: f"^{re.escape(request.dtype)}$"} if request.dtype else {}),
            ("case", by_case),
            ("backend", {each: each for each in _listed(self.backends)}),
            ("case", by_case),  # again, since those back ends may lack one of them
        ]:
            chosen = _narrowed(chosen, part, patterns) if patterns else chosen
        return chosen
