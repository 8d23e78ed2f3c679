"""The combinations of case, implementation, precision and device that get a verdict."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from perfpar.case import PROFILES, Case, Implementation, Profile
from perfpar.naming import VariantName


@dataclass(frozen=True)
class Variant:
    suite: str
    case: Case
    implementation: Implementation
    dtype: str
    device: str

    @property
    def name(self) -> VariantName:
        backend = self.implementation.name
        return VariantName(self.suite, self.case.name, backend, self.dtype, self.device)

    @property
    def known_failure(self) -> str | None:
        declared = self.implementation.known_failures.items()
        key = f"{self.case.name}/{self.dtype}"
        return next((reason for pattern, reason in declared if re.search(pattern, key)), None)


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
