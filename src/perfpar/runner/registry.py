"""From what a user types to a suite: a bundled one, or cases of their own."""

from importlib import import_module
from pathlib import Path

from perfpar import suites
from perfpar.core.case import Case
from perfpar.core.naming import TARGET, as_word
from perfpar.core.suite import Suite
from perfpar.errors import Skip, UsageError
from perfpar.harness.suite import kernel_suite
from perfpar.suites.problems import suite_at
from perfpar.system.targets import checkout, resolve

_PROBLEM_FILES = (".py", ".json", ".jsonl")


def find_suite(name: str) -> Suite:
    """`name` is a bundled suite's, a problem's path, or FILE.py:NAME for cases or a suite."""
    if name in suites.NAMES:
        bundled: Suite = import_module(f"perfpar.suites.{name}").SUITE
        return bundled
    if not TARGET.fullmatch(name) or name.endswith(_PROBLEM_FILES):
        path = checkout() / Path(name).expanduser()
        if name and (path.is_dir() or (path.is_file() and name.endswith(_PROBLEM_FILES))):
            return suite_at(path)
        if name.endswith(_PROBLEM_FILES) or "/" in name:
            raise UsageError(f"{name} does not exist, or is no problem's file")
        known = ", ".join(suites.NAMES)
        raise UsageError(f"unknown suite {name!r}; there is: {known}, or FILE.py:NAME for yours")
    try:
        found = resolve(name)
    except Skip as error:
        raise UsageError(str(error), error.cause) from error
    if isinstance(found, Suite):
        return found
    cases = list(found) if isinstance(found, list | tuple) else [found]
    if not cases or not all(isinstance(case, Case) for case in cases):
        raise UsageError(f"{name} is neither what define_case returns nor a list of those")
    module = name.rpartition(":")[0].removesuffix(".py").rpartition("/")[2]
    return kernel_suite(as_word(module), cases)
