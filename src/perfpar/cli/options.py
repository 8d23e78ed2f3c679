"""Options that several commands share."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from perfpar import devices
from perfpar.core import profile
from perfpar.core.naming import TARGET
from perfpar.errors import UsageError
from perfpar.system.command_line import split_command

_LIBRARY = re.compile(r"(?i)((?:[a-z]:)?[^:]+\.(?:so(?:\.\d+)*|dylib|dll))(?::([^/\\]*))?")
_WRAPPING = """\
--impl takes a Python function, and {file} is a compiled library.
For `void {name}(const float *x, float *out, int rows, int size)`, put this in wrapper.py:

import ctypes, numpy, perfpar
library = ctypes.CDLL(str(perfpar.checkout() / {file!r}))
def {name}(x):
    library.{name}(x.ctypes, (out := numpy.empty_like(x)).ctypes, *x.shape)
    return out

Then give --impl wrapper.py:{name} --dtype float32. Pass a float as ctypes.c_float(value).
If the library is a Python extension module, give --impl MODULE:NAME."""

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Bench = Annotated[
    list[str] | None, typer.Option("--bench", "-b", metavar="RE", help="Only these benchmarks.")
]
Config = Annotated[Path, typer.Option(exists=True, help="asv.conf.json or its folder.")]
Impl = Annotated[str | None, typer.Option(metavar="FILE.py:NAME", help="Your Python function.")]
Profile = Annotated[profile.Profile, typer.Option(help="How many of perfpar's cases to run.")]
Options = Annotated[
    list[str] | None, typer.Option("--option", metavar="KEY=VALUE", help="An option of the suite.")
]
Cases = Annotated[
    list[str] | None,
    typer.Option("--case", metavar="RE", help="Only these cases; may be repeated."),
]
Backends = Annotated[
    list[str] | None,
    typer.Option(
        "--backend", metavar="RE", help="Only these bundled implementations; may be repeated."
    ),
]
Timeout = Annotated[
    float | None, typer.Option(min=0.1, help="Seconds that a case may go without progress.")
]
Shapes = Annotated[
    list[str] | None,
    typer.Option("--shape", metavar="NAME=VALUE", help="Hold a kernel's axis at one size."),
]


def checked_options(pairs: list[str] | None, **named: object) -> dict[str, str]:
    """`named` are the flags that are short for an option. Of two values, neither may be lost."""
    options = {key: str(value) for key, value in named.items() if value is not None}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not equals:
            raise UsageError(f"--option takes KEY=VALUE, not {pair!r}")
        if options.setdefault(key, value) != value:
            raise UsageError(f"the option {key} is given twice, as {options[key]!r} and {value!r}")
    return options


def checked_shape(pairs: list[str] | None) -> dict[str, int]:
    shape: dict[str, int] = {}
    for pair in pairs or ():
        # Messages write 4,096, so that is what people copy.
        if not (found := re.fullmatch(r"\s*(\w+)\s*=\s*(\d+|\d{1,3}(,\d{3})+)\s*", pair)):
            raise UsageError(f"--shape takes one NAME=VALUE, with a whole number, not {pair!r}")
        if float(digits := found[2].replace(",", "")) >= sys.maxsize:
            raise UsageError(f"--shape: {found[1]} is too large, since no array has 2⁶³ elements")
        size = int(digits)
        if shape.setdefault(found[1], size) != size:
            raise UsageError(f"--shape gives {found[1]} two sizes")
    return shape


def checked_patterns(given: list[str] | None) -> list[str]:
    for pattern in given or ():
        try:
            re.compile(pattern)
        except re.error as error:
            raise UsageError(f"{pattern!r} is not a regular expression: {error}") from error
    return given or []


def checked_output(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise UsageError(f"--output takes a file that ends in {' or '.join(suffixes)}, not {path}")


def checked_device(device: str) -> str:
    if reason := devices.unknown(device):
        raise UsageError(reason)
    return devices.canonical(device)


def checked_implementation(impl: str | None, cmd: str | None, files: bool = False) -> None:
    """With `files`, the suite decides whether a file alone will do."""
    if impl is not None and cmd is not None:
        raise UsageError("give --impl or --cmd, not both")
    if library := _LIBRARY.fullmatch(impl or ""):
        file = os.path.expanduser(library[1])  # noqa: PTH111 (Path raises on an unknown user)
        raise UsageError(_WRAPPING.format(file=file, name=library[2] or "kernel"))
    if files and impl and impl.endswith((".py", ".json")):
        return
    if impl is not None and not TARGET.fullmatch(impl):
        raise UsageError(f"--impl takes FILE.py:NAME or MODULE:NAME, not {impl!r}")


def refuse_what_is_absent(impl: str | None, cmd: str | None) -> None:
    if cmd is not None and not shutil.which(program := split_command(cmd)[0]):
        raise UsageError(f"--cmd: {program} is not a program that can be run")
    source = (impl or "").rpartition(":")[0]
    if source.endswith(".py") and not Path(source).expanduser().is_file():
        raise UsageError(f"{source} does not exist")
