"""From a path that the user gave to the results folders, files and settings behind it."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from perfpar.asv.companion import SUFFIX
from perfpar.asv.config_file import CONFIG_NAMES, read_config
from perfpar.errors import UsageError
from perfpar.system.files import reading

COMPARISONS_FOLDER = "comparisons"  # in a results folder; it holds the paired runs
_CONFIG_HOMES = (".", "benchmarks", "asv_bench")
_RESULTS_HOMES = ("results", ".asv/results")
_NOT_RESULTS = {"benchmarks.json", "machine.json", *CONFIG_NAMES}


@dataclass(frozen=True)
class ResultsFolder:
    """One results folder, with what its project says about it."""

    results: Path
    repo: Path | None = None
    commit_url: str | None = None  # a commit's hash is appended to it
    higher_is_better: tuple[str, ...] = ()
    branches: tuple[str, ...] = ()
    is_results_folder: bool = True  # False where nothing says so: then the search stays shallow
    config: Path | None = None


class Stamp(NamedTuple):
    """What changes when a result file or its companion is written."""

    modified_ns: int
    size: int
    companion_modified_ns: int
    companion_size: int


def find_sources(paths: Iterable[str | os.PathLike[str]]) -> list[ResultsFolder]:
    found: dict[Path, ResultsFolder] = {}
    for path in [Path(path).expanduser().resolve() for path in paths] or [Path.cwd()]:
        for source in _sources_at(path):
            found.setdefault(source.results, source)
    return list(found.values())


def openable(paths: Iterable[str]) -> tuple[list[str], list[str]]:
    """The paths that can be opened, and why each of the others cannot."""
    found, problems = [], []
    for path in paths:
        try:
            find_sources([path])
            found.append(path)
        except UsageError as error:
            problems.append(str(error))
    return found, problems


def _sources_at(path: Path) -> list[ResultsFolder]:
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if path.is_file():
        if not path.name.endswith(CONFIG_NAMES):
            raise UsageError(f"{path} is a file: give an asv project or a results folder")
        return [_from_config(path)]
    if config := _config_in(path):
        return [_from_config(config)]
    if (path / "benchmarks.json").exists() or (path / "machine.json").exists():
        return [_from_results(path)]
    if homes := [path / home for home in _RESULTS_HOMES if (path / home).is_dir()]:
        return [_from_results(home) for home in homes]
    # A copy that holds only what one run wrote may lack benchmarks.json.
    nested = [
        *(listing.parent for listing in sorted(path.glob("*/benchmarks.json"))),
        *(listing.parents[1] for listing in sorted(path.glob("*/*/machine.json"))),
        *(found for home in _RESULTS_HOMES for found in sorted(path.glob(f"*/{home}/"))),
    ]
    # Machine folders may lie beside the nested results folders.
    found = [*map(_from_results, nested), _from_results(path, is_results_folder=False)]
    return [*found, *(_from_config(c) for n in CONFIG_NAMES for c in sorted(path.glob(f"*/{n}")))]


def _config_in(folder: Path) -> Path | None:
    candidates = (folder / home / name for home in _CONFIG_HOMES for name in CONFIG_NAMES)
    return next((path for path in candidates if path.is_file()), None)


def _from_results(folder: Path, is_results_folder: bool = True) -> ResultsFolder:
    """The project's settings apply however its results folder is named."""
    for parent in folder.parents[:3]:
        if config := _config_in(parent):
            project = _from_config(config)
            if folder.is_relative_to(project.results):
                return replace(project, results=folder)
    return ResultsFolder(folder, is_results_folder=is_results_folder)


def _from_config(path: Path) -> ResultsFolder:
    with reading(path):
        config = read_config(path)
        patterns = config.get("perfpar", {}).get("higher_is_better", [])
        if not isinstance(patterns, list):
            raise TypeError('"higher_is_better" must be a list of regular expressions')
        for pattern in patterns:
            re.compile(pattern)
        # asv keeps its mirror of a remote repo in a folder named after the project.
        places = [path.parent / str(config[key]) for key in ("repo", "project") if key in config]
        return ResultsFolder(
            (path.parent / config.get("results_dir", "results")).resolve(),
            next((place.resolve() for place in places if _is_repo(place)), None),
            str(config.get("show_commit_url") or "") or None,
            tuple(patterns),
            tuple(str(name) for name in config.get("branches") or () if name),
            config=path,
        )


def _is_repo(place: Path) -> bool:
    return (place / ".git").exists() or ((place / "HEAD").is_file() and (place / "refs").is_dir())


def list_result_files(source: ResultsFolder) -> dict[str, Stamp]:
    """Every file that should hold results, by its path."""
    stamps: dict[str, Stamp] = {}
    if source.results.is_dir():
        _list_into(stamps, str(source.results), 8 if source.is_results_folder else 1)
    return stamps


def _list_into(stamps: dict[str, Stamp], folder: str, levels_below: int) -> None:
    try:
        with os.scandir(folder) as listing:
            entries = {entry.name: entry for entry in listing if not entry.name.startswith(".")}
    except OSError:
        stamps[folder] = Stamp(0, 0, 0, 0)  # reading it fails too, and that is reported
        return
    for name, entry in sorted(entries.items()):
        if name.endswith(".json") and name not in _NOT_RESULTS:
            companion = entries.get(name.removesuffix(".json") + SUFFIX)
            stamps[entry.path] = Stamp(*_time_and_size(entry), *_time_and_size(companion))
        elif levels_below and entry.is_dir():
            _list_into(stamps, entry.path, levels_below - 1)


def _time_and_size(entry: os.DirEntry[str] | None) -> tuple[int, int]:
    if entry is None:
        return 0, 0
    try:
        status = entry.stat()
    except OSError:
        return 0, 0
    # Copying tools keep the time of modification, but cannot keep that of the last change.
    return max(status.st_mtime_ns, status.st_ctime_ns), status.st_size
