"""The table of measurements as a file for other tools."""

import re
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from perfpar.core.formatting import printable
from perfpar.errors import UsageError
from perfpar.system.files import write_atomically

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?([eE][+-]?\d+)?")


def export(table: pd.DataFrame, path: Path) -> None:
    """Write CSV or Parquet, as the name says. A file already there stays whole on failure."""
    as_csv = path.suffix.lower() == ".csv"
    arrow = pa.Table.from_pandas(table, preserve_index=False)
    sink = pa.BufferOutputStream()
    if as_csv:
        columns = [_as_spreadsheet_text(column.combine_chunks()) for column in arrow.columns]
        pyarrow.csv.write_csv(pa.table(columns, arrow.column_names), sink)
    else:
        pyarrow.parquet.write_table(arrow, sink)
    try:
        write_atomically(path, sink.getvalue())
    except OSError as error:
        raise UsageError(f"{path} cannot be written: {error.strerror}") from error


def _as_spreadsheet_text(column: pa.Array) -> pa.Array:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    if not pa.types.is_dictionary(column.type):
        return column
    labels = [
        f"'{label}" if _FORMULA.match(label) and not _NUMBER.fullmatch(label) else label
        for label in map(printable, column.dictionary.to_pylist())
    ]
    return pa.DictionaryArray.from_arrays(column.indices, pa.array(labels, pa.string()))
