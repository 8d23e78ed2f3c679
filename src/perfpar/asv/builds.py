"""Keeping two commits built at once, each in asv environments of its own."""

import copy
import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from asv import util
from asv.console import log
from asv.environment import get_environments
from asv.repo import get_repo

from perfpar.asv.config_file import output_folders
from perfpar.asv.plugin import CheckoutFailed
from perfpar.asv.project import Project
from perfpar.asv.snapshot import snapshot_working_tree
from perfpar.errors import UsageError
from perfpar.system.targets import SUBDIR_VARIABLE

# Of one length, so that paths, and with them the layout of memory, do not favour a side.
Slot = Literal["base", "head"]

_KEPT_CHARACTERS = 2000
_SHOW_LAUNCH = "import json, os, sys; print('\\n' + json.dumps([sys.executable, dict(os.environ)]))"


class BuildFailed(UsageError):
    """The commit is at fault, not the environment."""


@dataclass(frozen=True)
class Build:
    """How to start Python so that it sees one commit, just as asv would start it."""

    python: str
    variables: Mapping[str, str]


class Builder:
    def __init__(self, project: Project, env: str | None, variables: Mapping[str, str]) -> None:
        """`env` is a name or a specifier as asv's -E takes it; None selects the whole matrix."""
        if os.name != "posix":
            raise UsageError("paired runs need Linux or macOS")
        self.project = project
        self._variables = {**variables, SUBDIR_VARIABLE: project.conf.repo_subdir or ""}
        self._folder = project.root / str(project.conf.env_dir) / "paired"
        self._store = self._folder / "working-tree.git"
        log.enable()  # or asv's messages would go to standard error
        with self._asv():
            self._repo = get_repo(project.conf)
            self._repo.pull()
            self._snapshots: dict[str, Any] = {}
            self._environments = {slot: self._matrix(slot, env) for slot in ("base", "head")}

    @property
    def env_names(self) -> list[str]:
        return list(self._environments["base"])

    def snapshot(self) -> str:
        """A commit, outside the user's repo, that holds the working tree as it is now."""
        conf = self.project.conf
        outputs = output_folders(conf, self.project.root)
        commit = snapshot_working_tree(self.project.repo, self._store, outputs)
        with self._asv():
            self._snapshots[commit] = type(self._repo)(str(self._store), conf.project)
        return commit

    def changed_files(self, base: str, head: str) -> set[Path]:
        """The files that differ between two commits, as paths in the user's checkout."""
        store = [f"--git-dir={self._store}"] if head in self._snapshots else []
        names = self.project.git(*store, "diff-tree", "-r", "--name-only", "-z", base, head)
        return {self.project.repo / name for name in names.split("\0") if name}

    def build(self, slot: Slot, env_name: str, commit: str) -> Build:
        env = self._environments[slot][env_name]
        with self._asv():
            try:
                env.create()
            except util.ProcessError as error:
                raise UsageError(f"{env_name} cannot be made: {_last_words(error)}") from error
            try:
                repo = self._snapshots.get(commit, self._repo)
                env.install_project(self.project.conf, repo, commit)
            except CheckoutFailed as error:
                raise BuildFailed(str(error)) from error
            except (util.ProcessError, util.UserError, OSError) as error:
                raise BuildFailed(f"{commit[:8]} does not build: {_last_words(error)}") from error
            # Whether or not it was built just now, each side must see the same variables.
            env._set_build_dirs(None, None)
            variables = {**os.environ, **env.env_vars, **self._variables}
            launch = env.run(["-c", _SHOW_LAUNCH], env=variables, dots=False, cwd=self._folder)
        return Build(*json.loads(launch.splitlines()[-1]))

    def _matrix(self, slot: str, env: str | None) -> dict[str, Any]:
        conf = copy.copy(self.project.conf)
        conf.env_dir = str(self._folder / slot)
        found = {each.name: each for each in get_environments(conf, [env] if env else None)}
        if not found:
            raise util.UserError(f"there is no environment {env or conf.environment_type!r} here")
        if not all(each.can_install_project() for each in found.values()):
            raise UsageError(
                "an 'existing' environment cannot hold two commits: give --env virtualenv, "
                "or --env shared to use the packages of this Python"
            )
        return found

    @contextmanager
    def _asv(self) -> Iterator[None]:
        with self.project.active(), redirect_stdout(io.StringIO()):
            try:
                yield
            except util.ProcessError as error:
                raise UsageError(_last_words(error)) from error

    @property
    def benchmark_folder(self) -> Path:
        folder = (self.project.root / str(self.project.conf.benchmark_dir)).resolve()
        if not folder.is_dir():
            raise UsageError(f"the benchmark folder {folder} does not exist")
        return folder


def _last_words(error: Exception) -> str:
    output = "".join(getattr(error, stream, None) or "" for stream in ("stdout", "stderr"))
    return f"{getattr(error, 'summary', error)}\n{output.strip()[-_KEPT_CHARACTERS:]}".strip()
