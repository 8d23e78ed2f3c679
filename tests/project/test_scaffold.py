import json
import shutil
import site
import subprocess
import venv

import pytest

from perfpar.cli.init import command as init
from perfpar.errors import UsageError
from perfpar.project.scaffold import InitOptions, asv_config, planned_files
from tests.scratch import commit, git, perfpar, perfpar_json, run_module

PYPROJECT = (
    '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    '[project]\nname = "norms"\nversion = "1"\n'
)


def contents(folder):
    return {p: p.read_bytes() for p in folder.rglob("*") if p.is_file() and ".git" not in p.parts}


def follow_kernel(folder, target):
    """Point the example at code in the repo, as its comment says."""
    (example,) = folder.glob("*/*example.py")
    example.write_text(example.read_text().replace('"mine", rms_norm', f'"mine", "{target}"'))


def norm_source(epsilon):
    return (
        f"def rms_norm(x):\n    return x / ((x * x).mean(-1, keepdims=True) + {epsilon}) ** 0.5\n"
    )


@pytest.mark.slow
def test_init_needs_a_repo_and_overwrites_nothing(tmp_path, capsys):
    with pytest.raises(UsageError, match="git init"):
        init(tmp_path)
    commit(tmp_path, "Start", {"benchmarks/plot.py": "raise SystemExit", "results/mine.json": "1"})
    assert perfpar(tmp_path, "init", "--github").returncode == 0
    assert perfpar(tmp_path, "run").returncode == 0
    assert list((tmp_path / "results").iterdir()) == [tmp_path / "results/mine.json"]

    follow_kernel(tmp_path, "edited.py:by_the_user")
    before = contents(tmp_path)
    init(tmp_path, github=True)
    assert "wrote" not in capsys.readouterr().out
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_a_python_package_is_installed_from_each_commit(tmp_path):
    commit(tmp_path, "Right", {"pyproject.toml": PYPROJECT, "norms/__init__.py": norm_source(1e-5)})
    commit(tmp_path, "Wrong", {"norms/__init__.py": norm_source(1e-3)})
    init(tmp_path)
    follow_kernel(tmp_path, "norms:rms_norm")
    # pip reads this variable backwards: 0 builds with the hatchling that is here.
    done = perfpar(tmp_path, "run", "--last", 2, "--json", PIP_NO_BUILD_ISOLATION="0")
    commits = json.loads(done.stdout)["commits"]
    assert [entry["results"][0]["status"] for entry in commits] == ["PASS", "FAIL"]


@pytest.mark.slow
def test_init_fits_into_an_asv_project_with_environments_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_NO_COMPILE", "0")  # read backwards too: SciPy is not compiled
    config = {"version": 1, "project": "theirs", "repo": ".", "branches": ["main"]}
    config |= {"environment_type": "virtualenv", "benchmark_dir": "bench"}
    config |= {f"{step}_command": [] for step in ("build", "install", "uninstall")}
    files = {
        "asv.conf.json": "// ours\n" + json.dumps(config),
        "bench/__init__.py": "",
        "bench/theirs.py": "def track_answer():\n    return 42\n",
    }
    commit(tmp_path, "Start", files)
    init(tmp_path)
    assert git(tmp_path, "status", "--porcelain") == "?? bench/perfpar_example.py"

    assert perfpar(tmp_path, "run", "--bench", "theirs").returncode == 0
    code, document = perfpar_json(tmp_path, "run")
    (outcome,) = document["commits"]
    assert (code, outcome["other_measured"], outcome["results"][0]["status"]) == (0, 1, "PASS")

    (copy,) = tmp_path.glob("env/*/lib/*/site-packages/perfpar")
    shutil.rmtree(copy)
    plain = run_module("asv", tmp_path, "run")
    assert (plain.returncode, "track_answer" in plain.stdout) == (0, True)


def test_an_absolute_path_into_the_repo_follows_the_commits(tmp_path):
    def binding(**options):
        return planned_files(tmp_path, InitOptions(**options))[0][
            tmp_path / "benchmarks/softmax.py"
        ]

    assert "'./src/kernel.py:softmax'" in binding(impl=f"{tmp_path}/src/kernel.py:softmax")
    assert "'./build/engine -v'" in binding(cmd=f"{tmp_path}/build/engine -v")
    commit(tmp_path, "Start", {"run.py": ""})
    (tmp_path / "model").touch()
    line = f"python {tmp_path}/run.py {tmp_path}/model"
    assert f"'python ./run.py {tmp_path}/model'" in binding(cmd=line)
    (tmp_path / "pyvenv.cfg").touch()
    assert f"'{tmp_path}/bin/python serve.py'" in binding(cmd=f"{tmp_path}/bin/python serve.py")


