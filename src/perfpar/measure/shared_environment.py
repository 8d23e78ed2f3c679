"""The asv environment type "shared": the running Python's packages, with nothing to install."""

import os
import shutil
import site
import sys
import sysconfig
import venv
from pathlib import Path
from typing import Any

from asv import util
from asv.environment import Environment, EnvironmentUnavailable

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"


class SharedEnvironment(Environment):  # type: ignore[misc]
    """A venv of its own, into which a commit may be installed, on top of our site-packages.

    So the benchmarks get the very perfpar and libraries that the user runs, from no index.
    """

    tool_name = "shared"

    def __init__(self, conf: Any, python: str, requirements: Any, tagged_env_vars: Any) -> None:
        if python != _PYTHON:
            raise EnvironmentUnavailable(f"a shared environment has Python {_PYTHON}, not {python}")
        self._requirements = requirements  # asv's constructor reads it before setting it
        super().__init__(conf, python, requirements, tagged_env_vars)

    @classmethod
    def matches(cls, python: str) -> bool:
        return python == _PYTHON

    def create(self) -> None:
        if self._is_setup:  # type: ignore[has-type]
            return
        # Laid anew each time, since the Python that runs us may have moved.
        for stale in Path(self._path, "bin").glob("python*"):
            stale.unlink()
        venv.create(self._path, symlinks=os.name != "nt")
        folders = site.getsitepackages()
        if site.ENABLE_USER_SITE:
            folders.insert(0, site.getusersitepackages())
        folders.append(str(Path(__file__).parents[2]))
        packages = sysconfig.get_path("purelib", "venv", {"base": self._path})
        lines = [f"import site; site.addsitedir({folder!a})\n" for folder in folders]
        Path(packages, "shared.pth").write_text("".join(lines), encoding="ascii")
        if self._requirements:
            wanted = [
                name.removeprefix("pip+") + (f"=={version}" if version else "")
                for name, version in self._requirements.items()
            ]
            self.run(["-m", "pip", "install", *wanted])
        self._is_setup = True

    def find_executable(self, executable: str) -> str:
        """asv looks only inside the environment, where `make` and `cmake` are not."""
        try:
            return str(super().find_executable(executable))
        except OSError:
            return shutil.which(executable) or executable

    def run_executable(self, executable: str, args: list[str], **kwargs: Any) -> Any:
        try:
            return super().run_executable(executable, args, **kwargs)
        except (FileNotFoundError, PermissionError) as error:  # such as a script a commit lacks
            raise util.ProcessError([executable, *args], 127, "", str(error)) from error

    def run(self, args: list[str], **kwargs: Any) -> Any:
        return self.run_executable("python", args, **kwargs)
