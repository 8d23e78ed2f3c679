"""The order and the subjects of measured commits."""

import bisect
import itertools
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

_HASH = re.compile(r"[0-9a-f]{40,64}")


def _git(repo: Path, *arguments: str, commits: list[str]) -> list[str]:
    """Lines of output; none where git is absent or knows none of the commits."""
    hashes = [commit for commit in commits if _HASH.fullmatch(commit)]
    if not hashes:
        return []
    try:
        done = subprocess.run(
            ["git", "-C", str(repo), "rev-list", "--ignore-missing", *arguments, "--stdin"],
            input="\n".join(hashes) + "\n",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    except OSError:
        return []
    return done.stdout.split("\n")


def git_subjects(repo: Path, commits: list[str]) -> dict[str, str]:
    lines = _git(repo, "--no-walk=unsorted", "--format=%H %s", commits=commits)
    pairs = (line.partition(" ") for line in lines)
    return {commit: subject for commit, _, subject in pairs if _HASH.fullmatch(commit)}


def in_order(dates: Mapping[str, int], repo: Path | None) -> list[str]:
    """Oldest first: parents before children where git knows them, and otherwise by date."""
    by_date = sorted(dates, key=lambda commit: dates[commit])
    walked = _git(repo, "--date-order", "--reverse", commits=by_date) if repo else []
    known = [commit for commit in walked if commit in dates]
    places = {commit: (place, 1) for place, commit in enumerate(known)}
    latest_so_far = list(itertools.accumulate((dates[commit] for commit in known), max))
    return sorted(
        by_date,
        key=lambda commit: places.get(commit) or (bisect.bisect(latest_so_far, dates[commit]), 0),
    )
