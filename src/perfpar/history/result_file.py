"""One of asv's result files, in format 1 or 2, as plain rows."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from perfpar.asv.config_file import as_list

NOT_JSON = ("it is cut off", "it is not JSON")  # how the problems start that a new run mends

_COLUMNS = (
    "result",
    "params",
    "version",
    "stats_ci_99_a",
    "stats_ci_99_b",
    "stats_q_25",
    "stats_q_75",
)
_LAST_DATE_MS = 9e12  # the year 2255, near the end of what pandas holds
_MOST_COMBINATIONS = 1_000_000
_FIVE_FLOATS = [float] * 5
_PART_OF_A_VALUE = re.compile(r"[\w.+\\-]*\s*")


class FileEntry(NamedTuple):
    """What a file says once, for all its rows."""

    path: str
    problems: list[str]
    commit: str = ""  # empty for a file that cannot be read
    date_ms: int = 0
    started_ms: int = 0
    machine: str = ""
    env: str = ""
    environment: str = "{}"  # as JSON
    rows: int = 0
    stamp: Sequence[int] = ()
    # From its companion:
    subject: str = ""
    parents: str = "{}"  # as JSON, which is read only for commits that git does not have
    committed_ms: int | None = None


# name, params, version, value (None if the run failed), ci_low, ci_high, q25, q75
Measurement = tuple[
    str, str, str, float | None, float | None, float | None, float | None, float | None
]


def canonical(environment: dict[str, str]) -> str:
    return json.dumps(environment, sort_keys=True)


def read_json(path: Path) -> Any:
    content = path.read_bytes()
    try:
        return orjson.loads(content)
    except orjson.JSONDecodeError:  # asv writes bare NaN and Infinity, which orjson refuses
        data = json.loads(content)
    if b"\\ud" in content:  # half of a surrogate pair is no text, and would stop the whole table
        json.dumps(data, ensure_ascii=False).encode()
    return data


def read_result_file(path: Path) -> tuple[FileEntry, list[Measurement]]:
    try:
        data = read_json(path)
    except json.JSONDecodeError as error:
        raise ValueError(_why_not_json(error)) from error
    if not isinstance(data, dict) or not {"commit_hash", "results"} <= data.keys():
        raise ValueError("it is not an asv result file")
    if data.get("version", 1) not in (1, 2):
        raise ValueError(f"it has format {data['version']}, and perfpar reads 1 and 2")
    entries = _format_2_entries(data) if "result_columns" in data else _format_1_entries(data)
    rows: list[Measurement] = []
    problems: list[str] = []
    for name, entry in entries:
        _unroll(name, entry, rows, problems)
    return _file_entry(path, data, problems if rows else [*problems, "it holds no results"]), rows


def _why_not_json(error: json.JSONDecodeError) -> str:
    at_the_end = _PART_OF_A_VALUE.fullmatch(error.doc, error.pos)
    if error.msg.startswith("Unterminated string") or (at_the_end and error.msg != "Extra data"):
        return NOT_JSON[0]
    return f"{NOT_JSON[1]} at line {error.lineno}, column {error.colno}"


def commit_of_damaged(path: Path) -> tuple[str, int | None]:
    """Its commit and date, which asv writes first; or else what its name holds of the hash."""
    start = ""
    with suppress(OSError), path.open(errors="replace") as file:
        start = file.read(1000)
    commit = re.search(r'"commit_hash": ?"(\w+)"', start) or re.match(r"([0-9a-f]{8})-", path.name)
    date = re.search(r'"date": ?(\d{1,13}),', start)
    return commit[1] if commit else "", int(date[1]) if date else None


def _file_entry(path: Path, data: dict[str, Any], problems: list[str]) -> FileEntry:
    commit, date = data["commit_hash"], data["date"]
    if not (commit and isinstance(commit, str)):
        raise ValueError("it names no commit")
    if not (isinstance(date, int | float) and abs(date) < _LAST_DATE_MS):
        raise ValueError(f"its date is {date!r}, not a number of milliseconds")
    params = dict(data.get("params") or {})
    machine = str(params.pop("machine", None) or "")
    variables = data.get("env_vars") or {}
    facts = {**(data.get("requirements") or {}), **params, **variables}
    # A virtual machine's memory differs by a few pages from boot to boot.
    environment = canonical(
        {key: str(fact) for key, fact in facts.items() if fact and key != "ram"}
    )
    env = str(data.get("env_name") or _format_1_env(data))
    dates = int(date), _started_ms(data)
    return FileEntry(str(path), problems, commit, *dates, machine, env, environment)


def _format_1_env(data: dict[str, Any]) -> str:
    pinned = sorted((data.get("requirements") or {}).items())
    return "-".join([f"py{data.get('python', '')}", *(f"{name}{v or ''}" for name, v in pinned)])


def _started_ms(data: dict[str, Any]) -> int:
    if "started_at" in data.get("result_columns", ()):
        at = data["result_columns"].index("started_at")
        starts = [entry[at] for entry in data["results"].values() if entry and len(entry) > at]
    else:
        starts = list((data.get("started_at") or {}).values())
    return max((t for t in starts if type(t) is int and 0 < t < _LAST_DATE_MS), default=0)


def _format_2_entries(data: dict[str, Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    stored = data["result_columns"]
    pick = itemgetter(*(stored.index(n) if n in stored else len(stored) for n in _COLUMNS))
    dropped_nulls = [None] * (len(stored) + 1)
    for name, entry in data["results"].items():
        yield name, pick((entry or []) + dropped_nulls)


def _format_1_entries(data: dict[str, Any]) -> Iterator[tuple[str, Sequence[Any]]]:
    versions = data.get("benchmark_version") or {}
    for name, entry in data["results"].items():
        fields = entry if isinstance(entry, dict) else {"result": entry}
        stats = [item or {} for item in as_list(fields.get("stats"))]
        intervals = [item.get("ci_99") or (None, None) for item in stats]
        spread = [
            [low for low, _ in intervals],
            [high for _, high in intervals],
            [item.get("q_25") for item in stats],
            [item.get("q_75") for item in stats],
        ]
        yield name, [fields.get("result"), fields.get("params"), versions.get(name), *spread]


def _unroll(name: str, entry: Sequence[Any], rows: list[Measurement], problems: list[str]) -> None:
    """Add a row for each combination of parameters."""
    result, params, version, lows, highs, q25s, q75s = entry
    version = str(version or "")
    if not params:  # the two commonest shapes take a short way, for the speed of a first load
        if result is None:
            rows.append((name, "", version, None, None, None, None, None))
            return
        if type(result) is type(lows) is type(highs) is type(q25s) is type(q75s) is list:
            five = result + lows + highs + q25s + q75s
            if len(result) == 1 and list(map(type, five)) == _FIVE_FLOATS:
                rows.append((name, "", version, *five))  # type: ignore[arg-type]
                return
    labels = _labels(params) if params else [""]
    values = as_list(result) or [None] * len(labels)
    if len(values) != len(labels):
        problems.append(f"{name} has {len(values)} values for {len(labels)} sets of parameters")
        labels = [f"#{number}" for number in range(len(values))]
    columns = [as_list(column) for column in (lows, highs, q25s, q75s)]
    for number, (label, value) in enumerate(zip(labels, values, strict=True)):
        if type(value) is not float and value is not None:
            if isinstance(value, int):
                value = float(value)
            else:
                problems.append(f"{name} is {value!r:.40}, not a number, and counts as failed")
                value = None
        low, high, q25, q75 = [
            float(column[number])
            if number < len(column) and type(column[number]) in (float, int)
            else None
            for column in columns
        ]
        rows.append((name, label, version, value, low, high, q25, q75))


def _labels(params: list[list[Any]]) -> list[str]:
    if math.prod(map(len, params)) > _MOST_COMBINATIONS:
        raise ValueError(f"a benchmark has more than {_MOST_COMBINATIONS:,} sets of parameters")
    return [", ".join(map(str, combination)) for combination in itertools.product(*params)]
