"""Every call of git."""

import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from perfpar.errors import UsageError


def run(
    repo: Path,
    *arguments: str | Path,
    given: bytes = b"",
    variables: Mapping[str, str] | None = None,
) -> bytes:
    """Git's exact output. `variables` is its whole environment."""
    command: list[str | Path] = ["git", "-C", repo, *arguments]
    done = subprocess.run(command, input=given, capture_output=True, env=variables)
    if done.returncode:
        raise UsageError(f"git failed in {repo}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def text(repo: Path, *arguments: str | Path, given: bytes = b"") -> str:
    return run(repo, *arguments, given=given).decode(errors="replace").strip()


def names(
    repo: Path, command: str, *arguments: str | Path, variables: Mapping[str, str] | None = None
) -> list[str]:
    """The files that a command lists, exactly as they are spelled."""
    listed = run(repo, command, "-z", *arguments, variables=variables)
    return os.fsdecode(listed).split("\0")[:-1]


def text_or_empty(repo: Path, *arguments: str | Path, given: bytes = b"") -> str:
    """For questions that need no answer where git fails or is not installed."""
    try:
        return text(repo, *arguments, given=given)
    except (UsageError, OSError):
        return ""


def commit_hash(repo: Path, revision: str) -> str:
    """Empty if the repo has no such commit."""
    commit = f"{revision}^{{commit}}"
    return text_or_empty(repo, "rev-parse", "--verify", "--end-of-options", commit)


def subject(repo: Path, commit: str) -> str:
    return text_or_empty(repo, "log", "-1", "--format=%s", commit, "--")


def recent_parents(repo: Path, commit: str, most: int) -> tuple[dict[str, list[str]], int | None]:
    """The parents of a commit and of its nearest ancestors, and when it was committed, in ms."""
    # Only the raw format names parents that a shallow clone lacks.
    raw = text_or_empty(repo, "rev-list", "--format=raw", f"--max-count={most}", commit, "--")
    found = re.findall(r"(?m)^commit (\w+)\ntree \w+\n((?:parent \w+\n)*)", raw)
    seconds = re.search(r"(?m)^committer .* (\d+) \S+$", raw)
    parents = {one: lines.split()[1::2] for one, lines in found}
    return parents, int(seconds[1]) * 1000 if seconds else None


def init(folder: Path, commit: str, *options: str) -> None:
    """Make a repo that can hold this commit, unless one is there."""
    hashes = "sha256" if len(commit) > 40 else "sha1"
    run(folder, "init", "--quiet", f"--object-format={hashes}", *options)


def is_shallow(repo: Path) -> bool:
    return text_or_empty(repo, "rev-parse", "--is-shallow-repository") == "true"


def merge_base(repo: Path, one: str, other: str) -> str:
    """Empty if the repo knows of no ancestor that they share."""
    return text_or_empty(repo, "merge-base", one, other)


def is_behind_head(repo: Path, commit: str) -> bool:
    """Whether it lies in the past of what is checked out, and so of the benchmark folder."""
    return commit != commit_hash(repo, "HEAD") and merge_base(repo, commit, "HEAD") == commit


def top_folder(folder: Path) -> Path:
    """Of the repo that `folder` lies in; outside a repo, itself."""
    return (folder / text_or_empty(folder, "rev-parse", "--show-cdup")).resolve()


def tracks(repo: Path, path: str | Path) -> bool:
    """Whether the repo holds this file, or any file in this folder."""
    return bool(text_or_empty(repo, "ls-files", "--", path))


def signed_by(name: str, email: str, date: str) -> dict[str, str]:
    """An environment for commits that are perfpar's, whatever the user's git is told."""
    fields = {"NAME": name, "EMAIL": email, "DATE": date}
    signature = {f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in fields.items()}
    return {**os.environ, **signature}
