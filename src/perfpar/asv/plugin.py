"""perfpar's asv plugin: `"plugins": [".perfpar.asv.plugin"]` in asv.conf.json.

asv has no hooks for these, so the plugin patches a few of its functions, all in this file. It

- adds the "shared" environment type, and puts perfpar into the other types;
- names the machine, and describes a new one without asking;
- reuses a build only if it was made in the same way, and leaves no process behind;
- files a result under no commit but the one that was measured;
- checks commits out of shallow and partial clones too;
- runs, with each time that is selected, the verdicts that cover it;
- keeps verdicts, and the reasons for failures, in a companion of each result file;
- keeps only the end of what a benchmark prints;
- keeps what builds and benchmarks print, and credentials, out of the results;
- sets a result file that is not JSON aside, so that its commit can be measured again;
- writes atomically, saves as it goes, and lets one run at a time into a results folder.
"""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from unittest import mock

from asv import runner, util
from asv.benchmarks import Benchmarks
from asv.commands import run as run_command
from asv.commands.find import Find
from asv.environment import Environment
from asv.machine import MachineCollection
from asv.plugins.git import Git
from asv.results import Results
from filelock import FileLock

from perfpar.asv.bridge import SELECTION_VARIABLE
from perfpar.asv.circumstances import STEPS, build_digest
from perfpar.asv.companion import SUFFIX
from perfpar.asv.config_file import as_list
from perfpar.asv.coverage import with_verdicts
from perfpar.asv.locking import results_lock, timing_lock
from perfpar.asv.machine import register_machine
from perfpar.asv.measurement_cache import FOLDER_VARIABLE
from perfpar.asv.output_tail import keeping_tails, take_tail
from perfpar.asv.provisioning import provide_perfpar
from perfpar.asv.recorder import Recorder
from perfpar.asv.redaction import redacted_command, secrets_among
from perfpar.asv.shared_environment import SharedEnvironment  # noqa: F401, asv finds it by import
from perfpar.asv.working_tree import files_unlike
from perfpar.errors import UsageError
from perfpar.system.checkouts import check_out
from perfpar.system.descendants import owning_children
from perfpar.system.files import write_atomically
from perfpar.system.process import describe_exit
from perfpar.system.targets import SUBDIR_VARIABLE

Function = Callable[..., Any]

PATCHES: dict[tuple[Any, str], Function] = {}  # by the module or class, and the function's name
recorder = Recorder()
_while_spawning = ExitStack()  # holds what must go when the benchmarks of one commit end
_set_commit_hash: ContextVar[str | None] = ContextVar("set_commit_hash", default=None)
_SECONDS_TO_LEAVE = 2.0


class CheckoutFailed(util.UserError):  # type: ignore[misc]
    pass


def _patch(owner: Any, name: str) -> Callable[[Function], Function]:
    """Have `setup` replace `owner.name` by the decorated function, with the original first."""
    return lambda wrapper: PATCHES.setdefault((owner, name), wrapper)


def _wrapped(original: Function, wrapper: Function) -> Function:
    return functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs))


@functools.cache
def setup() -> None:
    """Called by asv as it loads the plugin."""
    for (owner, name), wrapper in PATCHES.items():
        setattr(owner, name, _wrapped(getattr(owner, name), wrapper))


@_patch(util, "write_json")
def _write_json(
    _: Function, path: str, data: Any, api_version: int | None = None, compact: bool = False
) -> None:
    content = data if api_version is None else {**data, "version": api_version}
    text = json.dumps(content, indent=None if compact else 4, sort_keys=not compact)
    write_atomically(Path(path).resolve(), text.encode())


@_patch(MachineCollection, "save")
def _save_machine(save: Function, name: str, entry: Any, _path: str | None = None) -> None:
    """asv reads and rewrites the whole file, which would drop what another run has just added."""
    with FileLock(f"{_path or MachineCollection.get_machine_file_path()}.lock"):
        save(name, entry, _path)


def _refuse_existing(conf: Any, specifiers: list[str] | None) -> None:
    if any(str(each).startswith("existing") for each in specifiers or [conf.environment_type]):
        raise util.UserError(
            "an 'existing' environment holds the working tree, and cannot measure a commit: "
            "use the type 'shared' for the packages of this Python"
        )


@_patch(Find, "run")
def _find(find: Function, conf: Any, *args: Any, **kwargs: Any) -> Any:
    _refuse_existing(conf, kwargs.get("env_spec"))
    return find(conf, *args, **kwargs)


