"""Whether the working tree may be filed as a commit, as `asv run --set-commit-hash` would."""

import os
import re
import tempfile
from pathlib import Path
from typing import Any

from perfpar.asv.config_file import CONFIG_NAMES, output_folders
from perfpar.system import git

_SOURCE = re.compile(
    r".*\.(py[cdx]?|pxd|pth|so|dylib|dll|c|cc|cpp|cxx|cu|cuh|h|hpp|rs|go|swift|zig|metal|wgsl|ptx)"
)
# Git is told to ignore what a build makes, such as these. Other Python files are someone's code.
_IGNORED_SOURCE = re.compile(r"(?!.*(version|_pb2\w*)\.py$).*\.py")


def files_unlike(commit: str, conf: Any) -> list[str]:
    """Less what always comes from the working tree. Call it in the configuration's folder."""
    repo = Path(conf.repo) if Path(conf.repo).is_dir() else Path()
    top = Path(git.text(repo, "rev-parse", "--show-toplevel")).resolve()
    with tempfile.TemporaryDirectory(prefix="perfpar-") as scratch:
        # The user's own index may have been told to overlook a file.
        variables = {**os.environ, "GIT_INDEX_FILE": f"{scratch}/index"}
        git.run(top, "-c", "core.splitIndex=false", "read-tree", commit, variables=variables)

        def listed(*arguments: str) -> list[str]:
            return git.names(top, *arguments, variables=variables)

        others = ("ls-files", "--others", "--exclude-standard")
        edited = listed("diff", "--name-only", "--ignore-submodules=none")
        new = list(filter(_SOURCE.fullmatch, listed(*others)))
        new += filter(_IGNORED_SOURCE.fullmatch, listed(*others, "--ignored", "--directory"))
        venvs = [(top / name).parent for name in listed(*others, "*/pyvenv.cfg")]
    added = git.names(top, "diff", "--name-only", "--diff-filter=A", "--no-renames", commit)
    own = [Path(name).resolve() for name in (conf.benchmark_dir, *CONFIG_NAMES)]
    exempt = [path for path in (*own, *output_folders(conf, Path()), *venvs) if top in path.parents]
    names = {*edited, *added, *new}
    return sorted(name for name in names if not any(map((top / name).is_relative_to, exempt)))
