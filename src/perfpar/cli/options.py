"""Options that several commands share."""

import re
from typing import Annotated

import typer

from perfpar.errors import UsageError
from perfpar.naming import TARGET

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


def checked_implementation(suite: str, impl: str | None, cmd: str | None) -> None:
    from perfpar.measure.child import Command

    if impl is not None and cmd is not None:
        raise UsageError("give --impl or --cmd, not both")
    if impl is not None and not TARGET.fullmatch(impl):
        raise UsageError(f"--impl takes FILE.py:NAME or MODULE:NAME, not {impl!r}")
    if cmd is not None:
        Command(suite, cmd)
