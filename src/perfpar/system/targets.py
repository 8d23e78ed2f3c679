"""Importing the code under test from the commit under test."""

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Callable
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from perfpar.core.naming import as_word
from perfpar.errors import Cause, Skip
from perfpar.system import git

SUBDIR_VARIABLE = "PERFPAR_REPO_SUBDIR"  # asv's "repo_subdir"


def _not_found(what: str) -> Skip:
    """For a file, module or function that does not exist. Any other import failure is an ERROR."""
    words = "not in this commit:" if "ASV_ENV_DIR" in os.environ else "cannot find"
    return Skip(f"{words} {what}", Cause.NOT_FOUND)


def checkout() -> Path:
    """The files of the commit under test, built. Outside asv, the working tree.

    >>> import pathlib, perfpar
    >>> library = perfpar.checkout() / "build/libnorm.so"
    >>> library.relative_to(pathlib.Path.cwd()).as_posix()
    'build/libnorm.so'
    """
    if environment := os.environ.get("ASV_ENV_DIR"):
        return Path(environment) / "project" / os.environ.get(SUBDIR_VARIABLE, "")
    return project_folder()


def project_folder() -> Path:
    """The folder of asv's configuration, in the working tree. Outside asv, the current one."""
    return Path(os.environ.get("ASV_CONF_DIR", ".")).resolve()


def split_target(name: str) -> tuple[str, str]:
    """A path, and the ":NAME" that may follow a Python file's."""
    found = re.fullmatch(r"(.+\.py)(:[\w.]+)", name)
    return (found[1], found[2]) if found else (name, "")


def in_commit(target: str) -> str:
    """For FILE.py:NAME in the working tree, the copy of the commit under test, if that has one."""
    file, name = split_target(target)
    if not (name and (environment := os.environ.get("ASV_ENV_DIR"))):
        return target
    path, top = Path(file).resolve(), git.top_folder(project_folder())
    if not path.is_relative_to(top):
        return target
    copy = Path(environment, "project", path.relative_to(top))
    return f"{copy}{name}" if copy.is_file() else target


def use_engine_of_commit() -> None:
    """Take `perfpar.engine`, and nothing else, from the commit that asv checked out."""
    if "ASV_ENV_DIR" in os.environ:
        engine = importlib.import_module("perfpar.engine")
        engine.__path__ = [str(checkout() / "src" / "perfpar" / "engine")]


def import_file(name: str, file: str) -> ModuleType:
    """Run a Python file as the module `name`, unless that has been done."""
    if getattr(sys.modules.get(name), "__file__", None) != file:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec and spec.loader  # the file ends in .py
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _prefer_checkout(package: str) -> None:
    """A repo that is not installed for each commit must not lose to a copy installed by hand."""
    if package in sys.modules:
        return
    environment = os.environ.get("ASV_ENV_DIR")
    if found := importlib.util.find_spec(package):
        if not environment:
            return
        if found.origin and Path(found.origin).resolve().is_relative_to(
            Path(environment).resolve()
        ):
            return
    for folder in map(str, (checkout(), checkout() / "src")):
        if PathFinder.find_spec(package, [folder]):
            sys.path.insert(0, folder)


def _import(source: str) -> ModuleType:
    if source.endswith(".py"):
        path = checkout() / Path(source).expanduser()
        if not path.is_file():
            raise _not_found(source)
        name = f"under_test_{as_word(str(path))}"
        if name not in sys.modules:
            sys.path.insert(0, str(path.parent))  # as for a script, so that it finds its neighbours
        return import_file(name, str(path))
    _prefer_checkout(source.partition(".")[0])
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        ran = any(frame.name == "<module>" for frame in traceback.extract_tb(error.__traceback__))
        if f"{source}.".startswith(f"{error.name}.") and not ran:
            raise _not_found(source) from error
        raise


def resolve(target: str | Callable[..., Any]) -> Any:
    """The function that `module:name` or `file.py:name` stands for."""
    if not isinstance(target, str):
        return target
    source, _, name = target.rpartition(":")
    found: Any = _import(source)
    for part in name.split("."):
        try:
            found = getattr(found, part)
        except AttributeError as error:
            if error.name not in (part, None):  # a lazy import found it, and then failed
                raise
            raise _not_found(f"{name} in {source}") from error
    return found
