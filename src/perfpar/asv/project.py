"""An asv project: its configuration and its commits."""

import copy
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asv import util
from asv.config import Config
from asv.plugin_manager import plugin_manager

from perfpar.asv import plugin as asv_plugin
from perfpar.asv.config_file import PLUGIN, nearest_config, read_config
from perfpar.asv.machine import this_machine
from perfpar.errors import UsageError
from perfpar.system import git


def _read_config(path: Path) -> Any:
    settings = copy.deepcopy(read_config(path))
    if not isinstance(settings, dict) or settings.pop("version", None) != Config.api_version:
        raise ValueError('it must be an object with "version": 1, the number unquoted')
    return Config.from_json(settings)


def _import_plugin(name: str) -> None:
    try:
        plugin_manager.import_plugin(name)
    except ImportError as error:
        ours = f'. In "plugins", call it "{PLUGIN}"' if "perfpar" in name.split(".") else ""
        raise ValueError(f'the plugin "{name}" cannot be imported: {error}{ours}') from error


@dataclass(frozen=True)
class Project:
    """asv takes `conf`'s paths relative to the current folder: use it inside `active()`."""

    config_file: Path
    conf: Any

    @classmethod
    def load(cls, start: Path = Path()) -> "Project":
        """Also switches our plugin on, whether the configuration names it or not."""
        if not (path := nearest_config(start)):
            where = f"{start.resolve()} or above it"
            raise UsageError(f"no asv.conf.json in {where}; `perfpar init` writes one")
        try:
            conf = _read_config(path)
            with chdir(path.parent):
                for plugin in conf.plugins:
                    _import_plugin(plugin)
        except (util.UserError, ValueError, TypeError) as error:
            raise UsageError(f"{path} cannot be used: {error}") from error
        asv_plugin.setup()
        conf.environment_type = conf.environment_type or "virtualenv"
        return cls(path, conf)

    @property
    def root(self) -> Path:
        return self.config_file.parent

    @property
    def results_folder(self) -> Path:
        return self.root / str(self.conf.results_dir)

    @property
    def machine(self) -> str:
        """The name under which what is measured here is stored."""
        with self.active():
            return this_machine()

    @property
    def repo(self) -> Path:
        """The git repo: the configured folder, or asv's mirror of a remote one."""
        local = self.root / str(self.conf.repo)
        return local.resolve() if local.is_dir() else self.root / str(self.conf.project)

    @contextmanager
    def active(self) -> Iterator[None]:
        with chdir(self.root):
            try:
                yield
            except util.UserError as error:
                if str(error) == "Interrupted.":  # asv's spelling of Ctrl-C
                    raise KeyboardInterrupt from None
                raise UsageError(f"asv: {error}") from error

    def git(self, *arguments: str) -> str:
        return git.text(self.repo, *arguments)

    def resolve(self, revision: str) -> str:
        """The full hash of a commit."""
        if found := git.commit_hash(self.repo, revision):
            return found
        self.git("rev-parse")  # says so if there is no repo, or no git
        hint = ", a shallow clone: `git fetch --unshallow` gets its past"
        shallow = hint if git.is_shallow(self.repo) else ""
        raise UsageError(f"{revision!r} is not a commit of {self.repo}{shallow}")

    def commits(self, selection: str, last: int | None = None) -> list[str]:
        """Oldest first: a git range, or one revision, or the `last` commits up to either's end."""
        if last is None and not any(mark in selection for mark in ("..", "^!", "^-")):
            return [self.resolve(selection)]
        limit = [f"--max-count={last}"] if last else []
        found = self.git("rev-list", "--first-parent", *limit, "--end-of-options", selection, "--")
        if not found:
            raise UsageError(f"{selection!r} holds no commits")
        return found.split()[::-1]
