"""Scratch git repos, and the real commands to run in them."""

import json
import os
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from perfpar.project.scaffold import asv_config
from perfpar.system.process import kill_tree
from tests.warm import run_module

ROOT = Path(__file__).parents[1]
IDENTITY = {
    f"GIT_{who}_{field}": value
    for who in ("AUTHOR", "COMMITTER")
    for field, value in {"NAME": "perfpar tests", "EMAIL": "tests@example.invalid"}.items()
}


def git(folder, *arguments):
    variables = {**os.environ, **IDENTITY, "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(
        ["git", *arguments], cwd=folder, env=variables, check=True, capture_output=True, text=True
    )
    return done.stdout.strip()


def commit(folder, subject, files=None):
    """Write `files` (None deletes one), commit everything and return the hash."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--initial-branch=main")
    for name, content in (files or {}).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if content is None else path.write_text(content, encoding="utf-8")
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")


def project_files(binding, kernel):
    """Of a project whose `benchmarks/own.py` judges its `kernel.py`."""
    return {
        "asv.conf.json": json.dumps(asv_config("scratch")),
        ".gitignore": ".asv\nresults\n__pycache__\n",
        "benchmarks/__init__.py": "",
        "benchmarks/own.py": binding,
        "kernel.py": kernel,
    }


def add_to_implementation(binding, arguments):
    """Of the one that `init` wrote into this file."""
    written = binding.read_text()
    assert written.count(")\nperfpar.bind") == 1
    binding.write_text(written.replace(")\nperfpar.bind", f", {arguments})\nperfpar.bind"))


def perfpar(folder, *arguments, **variables):
    done = run_module("perfpar", folder, *arguments, **variables)
    assert "perfpar itself failed" not in done.stderr, done.stderr
    return done


def perfpar_json(folder, *arguments, **variables):
    """The exit code and the document, which must be strict JSON."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    done = perfpar(folder, *arguments, "--json", **variables)
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout, parse_constant=refuse)


@contextmanager
def started(command, **options):
    """A running program. A test that fails beside it kills it, and does not wait for its end."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)  # if ignored, it stays so
    process = subprocess.Popen(command, **pipes | options)
    signal.signal(signal.SIGINT, previous)
    with process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process.pid)


def wait_for(condition, process):
    """Until the condition holds, which it must while `process` runs."""
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def is_gone(pid):
    try:
        helper = psutil.Process(pid)
        for _ in range(500):  # an orphan stays a zombie where nothing reaps it
            if helper.status() == psutil.STATUS_ZOMBIE or not psutil.wait_procs([helper], 0.02)[1]:
                return True
    except psutil.NoSuchProcess:
        return True
    return False
