"""Options that compare, bisect and changes share."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from perfpar.errors import UsageError

DEFAULT_THRESHOLD = "2%"

Threshold = Annotated[
    str, typer.Option(metavar="PERCENT", help="The smallest change that matters, such as 5%.")
]
Profile = Annotated[
    Literal["smoke", "default", "full"], typer.Option(help="How many of perfpar's cases to run.")
]
MostPairs = Annotated[
    int,
    typer.Option("--max-pairs", min=6, max=1000, help="The most process pairs for one benchmark."),
]
Config = Annotated[Path, typer.Option(exists=True, help="asv.conf.json or its folder.")]


def as_fraction(percent: str) -> float:
    """A bare number below 1 is refused: 0.05 may mean 5% or 0.05%."""
    try:
        number = float(percent.strip().removesuffix("%"))
    except ValueError:
        number = 0.0
    if not 0 < number <= 1000:
        raise UsageError(f"--threshold takes a percentage up to 1000%, such as 2%, not {percent!r}")
    if number < 1 and "%" not in percent:
        raise UsageError(
            f"--threshold {percent} is unclear: write {number * 100:g}% or {number:g}%"
        )
    return number / 100
