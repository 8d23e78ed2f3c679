"""Paired runs of perfpar's own cases, which have more than a time."""

import shlex

import pytest

from tests.scratch import commit, perfpar_json, project_files

pytestmark = pytest.mark.slow

# The code under test advances the clock, so that verdicts are the same under any load.
BENCHMARKS = """
import perfpar
from perfpar.core.case import Case, PreparedCase
from perfpar.core.metric import METRICS
from perfpar.core.verdict import Status, Verdict

def prepare(context):
    now = [0.0]
    context.target.clock = lambda: now[0]
    cost, tokens, kl, held = context.target()

    def call():
        now[0] += cost * (1.2 if context.dtype == "float16" else 1)

    prepare.held = b"x" * held
    status = Status.PASS if kl < 1 else Status.FAIL
    return PreparedCase(call, lambda: Verdict(status, "", kl, metrics={"kl": kl}), work=tokens)

tracked = [METRICS["kl"], METRICS["peak_memory"]]
case = Case("step", prepare, "", ["float32", "float16"], rate_unit="tokens/s", tracked=tracked)
both = [perfpar.Implementation(name, f"kernel.py:{name}") for name in ("a", "b")]
perfpar.bind(globals(), case, both)
"""
KERNELS = "a = lambda: ({})\nb = lambda: (0.0125, 8, 0.001, 0)\n"


@pytest.fixture
def project(tmp_path):
    files = project_files(BENCHMARKS, KERNELS.format("0.01, 8, 0.001, 0"))
    commit(tmp_path, "Start", files)
    return tmp_path


def verdicts(document):
    return {row["benchmark"].removeprefix("own.step/"): row["speed"] for row in document["rows"]}


def test_memory_rate_and_accuracy_are_judged_though_the_time_is_the_same(project):
    commit(project, "Worsen", {"kernel.py": KERNELS.format("0.01, 4, 0.002, 2**26")})
    arguments = ["HEAD~1", "HEAD", "--run", "--backend", "a", "--dtype", "float32"]
    code, document = perfpar_json(project, "compare", *arguments, "--max-pairs", "10")
    expected = {"time": "same", "peak_memory": "slower", "rate": "slower", "kl": "slower"}
    assert verdicts(document) == {f"a/float32/cpu.track_{k}": v for k, v in expected.items()}
    assert code == 1


def test_a_new_failure_that_is_faster_gets_an_interval(project):
    commit(project, "Cut a corner", {"kernel.py": KERNELS.format("0.005, 8, 2.0, 0")})
    arguments = ["HEAD~1", "HEAD", "--run", "--backend", "a", "--dtype", "float32"]
    code, document = perfpar_json(project, "compare", *arguments)
    (row,) = document["rows"]
    assert (code, row["parity"], row["speed"]) == (1, "newly failing", None)
    assert row["high"] == pytest.approx(0.5)


def test_the_advice_for_two_implementations_and_precisions_works(project):
    perfpar_json(project, "run")
    sides = ["--backend", "a", "--backend", "b", "--dtype", "float32", "--dtype", "float16"]
    code, stored = perfpar_json(project, "compare", "HEAD", *sides)
    assert code == 0
    (advice,) = (note.split("`")[1] for note in stored["notes"])
    code, document = perfpar_json(project, *shlex.split(advice)[1:])
    (row,) = (row for row in document["rows"] if row["kind"] == "time")
    assert (code, row["benchmark"]) == (1, "own.step/b/float16/cpu.track_time")
    assert (row["speed"], row["ratio"]) == ("slower", pytest.approx(1.25 * 1.2))


def test_bisect_finds_the_commit_that_is_less_accurate_before_a_wrong_one(project):
    errors = [0.002, 0.03, 2.0]
    _, culprit, _ = (
        commit(project, "Edit", {"kernel.py": KERNELS.format(f"0.01, 8, {e}, 0")}) for e in errors
    )
    ends = ["bisect", "HEAD~3", "HEAD", "--bench", "a/float32/cpu.track_time"]
    code, document = perfpar_json(project, *ends, "--only", "accuracy")
    (found,) = document["findings"]
    assert (code, found["kind"], found["commit"]) == (1, "accuracy", culprit)
    assert found["rows"][0]["accuracy_ratio"] == pytest.approx(15)
