"""A case with shapes under asv: its benchmarks, their versions and their rates."""

from types import SimpleNamespace

import pytest
from asv.benchmarks import Benchmarks

import perfpar
from perfpar.asv import coverage
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.history import load
from perfpar.runner.registry import find_suite
from tests.scratch import commit, perfpar_json, project_files

BINDING = """
import perfpar

case = perfpar.define_case(
    "double",
    lambda rng, size: {"x": rng.normal(size=size)},
    lambda x: x + x,
    shapes=[{"size": 64}, {"size": 4096}],
    axes={"size": range(1, 5000)},
    flops=lambda size: size,
)
perfpar.bind(globals(), case, perfpar.Implementation("mine", "kernel.py:double"))
"""


def versions(case, monkeypatch, device=None):
    if device:
        monkeypatch.setenv("PERFPAR_DEVICE", device)
    namespace = {"__name__": "benchmarks.own"}
    perfpar.bind(namespace, case, perfpar.Implementation("mine", abs, devices=["cpu", "cuda"]))
    return {
        name.rpartition("/")[2]: (each.track_time.version, each.track_parity.version)
        for name, each in namespace.items()
        if name != "__name__"
    }


def test_the_event_timer_starts_a_new_history_of_times_on_its_device_alone(monkeypatch):
    case = perfpar.define_case("double", lambda rng: {"x": rng.normal(size=64)}, lambda x: x + x)
    found = versions(case, monkeypatch)
    assert found["cpu"][0] == "d9ef568c15eb214a"  # as the first release had it
    assert found["cuda"][0] != found["cpu"][0]
    assert found["cuda"][1] == found["cpu"][1]
    assert versions(case, monkeypatch, "cuda:1") == {"cuda:1": found["cuda"]}


@pytest.mark.slow
def test_each_shape_has_its_times_and_rates_and_a_fault_elsewhere_is_not_missed(tmp_path):
    files = project_files(BINDING, "def double(x): return x + x")
    commit(tmp_path, "Right", files)
    commit(tmp_path, "Wrong if odd", {"kernel.py": "def double(x): return x + x + len(x) % 2"})
    assert perfpar_json(tmp_path, "run")[0] == 1

    table = load(tmp_path).set_index("name")
    whole = table[table["case"] == "double"]
    assert (list(whole.kind), list(whole.status)) == (["parity"], ["FAIL"])
    for size in (64, 4096):
        time, moved, flops = (
            table.loc[f"own.double_size{size}/mine/float32/cpu.track_{metric}"]
            for metric in ("time", "bytes_per_second", "flops_per_second")
        )
        assert moved.value * time.value == pytest.approx(8 * size)
        assert flops.value * time.value == pytest.approx(size)
        assert (flops.kind, flops.unit, flops.higher_is_better) == ("rate", "FLOP/s", True)
        assert time.timer == "wall clock"

    code, report = perfpar_json(tmp_path, "compare", "--run", "HEAD~1", "HEAD", "-b", "double/")
    (row,) = report["rows"]
    assert (code, row["base_status"], row["head_status"]) == (1, "PASS", "FAIL")


@pytest.mark.slow
def test_a_softmax_that_is_wrong_in_one_case_is_not_faster_in_another(tmp_path):
    binding = """
import perfpar
cases = "probs_plain|large_logits"
mine = perfpar.Implementation("mine", "kernel.py:softmax", ["float32"], cases=cases)
perfpar.bind(globals(), "softmax", mine)
"""
    kernel = """
import time
from perfpar.engine.softmax_numpy import softmax as right
def softmax(logits, **settings):
    time.sleep({seconds})
    return right(logits.clip(max={largest}), **settings)
"""
    files = project_files(binding, kernel.format(seconds=0.1, largest="float('inf')"))
    commit(tmp_path, "Right", files)
    commit(tmp_path, "Clamp", {"kernel.py": kernel.format(seconds=0, largest=80)})
    only = ["--bench", "probs_plain.*track_time"]

    def assert_not_faster(*method):
        code, report = perfpar_json(tmp_path, "compare", "HEAD~", "HEAD", *only, *method)
        (timed,) = (row for row in report["rows"] if row["kind"] == "time")
        assert (code, report["exit_code"], timed["head_status"]) == (1, 1, "PASS")
        assert timed["speed"] != "faster"
        assert timed["wrong_in"] == "own.large_logits/mine/float32/cpu"

    for narrowing in (only, []):
        assert perfpar_json(tmp_path, "run", "--last", 2, *narrowing)[0] == 1
        assert_not_faster()
    assert_not_faster("--run", "--max-pairs", 6)
    assert_not_faster()  # now with the stored paired run


def test_a_servers_time_selects_the_cases_that_judge_its_text():
    cases = find_suite("server").cases_for(Request("server", "HuggingFaceTB/SmolLM2-135M-Instruct"))
    bound = variants("own", cases, [perfpar.Implementation("mine", abs)])

    def discover():
        coverage.declare(bound, "server")
        names = [each.name.benchmark(metric) for each in bound for metric in ("time", "parity")]
        listed = [{"name": name, "params": []} for name in names]
        return Benchmarks(SimpleNamespace(benchmark_dir=""), listed, "tokens_x1.*track_time")

    selected = set(coverage.with_verdicts(discover))
    (time,) = selected - {v.name.benchmark("parity") for v in bound}
    assert time.startswith("own.tokens_x1/") and time.endswith(".track_time")
    assert len(selected) == len(bound) + 1
