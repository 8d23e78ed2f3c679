"""Opening one or more asv histories. Nothing is ever written into a results folder."""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd

from perfpar.asv.companion import SUFFIX, Companion
from perfpar.core.context import Progress
from perfpar.core.record import Record
from perfpar.errors import UsageError
from perfpar.history.ancestry import Ancestry, branch_ends, trace
from perfpar.history.commits import branch_heads, git_parents, git_subjects, remote_commit_url
from perfpar.history.coverage import with_coverage
from perfpar.history.folder_cache import Parsed, join_rows, parse_folder
from perfpar.history.result_file import FileEntry, commit_of_damaged, read_json
from perfpar.history.sources import (
    COMPARISONS_FOLDER,
    ResultsFolder,
    find_sources,
    list_result_files,
)
from perfpar.history.table import build_table


@dataclass(frozen=True, eq=False)
class History:
    """A table of measurements, and where they came from. Its text columns are categorical."""

    table: pd.DataFrame
    warnings: list[str]
    results_folders: list[Path]
    repo: Path | None
    commit_url: str | None
    ancestry: Ancestry
    branches: dict[str, str]  # those that are followed, each with its newest measured commit
    listed: frozenset[str]  # the names of the benchmarks that the last run found
    damaged: list[tuple[str, Path]]  # each result file that cannot be read, with its commit
    bench: Sequence[str] = ()  # the patterns that `table` was narrowed to

    def unreadable_ends(self) -> list[Path]:
        """The damaged files that should say how a followed branch stands now."""
        known, nearest = self.ancestry.generation, self.ancestry.nearest
        ends = self.branches.values()
        return [path for c, path in self.damaged if c not in known or nearest.get(c) in ends]

    def record(self, row: "Mapping[str, Any] | pd.Series[Any]") -> Record | None:
        """The evidence behind a row's status, if it was kept and agrees with that status."""
        path = Path(row["file"]).with_suffix(SUFFIX)
        try:
            record = _companion(path, path.stat().st_ctime_ns).records.get(row["variant"])
        except (OSError, UsageError):
            return None
        return record if record and record.verdict.status == row["status"] else None


@lru_cache(maxsize=16)
def _companion(path: Path, changed_ns: int) -> Companion:
    return Companion.read(path)


def open_history(
    *paths: str | os.PathLike[str], progress: Progress | None = None, branches: Sequence[str] = ()
) -> History:
    """Read projects or results folders; with no path, the current folder.

    The branches to follow are by default the project's, or else the one that is checked out.
    """
    sources = find_sources(paths)
    parsed = _parse(sources, progress)
    warnings = sorted(f"{f.path}: {problem}" for f in parsed.files for problem in f.problems)
    warnings += _namesakes(parsed.files)
    units = {name: unit for source in sources for name, unit in _units(source, warnings).items()}
    repo = next((source.repo for source in sources if source.repo), None)
    files = sorted((f for f in parsed.files if f.commit), key=lambda f: (f.started_ms, f.path))
    unread = {Path(f.path): commit_of_damaged(Path(f.path)) for f in parsed.files if not f.commit}
    dates = {commit: date for commit, date in unread.values() if date and len(commit) > 8}
    ancestry, ends = _ancestry(files, dates, repo, _heads(sources, repo, branches, warnings))
    commits = list(ancestry.order)
    subjects = {entry.commit: entry.subject for entry in files if entry.subject}
    commit_url = next((source.commit_url for source in sources if source.commit_url), None)
    if repo:
        subjects |= git_subjects(repo, commits)
        commit_url = commit_url or remote_commit_url(repo)
    patterns = [pattern for source in sources for pattern in source.higher_is_better]
    table = build_table(parsed, commits, subjects, units, patterns)
    return History(
        with_coverage(table, ancestry, units),
        warnings,
        [source.results for source in sources],
        repo,
        commit_url,
        ancestry,
        ends,
        frozenset(units),
        [
            (next((c for c in ancestry.generation if c.startswith(start)), start), path)
            for path, (start, _) in unread.items()
            if start
        ],
    )


