"""One commit, measured on a worker. It is a run of its own, in a process that ends with it."""

import os
import platform
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from perfpar.asv import plugin
from perfpar.asv.circumstances import host_digest
from perfpar.asv.locking import TIMING_LOCK_VARIABLE
from perfpar.asv.machine import register_machine, this_hardware
from perfpar.asv.project import Project
from perfpar.asv.running import CommitOutcome, run_commits
from perfpar.cluster.parcels import Pack, ProjectParcel, unpack_commit, unpack_project
from perfpar.devices.cpu import own_cores
from perfpar.errors import UsageError
from perfpar.system.files import digest_of_files
from perfpar.system.process import ProcessError
from perfpar.system.toolchains import nvidia_gpus
from perfpar.system.worker import Worker

# Dask sets these for its workers. They would make a time differ from that of a plain run.
SET_BY_DASK = re.compile(r"(OMP|MKL|OPENBLAS)_NUM_THREADS|MALLOC_TRIM_THRESHOLD_|PYTHONHASHSEED")

_one_at_a_time = threading.Lock()  # a worker may have several threads, and several clients
_KEPT_CHARACTERS = 2000


class Host(NamedTuple):
    """What a worker says of itself."""

    node: str
    machine: str  # the name under which a plain run there stores its results
    hardware: Mapping[str, str]  # as in asv's machine.json
    gpus: str
    cores: tuple[int, ...]  # that the worker may use
    perfpar: str
    circumstances: str = ""  # a digest of its libraries, compilers, drivers, models and so on


class Task(NamedTuple):
    run: str  # the same for all tasks of one run
    project: ProjectParcel | None  # with a worker's first task
    root: str
    packs: list[Pack]
    stored: Mapping[str, bytes]  # the files that this commit and machine have so far
    cores: tuple[int, ...]
    variables: Mapping[str, str]
    settings: Mapping[str, Any]  # for `run_commits`


class Returned(NamedTuple):
    outcomes: list[CommitOutcome]
    files: dict[str, bytes]  # by their paths in a results folder
    problem: str = ""  # why the task cannot be done
    printed: str = ""  # by builds and benchmarks that failed: for the terminal, never the results


def own_digest() -> str:
    """Tells whether two machines have the same perfpar, and so the same judge."""
    package = Path(__file__).parents[1]
    sources = set(package.glob("[!_]*/**/*.py")) - set(package.glob("engine/**/*.py"))
    return digest_of_files(*sorted(sources))


def describe(programs: dict[str, bool]) -> Host:
    """`programs` are those that the project's build names."""
    plugin.setup()  # other workers read and write the same list of machines
    # Registered now, or the name of a seat would be the only one here, and pass for the machine's.
    found = register_machine(None)["machine"], this_hardware(), _gpus(), own_cores()
    return Host(platform.node(), *found, own_digest(), host_digest(SET_BY_DASK, programs))


def _gpus() -> str:
    """Their models, without starting any. Empty only if there is none."""
    if (models := nvidia_gpus("name")) is not None:
        return models or "nvidia"
    return "other" if sys.platform != "linux" or any(Path("/dev/dri").glob("render*")) else ""


def _home(worker: Any, run: str) -> Path:
    return Path(worker.local_directory, f"perfpar-{run}")


def tidy_up(run: str, dask_worker: Any) -> None:
    """Dask fills in the last argument, by its name."""
    shutil.rmtree(_home(dask_worker, run), ignore_errors=True)


def measure(task: Task) -> Returned:
    from distributed import get_worker

    home = _home(get_worker(), task.run)
    with _one_at_a_time:
        if task.project:
            shutil.rmtree(home, ignore_errors=True)
            unpack_project(task.project, home)
        unpack_commit(task.packs, home / "repo")
        results = home / "results"
        shutil.rmtree(results, ignore_errors=True)
        for name, content in task.stored.items():
            (results / name).parent.mkdir(parents=True, exist_ok=True)
            (results / name).write_bytes(content)
        return _run_apart(task, home)


def _run_apart(task: Task, home: Path) -> Returned:
    variables = {name: v for name, v in os.environ.items() if not SET_BY_DASK.fullmatch(name)}
    if _gpus() and (task.settings["device"] != "cpu" or sys.platform != "linux"):
        # Workers that see one GPU each need not wait for one another.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        gpu = visible if re.fullmatch(r"[\w-]+", visible) else "any"
        variables[TIMING_LOCK_VARIABLE] = f"{tempfile.gettempdir()}/perfpar-gpu-{gpu}.lock"
    log, variables = home / "printed", variables | dict(task.variables)
    log.write_bytes(b"")
    run = partial(_run_commit, task.cores, task.packs[0].commit, task.settings, log)
    try:
        with Worker(folder=home / "tree" / task.root, variables=variables) as worker:
            returned = worker.run(run)
    except (ProcessError, UsageError) as error:
        said = log.read_text(errors="replace")[-_KEPT_CHARACTERS:]
        raise RuntimeError(f"{error}\n{said}".strip()) from None
    return returned._replace(printed=log.read_text(errors="replace").strip())


def _run_commit(
    cores: tuple[int, ...], commit: str, settings: Mapping[str, Any], log: Path, _: object
) -> Returned:
    """In the worker."""
    with log.open("ab") as file:
        for printed in (1, 2):
            os.dup2(file.fileno(), printed)
    if sys.platform == "linux":
        os.sched_setaffinity(0, cores)
    try:
        project = Project.load()
        outcomes = run_commits(project, [commit], lambda *_: None, **settings)
    except UsageError as error:
        return Returned([], {}, str(error))
    results = project.results_folder
    written = filter(Path.is_file, results.rglob("[!.]*"))
    return Returned(outcomes, {p.relative_to(results).as_posix(): p.read_bytes() for p in written})