@pytest.mark.parametrize(
    ("given", "written"),
    [
        ({"impl": "k.py:softmax"}, "'./src/k.py:softmax'"),
        ({"impl": "src/k.py:softmax"}, "'src/k.py:softmax'"),
        ({"impl": "../../shared.py:softmax"}, "'../shared.py:softmax'"),
        ({"impl": "{top}/shared.py:softmax"}, "'../shared.py:softmax'"),
        ({"cmd": "python k.py --table={top}/shared.py"}, "python ./src/k.py --table=../shared.py"),
        ({"cmd": "./k.py -v"}, "'./src/k.py -v'"),
        ({"cmd": "./unbuilt"}, "'./unbuilt'"),
        ({"cmd": "./a", "build": ["cc {top}/app/src/k.py -I ."]}, '"cc ./src/k.py -I ."'),
        (
            {"impl": "m:f", "suite": "module", "model": "k.py:N", "option": ["inputs=k.py:x"]},
            "model='./src/k.py:N', inputs='./src/k.py:x'",
        ),
        ({"impl": "m:f", "suite": "module", "model": "{top}/shared.py:N"}, "'../shared.py:N'"),
        ({"impl": "m:f", "suite": "module", "model": "org/name"}, "model='org/name'"),
        ({"impl": "m:f", "suite": "tokenizer", "model": "."}, "model='./src'"),
        ({"impl": "m:softmax", "option": ["epsilon=auto"]}, "mine, epsilon='auto')"),
    ],
)
def test_paths_typed_in_a_subfolder_hold_in_every_clone(tmp_path, monkeypatch, given, written):
    def filled(value):
        return value.format(top=tmp_path) if isinstance(value, str) else [*map(filled, value)]

    commit(tmp_path, "Start", {"app/src/k.py": "", "shared.py": "", "app/src/auto": ""})
    monkeypatch.chdir(tmp_path / "app/src")
    init(tmp_path / "app", **{key: filled(value) for key, value in given.items()})
    assert written in b"".join(contents(tmp_path).values()).decode()


def test_an_argument_that_no_commit_has_is_pointed_out(tmp_path, capsys):
    commit(tmp_path, "Start", {"serve.py": ""})
    (tmp_path / "model.gguf").touch()
    init(tmp_path, cmd="python serve.py -m model.gguf")
    said = capsys.readouterr().out
    assert "No commit has model.gguf" in said
    assert "has serve.py" not in said


def test_init_copes_with_a_program_named_benchmarks_and_says_what_it_left(tmp_path, capsys):
    commit(tmp_path, "Start", {"benchmarks": "", "makefile": "all:"})
    init(tmp_path, cmd="./one")
    assert "built with: make" in capsys.readouterr().out
    assert "./one" in (tmp_path / "perfpar_benchmarks/softmax.py").read_text()
    init(tmp_path, cmd="./two")
    assert "--cmd was not used" in capsys.readouterr().out
    with pytest.raises(UsageError, match=r"there is: .*softmax"):
        init(tmp_path, suite="softmix")


RMS_NORM = """
import numpy as np

def rms_norm(x, weight, eps):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight
"""


@pytest.mark.slow
def test_a_function_with_a_cases_name_is_judged_as_that_case(tmp_path):
    commit(tmp_path, "Right", {"kernel.py": RMS_NORM})
    commit(tmp_path, "Wrong", {"kernel.py": RMS_NORM.replace(" * weight", "")})
    done = perfpar(tmp_path, "init", "--impl", "kernel.py:rms_norm", "--dtype", "fp32")
    assert "the catalogue's rms_norm" in done.stdout
    _, document = perfpar_json(tmp_path, "run", "--last", 2)
    statuses = [{row["status"] for row in each["results"]} for each in document["commits"]]
    assert statuses == [{"PASS"}, {"FAIL"}]


