"""Options that several commands share."""

import re
from typing import Annotated

import typer

from perfpar.errors import UsageError

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def checked_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise UsageError(f"{pattern!r} is not a regular expression: {error}") from error
    return pattern


def checked_device(device: str) -> str:
    from perfpar.measure.devices import DEVICES

    if device not in DEVICES:
        raise UsageError(f"unknown device {device!r}; there is: {', '.join(DEVICES)}")
    return device