def _heads(
    sources: list[ResultsFolder], repo: Path | None, asked: Sequence[str], warnings: list[str]
) -> dict[str, str]:
    names = asked or [name for source in sources for name in source.branches]
    heads = branch_heads(repo, names) if repo else {}
    if unknown := [name for name in asked if name not in heads]:
        where = f"a branch of {repo}" if repo else "known without a git repo"
        raise UsageError(f"{unknown[0]!r} is not {where}")
    if not repo:
        return {}
    heads = heads or branch_heads(repo, ["HEAD"])
    warnings += [
        f"asv.conf.json names the branch {name!r}, which {repo} does not have; "
        f"following {', '.join(heads)}"
        for name in dict.fromkeys(names)
        if heads and name not in heads
    ]
    return heads


def _ancestry(
    files: list[FileEntry], dates: dict[str, int], repo: Path | None, heads: dict[str, str]
) -> tuple[Ancestry, dict[str, str]]:
    """From git and, for the commits that it does not have, from what was stored with them."""
    dates = dates | {entry.commit: entry.date_ms for entry in files}
    parents, in_git = git_parents(repo, [*dates, *heads.values()]) if repo else ({}, {})
    stored: dict[str, list[str]] = {}
    for entry in files:
        if entry.commit not in parents:
            stored |= json.loads(entry.parents)
    # A rebase keeps authors' dates, which are all that asv stores. The two kinds do not mix.
    committed = {entry.commit: entry.committed_ms for entry in files if entry.committed_ms} | in_git
    if committed.keys() >= dates.keys():
        dates = {commit: committed[commit] for commit in dates}
    ancestry = trace(dates, stored | parents)
    return ancestry, branch_ends(ancestry, heads, in_git)


def fingerprint(*paths: str | os.PathLike[str]) -> int:
    """A number that changes when results are added, changed or removed. It reads no result."""
    seen: list[object] = []
    for source in find_sources(paths):
        beside = (source.results / name for name in ("benchmarks.json", COMPARISONS_FOLDER))
        seen += [source, *list_result_files(source).items()]
        seen += [path.stat().st_mtime_ns for path in beside if path.exists()]
    return hash(tuple(seen))


def _parse(sources: list[ResultsFolder], progress: Progress | None) -> Parsed:
    files: list[FileEntry] = []
    tables = []
    seen: set[str] = set()
    for source in sources:
        # One of the given folders may lie inside another.
        stamps = {path: s for path, s in list_result_files(source).items() if path not in seen}
        seen.update(stamps)
        part = parse_folder(source.results, stamps, progress)
        tables.append(part.rows)
        files += part.files
    return Parsed(files, join_rows(tables))


def _namesakes(files: list[FileEntry]) -> list[str]:
    """Two machines of one name would pass for one, and a later PASS would hide a FAIL."""
    homes: dict[tuple[str, ...], str] = {}
    pairs = set()
    for entry in files:
        folder = entry.path.rpartition(os.sep)[0]  # pathlib is far slower
        run = folder.rpartition(os.sep)[2], entry.machine, entry.commit, entry.env
        if entry.commit and (first := homes.setdefault(run, folder)) != folder:
            pairs.add((first, folder))
    return [
        f"{first} and {second} count as one machine, and of the commits in both only the later "
        "run is used. If they are two machines, rename one of these folders"
        for first, second in sorted(pairs)
    ]


def _units(source: ResultsFolder, warnings: list[str]) -> dict[str, str]:
    one_machine = (source.results / "machine.json").exists()
    path = (source.results.parent if one_machine else source.results) / "benchmarks.json"
    try:
        listed = read_json(path).items()
        return {n: str(b["unit"]) for n, b in listed if isinstance(b, dict) and b.get("unit")}
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, AttributeError, RecursionError) as error:
        warnings.append(f"{path}: units are taken from names, since it cannot be read: {error}")
        return {}
