"""Running a module as `python -m` would, in a fork of a process that has the libraries loaded."""

import atexit
import gc
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

# perfpar.cli is left out, since it looks at the streams as it loads.
_LOADED = """
    json5 pandas plotly.offline pyarrow.parquet pydantic.type_adapter rich.progress scipy.special
    typer perfpar.asv.running perfpar.compare.bisection perfpar.compare.gates perfpar.compare.known
    perfpar.report.changes perfpar.report.terminal.comparison perfpar.runner.pool
"""
_READ_AS_PYTHON_STARTS = re.compile(r"PYTHON.*|LD_.*|LANG|LC_.*|TZ|.*_THREADS")
_SEARCH = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).parents[1]]

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload([__name__, *_LOADED.split()])


def _start_up(variables):
    return {name: v for name, v in variables.items() if _READ_AS_PYTHON_STARTS.fullmatch(name)}


_START_UP = _start_up(os.environ)


def _run_forked(module, arguments, folder, variables, search, printed):
    gc.freeze()  # a collection would copy every page of the libraries
    multiprocessing.set_start_method(None, force=True)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for number, path in enumerate([os.devnull, *printed]):
        os.dup2(os.open(path, os.O_RDWR | os.O_APPEND), number)
    sys.argv[1:], sys.path[:] = arguments, [str(Path.cwd()), *search]
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    finally:
        atexit._run_exitfuncs()


def run_module(module, folder, *arguments, **variables):
    command, variables = (
        [sys.executable, "-m", module, *map(str, arguments)],
        os.environ | variables,
    )
    if not _START_UP == _start_up(os.environ) == _start_up(variables):  # too late for a fork
        streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "encoding": "utf-8"}
        return subprocess.run(command, cwd=folder, env=variables, **streams)
    with tempfile.TemporaryDirectory() as scratch:
        printed = [Path(scratch, name) for name in ("out", "err")]
        for path in printed:
            path.touch()
        job = module, command[3:], folder, variables, _SEARCH, printed
        fork = _forks.Process(target=_run_forked, args=job)
        fork.start()
        try:
            fork.join()
        finally:
            fork.kill()
        texts = (path.read_text(encoding="utf-8") for path in printed)
        return subprocess.CompletedProcess(command, fork.exitcode, *texts)
