"""A stored result or a cached build is reused only for exactly what made it."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest
from asv import runner
from asv.machine import Machine

from perfpar import Command, Implementation, define_case
from perfpar.asv import circumstances, plugin, recorder
from perfpar.asv.companion import Companion
from perfpar.asv.machine import register_machine, this_machine
from perfpar.asv.project import Project
from perfpar.asv.running import run_commits
from perfpar.cluster.task import describe
from perfpar.core.variant import Variant
from perfpar.project.scaffold import asv_config
from tests.scratch import commit, perfpar

BUILT_FLAG = """
import os, pathlib
def track_flag():
    return int(pathlib.Path(os.environ["ASV_ENV_DIR"], "flag").read_text())
"""
COUNTED = """
def track_x(n):
    with open(LOG, "a") as log:
        log.write(str(n))
    return n if n < 3 else float("nan")
track_x.params = [1, 2, 3]
"""
REGISTERS = """
import sys
from perfpar.asv.machine import register_machine
from perfpar.cluster.task import describe
print(flush=True), sys.stdin.read()  # so that all start at once
describe({})
for seat in range(100):
    register_machine(f"{sys.argv[1]}{seat}")
"""
OUTSIDE = """
import perfpar
case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=8)}, lambda x: x + x)
perfpar.bind(globals(), case, perfpar.Implementation("a", TARGET))
"""
# Only its name, which is put together, and the hub's cache say which model this is.
ON_HUB = """
import perfpar
from perfpar.system.hub import model_file
factor = lambda: float(model_file("/".join(["org", "default"]), "factor").read_text())
case = perfpar.define_case("scale", lambda rng: {"x": rng.normal(size=8)}, lambda x: x * factor())
perfpar.bind(globals(), case, perfpar.Implementation("a", lambda x: 2 * x))

def track_named():
    return int(model_file("org/named", "factor").read_text())
