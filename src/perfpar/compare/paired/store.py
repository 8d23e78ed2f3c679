"""The outcomes of paired runs, kept in the results folder.

Each is a JSON document of its own, `comparisons/<time>-<base>-<head>-<id>.comparison`. asv reads
only `*.json`, and a new run never replaces a file.
"""

import json
import re
import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from perfpar.asv.companion import reading_document
from perfpar.compare.comparison import Comparison
from perfpar.errors import UsageError
from perfpar.history.coverage import covers_by_name
from perfpar.history.sources import COMPARISONS_FOLDER
from perfpar.system.files import write_atomically

FORMAT_VERSION = 2
SUFFIX = ".comparison"


def save_comparison(results_folder: Path, comparison: Comparison) -> Path:
    when = re.sub(r"\D", "", comparison.measured_at or "")[:14]
    parts = [when, comparison.base.commit[:8], comparison.head.commit[:8], secrets.token_hex(3)]
    path = results_folder / COMPARISONS_FOLDER / ("-".join(parts) + SUFFIX)
    document = {"version": FORMAT_VERSION, **comparison.to_json()}
    write_atomically(path, json.dumps(document, allow_nan=False).encode())
    return path


def _with_covers(found: Comparison) -> Comparison:
    """Version 1 does not say which verdicts cover a time."""
    covers = covers_by_name(row.benchmark for row in found.rows)
    rows = [replace(r, covered_by=covers.get(r.variant)) for r in found.rows]
    return replace(found, rows=rows)


def load_comparisons(results_folders: Iterable[Path]) -> tuple[list[Comparison], list[str]]:
    """The stored comparisons, newest first, and a warning for each file that cannot be read."""
    comparisons, warnings = [], []
    for folder in results_folders:
        for path in sorted((folder / COMPARISONS_FOLDER).glob(f"*{SUFFIX}")):
            try:
                with reading_document(path, FORMAT_VERSION) as document:
                    version = document.pop("version")
                    found = Comparison.from_json(document)
                    comparisons.append(found if version > 1 else _with_covers(found))
            except UsageError as error:
                warnings.append(str(error))
    return sorted(comparisons, key=lambda found: found.measured_at or "", reverse=True), warnings