@_patch(Benchmarks, "discover")
def _discover(
    discover: Function, conf: Any, repo: Any, environments: Any, commits: Any, **kwargs: Any
) -> Any:
    """Here asv first knows what it will measure, and has measured nothing yet."""
    if given := _set_commit_hash.get():
        commit = repo.get_hash_from_name(given)
        refusal = f"--set-commit-hash {given} would file other code under {commit[:8]}"
        builds = [environment.can_install_project() for environment in environments]
        if any(builds) and (others := set(commits) - {commit}):
            raise util.UserError(f"{refusal}: this run builds {min(others)[:8]}")
        try:
            unlike = [] if all(builds) else files_unlike(commit, conf)
        except UsageError as error:
            raise util.UserError(f"{refusal}: no working tree holds it. {error}") from error
        if unlike:
            raise util.UserError(
                f"{refusal}: the working tree differs from it in {', '.join(unlike[:5])}. "
                "Check that commit out and stash the rest, or use "
                f"`perfpar compare {commit[:8]} --run`"
            )
    for environment in environments[1:]:  # asv installs into these only if the commit changes
        if environment.installed_commit_hash:
            provide_perfpar(environment, conf)
    found = functools.partial(discover, conf, repo, environments, commits, **kwargs)
    # Only in a run: `asv find` and `asv profile` take exactly one benchmark.
    return with_verdicts(found) if SELECTION_VARIABLE in os.environ else found()


@_patch(run_command.Run, "run")
def _run(run: Function, conf: Any, *args: Any, **kwargs: Any) -> Any:
    if kwargs.get("range_spec"):
        _refuse_existing(conf, kwargs.get("env_spec"))
    _set_commit_hash.set(None if kwargs.get("dry_run") else kwargs.get("set_commit_hash"))
    machine = register_machine(kwargs.get("machine"))
    bench = kwargs.get("bench") or []
    os.environ[SELECTION_VARIABLE] = json.dumps([bench] if isinstance(bench, str) else bench)
    os.environ[SUBDIR_VARIABLE] = conf.repo_subdir or ""
    os.environ["ASV_CONF_DIR"] = str(Path.cwd())  # asv leaves it out for an existing environment
    with (
        results_lock(Path(conf.results_dir)),
        tempfile.TemporaryDirectory(prefix="perfpar-") as scratch,
        _while_spawning,
    ):
        # asv rewrites the file of machines in each run, so it gets one that can be written.
        kwargs.update(machine=machine["machine"], _machine_file=f"{scratch}/machine.json")
        MachineCollection.save(kwargs["machine"], machine, kwargs["_machine_file"])
        recorder.start(conf)
        return run(conf, *args, **kwargs)


@_patch(run_command, "iter_results_for_machine_and_hash")
def _results_to_skip(stored: Function, folder: str, *args: Any) -> Iterator[Any]:
    for results in stored(folder, *args):
        recorder.drop_unsettled(results, Path(folder))
        yield results


@_patch(runner, "get_spawner")
def _get_spawner(get_spawner: Function, environment: Any, folder: str, launch_method: Any) -> Any:
    _while_spawning.close()
    _while_spawning.enter_context(timing_lock())
    measurements = _while_spawning.enter_context(tempfile.TemporaryDirectory(prefix="perfpar-"))
    _while_spawning.enter_context(mock.patch.dict(os.environ, {FOLDER_VARIABLE: measurements}))
    _while_spawning.enter_context(owning_children(measurements))
    if os.name == "posix":
        _while_spawning.enter_context(keeping_tails(Path(measurements)))
    # A configuration is shared with machines on which a fork is unsafe or impossible.
    return get_spawner(environment, folder, launch_method if sys.platform == "linux" else "spawn")


@_patch(runner.Spawner, "run")
@_patch(runner.ForkServer, "run")
def _run_benchmark(run: Function, *args: Any, **kwargs: Any) -> tuple[str, int]:
    printed, code = run(*args, **kwargs)
    return printed + take_tail(), code


@_patch(runner.ForkServer, "__init__")
def _start_fork_server(start: Function, server: Any, *args: Any) -> None:
    try:
        start(server, *args)
    except BaseException:
        shutil.rmtree(getattr(server, "tmp_dir", ""), ignore_errors=True)
        raise


@_patch(runner.Spawner, "close")
@_patch(runner.ForkServer, "close")
def _close_spawner(close: Function, spawner: Any) -> None:
    with _while_spawning:
        if (server := getattr(spawner, "server_proc", None)) and server.poll() is None:
            # asv allows it a tenth of a second to remove its temporary file.
            os.killpg(server.pid, signal.SIGINT)
            with suppress(subprocess.TimeoutExpired):
                server.wait(_SECONDS_TO_LEAVE)
        close(spawner)