"""


def project(folder, benchmarks, **config):
    files = {"benchmarks/__init__.py": "", "benchmarks/own.py": benchmarks}
    commit(folder, "Start", files)
    configure(folder, **config)


def configure(folder, **config):
    (folder / "asv.conf.json").write_text(json.dumps(asv_config("scratch") | config))


def run(folder, **settings):
    found = Project.load(folder)
    (outcome,) = run_commits(found, found.commits("HEAD"), lambda *_: None, **settings)
    return outcome


def stored(folder, name):
    (path,) = folder.glob("results/*/*-*.json")
    return json.loads(path.read_text(), parse_constant=str)["results"][name][0]


@pytest.mark.slow
def test_another_build_command_or_compiler_flag_builds_and_measures_again(tmp_path, monkeypatch):
    def build(words):
        return [f"sh -c 'echo {words} > {{build_cache_dir}}/flag'"]

    install = {"install_command": ["cp {build_cache_dir}/flag {env_dir}"]}
    project(tmp_path, BUILT_FLAG, build_command=build("1"), **install)
    run(tmp_path)
    monkeypatch.setenv("CFLAGS", "0")
    configure(tmp_path, build_command=build("2$CFLAGS"), **install)
    run(tmp_path)
    assert stored(tmp_path, "own.track_flag") == [20]
    monkeypatch.setenv("CFLAGS", "1")
    run(tmp_path)
    assert stored(tmp_path, "own.track_flag") == [21]
    configure(tmp_path)  # which installs nothing, so what was installed must go
    assert "FileNotFoundError" in run(tmp_path).plain_failures["own.track_flag"]


@pytest.mark.slow
def test_parameters_that_were_left_out_are_measured_later_and_skipped_ones_once(tmp_path):
    log = tmp_path / "log"
    project(tmp_path / "repo", COUNTED.replace("LOG", repr(str(log))))
    for bench in ([r"track_x\(1\)"], [r"track_x\(1\)"], None, None):
        run(tmp_path / "repo", bench=bench)
    assert stored(tmp_path / "repo", "own.track_x") == [1, 2, "NaN"]
    assert log.read_text() == "1123"


@pytest.mark.slow
def test_a_kernel_outside_the_repo_or_another_device_is_judged_again(tmp_path):
    def record():
        (only,) = run(tmp_path / "repo").records.values()
        return only

    (kernel := tmp_path / "kernel.py").write_text("a = lambda x: 2 * x")
    project(tmp_path / "repo", OUTSIDE.replace("TARGET", repr(f"{kernel}:a")))
    assert record().verdict.passed
    kernel.write_text("a = lambda x: 2.5 * x")
    wrong = record()
    assert not wrong.verdict.passed

    (path,) = tmp_path.glob("repo/results/*/*.perfpar")
    companion = Companion.read(path)
    companion.records = dict.fromkeys(companion.records, replace(wrong, hardware="the old card"))
    companion.write(path)
    assert record().hardware == recorder.hardware_of("cpu")


def write_program(path, script):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.mark.slow
def test_another_compiler_behind_the_same_name_builds_and_measures_again(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    repo, builds = tmp_path / "repo", tmp_path / "builds"
    project(repo, BUILT_FLAG, build_command=["sh build.sh"])
    commit(repo, "Build", {"build.sh": f'echo >> {builds}; cc kernel.c > "$ASV_ENV_DIR/flag"'})
    for flag in (1, 2):
        write_program(tmp_path / "bin/cc", f"echo {flag}")
        run(repo), run(repo)
        assert (stored(repo, "own.track_flag"), builds.read_text()) == (
            [flag],
            "\n" * (3 * flag - 2),
        )
        done = perfpar(repo, "compare", "HEAD", "HEAD", "--run", "--max-pairs", 6, "--json")
        assert [(row["base"], row["head"]) for row in json.loads(done.stdout)["rows"]] == [
            (flag, flag)
        ]


@pytest.mark.parametrize(
    ("program", "variables", "command"),
    [
        *((name, {}, "make") for name in ("clang++-19", "nvcc", "rustc", "go", "nvidia-smi")),
        ("mine", {"CXX": "ccache mine -m64"}, "make"),
        ("mine", {}, "make CC=mine"),
    ],
)
def test_a_toolchain_that_changes_behind_a_shim_is_noticed(
    tmp_path, monkeypatch, program, variables, command
):
    def digests(folder, version):
        write_program(tmp_path / folder / program, 'read -r it < "$VERSION"; echo "$it"')
        (tmp_path / "version").write_text(version)
        monkeypatch.setenv("PATH", str(tmp_path / folder))
        conf = SimpleNamespace(**asv_config("scratch", [command]))
        return circumstances.run_digest(conf), describe(circumstances.named_programs(conf))[-1]

    for name, value in {"HOME": tmp_path, "VERSION": tmp_path / "version", **variables}.items():
        monkeypatch.setenv(name, str(value))
    here, alike, newer = digests("here", "1"), digests("alike", "1"), digests("here", "2")
    assert here == alike
    assert not set(here) & set(newer)


@pytest.mark.slow
def test_a_hub_model_at_another_revision_is_measured_again(tmp_path):
    def publish(name, factor):
        folder, revision = tmp_path / f"hub/models--org--{name}", str(factor) * 40
        for path, text in {"refs/main": revision, f"snapshots/{revision}/factor": factor}.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(str(text))

    def measured():
        done = perfpar(
            repo, "run", "--json", HF_HUB_CACHE=str(tmp_path / "hub"), HF_HUB_OFFLINE="1"
        )
        (result,) = json.loads(done.stdout)["commits"][0]["results"]
        return result["status"], stored(repo, "own.track_named"), result["seconds"]

    pytest.importorskip("huggingface_hub")
    project(repo := tmp_path / "repo", ON_HUB)
    publish("default", 2), publish("named", 1)
    first = measured()
    publish("unrelated", 1)
    assert (first[:2], measured()) == (("PASS", [1]), first)
    publish("default", 3)
    assert measured()[0] == "FAIL"
    publish("named", 4)
    assert measured()[1] == [4]


def test_the_program_and_the_model_are_watched_but_not_the_commit(tmp_path, monkeypatch):
    monkeypatch.setenv("ASV_ENV_DIR", str(tmp_path / "env"))
    line = f"{sys.executable} serve.py {tmp_path}/env/lib.so {tmp_path}/weights"
    case = define_case("none", lambda rng: {}, lambda: 0)
    variant = Variant("own", case, Implementation("a", Command("softmax", line)), "float32", "cpu")
    files = circumstances.outside_files(variant, str(tmp_path))
    assert files == [str(tmp_path), sys.executable, f"{tmp_path}/weights"]
    before = circumstances.stamps(files)
    (tmp_path / "weights").touch()
    assert [before[name] == stamp for name, stamp in circumstances.stamps(files).items()] == [
        False,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("change", "matters"),
    [
        ("script.sh", True),
        ("torch-9.0.dist-info", True),
        ("nvidia_cudnn_cu13-9.0.dist-info", True),
        ("linter-9.0.dist-info", False),
        ("OMP_NUM_THREADS", True),
        ("RUSTFLAGS", True),
        ("EDITOR", False),
    ],
)
def test_what_a_measurement_rests_on(tmp_path, monkeypatch, change, matters):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    conf = SimpleNamespace(**asv_config("scratch", ["sh {conf_dir}/script.sh"]))
    before = circumstances.run_digest(conf)
    (tmp_path / change).touch() if "." in change else monkeypatch.setenv(change, "77")
    assert (circumstances.run_digest(conf) != before) == matters


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Writes an entry of ~/.asv-machine.json, for a host that is named "here"."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(Machine, "hardcoded_machine_name", "here")

    def describe(name, **differences):
        entry = Machine.get_defaults() | {"machine": name, "os": "an older one"} | differences
        (tmp_path / ".asv-machine.json").write_text(json.dumps({"version": 1, name: entry}))

    return describe


@pytest.mark.parametrize("other", [{"cpu": "another"}, {"arch": "riscv"}, {"num_cpu": "999"}])
def test_an_entry_for_other_hardware_is_not_this_machine(home, other):
    home("there", **other)
    assert this_machine() == register_machine(None)["machine"] == this_machine() == "here"
    assert Machine.load(machine_name="here").cpu == Machine.get_defaults()["cpu"]


def test_a_renamed_machine_keeps_its_name(home):
    home("workhorse")
    assert this_machine() == register_machine(None)["machine"] == "workhorse"
    assert register_machine("for-once")["machine"] == "for-once"
    assert this_machine() == register_machine(None)["machine"] == "workhorse"


def test_workers_that_share_a_home_folder_lose_no_machine(home, tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen([sys.executable, "-c", REGISTERS, w], **pipes) for w in "ab"]
    for worker in workers:
        worker.stdout.readline()
    for worker in workers:
        worker.stdin.close()
    assert [worker.wait() for worker in workers] == [0, 0]
    stored = json.loads((tmp_path / ".asv-machine.json").read_bytes())
    assert set(stored) >= {f"{worker}{seat}" for worker in "ab" for seat in range(100)}


@pytest.mark.parametrize(("platform", "method"), [("linux", "forkserver"), ("darwin", "spawn")])
def test_only_linux_forks(monkeypatch, platform, method):
    get_spawner = plugin.PATCHES[runner, "get_spawner"]
    monkeypatch.setattr(sys, "platform", platform)
    with plugin._while_spawning:
        chosen = get_spawner(lambda *given: given[-1], None, "benchmarks", "forkserver")
    assert asv_config("scratch")["launch_method"] == chosen == method
