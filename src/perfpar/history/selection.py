"""From what a user types to the commits and benchmarks of a history."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from perfpar.asv.config_file import nearest_config
from perfpar.core.naming import PARITY, TIME
from perfpar.errors import UsageError
from perfpar.history.commits import branch_heads
from perfpar.history.loading import History
from perfpar.history.series import failing
from perfpar.system import git

_SHORTEST_PREFIX = 4


def project_or_folder(start: Path) -> Path:
    """The asv project that `start` lies in or, if there is none, `start` itself."""
    config = nearest_config(start)
    return config.parent if config and not start.is_file() else start


def stored_commit(history: History, revision: str) -> str:
    """Anything that git understands or, with no repo, the start of a stored commit's hash."""
    if history.repo and (found := git.commit_hash(history.repo, revision)):
        return found
    commits = history.table["commit"].unique().tolist()
    prefix = revision.lower() if len(revision) >= _SHORTEST_PREFIX else None
    matches = [c for c in commits if c == revision or (prefix and c.startswith(prefix))]
    if len(matches) > 1:
        raise UsageError(f"{revision!r} is the start of {len(matches)} stored commits")
    if not matches:
        where = f"a commit of {history.repo}" if history.repo else "known without a git repo"
        raise UsageError(f"{revision!r} is neither the hash of a stored commit nor {where}")
    return str(matches[0])


def unmeasured_since(history: History, revision: str) -> str | None:
    """A followed branch, or HEAD, that has commits after this one, if no followed result has."""
    old = history.ancestry.up_to(stored_commit(history, revision))
    heads = history.heads | (branch_heads(history.repo, ["HEAD"]) if history.repo else {})
    ahead = [name for name, head in heads.items() if head not in old]
    return ahead[0] if ahead and old.issuperset(history.branches.values()) else None


def is_selected(benchmark: str, patterns: Sequence[str]) -> bool:
    return any(re.search(pattern, benchmark) for pattern in patterns)


def narrowed(history: History, patterns: Sequence[str]) -> History:
    """The benchmarks that match any pattern, and the verdicts that cover them.

    Of a cover's other timed cases, only those that ever failed have anything to add.
    """
    table = history.table
    if not patterns:
        return history
    names = [name for name in table["benchmark"].unique() if is_selected(name, patterns)]
    chosen = table["benchmark"].isin(names)

    def shares(column: str, rows: "pd.Series[bool]") -> "pd.Series[bool]":
        return table[column].isin(table[column][rows].dropna().unique())

    timed = shares("variant", (table["kind"] == TIME) & (table["outcome"] == "ok"))
    telling = shares("covered_by", chosen) & (~timed | shares("variant", failing(table)))
    verdicts = (table["kind"] == PARITY) & (shares("variant", chosen) | telling)
    return replace(history, table=table[chosen | verdicts], bench=patterns)
