"""The parsed content of a results folder, kept in the user's cache and brought up to date."""

import itertools
import json
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from perfpar.asv.companion import SUFFIX
from perfpar.core.context import Progress
from perfpar.history.result_file import FileEntry, Measurement, read_result_file
from perfpar.history.sources import Stamp
from perfpar.history.verdict_columns import VerdictColumns, read_companion, storable, with_verdicts
from perfpar.system.cache import Cache

_CACHE = Cache("history")
_LAYOUT = 8  # raise it when a file would be parsed differently
_ROWS_A_BATCH = 20_000
_BYTES_WORTH_A_CACHE = 500_000
_TEXT = pa.dictionary(pa.int32(), pa.string())
_SCHEMA = pa.schema(
    [
        *((name, _TEXT) for name in ("name", "params", "version")),
        *((name, pa.float64()) for name in ("value", "ci_low", "ci_high", "q25", "q75")),
        *((name, _TEXT) for name in ("unit", "status", "known_failure")),
        ("error_ratio", pa.float64()),
        *((name, _TEXT) for name in ("message", "environment", "timer", "cause", "covered_by")),
        *((name, _TEXT) for name in ("errors", "judge")),
    ]
)


@dataclass(frozen=True)
class Parsed:
    files: list[FileEntry]
    rows: Any  # an Arrow table, which holds the rows of each file in turn

    @property
    def of_file(self) -> NDArray[np.intp]:
        """For each row, its place in `files`."""
        return np.repeat(np.arange(len(self.files)), [entry.rows for entry in self.files])


def parse_folder(folder: Path, stamps: dict[str, Stamp], progress: Progress | None) -> Parsed:
    """Parse the files that are new or changed since the last time, and reuse the rest."""
    cached = _CACHE.read((folder, _LAYOUT), _from_cache) or Parsed([], _SCHEMA.empty_table())
    # A file that could not be read is tried again: the cause may have been outside it.
    keep = [bool(f.commit) and tuple(f.stamp) == stamps.get(f.path) for f in cached.files]
    files = list(itertools.compress(cached.files, keep))
    tables = [cached.rows if all(keep) else cached.rows.filter(np.array(keep)[cached.of_file])]
    known = {entry.path for entry in files}
    fresh = [path for path in stamps if path not in known]
    rows: list[Measurement] = []  # Python objects are large, so they go into Arrow in batches
    verdicts: list[VerdictColumns] = []
    for done, path in enumerate(fresh, 1):
        files.append(_parse_file(path, stamps[path], rows, verdicts))
        if len(rows) >= _ROWS_A_BATCH or (rows and done == len(fresh)):
            tables.append(_as_table(rows, verdicts))
            rows, verdicts = [], []
        if progress and (done % 100 == 0 or done == len(fresh)):
            progress(done, len(fresh))
    parsed = Parsed(files, join_rows(tables))
    size = sum(stamp.size + stamp.companion_size for stamp in stamps.values())
    if size >= _BYTES_WORTH_A_CACHE and files != cached.files:
        _write_cache(folder, parsed)
    return parsed


def join_rows(tables: list[Any]) -> Any:
    return pa.concat_tables([_SCHEMA.empty_table(), *tables]).combine_chunks()


def _parse_file(
    path: str, stamp: Stamp, rows: list[Measurement], verdicts: list[VerdictColumns]
) -> FileEntry:
    try:
        entry, own_rows = read_result_file(Path(path))
        companion = None
        if stamp.companion_modified_ns:
            companion = read_companion(Path(path).with_suffix(SUFFIX), entry.problems)
        own_rows, own_verdicts = with_verdicts(own_rows, entry.environment, companion)
    except KeyError as error:
        return FileEntry(path, [f"not loaded: it lacks {error}"])
    except (OSError, ValueError, TypeError, AttributeError, ArithmeticError, RuntimeError) as error:
        return FileEntry(path, [f"not loaded: {error}"])
    rows += own_rows
    verdicts += own_verdicts
    if companion:
        subject, parents = storable(companion.subject) or "", json.dumps(companion.parents)
        entry = entry._replace(
            subject=subject, parents=parents, committed_ms=companion.committed_ms
        )
    return entry._replace(rows=len(own_rows), stamp=list(stamp))


def _as_table(rows: list[Measurement], verdicts: list[VerdictColumns]) -> Any:
    """`zip(*rows)` would make a first load half as long again."""
    columns = [list(map(itemgetter(n), of)) for of in (rows, verdicts) for n in range(len(of[0]))]
    return pa.Table.from_arrays(columns, schema=_SCHEMA)


def _from_cache(content: bytes) -> Parsed:
    rows = pa.ipc.open_file(pa.py_buffer(content)).read_all()
    files = [FileEntry(*entry) for entry in orjson.loads(rows.schema.metadata[b"files"])]
    return Parsed(files, rows.replace_schema_metadata())


def _write_cache(folder: Path, parsed: Parsed) -> None:
    with suppress(orjson.JSONEncodeError):  # a file's name is not Unicode
        listing = orjson.dumps([tuple(entry) for entry in parsed.files])
        rows = parsed.rows.replace_schema_metadata({"files": listing})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, rows.schema) as writer:
            writer.write_table(rows)
        _CACHE.write((folder, _LAYOUT), sink.getvalue())
