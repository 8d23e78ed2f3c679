"""Turning a working tree into a commit without writing anything into its repo."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

from perfpar.errors import UsageError

# The same files then give the same hash, and asv does not build them again.
_FIXED_SIGNATURE = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in (("NAME", "perfpar"), ("EMAIL", ""), ("DATE", "2000-01-01T00:00:00Z"))
}


def snapshot_working_tree(repo: Path, store: Path, leave_out: Iterable[Path]) -> str:
    """Commit, in a new bare repo at `store`, every file of `repo` that git does not ignore."""
    variables = {**os.environ, **_FIXED_SIGNATURE}

    def git(*arguments: str | Path, given: bytes = b"") -> bytes:
        command: list[str | Path] = ["git", "-C", repo, "-c", "core.splitIndex=false", *arguments]
        done = subprocess.run(command, input=given, capture_output=True, env=variables)
        if done.returncode:
            reason = done.stderr.decode(errors="replace").strip()
            raise UsageError(f"the working tree of {repo} cannot be read: {reason}")
        return done.stdout

    def inside_repo(name: str) -> Path:
        return repo / os.fsdecode(git("rev-parse", "--git-path", name).rstrip(b"\n"))

    index, objects = inside_repo("index"), inside_repo("objects")
    git("rev-parse", "--show-toplevel")  # fails where there is no working tree
    shutil.rmtree(store, ignore_errors=True)
    git("clone", "--quiet", "--bare", "--shared", repo, store)
    (store / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")  # if shallow
    shutil.copy2(index, store / "index")  # git tells edited files by the index's own time

    variables |= {
        "GIT_INDEX_FILE": str(store / "index"),
        "GIT_OBJECT_DIRECTORY": f"{store}/objects",
    }
    inner = [path.resolve() for path in leave_out if repo in path.resolve().parents]
    excluded = [f":(exclude,literal){path.relative_to(repo)}" for path in inner]
    changed = git("ls-files", "-z", "--modified", "--others", "--exclude-standard", ".", *excluded)
    git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=changed)
    tree = git("write-tree").decode().strip()
    message = "Uncommitted changes"
    commit = git("commit-tree", "--no-gpg-sign", tree, "-p", "HEAD", "-m", message).decode().strip()
    git("--git-dir", store, "update-ref", "refs/heads/perfpar-working-tree", commit)
    return commit
