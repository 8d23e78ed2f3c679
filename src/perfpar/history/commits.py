"""What git says about measured commits."""

import re
from collections.abc import Iterable
from pathlib import Path

from perfpar.system import git

_HASH = re.compile(r"[0-9a-f]{40,64}")
_REMOTE = re.compile(
    r"(\w+://)?([^/]*@)?(?P<host>\w[\w-]*(\.[\w-]+)+)(:\d+/|[:/])(?P<path>[\w./~-]+?)(\.git)?/?"
)


def _rev_list(repo: Path, *options: str, commits: list[str]) -> list[str]:
    hashes = "\n".join(filter(_HASH.fullmatch, commits)).encode()
    listed = git.text_or_empty(
        repo, "rev-list", "--ignore-missing", *options, "--stdin", given=hashes
    )
    return listed.split("\n")


def remote_commit_url(repo: Path) -> str | None:
    """Where the host of `origin` shows a commit. Any user name or token is left out."""
    found = _REMOTE.fullmatch(git.text_or_empty(repo, "config", "--get", "remote.origin.url"))
    return f"https://{found['host']}/{found['path']}/commit/" if found else None


def git_subjects(repo: Path, commits: list[str]) -> dict[str, str]:
    lines = _rev_list(repo, "--no-walk=unsorted", "--format=%H %s", commits=commits)
    pairs = (line.partition(" ") for line in lines)
    return {commit: subject for commit, _, subject in pairs if _HASH.fullmatch(commit)}


def git_parents(repo: Path, commits: list[str]) -> tuple[dict[str, list[str]], dict[str, int]]:
    """Of these commits and their ancestors: the parents, and when each was committed, in ms."""
    lines = filter(None, _rev_list(repo, "--parents", "--timestamp", commits=commits))
    listed = [line.split() for line in lines]
    # Where a shallow clone ends, a commit only seems to have no parents.
    shallow = git.is_shallow(repo)
    parents = {commit: own for _, commit, *own in listed if own or not shallow}
    return parents, {commit: int(seconds) * 1000 for seconds, commit, *_ in listed}


def branch_heads(repo: Path, names: Iterable[str]) -> dict[str, str]:
    """A checkout in CI has most branches only as the remote's."""
    heads = {n: git.commit_hash(repo, n) or git.commit_hash(repo, f"origin/{n}") for n in names}
    return {name: head for name, head in heads.items() if head}


def trunk_head(repo: Path) -> dict[str, str]:
    """As `branch_heads`, of the remote's default branch, or else of main or master."""
    default = git.text_or_empty(repo, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    names = [default.removeprefix("origin/")] if default else ["main", "master"]
    return next(filter(None, (branch_heads(repo, [name]) for name in names)), {})
