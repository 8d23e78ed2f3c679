"""Which edits make which stored verdicts stale, in a copy of the real package."""

import re
import shutil
from types import SimpleNamespace

import pytest

from perfpar.asv.digests import judge_digests
from perfpar.project.scaffold import asv_config
from tests.scratch import ROOT

SUITES = {"softmax", "sampler", "tokenizer", "onnx", "problem.py", None}
UNNAMED = {"problem.py", None}


@pytest.fixture(scope="module")
def repo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digests")
    for name in ("src", "benchmarks"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def digests(repo, **changed):
    folders = {"benchmark_dir": repo / "benchmarks", "env_dir": repo / "benchmarks/env"}
    digest_for = judge_digests(SimpleNamespace(**asv_config("scratch") | folders | changed))
    return {suite: digest_for(suite) for suite in SUITES}


def made_stale(repo, file, added="# edited\n"):
    before = digests(repo)
    (repo / file).parent.mkdir(exist_ok=True)
    with (repo / file).open("a") as opened:
        opened.write(added)
    return {suite for suite, digest in digests(repo).items() if digest != before[suite]}


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("src/perfpar/suites/tokenizer/__init__.py", {"tokenizer", *UNNAMED}),
        ("src/perfpar/suites/onnx/answers.json", {"onnx", *UNNAMED}),
        ("src/perfpar/core/case.py", SUITES),
        ("src/perfpar/system/tensor_files.py", SUITES),
        ("benchmarks/answers.npy", SUITES),
        ("benchmarks/__pycache__/own.pyc", set()),
        ("benchmarks/env/log", set()),
        ("src/perfpar/engine/__init__.py", set()),
        ("src/perfpar/cli/main.py", set()),
    ],
)
def test_an_edit_makes_stale_what_rests_on_it(repo, file, stale):
    assert made_stale(repo, file) == stale


def test_a_reference_in_a_linked_folder_counts(repo):
    (repo / "references").mkdir()
    (repo / "benchmarks/references").symlink_to("../references")
    assert made_stale(repo, "references/norm.py") == SUITES


@pytest.mark.parametrize("file", sorted(ROOT.glob("benchmarks/[!_]*.py")), ids=lambda f: f.stem)
def test_our_benchmarks_declare_the_one_suite_that_they_import(file):
    imported = set(re.findall(r"perfpar\.suites\.(\w+)", file.read_text()))
    assert imported == set(re.findall(r'_JUDGED_BY = "(\w+)"', file.read_text()))


def test_a_new_build_command_makes_everything_stale(repo):
    rebuilt = digests(repo, build_command=["make FAST_MATH=1"])
    assert not set(rebuilt.values()) & set(digests(repo).values())


def test_all_that_the_suites_and_the_runner_import_is_covered(repo):
    package = repo / "src/perfpar"
    sources = [path for name in ("suites", "runner") for path in (package / name).rglob("*.py")]
    pattern = re.compile(r"from perfpar(?:\.| import )([a-z]+)")
    imported = {name for path in sources for name in pattern.findall(path.read_text())}
    for name in imported - {"suites"}:
        file = f"{name}/__init__.py" if (package / name).is_dir() else f"{name}.py"
        assert made_stale(repo, package / file) == SUITES, name
