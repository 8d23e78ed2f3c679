"""From parsed files to the table with one row a measurement.

Text is worked out once for each file or benchmark and spread over the rows as categories.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from perfpar.core import naming
from perfpar.core.metric import PEAK_MEMORY
from perfpar.history.folder_cache import Parsed
from perfpar.history.result_file import FileEntry
from perfpar.history.units import is_higher_better, kind_of
from perfpar.history.verdict_columns import RATE, RATES, split_name

COLUMNS = (
    *("benchmark", "name", "params", "kind", "unit", "higher_is_better"),
    *("commit", "date", "order", "subject", "machine", "env", "version"),
    *("value", "ci_low", "ci_high", "q25", "q75", "outcome"),
    *("variant", *naming.VariantName._fields),
    *("status", "known_failure", "error_ratio", "message", "environment", "file", "timer"),
    *("cause", "covered_by", "errors", "judge"),
)
_TIMED = re.compile(r"(^|\.)(time(raw)?_|Time(raw)?[A-Z_])[^.]*$")
_MEMORY = re.compile(r"(^|\.)((peak)?mem_|(Peak)?Mem[A-Z_])[^.]*$")

Places = NDArray[np.integer[Any]]


def build_table(
    parsed: Parsed,
    commits: list[str],
    subjects: Mapping[str, str],
    units: Mapping[str, str],
    higher_is_better: Sequence[str],
) -> pd.DataFrame:
    """Rows come oldest commit first. Of two files for one commit, the later run comes last."""
    files = parsed.files
    order = {commit: place for place, commit in enumerate(commits)}
    file_order = np.array([order.get(entry.commit, -1) for entry in files], np.int64)
    ranking = sorted(
        range(len(files)), key=lambda n: (file_order[n], files[n].started_ms, files[n].path)
    )
    rank = np.argsort(np.array(ranking, np.int64))
    in_order = np.argsort(rank[parsed.of_file], kind="stable")
    rows, of_file = parsed.rows.take(in_order), parsed.of_file[in_order]
    value = rows["value"].to_numpy()
    failed = rows["value"].is_null().to_numpy()
    dates = np.array([entry.date_ms for entry in files], "datetime64[ms]")

    columns: dict[str, Any] = {
        **_benchmark_columns(rows, units, higher_is_better),
        "commit": _spread([entry.commit for entry in files], of_file),
        "date": pd.DatetimeIndex(dates[of_file], tz="UTC"),
        "order": file_order[of_file],
        "subject": _spread([subjects.get(entry.commit, "") for entry in files], of_file),
        "machine": _spread(_machine_names(files), of_file),
        "env": _spread([entry.env for entry in files], of_file),
        "file": _spread([entry.path for entry in files], of_file),
        "value": value,
        "outcome": pd.Categorical.from_codes(
            np.where(failed, 0, 1 + np.isnan(value)), pd.Index(["failed", "ok", "skipped"])
        ),
        "error_ratio": rows["error_ratio"].to_numpy(),
    }
    for name in ("ci_low", "ci_high", "q25", "q75"):
        bound = rows[name].to_numpy()
        columns[name] = np.where(np.isfinite(bound), bound, np.nan)
    verdicts = ("status", "known_failure", "message", "cause", "covered_by", "errors", "judge")
    for name in ("version", "timer", *verdicts):
        columns[name] = _spread(*_labels_and_places(rows[name]))
    own, places = _labels_and_places(rows["environment"])
    columns["environment"] = _spread(
        own + [entry.environment for entry in files],
        np.where(places == len(own) - 1, len(own) + of_file, places),
    )
    return pd.DataFrame({name: columns[name] for name in COLUMNS}, copy=False)


def _labels_and_places(column: Any) -> tuple[list[Any], Places]:
    """An Arrow dictionary column taken apart. The last label is None."""
    array = column.combine_chunks()
    labels = array.dictionary.to_pylist()
    return [*labels, None], array.indices.fill_null(len(labels)).to_numpy()


def _spread(labels: Sequence[str | None], places: Places) -> Any:
    """`labels[place]` for each place, with the sorted labels that occur as its categories."""
    used = np.flatnonzero(np.bincount(places, minlength=len(labels))).tolist()
    categories = sorted({label for place in used if (label := labels[place]) is not None})
    code_of: dict[str | None, int] = {label: code for code, label in enumerate(categories)}
    codes = np.array([code_of.get(label, -1) for label in labels], np.int32)
    return pd.Categorical.from_codes(codes[places], pd.Index(categories, dtype=str), validate=False)


def _machine_names(files: list[FileEntry]) -> list[str]:
    """The name inside each file; its folder's if it has none, or if other folders use it too."""
    folders = [entry.path.rsplit(os.sep, 2)[-2] for entry in files]  # pathlib is far slower
    homes = defaultdict(set)
    for entry, folder in zip(files, folders, strict=True):
        homes[entry.machine].add(folder)
    return [
        entry.machine if entry.machine and len(homes[entry.machine]) == 1 else folder
        for entry, folder in zip(files, folders, strict=True)
    ]


def _benchmark_columns(
    rows: Any, units: Mapping[str, str], higher_is_better: Sequence[str]
) -> dict[str, Any]:
    labels, places = zip(
        *(_labels_and_places(rows[name]) for name in ("name", "params", "unit")), strict=True
    )
    shape = tuple(map(len, labels))
    of_benchmark, keys = pd.factorize(np.asarray(np.ravel_multi_index(places, shape)))
    described = [
        _describe(labels[0][n], labels[1][p], labels[2][u] or units.get(labels[0][n]))
        for n, p, u in zip(*np.unravel_index(keys, shape), strict=True)
    ]
    names = ("benchmark", "name", "params", "kind", "unit", "variant", *naming.VariantName._fields)
    columns = {name: _spread([d.get(name) for d in described], of_benchmark) for name in names}
    higher = [
        d["kind"] == RATE
        or (
            d["kind"] != naming.PARITY
            and is_higher_better(d["benchmark"], d["unit"], higher_is_better)
        )
        for d in described
    ]
    return {**columns, "higher_is_better": np.array(higher, bool)[of_benchmark]}


def _describe(name: str, params: str, unit: str | None) -> dict[str, str]:
    variant, metric = split_name(name)
    if not unit:  # benchmarks.json lists only the benchmarks of the last run
        timed = metric == naming.TIME or _TIMED.search(name)
        memory = metric == PEAK_MEMORY.name or _MEMORY.search(name)
        unit = "seconds" if timed else "bytes" if memory else "unit"
    kind = RATE if metric in RATES else metric if metric == naming.PARITY else kind_of(unit)
    return {
        "benchmark": f"{name}({params})" if params else name,
        "name": name,
        "params": params,
        "kind": kind,
        "unit": unit,
        **({"variant": str(variant), **variant._asdict()} if variant else {}),
    }
