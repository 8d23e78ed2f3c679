"""`perfpar bench`. Most kernels here keep a scripted clock, so no test depends on a real time."""

import json
import re

import pytest

from tests.scratch import perfpar, perfpar_json
from tests.suites.onnx.graphs import graph, save

pytestmark = pytest.mark.slow

CASES = """
import perfpar

double = perfpar.define_case(
    "double",
    lambda rng, size: {"x": rng.normal(size=size)},
    lambda x: x + x,
    shapes=[{"size": 64}, {"size": 4096}],
    axes={"size": range(1, 5000)},
    flops=lambda size: size,
    bytes_moved=lambda size: 8000 * size,
)
def plain(name, size, reference=lambda x: x + x):
    return perfpar.define_case(name, lambda rng, size: {"x": rng.normal(size=size)}, reference,
                               shapes=[{"size": size}])
even_and_odd = [plain("even", 64), plain("odd", 65)]
one_unjudged = [plain("even", 64), plain("broken", 64, lambda x: x[100])]
"""
KERNELS = """
import os, time

def taking(seconds_an_element, compute=lambda x: x + x):
    now = [0.0]
    def kernel(x):
        now[0] += seconds_an_element * len(x)
        return compute(x)
    kernel.clock = lambda: now[0]
    return kernel

def refuse():
    raise NotImplementedError("too large")

def shout(x):
    raise RuntimeError("</div><script>alert(1)</script>")

calls = []
def tire(x):
    calls.extend([None] * (len(x) == 4096))
    return (x + x) * (len(calls) < 40)

f, twice, unreal = taking(1e-6), taking(2e-6), taking(1e-8)
boasting = taking(1e-15, lambda x: [time.sleep(0.002 * (len(x) in (64, 4096))), x + x][1])
odd_sizes_wrong = taking(1e-7, lambda x: x + x + len(x) % 2)
tiring = taking(1e-7, tire)
crashing = taking(1e-7, lambda x: os.abort() if len(x) == 4096 else x + x)
small_only = taking(3e-6, lambda x: x + x if len(x) < 100 else refuse())
refusing = lambda x: refuse()
"""
KEYS = "case backend shape dtype device status seconds bytes_per_second flops_per_second"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")
    for name, content in {"cases.py": CASES, "a.py": KERNELS, "b.py": KERNELS}.items():
        (folder / name).write_text(content)
    return folder


def given(*names):
    return [
        "bench",
        "cases.py:double",
        *(f"--impl={n if ':' in n else f'a.py:{n}'}" for n in names),
    ]


def test_right_kernels_get_their_times_and_rates_at_each_shape(folder):
    code, report = perfpar_json(folder, *given("twice", "f", "b.py:f", "boasting"))
    assert code == 0
    assert all(list(row) == [*KEYS.split(), "share_of_peak", "timer"] for row in report["rows"])
    rows = {(row["backend"], row["shape"]["size"]): row for row in report["rows"]}
    for size in (64, 4096):
        for backend, each in [("a_f", 1e-6), ("b_f", 1e-6), ("twice", 2e-6)]:
            row = rows[backend, size]
            assert (row["case"], row["status"], row["timer"]) == ("double", "PASS", "own clock")
            assert row["seconds"] == pytest.approx(each * size)
            assert row["bytes_per_second"] == pytest.approx(8000 / each)
            assert row["flops_per_second"] == pytest.approx(1 / each)
        shares = [rows[backend, size]["share_of_peak"] for backend in ("a_f", "twice")]
        assert shares[0] == pytest.approx(2 * shares[1])
        assert rows["boasting", size]["timer"] == "wall clock"
        assert rows["boasting", size]["seconds"] >= 0.001


def test_a_kernel_that_is_wrong_anywhere_has_no_time_and_costs_the_others_nothing(folder):
    kernels = "odd_sizes_wrong", "tiring", "crashing", "small_only", "f"
    code, report = perfpar_json(folder, *given(*kernels))
    assert code == 1
    assert len(report["rows"]) == 10
    assert {(row["backend"], row["status"], bool(row["seconds"])) for row in report["rows"]} == {
        ("f", "PASS", True),
        ("odd_sizes_wrong", "FAIL", False),
        ("tiring", "FAIL", False),
        ("crashing", "ERROR", False),
        ("small_only", "ERROR", False),
    }


def test_code_that_is_wrong_in_one_case_has_no_time_in_another(folder):
    choice = "cases.py:even_and_odd", "--impl=a.py:odd_sizes_wrong"
    code, report = perfpar_json(folder, "bench", *choice)
    assert code == 1
    assert [(r["status"], r["seconds"]) for r in report["rows"]] == [("PASS", None), ("FAIL", None)]


def test_the_table_and_the_page_rank_flag_and_keep_text_as_text(folder):
    done = perfpar(folder, *given("twice", "unreal", "shout"), "--output", "page.html")
    assert done.returncode == 1
    assert re.search(r"unreal +PASS .* ! \d+% of copy, 1 thread +fastest", done.stdout)
    assert re.search(r"twice +PASS +128 µs .*200× slower", done.stdout)
    assert re.search(r"shout +ERROR *\n", done.stdout)
    assert re.findall(r"double/(\w+)/.* is not waited for", done.stderr) == ["unreal"] * 2

    page = (folder / "page.html").read_text()
    assert "<script>alert" not in page
    assert "&lt;script&gt;alert" in page
    times, roofline = (
        {trace["name"]: trace for trace in figure["data"]}
        for figure in json.loads(re.search(r"const figures = (.*);\n", page)[1])
    )
    assert list(times) == ["twice", "unreal"]
    assert times["twice"]["y"] == pytest.approx([2e-6 * 64, 2e-6 * 4096])
    assert roofline["twice"]["x"] == pytest.approx([1 / 8000, 1 / 8000])
    assert "peak, 1 thread" in roofline


def test_a_suites_own_implementations_join_in(folder):
    target = "perfpar.engine.softmax_numpy:softmax"
    choice = "--case", "^probs_plain$", "--dtype", "fp32", "--backend", "^numpy$"
    code, report = perfpar_json(folder, "bench", "softmax", "--impl", target, *choice)
    assert code == 0
    assert {(row["backend"], row["timer"]) for row in report["rows"]} == {
        ("softmax", "wall clock"),
        ("numpy", "wall clock"),
    }


def test_the_model_that_is_given_is_timed(tmp_path):
    save(graph("(float[8] x) => (float[8] y) { y = Neg(x) }"), tmp_path / "negate.onnx")
    (tmp_path / "mine.py").write_text(
        "class Mine:\n"
        "    def __init__(self, path): assert str(path).endswith('negate.onnx')\n"
        "    def run(self, inputs): return {'y': -inputs['x']}\n"
    )
    arguments = "bench", "onnx", "--model", "negate.onnx", "--impl", "mine.py:Mine"
    code, report = perfpar_json(tmp_path, *arguments)
    (row,) = (row for row in report["rows"] if row["backend"] == "Mine")
    assert (code, row["status"], row["seconds"] > 0) == (0, "PASS", True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (given("f", "refusing"), "nothing was timed for refusing"),
        (["bench", "cases.py:one_unjudged", "--impl=a.py:f"], "could not be judged"),
        (given("absent"), "cannot find absent in a.py"),
        (given("c.py:f"), "cannot find c.py"),
        ([*given("f"), "--output", "page.png"], "ends in .html"),
        (given(), "give --impl"),
    ],
)
def test_a_job_that_cannot_be_done_exits_2(folder, arguments, words):
    done = perfpar(folder, *arguments)
    assert done.returncode == 2
    assert words in done.stderr
