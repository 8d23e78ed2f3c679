"""Real Dask clusters, on loopback."""

import json
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from perfpar.asv.project import Project
from perfpar.cluster.parcels import _packs, pack_project, unpack_commit, unpack_project
from perfpar.cluster.seats import Seating
from perfpar.cluster.task import Host
from perfpar.errors import UsageError
from perfpar.history import load
from perfpar.system.checkouts import check_out
from tests.compare.plain_project import CONFIG, PlainProject
from tests.scratch import commit, git, is_gone, perfpar, wait_for

distributed = pytest.importorskip("distributed")

BENCHMARKS = """
def track_cost():
    return lib.COST

def track_cores():
    return len(os.sched_getaffinity(0))

def track_threads_set():
    return int("OMP_NUM_THREADS" in os.environ)
"""
# It notes each build, and holds one of them up until it is killed.
BUILD = """\
import os, pathlib, sys, time
notes = pathlib.Path({notes!r})
with (notes / "builds").open("a") as file:
    file.write("built\\n")
if "2" in open("lib.py").read() and not (notes / "stuck").exists():
    (notes / "pid").write_text(str(os.getpid()))
    (notes / "pid").rename(notes / "stuck")
    parent = os.getppid()
    while os.getppid() == parent:
        time.sleep(0.1)
sys.exit(os.path.exists("unbuildable"))
"""
READS_TREE = """
import pathlib
from . import helper
here = pathlib.Path(__file__).parent

def track_answer():
    return int((here / helper.NAME).read_text())

def track_secrets():
    files = filter(pathlib.Path.is_file, here.parent.rglob("*"))
    return sum(b"hsifdrows"[::-1] in path.read_bytes() for path in files)
"""
needs_two_cores = pytest.mark.skipif(
    len(getattr(os, "sched_getaffinity", lambda _: ())(0)) < 2, reason="needs two cores, on Linux"
)


def listening_addresses(process):
    for member in [process, *process.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):  # the other worker starts and ends programs meanwhile
            yield from (c.laddr.ip for c in member.net_connections() if c.status == "LISTEN")


def one_worker_here(tmp_path):
    on_loopback = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    return distributed.LocalCluster(
        n_workers=1, processes=False, local_directory=tmp_path / "worker", **on_loopback
    )


