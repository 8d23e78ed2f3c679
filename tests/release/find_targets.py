"""Prints which file of the engine under test each of the repo's benchmarks would run."""

import importlib
import inspect
import json
import pkgutil
import traceback
from pathlib import Path

import perfpar
from perfpar.system.targets import resolve


def source_of(target):
    name = target.partition(":")[2]
    try:
        file = inspect.getsourcefile(inspect.unwrap(resolve(target)))
    except ModuleNotFoundError as error:
        if error.name != "triton":  # an extra that not every platform has
            raise
        file = traceback.extract_tb(error.__traceback__)[-1].filename
    return f"{Path(file).relative_to(perfpar.checkout() / 'src/perfpar/engine')}:{name}"


def note(namespace, cases, implementations, **options):
    alone = isinstance(implementations, perfpar.Implementation)
    for implementation in [implementations] if alone else implementations:
        if implementation.target.startswith("perfpar.engine."):
            key = f"{namespace['__name__']} {implementation.name}"
            found.setdefault(key, set()).add(source_of(implementation.target))


found = {}
perfpar.bind = note
for module in pkgutil.iter_modules(importlib.import_module("benchmarks").__path__):
    importlib.import_module(f"benchmarks.{module.name}")
print(json.dumps({key: " ".join(sorted(files)) for key, files in found.items()}))
