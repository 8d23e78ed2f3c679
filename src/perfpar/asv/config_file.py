"""Reading asv.conf.json, without the cost of importing asv."""

from functools import lru_cache
from pathlib import Path
from typing import Any

PLUGIN = ".perfpar.asv.plugin"
CONFIG_NAMES = ("asv.conf.json", "asv.conf.jsonc")

_MOST_BYTES = 100_000  # ten times asv's own template; the parser needs about a second for it


def nearest_config(start: Path) -> Path | None:
    """That of `start` or of a folder above it. A file is taken for the configuration itself."""
    start = start.resolve()
    above = (folder / name for folder in (start, *start.parents) for name in CONFIG_NAMES)
    return next(filter(Path.is_file, (start, *above)), None)


def as_list(value: Any) -> list[Any]:
    """asv takes one value in place of a list."""
    return value if isinstance(value, list) else [] if value is None else [value]


def output_folders(conf: Any, root: Path) -> list[Path]:
    return [(root / str(f)).resolve() for f in (conf.env_dir, conf.results_dir, conf.html_dir)]


def read_config(path: Path) -> Any:
    """Raises ValueError for a file that is too large, too deep or not JSON with comments."""
    if (size := path.stat().st_size) > _MOST_BYTES:
        raise ValueError(f"it has {size:,} bytes, past the limit of {_MOST_BYTES:,}")
    try:
        return _parse(path.read_text(encoding="utf-8-sig"))
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@lru_cache(maxsize=16)  # the parser is slow, and the dashboard looks again every few seconds
def _parse(text: str) -> Any:
    import json5  # asv's own parser for this file

    return json5.loads(text)
