"""Importing the code under test from the commit under test."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from perfpar.errors import Skip
from perfpar.naming import as_word


class NotInCommit(Skip):
    """The file, module or function does not exist. Any other import failure is an ERROR."""


def checkout() -> Path:
    """The files of the commit under test, built. Outside asv, the working tree."""
    if environment := os.environ.get("ASV_ENV_DIR"):
        return Path(environment) / "project"
    return Path(os.environ.get("ASV_CONF_DIR", ".")).resolve()


def use_engine_of_commit() -> None:
    """Take `perfpar.engine`, and nothing else, from the commit that asv checked out."""
    if "ASV_ENV_DIR" in os.environ:
        engine = importlib.import_module("perfpar.engine")
        engine.__path__ = [str(checkout() / "src" / "perfpar" / "engine")]


@cache
def _import_file(path: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(f"under_test_{as_word(str(path))}", path)
    assert spec and spec.loader  # the path ends in .py
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.parent))  # as for a script, so that it finds its neighbours
    spec.loader.exec_module(module)
    return module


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
            raise NotInCommit(f"not in this commit: {source}")
        return _import_file(path)
    _prefer_checkout(source.partition(".")[0])
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if f"{source}.".startswith(f"{error.name}."):
            raise NotInCommit(f"not in this commit: {source}") from error
        raise


def resolve(target: str | Callable[..., Any]) -> Any:
    """The function that `module:name` or `file.py:name` stands for."""
    if not isinstance(target, str):
        return target
    source, _, name = target.rpartition(":")
    found: Any = _import(source)
    for part in name.split("."):
        if not hasattr(found, part):
            raise NotInCommit(f"not in this commit: {name} in {source}")
        found = getattr(found, part)
    return found
