"""The order and the subjects of measured commits."""

import bisect
import itertools
import re
import subprocess
from collections.abc import Iterable, Mapping
from pathlib import Path

_HASH = re.compile(r"[0-9a-f]{40,64}")
_REMOTE = re.compile(
    r"(\w+://)?([^/]*@)?(?P<host>\w[\w-]*(\.[\w-]+)+)(:\d+/|[:/])(?P<path>[\w./~-]+?)(\.git)?/?"
)


def _git(repo: Path, *arguments: str, lines: Iterable[str] = ()) -> list[str]:
    """Lines of output; none where git is absent or fails."""
    try:
        done = subprocess.run(
            ["git", "-C", str(repo), *arguments],
            input="".join(f"{line}\n" for line in lines),
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError:
        return []
    return done.stdout.split("\n")


def _rev_list(repo: Path, *options: str, commits: list[str]) -> list[str]:
    hashes = filter(_HASH.fullmatch, commits)
    return _git(repo, "rev-list", "--ignore-missing", *options, "--stdin", lines=hashes)


def remote_commit_url(repo: Path) -> str | None:
    """Where the host of `origin` shows a commit. Any user name or token is left out."""
    found = _REMOTE.fullmatch("".join(_git(repo, "config", "--get", "remote.origin.url")))
    return f"https://{found['host']}/{found['path']}/commit/" if found else None


def git_subjects(repo: Path, commits: list[str]) -> dict[str, str]:
    lines = _rev_list(repo, "--no-walk=unsorted", "--format=%H %s", commits=commits)
    pairs = (line.partition(" ") for line in lines)
    return {commit: subject for commit, _, subject in pairs if _HASH.fullmatch(commit)}


def in_order(dates: Mapping[str, int], repo: Path | None) -> list[str]:
    """Oldest first: parents before children where git knows them, and otherwise by date."""
    by_date = sorted(dates, key=lambda commit: dates[commit])
    walked = _rev_list(repo, "--date-order", "--reverse", commits=by_date) if repo else []
    known = [commit for commit in walked if commit in dates]
    places = {commit: (place, 1) for place, commit in enumerate(known)}
    latest_so_far = list(itertools.accumulate((dates[commit] for commit in known), max))
    return sorted(
        by_date,
        key=lambda commit: places.get(commit) or (bisect.bisect(latest_so_far, dates[commit]), 0),
    )
