"""Which files of the working tree a worker gets. Any that git does not track may be a secret."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from perfpar.asv.circumstances import named_files
from perfpar.asv.config_file import CONFIG_NAMES, output_folders
from perfpar.asv.project import Project
from perfpar.core.formatting import some_of
from perfpar.errors import UsageError
from perfpar.system import git

_MAY_HOLD_BENCHMARKS = re.compile(
    rb"\bbind\b|globals\(|\b(time|timeraw|track|mem|peakmem)_|^(class|from) ", re.MULTILINE
)
_MOST_NAMED = 5


def _is_used(path: Path, benchmarks: Path, sources: str) -> bool:
    """Whether it holds benchmarks, or they import it or spell its name, suffix or folder."""
    if path.name.startswith("."):  # nobody should be told to commit .env
        return False
    spellings = [rf"""["'/]{re.escape(part)}["'/]""" for part in path.relative_to(benchmarks).parts]
    if path.suffix == ".py" and path.is_file():
        if path.stem == "__init__" or _MAY_HOLD_BENCHMARKS.search(path.read_bytes()):
            return True
        spellings.append(rf"\b(import|from) (\([^)]*|.*)\b{re.escape(path.stem)}\b")
    elif path.suffix:
        spellings.append(rf"""[*}}"']{re.escape(path.suffix)}["']""")
    return bool(re.search("|".join(spellings), sources))


def _used_among(candidates: set[Path], sent: set[Path], benchmarks: Path) -> set[Path]:
    modules = (p for p in sent if p.suffix == ".py" and benchmarks in p.parents and p.is_file())
    sources = "\n".join(path.read_text(errors="replace") for path in modules)
    return {path for path in candidates - sent if _is_used(path, benchmarks, sources)}


def _leading_nowhere_else(paths: set[Path], top: Path) -> set[Path]:
    """Less the links to anything but these files and their folders."""
    real = {path: Path(os.path.realpath(path)) for path in paths}
    regular = {path for path in paths if real[path] == path}
    targets = regular | {up for path in regular for up in path.parents if up.is_relative_to(top)}
    return regular | {path for path in paths if path.is_symlink() and real[path] in targets}


def _listed(top: Path, *options: str | Path) -> set[Path]:
    names = git.names(top, "ls-files", *options) if (top / ".git").exists() else []
    return {top / name for name in names}


def _spelled(paths: set[Path], top: Path) -> str:
    return some_of(sorted(os.path.relpath(path, top) for path in paths), _MOST_NAMED)


def files_to_send(
    project: Project, top: Path, benchmarks: Path, tell: Callable[[str], None]
) -> list[Path]:
    """What git tracks, and new modules of benchmarks with those that they import."""
    root = project.root
    unwanted = [*output_folders(project.conf, root), *(root / name for name in CONFIG_NAMES)]

    def is_wanted(path: Path) -> bool:
        return (
            (path.is_file() or path.is_symlink())
            and {"__pycache__", ".git"}.isdisjoint(path.relative_to(top).parts)
            and not any(map(path.is_relative_to, unwanted))
        )

    own = set(filter(is_wanted, benchmarks.rglob("*")))
    ignored = _listed(top, "--others", "--ignored", "--exclude-standard", "--", benchmarks)
    modules = {path for path in own - ignored if path.suffix == ".py"}
    chosen = set(filter(is_wanted, _listed(top, "--recurse-submodules")))
    while new := _used_among(modules, chosen, benchmarks):
        chosen |= new
    sent = _leading_nowhere_else(chosen, top)

    scripts = {(root / name).resolve() for name in named_files(project.conf)}
    if missing := _used_among(own, sent, benchmarks) | set(filter(Path.is_file, scripts - sent)):
        raise UsageError(
            "workers get only what git tracks, and follow no link out of that. If it is no secret, "
            f"`git add` what the benchmarks or the build need: {_spelled(missing, top)}"
        )
    if own - sent:
        tell(f"workers do not get what git does not track: {_spelled(own - sent, top)}")
    return sorted(sent)
