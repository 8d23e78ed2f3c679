"""The projects behind a history: their branches, and commands that work in them as copied."""

import os
import re
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

from perfpar.asv.config_file import nearest_config
from perfpar.core import naming
from perfpar.errors import UsageError
from perfpar.history.commits import branch_heads, trunk_head
from perfpar.history.sources import ResultsFolder, find_sources
from perfpar.system import git
from perfpar.system.command_line import join_command

PROGRAM_VARIABLE = "PERFPAR_PROGRAM"  # for a perfpar that is not on the PATH
_HASH_LENGTH = 10


class Revision(str):
    """A word of a command that is a commit's hash, which the project's repo must have."""


@dataclass(frozen=True)
class Projects:
    sources: tuple[ResultsFolder, ...]
    here: Path | None  # the configuration that a command finds by itself

    @classmethod
    def of(cls, paths: Iterable[str | os.PathLike[str]], for_any_folder: bool = False) -> Self:
        return cls(tuple(find_sources(paths)), None if for_any_folder else nearest_config(Path()))

    @property
    def repos(self) -> list[Path]:
        return list(dict.fromkeys(source.repo for source in self.sources if source.repo))

    def heads(self, asked: Sequence[str], warnings: list[str]) -> dict[str, str]:
        """The branches to follow, each with its last commit."""
        heads, unknown = {}, set(asked)
        for repo in self.repos:
            names = asked or [
                n for each in self.sources if each.repo == repo for n in each.branches
            ]
            found = branch_heads(repo, names) or branch_heads(repo, () if asked else ["HEAD"])
            warnings += [
                f"asv.conf.json names the branch {name!r}, which {repo} does not have; "
                f"following {', '.join(found)}"
                for name in dict.fromkeys(names)
                if found and not asked and name not in found
            ]
            for name, head in found.items():
                heads[self._branch_label(name, repo)] = head
            unknown -= found.keys()
        if unknown:
            where = f"a branch of {self.repos[0]}" if self.repos else "known without a git repo"
            raise UsageError(f"{min(unknown)!r} is not {where}")
        return heads

    def trunks(self, followed: Container[str]) -> dict[str, str]:
        """As `heads`, of each repo in which whatever is checked out is followed."""
        return {
            self._branch_label(name, repo): head
            for repo in self.repos
            if self._branch_label("HEAD", repo) in followed
            for name, head in trunk_head(repo).items()
        }

    def _branch_label(self, name: str, repo: Path) -> str:
        return name if len(self.repos) == 1 else f"{name} of {repo}"

    def command(self, *words: str, machine: str = "", file: Path | None = None) -> str:
        """Empty where no project can run it. `file` is a result of the project that is meant.

        What it measures is stored under `machine`, if that is a name of this one.
        """
        commits = [word for word in words if isinstance(word, Revision)]
        own_first = sorted(
            self.sources, key=lambda s: not (file and file.is_relative_to(s.results))
        )
        for source in own_first:
            if source.config and source.repo and all(_has(source.repo, c) for c in commits):
                line = [*words]
                if machine and machine != _names_here()[0] and machine in _names_here():
                    line += ["--machine", machine]
                if source.config != self.here:
                    is_found = nearest_config(source.config.parent) == source.config
                    line += ["--config", str(source.config.parent if is_found else source.config)]
                return spelled(*line)
        return ""

    def offer(self, *words: str, machine: str = "", file: Path | None = None) -> str:
        """As `command`, for a sentence: in backticks, and with the machine if it is another."""
        if not (command := self.command(*words, machine=machine, file=file)):
            return ""
        return f"`{command}`" + f" on {machine}" * bool(machine and machine not in _names_here())


def spelled(*words: str) -> str:
    shortened = (word[:_HASH_LENGTH] if isinstance(word, Revision) else word for word in words)
    return join_command([os.environ.get(PROGRAM_VARIABLE, "perfpar"), *shortened])


def selecting(*benchmarks: str) -> list[str]:
    """The options that choose just these. A variant comes with all its figures."""
    variants = {name: parsed[0] for name in benchmarks if (parsed := naming.parse(name))}
    names = (f"{variants[name]}." if name in variants else name for name in benchmarks)
    patterns = dict.fromkeys(f"^{re.escape(name)}{'$' * (name[-1] != '.')}" for name in names)
    words = [word for pattern in patterns for word in ("--bench", pattern)]
    # A smaller profile may leave a case out, and a device is used only if it is named.
    words += ["--profile", "full"] if variants else []
    devices = {variant.device for variant in variants.values()}
    return words + (["--device", *devices] if len(devices) == 1 and devices != {"cpu"} else [])


@lru_cache(maxsize=1024)
def _has(repo: Path, commit: str) -> bool:
    return bool(git.commit_hash(repo, commit))


@cache
def _names_here() -> list[str]:
    from perfpar.asv.machine import names_of_this_machine  # asv is slow to import

    return names_of_this_machine()