@pytest.mark.parametrize(
    ("given", "file", "suite", "cases"),
    [
        ({"impl": "k.py:softmax"}, "softmax", "softmax", None),
        ({"cmd": "./engine"}, "softmax", "softmax", None),
        ({"impl": "k.py:fast", "suite": "softmax"}, "softmax", "softmax", None),
        ({"impl": "k.py:gelu"}, "gelu", "kernels", "^gelu$"),
        ({"impl": "k:ops.matmul", "suite": "kernels"}, "matmul", "kernels", "^matmul$"),
        ({"impl": "k.py:gelu", "case": "gelu_tanh"}, "gelu_tanh", "kernels", "^gelu_tanh$"),
        ({"cmd": "./engine", "case": "attention"}, "attention", "kernels", "^attention$"),
        ({"cmd": "./engine", "suite": "kernels"}, "kernels", "kernels", None),
    ],
)
def test_the_contract_follows_the_flags_or_else_the_name(tmp_path, given, file, suite, cases):
    commit(tmp_path, "Start")
    init(tmp_path, **given)
    binding = (tmp_path / f"benchmarks/{file}.py").read_text()
    assert f"globals(), {suite!r}" in binding
    assert f"cases={cases!r}" in binding if cases else "cases=" not in binding


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"impl": "k.py:log_softmax"}, r"cannot tell.*\n  --case rms_norm.*\n  --suite softmax"),
        ({"impl": "k.py:fast", "suite": "kernels"}, "cannot tell"),
        ({"impl": "k.py:f", "case": "rms"}, "unknown case 'rms'; there is: rms_norm"),
        ({"impl": "k.py:f", "case": "gelu", "suite": "softmax"}, "--case goes with --suite"),
        ({"case": "gelu"}, "--case goes with --impl"),
        ({"impl": "k.py:gelu", "dtype": "int4"}, "--dtype is one of float32"),
        ({"impl": "k.py:gelu", "model": "gpt2"}, "takes no model"),
        ({"impl": "k.py:gelu", "option": ["sede=1"]}, "no option 'sede'"),
        ({"impl": "k.py:f", "suite": "module", "model": "net.py:Net"}, "net.py does not exist"),
        ({"suite": "module", "model": "gpt2"}, "go with --impl"),
    ],
)
def test_init_writes_no_benchmark_that_is_a_guess_or_cannot_run(tmp_path, given, says):
    commit(tmp_path, "Start")
    with pytest.raises(UsageError, match=says):
        init(tmp_path, **given)
    assert not contents(tmp_path)


def test_a_plugin_that_cannot_be_imported_is_named_with_ours(tmp_path):
    config = {**asv_config("old"), "plugins": [".perfpar.measure.asv_plugin"]}
    (tmp_path / "asv.conf.json").write_text(json.dumps(config))
    with pytest.raises(UsageError, match=r'measure\.asv_plugin" cannot be imported.*asv\.plugin"'):
        planned_files(tmp_path, InitOptions())


def test_a_quoted_version_is_named(tmp_path):
    (tmp_path / "asv.conf.json").write_text('{"version": "1", "repo": "."}')
    with pytest.raises(UsageError, match="unquoted"):
        planned_files(tmp_path, InitOptions())


IMPORT_HOOK = """
import sys
from importlib.machinery import PathFinder

class Finder:
    def find_spec(self, name, path, target=None):
        return PathFinder.find_spec(name, [{folder!r}]) if name == "norms" else None

sys.meta_path.insert(0, Finder())
"""


@pytest.mark.parametrize("by_hook", [False, True])
@pytest.mark.slow
def test_an_editable_install_does_not_stand_in_for_every_commit(tmp_path, monkeypatch, by_hook):
    repo, environment = tmp_path / "repo", tmp_path / "environment"
    repo.mkdir()
    monkeypatch.setenv("PIP_NO_BUILD_ISOLATION", "0")
    packaging = {"pyproject.toml": PYPROJECT} if by_hook else {}
    commit(repo, "Wrong", {"src/norms/__init__.py": norm_source(1e-3), **packaging})
    commit(repo, "Right", {"src/norms/__init__.py": norm_source(1e-5)})
    init(repo)
    follow_kernel(repo, "norms:rms_norm")
    venv.create(environment, symlinks=True)
    (packages,) = environment.glob("lib/*/site-packages")
    ours = [f"import site; site.addsitedir({folder!a})\n" for folder in site.getsitepackages()]
    (packages / "_norms_editable.py").write_text(IMPORT_HOOK.format(folder=str(repo / "src")))
    last = "import _norms_editable" if by_hook else str(repo / "src")
    (packages / "editable.pth").write_text("".join([*ours, last]))

    run = [environment / "bin/python", "-m", "perfpar", "run", "--last", "2", "--json"]
    commits = json.loads(subprocess.run(run, cwd=repo, capture_output=True).stdout)["commits"]
    assert [entry["results"][0]["status"] for entry in commits] == ["FAIL", "PASS"]
