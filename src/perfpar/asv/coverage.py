"""Which verdicts cover a time, from the process that lists the benchmarks to asv's own.

asv passes on only the attributes that it knows, so the rest goes through a file.
"""

import json
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from perfpar.core import naming
from perfpar.core.variant import Variant

_FILE_VARIABLE = "PERFPAR_COVERAGE"


def declare(bound: Iterable[Variant]) -> None:
    if path := os.environ.get(_FILE_VARIABLE):
        lines = (json.dumps([str(v.name), v.covered_by, v.covers_others]) + "\n" for v in bound)
        with Path(path).open("a") as file:
            file.writelines(lines)


def with_verdicts(discover: Callable[[], Any]) -> Any:
    """asv's selected benchmarks, with the verdicts that cover them. Each gets a "covered_by"."""
    with tempfile.TemporaryDirectory(prefix="perfpar-") as folder:
        (path := Path(folder, "coverage")).touch()
        os.environ[_FILE_VARIABLE] = str(path)
        try:
            selected = discover()
        finally:
            del os.environ[_FILE_VARIABLE]
        declared = [json.loads(line) for line in path.read_text().splitlines()]
    chosen = {str(parsed[0]) for name in selected if (parsed := naming.parse(name))}
    covers = {cover for variant, cover, _ in declared if variant in chosen}
    for variant, cover, covers_others in declared:
        name = f"{variant}.track_{naming.PARITY}"
        if verdict := selected._all_benchmarks.get(name):
            verdict["covered_by"] = cover
            if variant in chosen or (covers_others and cover in covers):
                selected[name] = verdict
    return selected
