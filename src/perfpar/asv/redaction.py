"""Keeping secrets out of results, which CI uploads.

What a process prints may hold a token of any shape, so it is shown on standard error and never
stored.
"""

import os
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from perfpar.core.record import Record
from perfpar.core.verdict import Status

_SHOWN_CHARACTERS = 4000
_SHORTEST_SECRET = 8
_PLACES = re.compile(r"( \([\w.-]+:\d+\)|(\n(?P<file>/.+\.py|[\w/]+\.pyx|<[\w .-]+>):\d+)+)?\Z")
_WORDED_BY_PYTHON = re.compile(r"(Attribute|Import|ModuleNotFound|Name|Syntax|Type)Error")
_PASSWORD_IN_URL = re.compile(r"(?<=://)(?!git@)[^/\s]+(?=@)")
_LIKE_A_KEY = re.compile(r"(?<![\w-])(?=[\w-]*\d)[\w-]{24,}")
_SECRET_NAME = re.compile(r"(^|_)(TOKEN|SECRET|PASSWORD|(API|ACCESS|PRIVATE|SECRET)_?KEY)$", re.I)

_is_path = os.path.exists  # unlike `Path.exists`, it never raises


@cache  # a paired run tries what fails several times
def show_output(about: str, output: str) -> None:
    if output := output.strip():
        print(f"{about}:\n{output[-_SHOWN_CHARACTERS:]}", file=sys.stderr)


def _masked(line: str) -> str:
    for name, value in sorted(os.environ.items(), key=lambda pair: -len(pair[1])):
        if len(value) >= _SHORTEST_SECRET and value in line and not _is_path(value):
            line = line.replace(value, f"${name}")
    return _LIKE_A_KEY.sub("…", _PASSWORD_IN_URL.sub("…", line))


def _as_in_source(line: str, file: str) -> str:
    """A plain benchmark's exception keeps its text only if the code that raised it spells that."""
    kind, _, text = line.partition(": ")
    with suppress(OSError):
        if _WORDED_BY_PYTHON.fullmatch(kind) or text in Path(file).read_text(errors="replace"):
            return line
    return kind


def redacted(about: str, message: str) -> str:
    """An error's first line and its place. Output, and a compiler's log, come between the two."""
    place = next(_PLACES.finditer(message))
    line = message[: place.start()].partition("\n")[0]
    if place["file"]:
        line = _as_in_source(line, place["file"])
    if (kept := _masked(line) + place[0]) != message:
        show_output(about, message)
    return kept


def redacted_record(about: str, record: Record) -> Record:
    if record.verdict.status not in (Status.ERROR, Status.SKIP):
        return record
    verdict = replace(record.verdict, message=redacted(about, record.verdict.message))
    return replace(record, verdict=verdict)


def redacted_command(arguments: list[str], folder: str) -> str:
    """The program, and those of its arguments that are files there or in the working tree."""
    words = [w if _is_path(w) or _is_path(f"{folder}/{w}") else "…" for w in arguments[1:]]
    return re.sub("( …)+", " …", " ".join([Path(arguments[0]).name, *words]))


def secrets_among(settings: Mapping[str, str | None]) -> list[str]:
    """The names of those that are plainly credentials."""
    return [
        _PASSWORD_IN_URL.sub("…", name)
        for name, value in settings.items()
        if (value and _SECRET_NAME.search(name)) or _PASSWORD_IN_URL.search(f"{name} {value}")
    ]