@needs_two_cores
@pytest.mark.slow
def test_every_commit_is_measured_though_a_worker_is_killed(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    project = PlainProject.create(tmp_path / "project", BENCHMARKS)
    config = {**CONFIG, "build_command": ["python build.py"]}
    (project.folder / "asv.conf.json").write_text(json.dumps(config))
    (project.folder / "build.py").write_text(BUILD.format(notes=str(tmp_path)))
    commits = [project.commit(f"COST = {cost}") for cost in (1, 2, 3)]
    arguments = ("run", "--last", "3", "--workers", "2", "--json")

    with project.start(*arguments) as run:
        wait_for((tmp_path / "stuck").exists, run)
        listening = set(listening_addresses(psutil.Process(run.pid)))
        build = psutil.Process(int((tmp_path / "stuck").read_text()))
        worker = next(each for each in build.parents() if "spawn_main" in str(each.cmdline()))
        worker.kill()
        out, err = run.communicate()
    assert listening == {"127.0.0.1"}
    assert (run.returncode, f"{commits[1][:8]} is tried again" in err) == (0, True), err
    assert [entry["commit"] for entry in json.loads(out)["commits"]] == commits

    table = load(project.folder)
    values = table.groupby("name", observed=True)["value"].agg(list).to_dict()
    assert values == {
        "suite.track_cost": [1, 2, 3],
        "suite.track_cores": [len(os.sched_getaffinity(0)) // 2] * 3,
        "suite.track_threads_set": [0] * 3,
    }
    (machine,) = set(table["machine"])
    assert "core" in machine

    builds = (tmp_path / "builds").read_text()
    again = project.perfpar(*arguments)
    assert (again.stdout, (tmp_path / "builds").read_text()) == (out, builds)


@pytest.mark.slow
def test_a_commit_that_does_not_build_gets_its_verdict_from_a_given_cluster(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    project = PlainProject.create(tmp_path / "project", "def track_cost():\n    return lib.COST\n")
    first, broken = project.commit("COST = 1"), project.commit("COST = 2", builds=False)
    project.commit("COST = 3")
    with one_worker_here(tmp_path) as cluster:
        done = project.perfpar("run", broken, "--scheduler", cluster.scheduler_address)
        assert not list(tmp_path.glob("worker/**/perfpar-*"))
    assert (done.returncode, "the build failed" in done.stdout) == (1, True), done.stderr
    (companion,) = project.folder.glob("results/*/*.perfpar")
    assert ("unbuildable" in done.stderr, "unbuildable" in companion.read_text()) == (True, False)
    assert json.loads(companion.read_text())["parents"] == {broken: [first], first: []}


@pytest.mark.slow
def test_a_worker_with_other_compiler_flags_measures_again(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    benchmark = "def track_flag():\n    return int(os.environ['CFLAGS'])\n"
    project = PlainProject.create(tmp_path / "project", benchmark)
    project.commit("COST = 1")
    with one_worker_here(tmp_path) as cluster:
        for flag in (1, 2):
            monkeypatch.setenv("CFLAGS", str(flag))  # the worker's, since it is in this process
            perfpar(project.folder, "run", "--scheduler", cluster.scheduler_address, CFLAGS="0")
            assert list(load(project.folder)["value"]) == [flag]


@pytest.mark.slow
def test_a_stopped_run_leaves_no_worker_and_no_temporary_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    waits = f"os.mkdir({str(tmp_path / 'busy')!r}); __import__('time').sleep(600)"
    project = PlainProject.create(tmp_path / "project", f"def track_long():\n    {waits}\n")
    project.commit("COST = 1")
    with tempfile.TemporaryDirectory() as temporary:  # short enough for a socket's path
        monkeypatch.setenv("TMPDIR", temporary)
        with project.start("run", "--workers", "1") as run:
            wait_for((tmp_path / "busy").exists, run)
            family = psutil.Process(run.pid).children(recursive=True)
            run.terminate()
            assert "Traceback" not in run.communicate()[1]
        assert all(is_gone(member.pid) for member in family)
        left = [path for path in Path(temporary).iterdir() if path.suffix != ".lock"]
        assert (run.returncode, left) == (130, [])


@pytest.fixture
def with_secrets(tmp_path):
    """A project with an uncommitted benchmark, and a secret wherever git does not track one."""
    folder = (project := PlainProject.create(tmp_path / "project")).folder
    (folder / ".gitignore").write_text("__pycache__/\n/env/\n/results/\nlocal*\n")
    for name, target in {
        "outside": tmp_path / "key",
        "inside": "../.env",
        "data": "../data",
    }.items():
        (folder / "benchmarks" / name).symlink_to(target)
    commit(folder, "Start", {"data/answer": "42", "lib.py": ""})
    for name in ("../key", ".env", "deploy.py", "benchmarks/.env", "benchmarks/token.txt"):
        (folder / name).write_text("swordfish")
    for name in ("local_settings", "keys"):
        (folder / f"benchmarks/{name}.py").write_text("KEY = 'swordfish'")
    (folder / "benchmarks/helper.py").write_text("NAME = 'data/answer'")
    (folder / "benchmarks/linked.py").symlink_to("local_settings.py")
    (folder / "benchmarks/new.py").write_text(READS_TREE)
    return project


@pytest.mark.slow
def test_a_worker_gets_a_new_benchmark_and_no_secret(with_secrets, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with one_worker_here(tmp_path) as cluster:
        done = with_secrets.perfpar(
            "run", "--bench", "new", "--scheduler", cluster.scheduler_address
        )
    table = load(with_secrets.folder)
    found = dict(zip(table["name"], table["value"], strict=True))
    assert found["new.track_secrets"] == 0
    assert (done.returncode, found["new.track_answer"]) == (0, 42)


@pytest.mark.parametrize(
    ("name", "content", "source"),
    [
        ("table.npy", "", "np.load(here / 'table.npy')"),
        ("table.npy", "", "here.glob('*.npy')"),
        ("cases/one", "", "(here / 'cases').iterdir()"),
        ("local_settings.py", "", "from . import local_settings"),
        ("local_suite.py", "def time_it(): pass", ""),
    ],
)
def test_a_needed_file_that_git_does_not_track_is_named(with_secrets, name, content, source):
    benchmarks = with_secrets.folder / "benchmarks"
    (benchmarks / "cases").mkdir()
    (benchmarks / name).write_text(content)
    (benchmarks / "new.py").write_text(f"def time_new(): {source or None}")
    arguments = Project.load(benchmarks), [], print
    with pytest.raises(UsageError, match=f"git add.*benchmarks/{name}"):
        pack_project(*arguments)
    with_secrets.git("add", "--force", f"benchmarks/{name}")
    assert f"benchmarks/{name}" in pack_project(*arguments).files


def test_a_script_arrives_executable_and_a_link_as_a_link(with_secrets, tmp_path):
    (with_secrets.folder / "lib.py").chmod(0o700)
    unpack_project(pack_project(Project.load(with_secrets.folder), [], print), tmp_path / "worker")
    tree = tmp_path / "worker/tree"
    assert [os.access(tree / name, os.X_OK) for name in ("lib.py", "data/answer")] == [True, False]
    assert (tree / "benchmarks/data").resolve() == tree / "data"


def test_a_commit_travels_with_its_submodules(tmp_path):
    commit(tmp_path / "library", "Library", {"kernel": "fast"})
    commit(tmp_path / "project", "Start")
    git(tmp_path / "project", "-c", "protocol.file.allow=always", "submodule", "add", "../library")
    newest = commit(tmp_path / "project", "Add the library")
    packs = _packs(tmp_path / "project", ".", newest)
    for name in ("project", "library"):
        (tmp_path / name).rename(tmp_path / f"gone-{name}")
    unpack_commit(packs, tmp_path / "worker/repo")
    check_out(tmp_path / "worker/repo", tmp_path / "worker/out", newest)
    assert (tmp_path / "worker/out/library/kernel").read_text() == "fast"


def host(node, cpu="A", cores=4, gpus=""):
    hardware = {"arch": "x86_64", "cpu": cpu, "num_cpu": str(cores)}
    return Host(node, node, hardware, gpus, tuple(range(cores)), "")


def test_workers_on_one_host_get_cores_of_their_own_and_keep_their_line(tmp_path):
    seating = Seating(tmp_path, None, many_hosts=True)
    seating.update({"a": host("box"), "b": host("box"), "c": host("solo")})
    assert [seat[1:3] for seat in seating.taken.values()] == [
        *(((0, 1), "box-2cores"), ((2, 3), "box-2cores"), ((0, 1, 2, 3), "solo"))
    ]
    seating.update({"b": host("box"), "d": host("box"), "e": host("box")})
    assert {name: seat[1:3] for name, seat in seating.taken.items()} == {
        "b": ((2, 3), "box-2cores"),
        "d": ((0, 1), "box-2cores"),
    }


def test_one_name_for_a_cluster_joins_only_machines_that_are_alike(tmp_path):
    unlike = [host("c", cpu="B"), host("d", cores=8), host("e", gpus="H100")]
    seating = Seating(tmp_path, "pool", many_hosts=True)
    seating.update({each.node: each for each in [host("a"), host("b"), *unlike]})
    names = [seat.machine for seat in seating.taken.values()]
    assert names[0] == names[1] and len(set(names)) == 4


@needs_two_cores
@pytest.mark.slow
def test_workers_that_share_a_gpu_do_not_time_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho A GPU\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    # It fails if the other is there, and stays long enough for the other to come.
    busy = str(tmp_path / "busy")
    alone = f"os.mkdir({busy!r}); __import__('time').sleep(2); os.rmdir({busy!r})"
    project = PlainProject.create(tmp_path / "p", f"def track_gpu():\n    {alone}\n    return 1\n")
    project.commit("COST = 1"), project.commit("COST = 2")
    done = project.perfpar("run", "--last", "2", "--workers", "2")
    assert done.returncode == 0, done.stdout + done.stderr
