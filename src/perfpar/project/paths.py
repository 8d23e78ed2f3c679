"""How a path that was typed for `perfpar init` is spelled in the files that it writes."""

import os
from dataclasses import dataclass
from pathlib import Path

from perfpar.system import git
from perfpar.system.command_line import join_command, split_command
from perfpar.system.targets import split_target


def _absolute(path: Path) -> Path:
    """A link keeps its own name."""
    return path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name


def found(word: str, folder: Path) -> Path | None:
    """The file or folder that a word names: from where it was typed, or from the project."""
    is_in_repo = Path.cwd().is_relative_to(git.top_folder(folder))
    starts = (Path.cwd(), folder) if is_in_repo else (folder, Path.cwd())
    paths = (start / os.path.expanduser(word) for start in starts if word)  # noqa: PTH111
    # Neither of these raises, on an unknown user or on a word that is too long for a path.
    return next((_absolute(path) for path in paths if os.path.exists(path)), None)  # noqa: PTH110


def located(value: str, folder: Path) -> str:
    """A path or FILE.py:NAME, made absolute. What names no file, as a hub's name, stays."""
    file, name = split_target(value)
    return f"{found(file, folder) or file}{name}"


def _is_in_a_venv(program: Path) -> bool:
    return os.path.exists(program.parent.parent / "pyvenv.cfg")  # noqa: PTH110


@dataclass(frozen=True)
class ProjectPaths:
    """Paths into the repo are written as relative ones, which hold in every clone and commit."""

    folder: Path  # of the configuration
    code: Path  # what `perfpar.checkout()` is a commit's copy of

    def _from(self, start: Path, path: Path) -> str:
        if not path.is_relative_to(git.top_folder(self.folder)):
            return str(path)
        relative = Path(os.path.relpath(path, start)).as_posix()
        return relative if relative.partition("/")[0] in (".", "..") else f"./{relative}"

    def in_working_tree(self, value: str) -> str:
        """For a model or a reference that `located` gave."""
        file, name = split_target(value)
        return self._from(self.folder, Path(file)) + name if Path(file).is_absolute() else value

    def in_each_commit(self, word: str) -> str:
        """An absolute path into the repo would have the working tree judged as every commit."""
        path = _absolute(Path(word)) if Path(word).is_absolute() else found(word, self.folder)
        if path is None or (not Path(word).is_absolute() and path == _absolute(self.code / word)):
            return word
        return str(path) if _is_in_a_venv(path) else self._from(self.code, path)

    def target(self, target: str) -> str:
        file, name = split_target(target)
        return self.in_each_commit(file) + name if name else target

    def _argument(self, word: str, is_relative_too: bool) -> str:
        """A script follows the commits. What git does not know, such as a model, cannot."""
        flag, equals, value = word.rpartition("=")
        path = found(value, self.folder) if is_relative_too or Path(value).is_absolute() else None
        if path and git.tracks(self.folder, path):
            return flag + equals + self.in_each_commit(value)
        leaves_repo = path and not path.is_relative_to(git.top_folder(self.folder))
        return f"{flag}{equals}{path}" if leaves_repo and value.startswith("..") else word

    def command(self, line: str) -> str:
        program, *rest = words = split_command(line)
        if Path(program).name != program:  # which is not looked for on the PATH
            path = found(program, self.folder)
            program = str(path) if path and _is_in_a_venv(path) else self.in_each_commit(program)
        moved = [program, *(self._argument(word, is_relative_too=True) for word in rest)]
        return line if moved == words else join_command(moved)

    def build_step(self, line: str) -> str:
        """Its relative paths begin at the commit's folder, wherever they were typed."""
        words = split_command(line)
        moved = [self._argument(word, is_relative_too=False) for word in words]
        return line if moved == words else join_command(moved)

    def in_no_commit(self, line: str) -> list[str]:
        """The arguments of a command that name a file which only the working tree has."""
        values = (word.rpartition("=")[2] for word in split_command(line)[1:])
        paths = {x: found(x, self.folder) for x in values if not Path(x).is_absolute()}
        inside = {x: p for x, p in paths.items() if p and p.is_relative_to(self.code)}
        return [word for word, path in inside.items() if not git.tracks(self.folder, path)]
