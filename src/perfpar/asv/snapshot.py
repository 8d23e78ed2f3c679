"""Turning a working tree into a commit without writing anything into its repo."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from perfpar.errors import UsageError
from perfpar.system import git
from perfpar.system.checkouts import HOME_KEY, inside_git


def snapshot_working_tree(repo: Path, store: Path, leave_out: Iterable[Path]) -> str:
    """Commit, in a new bare repo at `store`, every file of `repo` that git does not ignore."""
    # With a fixed date the same files give the same hash, and asv does not build them again.
    variables = git.signed_by("perfpar", "", "2000-01-01T00:00:00Z")

    def run(*arguments: str | Path, given: bytes = b"") -> bytes:
        whole_index = ("-c", "core.splitIndex=false")
        return git.run(repo, *whole_index, *arguments, given=given, variables=variables)

    index, objects = inside_git(repo, "index"), inside_git(repo, "objects")
    run("rev-parse", "--show-toplevel")  # fails where there is no working tree
    status = ("--no-optional-locks", "status", "--porcelain=v2", "--ignore-submodules=none")
    if edited := re.search(rb"(?m)^1 \S+ S.M. (?:\S+ ){5}(.*)", run(*status, "-uno")):
        raise UsageError(
            f"the submodule {os.fsdecode(edited[1])} has uncommitted changes, which cannot be "
            "measured: commit them inside it, or stash them"
        )
    shutil.rmtree(store, ignore_errors=True)
    run("clone", "--quiet", "--bare", "--shared", repo, store)
    (store / "objects/info/alternates").write_bytes(os.fsencode(objects) + b"\n")  # if shallow
    git.run(store, "config", HOME_KEY, repo)
    shutil.copy2(index, store / "index")  # git tells edited files by the index's own time

    variables |= {
        "GIT_INDEX_FILE": str(store / "index"),
        "GIT_OBJECT_DIRECTORY": f"{store}/objects",
    }
    inner = [path.resolve() for path in leave_out if repo in path.resolve().parents]
    excluded = [f":(exclude,literal){path.relative_to(repo)}" for path in inner]
    changed = run("ls-files", "-z", "--modified", "--others", "--exclude-standard", ".", *excluded)
    run("update-index", "--add", "--remove", "--replace", "-z", "--stdin", given=changed)
    tree = run("write-tree").decode().strip()
    message = "Uncommitted changes"
    commit = run("commit-tree", "--no-gpg-sign", tree, "-p", "HEAD", "-m", message).decode().strip()
    run("--git-dir", store, "update-ref", "refs/heads/perfpar-working-tree", commit)
    return commit
