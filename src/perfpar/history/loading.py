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
from perfpar.history.commits import git_parents, git_subjects, remote_commit_url
from perfpar.history.coverage import with_coverage
from perfpar.history.folder_cache import Parsed, join_rows, parse_folder
from perfpar.history.projects import Projects, Revision
from perfpar.history.result_file import NOT_JSON, FileEntry, commit_of_damaged, read_json
from perfpar.history.sources import (
    COMPARISONS_FOLDER,
    ResultsFolder,
    list_result_files,
)
from perfpar.history.table import build_table


@dataclass(frozen=True, eq=False)
class History:
    """A table of measurements, and where they came from. Its text columns are categorical."""

    table: pd.DataFrame
    warnings: list[str]
    projects: Projects
    commit_url: str | None
    ancestry: Ancestry
    branches: dict[str, str]  # those that are followed, each with its newest measured commit
    heads: dict[str, str]  # the same, each with its last commit in git
    trunks: dict[str, str]  # as `branches`: where HEAD is followed, the one that it will join
    listed: frozenset[str]  # the names of the benchmarks that the last run found
    damaged: list[tuple[str, Path]]  # each result file that cannot be read, with its commit
    bench: Sequence[str] = ()  # the patterns that `table` was narrowed to

    @property
    def results_folders(self) -> list[Path]:
        return [source.results for source in self.projects.sources]

    @property
    def repo(self) -> Path | None:
        """The first project's, in which revisions are looked up."""
        return next(iter(self.projects.repos), None)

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
    *paths: str | os.PathLike[str],
    progress: Progress | None = None,
    branches: Sequence[str] = (),
    for_any_folder: bool = False,
) -> History:
    """Read projects or results folders; with no path, the current folder.

    The branches to follow are by default each project's, or else the one that is checked out.
    With `for_any_folder`, the commands that it offers do not count on the current one.
    """
    projects = Projects.of(paths, for_any_folder)
    sources = projects.sources
    parsed = _parse(sources, progress)
    files = sorted((f for f in parsed.files if f.commit), key=lambda f: (f.started_ms, f.path))
    unread = {Path(f.path): commit_of_damaged(Path(f.path)) for f in parsed.files if not f.commit}
    warnings = sorted(
        f"{f.path}: {problem}{_remedy(projects, Path(f.path), problem)}"
        for f in parsed.files
        for problem in f.problems
    )
    warnings += _namesakes(parsed.files) + _without_results(sources, parsed.files)
    units = {name: unit for source in sources for name, unit in _units(source, warnings).items()}
    dates = {commit: date for commit, date in unread.values() if date and len(commit) > 8}
    heads = projects.heads(branches, warnings)
    trunks = projects.trunks(heads)
    ancestry, in_git = _ancestry(files, dates, projects.repos, heads | trunks)
    commits = list(ancestry.order)
    subjects = {entry.commit: entry.subject for entry in files if entry.subject}
    for repo in projects.repos:
        subjects |= git_subjects(repo, commits)
    urls = [source.commit_url for source in sources] + [*map(remote_commit_url, projects.repos[:1])]
    patterns = [pattern for source in sources for pattern in source.higher_is_better]
    table = build_table(parsed, commits, subjects, units, patterns)
    return History(
        with_coverage(table, ancestry, units),
        warnings,
        projects,
        next(filter(None, urls), None),
        ancestry,
        branch_ends(ancestry, heads, in_git),
        heads,
        {name: ancestry.nearest[h] for name, h in trunks.items() if h in ancestry.nearest},
        frozenset(units),
        [
            (next((c for c in ancestry.generation if c.startswith(start)), start), path)
            for path, (start, _) in unread.items()
            if start
        ],
    )


def _remedy(projects: Projects, path: Path, problem: str) -> str:
    if not problem.removeprefix("not loaded: ").startswith(NOT_JSON):
        return ""
    commit, _ = commit_of_damaged(path)
    again = commit and projects.offer("run", Revision(commit), machine=path.parent.name, file=path)
    return f"; measure it again with {again}" if again else ""


def _without_results(sources: Sequence[ResultsFolder], files: list[FileEntry]) -> list[str]:
    """Beside others, a folder that has lost its results would lose its failures in silence."""
    return [
        f"{source.results} holds no results, so none of its failures are shown"
        for source in sources
        if files
        and source.is_results_folder
        and not (source.results / COMPARISONS_FOLDER).exists()
        and not any(entry.path.startswith(f"{source.results}{os.sep}") for entry in files)
    ]


def _ancestry(
    files: list[FileEntry], dates: dict[str, int], repos: list[Path], heads: dict[str, str]
) -> tuple[Ancestry, set[str]]:
    """From git, or else from what was stored with the commits. Also those that git has."""
    dates = dates | {entry.commit: entry.date_ms for entry in files}
    parents: dict[str, list[str]] = {}
    in_git: dict[str, int] = {}
    for own, times in (git_parents(repo, [*dates, *heads.values()]) for repo in repos):
        parents, in_git = parents | own, in_git | times
    stored: dict[str, list[str]] = {}
    for entry in files:
        if entry.commit not in parents:
            stored |= json.loads(entry.parents)
    # A rebase keeps authors' dates, which are all that asv stores. The two kinds do not mix.
    committed = {entry.commit: entry.committed_ms for entry in files if entry.committed_ms} | in_git
    if committed.keys() >= dates.keys():
        dates = {commit: committed[commit] for commit in dates}
    return trace(dates, stored | parents), set(in_git)


def fingerprint(*paths: str | os.PathLike[str]) -> int:
    """A number that changes when results change or a branch moves. It reads no result."""
    projects = Projects.of(paths)
    heads = projects.heads((), [])
    seen: list[object] = [*heads.items(), *projects.trunks(heads).items()]
    for source in projects.sources:
        beside = (source.results / name for name in ("benchmarks.json", COMPARISONS_FOLDER))
        seen += [source, *list_result_files(source).items()]
        seen += [path.stat().st_mtime_ns for path in beside if path.exists()]
    return hash(tuple(seen))


def _parse(sources: Sequence[ResultsFolder], progress: Progress | None) -> Parsed:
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
