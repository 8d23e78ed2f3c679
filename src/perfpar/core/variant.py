"""The combinations of case, implementation, precision and device that get a verdict."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from perfpar.core.case import Case
from perfpar.core.implementation import Implementation
from perfpar.core.naming import VariantName
from perfpar.core.profile import PROFILES, Profile


@dataclass(frozen=True)
class Variant:
    suite: str
    case: Case
    implementation: Implementation
    dtype: str
    device: str
    whole: Case | None = None  # of which `case` is one shape

    def by_shape(self) -> list["Variant"]:
        """What is timed: itself, or a variant for each shape of its case."""
        return [replace(self, case=each, whole=self.case) for each in self.case.by_shape] or [self]

    @property
    def name(self) -> VariantName:
        backend = self.implementation.name
        return VariantName(self.suite, self.case.name, backend, self.dtype, self.device)

    @property
    def covered_by(self) -> str:
        """Variants that share this run the same code, so each one's verdict covers all their times.

        It is spelt as a variant's name, and for a kernel's timed shape it is the whole case's.
        """
        case = self.whole or self.case
        return str(self.name._replace(case=case.contract or case.name))

    @property
    def covers_others(self) -> bool:
        """Whether it is judged whenever its cover is. A shape adds nothing to its whole case."""
        return self.whole is None

    @property
    def known_failure(self) -> str | None:
        declared = self.implementation.known_failures.items()
        keys = [f"{case.name}/{self.dtype}" for case in (self.case, self.whole) if case]
        return next((why for key in keys for each, why in declared if re.search(each, key)), None)


def variants(
    suite: str,
    cases: Iterable[Case],
    implementations: Sequence[Implementation],
    profile: Profile = "full",
) -> list[Variant]:
    included = PROFILES[: PROFILES.index(profile) + 1]
    return [
        Variant(suite, case, implementation, dtype, device)
        for case in cases
        if case.profile in included
        for dtype in case.dtypes
        for implementation in implementations
        if implementation.profile in included
        and re.search(implementation.cases, case.name)
        and (implementation.dtypes is None or dtype in implementation.dtypes)
        for device in implementation.devices
    ]
