"""The parsed content of a results folder, kept in the user's cache and brought up to date."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa

from perfpar.files import cache_folder, write_atomically
from perfpar.history.result_file import Row, Unreadable, read_result_file
from perfpar.history.sources import COMPANION_SUFFIX, Stamp
from perfpar.history.verdict_columns import (
    NO_EXTRA,
    Extra,
    canonical,
    read_companion,
    storable,
    with_verdicts,
)

Progress = Callable[[int, int], None]  # files read so far, files to read

_LAYOUT = 1  # raise it when a file would be parsed differently
_ROWS_A_BATCH = 20_000
_BYTES_WORTH_A_CACHE = 500_000
_TEXT = pa.dictionary(pa.int32(), pa.string())
_SCHEMA = pa.schema(
    [
        ("file", pa.int32()),
        *((name, _TEXT) for name in ("name", "params", "version")),
        *((name, pa.float64()) for name in ("value", "ci_low", "ci_high", "q25", "q75")),
        *((name, _TEXT) for name in ("unit", "status", "known_failure")),
        ("error_ratio", pa.float64()),
        *((name, _TEXT) for name in ("message", "environment")),
    ]
)


class FileEntry(NamedTuple):
    path: str
    stamp: list[int]
    problems: list[str]
    commit: str = ""  # empty for a file that cannot be read
    date_ms: int = 0
    started_ms: int = 0
    machine: str = ""
    env: str = ""
    environment: str = "{}"
    subject: str = ""


@dataclass(frozen=True)
class Parsed:
    files: list[FileEntry]
    rows: Any  # an Arrow table, whose column "file" is a place in `files`


@dataclass
class _Batch:
    """Rows as Python objects, which are large, until they go into Arrow."""

    numbers: list[int] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    extras: list[Extra] = field(default_factory=list)


def parse_folder(folder: Path, stamps: dict[str, Stamp], progress: Progress | None) -> Parsed:
    """Parse the files that are new or changed since the last time, and reuse the rest."""
    cached = _read_cache(folder)
    # A file that could not be read is tried again: the cause may have been outside it.
    keep = [bool(f.commit) and tuple(f.stamp) == stamps.get(f.path) for f in cached.files]
    kept = _select(cached, keep)
    files, tables = list(kept.files), [kept.rows]
    known = {entry.path for entry in files}
    fresh = [path for path in stamps if path not in known]
    batch = _Batch()
    for done, path in enumerate(fresh, 1):
        files.append(_parse_file(path, stamps[path], len(files), batch))
        if len(batch.rows) >= _ROWS_A_BATCH or (batch.rows and done == len(fresh)):
            tables.append(_as_table(batch))
            batch = _Batch()
        if progress and (done % 100 == 0 or done == len(fresh)):
            progress(done, len(fresh))
    parsed = Parsed(files, join_rows(tables))
    size = sum(stamp.size + stamp.companion_size for stamp in stamps.values())
    if size >= _BYTES_WORTH_A_CACHE and files != cached.files:
        _write_cache(folder, parsed)
    return parsed


def join_rows(tables: list[Any]) -> Any:
    return pa.concat_tables([_SCHEMA.empty_table(), *tables]).combine_chunks()


def renumber(rows: Any, file_numbers: Any) -> Any:
    return rows.set_column(0, "file", pa.array(file_numbers, pa.int32()))


def _select(parsed: Parsed, keep: list[bool]) -> Parsed:
    if all(keep):
        return parsed
    wanted = np.array(keep)
    rows = parsed.rows.filter(wanted[parsed.rows["file"].to_numpy()])
    places = (np.cumsum(wanted) - 1)[rows["file"].to_numpy()]
    files = [entry for entry, kept in zip(parsed.files, keep, strict=True) if kept]
    return Parsed(files, renumber(rows, places))


def _parse_file(path: str, stamp: Stamp, number: int, batch: _Batch) -> FileEntry:
    try:
        file = read_result_file(Path(path))
        companion = None
        if stamp.companion_modified_ns:
            companion = read_companion(Path(path).with_suffix(COMPANION_SUFFIX), file.problems)
        rows, extras = with_verdicts(file, companion)
    except (Unreadable, TypeError, AttributeError) as error:
        return FileEntry(path, list(stamp), [f"not loaded: {error}"])
    batch.numbers += [number] * len(rows)
    batch.rows += rows
    batch.extras += extras
    header = file.header
    return FileEntry(
        path,
        list(stamp),
        file.problems,
        header.commit,
        header.date_ms,
        header.started_ms,
        header.machine,
        header.env,
        canonical(header.environment),
        (companion and storable(companion.subject)) or "",
    )


def _as_table(batch: _Batch) -> Any:
    plain = batch.extras.count(NO_EXTRA) == len(batch.extras)
    columns = [
        batch.numbers,
        *(list(map(itemgetter(n), batch.rows)) for n in range(len(batch.rows[0]))),
        *(None if plain else list(map(itemgetter(n), batch.extras)) for n in range(len(NO_EXTRA))),
    ]
    arrays = [
        pa.array(values, column.type) if values else pa.nulls(len(batch.rows), column.type)
        for values, column in zip(columns, _SCHEMA, strict=True)
    ]
    return pa.Table.from_arrays(arrays, schema=_SCHEMA)


def _cache_path(folder: Path) -> Path:
    return cache_folder("history") / f"{hashlib.sha256(bytes(folder)).hexdigest()[:24]}.{_LAYOUT}"


def _read_cache(folder: Path) -> Parsed:
    try:
        rows = pa.ipc.open_file(pa.py_buffer(_cache_path(folder).read_bytes())).read_all()
        files = [FileEntry(*entry) for entry in orjson.loads(rows.schema.metadata[b"files"])]
        return Parsed(files, rows.replace_schema_metadata())
    except (OSError, ValueError, TypeError, KeyError):
        return Parsed([], _SCHEMA.empty_table())


def _write_cache(folder: Path, parsed: Parsed) -> None:
    # Without a cache that can be written, loading is slower and otherwise the same.
    with suppress(OSError, orjson.JSONEncodeError):
        listing = orjson.dumps([tuple(entry) for entry in parsed.files])
        rows = parsed.rows.replace_schema_metadata({"files": listing})
        sink = pa.BufferOutputStream()
        with pa.ipc.new_file(sink, rows.schema) as writer:
            writer.write_table(rows)
        write_atomically(_cache_path(folder), sink.getvalue())
