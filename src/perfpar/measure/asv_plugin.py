"""perfpar's asv plugin: `"plugins": [".perfpar.measure.asv_plugin"]` in asv.conf.json.

asv has no hooks for these, so the plugin wraps a few of its functions. It

- adds the "shared" environment type, and puts perfpar into the other types;
- describes a new machine without asking;
- keeps verdicts, and the reasons for failures, in a companion of each result file;
- writes atomically, saves as it goes, and lets one run at a time into a results folder.
"""

import functools
import json
import os
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from asv import machine, runner, util
from asv.commands.run import Run
from asv.environment import Environment
from asv.results import Results

from perfpar.files import write_atomically
from perfpar.measure import handover
from perfpar.measure.bridge import SELECTION_VARIABLE
from perfpar.measure.locking import results_lock
from perfpar.measure.provisioning import provide_perfpar, uses_perfpar
from perfpar.measure.recorder import Recorder
from perfpar.measure.shared_environment import SharedEnvironment

recorder = Recorder()


def _wrap(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace `owner.name` by the decorated function, which gets the original first."""

    def install(wrapper: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, lambda *args, **kwargs: wrapper(original, *args, **kwargs))

    return install


def _write_json(
    path: str, data: Any, api_version: int | None = None, compact: bool = False
) -> None:
    content = data if api_version is None else {**data, "version": api_version}
    text = json.dumps(content, indent=None if compact else 4, sort_keys=not compact)
    write_atomically(Path(path).resolve(), text.encode())


def register_machine(name: str | None = None) -> None:
    """Do what `asv machine --yes` does, unless asv knows this machine already."""
    name = name or machine.Machine.get_unique_machine_name()
    if Path(name).name != name or name.startswith("."):
        raise util.UserError(f"the machine name {name!r} names a folder: no slash or leading dot")
    try:
        machine.MachineCollection.load(name)
    except util.UserError:
        machine.MachineCollection.save(name, {**machine.Machine.get_defaults(), "machine": name})


@functools.cache
def setup() -> None:
    """Called by asv as it loads the plugin."""
    util.write_json = _write_json

    @_wrap(Run, "run")
    def _(run: Any, conf: Any, *args: Any, **kwargs: Any) -> Any:
        register_machine(kwargs.get("machine"))
        patterns = kwargs.get("bench") or []
        os.environ[SELECTION_VARIABLE] = json.dumps(
            [patterns] if isinstance(patterns, str) else patterns
        )
        with results_lock(Path(conf.results_dir)):
            recorder.start(conf)
            return run(conf, *args, **kwargs)

    @_wrap(runner, "get_spawner")
    def _(get_spawner: Any, *args: Any, **kwargs: Any) -> Any:
        cleanup = ExitStack()
        os.environ[handover.FOLDER_VARIABLE] = cleanup.enter_context(tempfile.TemporaryDirectory())
        cleanup.callback(os.environ.pop, handover.FOLDER_VARIABLE, None)
        spawner = get_spawner(*args, **kwargs)
        cleanup.callback(spawner.close)
        spawner.close = cleanup.close
        return spawner

    @_wrap(Environment, "install_project")
    def _(install: Any, environment: Any, conf: Any, repo: Any, commit: str) -> None:
        if environment.installed_commit_hash != commit:
            # asv moves the checkout first: after a kill, it would pass for the previous commit.
            environment._set_installed_commit_hash(None)
        try:
            install(environment, conf, repo, commit)
        except util.ProcessError as error:
            recorder.build_failed(commit, f"{error}\n{error.stdout}{error.stderr}")
            raise
        shared = isinstance(environment, SharedEnvironment)
        if not shared and uses_perfpar(Path(conf.benchmark_dir)):
            provide_perfpar(environment)

    @_wrap(Results, "load_data")
    def _(load_data: Any, results: Any, folder: str) -> None:
        load_data(results, folder)
        recorder.will_save(results, Path(folder))

    @_wrap(Results, "add_result")
    def _(
        add_result: Any, results: Any, benchmark: Any, result: Any, *args: Any, **kw: Any
    ) -> None:
        add_result(results, benchmark, result, *args, **kw)
        recorder.add(results, benchmark, result)

    @_wrap(Results, "save")
    def _(save: Any, results: Any, folder: str) -> None:
        # The companion goes first: a kill in between must not leave a time without its verdict.
        recorder.save(results, Path(folder))
        save(results, folder)