@_patch(Environment, "__init__")
def _make_environment(make: Function, environment: Any, conf: Any, *args: Any) -> None:
    """asv would install a wheel that another build command had left in its cache."""
    environment.build_digest = build_digest(conf, environment.tool_name)
    make(environment, conf, *args)
    if secrets := secrets_among(environment.env_vars | environment.requirements):
        raise util.UserError(
            f'"matrix" has a credential in {secrets[0]}, and asv writes the matrix into every '
            "result and its file name. Export it instead: builds and benchmarks inherit variables"
        )
    environment._cache._path += f"-{environment.build_digest}"


@_patch(Environment, "_get_install_checksum")
def _install_checksum(checksum: Function, environment: Any) -> list[Any]:
    return [*checksum(environment), environment.build_digest]


@_patch(Git, "checkout")
def _checkout(_: Function, repo: Any, folder: str, commit: str) -> None:
    """A failure here ends the run. It is the clone's, and asv would store it as the commit's."""
    try:
        check_out(Path(repo._path), Path(folder), commit)
    except UsageError as error:
        raise CheckoutFailed(str(error)) from error


@_patch(Environment, "_interpolate_and_run_commands")
def _run_commands(
    run: Function, environment: Any, commands: Any, default_cwd: str, **kwargs: Any
) -> None:
    """Say which command failed, without its arguments, which may hold a token."""
    step = next((key for key in STEPS if getattr(environment, f"_{key}") is commands), None)
    for number, command in enumerate(as_list(commands), 1):
        try:
            run(environment, [command], default_cwd, **kwargs)
        except util.ProcessError as error:
            late = error.retcode == util.TIMEOUT_RETCODE
            which = f"{step} {number}" if step else "asv's default"
            ending = "timed out" if late else describe_exit(error.retcode)
            error.summary = f"`{redacted_command(error.args, default_cwd)}` ({which}) {ending}"
            raise


@_patch(Environment, "install_project")
def _install(install: Function, environment: Any, conf: Any, repo: Any, commit: str) -> None:
    if environment.installed_commit_hash != commit:
        # asv moves the checkout first: after a kill, it would pass for the previous commit.
        environment._set_installed_commit_hash(None)
    for cache in Path(environment._path).glob("asv-build-cache-*"):
        if str(cache) != environment._cache._path:
            shutil.rmtree(cache)
    try:
        with owning_children(spare_daemons=True):
            install(environment, conf, repo, commit)
    except util.ProcessError as error:
        why = getattr(error, "summary", "git could not read the commit")
        output = f"{error.stdout}{error.stderr}\n{error}"
        recorder.build_failed(commit, environment.name, why, output)
        raise
    # A commit may be older than the project's folder, and still have what ../engine.py names.
    Path(environment._build_root, conf.repo_subdir or "").mkdir(parents=True, exist_ok=True)
    provide_perfpar(environment, conf)


def _set_aside_if_damaged(path: Path) -> bool:
    """asv would refuse to measure its commit again."""
    try:
        json.loads(path.read_bytes())
    except ValueError:
        path.replace(path.with_name(f"{path.name}.damaged"))
        return True
    except FileNotFoundError:
        pass
    return False


@_patch(Results, "load_data")
def _load_data(load_data: Function, results: Any, folder: str) -> None:
    path = Path(folder, str(results._filename))
    if _set_aside_if_damaged(path):
        _set_aside_if_damaged(path.with_suffix(SUFFIX))
    load_data(results, folder)
    recorder.will_save(results, Path(folder))


@_patch(Results, "add_result")
def _add_result(
    add_result: Function, results: Any, benchmark: Any, result: Any, *args: Any, **kwargs: Any
) -> None:
    if recorder.keeps(results, benchmark["name"]):
        if benchmark["name"] not in results.get_all_result_keys():  # asv expects an entry
            add_result(results, benchmark, result, *args, **kwargs)
        return
    kept = results.benchmark_version.get(benchmark["name"]) == benchmark["version"]
    add_result(results, benchmark, result, *args, **kwargs)
    recorder.add(results, benchmark, result, kwargs.get("selected_idx"), kept)


@_patch(Results, "save")
def _save(save: Function, results: Any, folder: str) -> None:
    # The companion goes first: a kill in between must not leave a time without its verdict.
    recorder.save(results, Path(folder))
    save(results, folder)
