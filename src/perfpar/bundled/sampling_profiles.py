"""Keeping the sampling suites within a profile's time, though every back end has every case."""

from dataclasses import replace

from perfpar.case import Implementation


def in_full_only_but(cases: str, implementation: Implementation) -> list[Implementation]:
    """Leave the cases whose whole name `cases` matches as they are; move the rest to "full"."""
    return [
        replace(implementation, cases=f"^({cases})$"),
        replace(implementation, cases=f"^(?!({cases})$)", profile="full"),
    ]
