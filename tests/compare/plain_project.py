"""A scratch asv project with no perfpar suite.

Its benchmarks read a clock that only the code under test advances, so that verdicts are the same
on any machine and under any load.
"""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.scratch import perfpar, started

HEADER = """\
import os, sys
sys.path.insert(0, os.path.join(os.environ["ASV_ENV_DIR"], "project"))
import lib

now = 0.0

def timer():
    return now

def spend(seconds):
    global now
    now += seconds
"""
ONE_BENCHMARK = "def time_work():\n    spend(lib.COST)\n"
CONFIG = {
    "version": 1,
    "project": "plain",
    "repo": ".",
    "branches": ["HEAD"],
    "environment_type": "shared",
    "build_command": ["python -c 'import os; exit(os.path.exists(\"unbuildable\"))'"],
    "install_command": [],
    "uninstall_command": [],
}


@dataclass(frozen=True)
class PlainProject:
    folder: Path

    @classmethod
    def create(cls, folder, benchmarks=ONE_BENCHMARK):
        (folder / "benchmarks").mkdir(parents=True)
        (folder / "benchmarks/__init__.py").touch()
        (folder / "benchmarks/suite.py").write_text(f"{HEADER}\n{benchmarks}")
        (folder / "asv.conf.json").write_text(json.dumps(CONFIG))
        (folder / ".gitignore").write_text("__pycache__/\n/env/\n/results/\n")
        project = cls(folder)
        project.git("init", "--quiet", "--initial-branch=main")
        return project

    def git(self, *arguments):
        command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        return subprocess.check_output([*command, *arguments], cwd=self.folder, text=True).strip()

    def commit(self, library, subject="Change the library", builds=True):
        (self.folder / "lib.py").write_text(f"{library}\n")
        (self.folder / "unbuildable").unlink(missing_ok=True)
        if not builds:
            (self.folder / "unbuildable").touch()
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def start(self, *arguments):
        return started([sys.executable, "-m", "perfpar", *arguments], cwd=self.folder)

    def perfpar(self, *arguments):
        done = perfpar(self.folder, *arguments)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def git_files(self):
        return {p: p.read_bytes() for p in (self.folder / ".git").rglob("*") if p.is_file()}
