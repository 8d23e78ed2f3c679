"""What covers and judges each variant, from the process that lists the benchmarks to asv's own.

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


def declare(bound: Iterable[Variant], suite: str | None) -> None:
    """`suite` names the bundled suite that their cases come from, if that is known."""
    if path := os.environ.get(_FILE_VARIABLE):
        rows = ([str(each.name), each.covered_by, each.covers_others, suite] for each in bound)
        with Path(path).open("a") as file:
            file.writelines(f"{json.dumps(row)}\n" for row in rows)


def with_verdicts(discover: Callable[[], Any]) -> Any:
    """asv's selected benchmarks, with the verdicts that cover them.

    Each verdict gets a "covered_by", and each benchmark a "judged_by".
    """
    with tempfile.TemporaryDirectory(prefix="perfpar-") as folder:
        (path := Path(folder, "coverage")).touch()
        os.environ[_FILE_VARIABLE] = str(path)
        try:
            selected = discover()
        finally:
            del os.environ[_FILE_VARIABLE]
        declared = [json.loads(line) for line in path.read_text().splitlines()]
    chosen = {str(parsed[0]) for name in selected if (parsed := naming.parse(name))}
    covers = {cover for variant, cover, *_ in declared if variant in chosen}
    for variant, cover, covers_others, _ in declared:
        name = f"{variant}.track_{naming.PARITY}"
        if verdict := selected._all_benchmarks.get(name):
            verdict["covered_by"] = cover
            if variant in chosen or (covers_others and cover in covers):
                selected[name] = verdict
    suites = {variant: suite for variant, *_, suite in declared}
    for name, benchmark in selected.items():
        if parsed := naming.parse(name):
            benchmark["judged_by"] = suites.get(str(parsed[0]))
    return selected
