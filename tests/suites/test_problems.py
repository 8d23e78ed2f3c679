import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import Cause, UsageError
from perfpar.runner.checking import CheckSelection
from perfpar.runner.judging import judge
from scripts.check_problems import outcomes
from tests.scratch import perfpar_json

PROBLEM = """
import torch

class Model(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.linear = torch.nn.Linear(size, size)

    def forward(self, x):
        return self.linear(x.relu())

batch_size = 1_000_000_000
half = 8
size = 2 * half

def get_inputs():
    return [torch.rand(batch_size, size)]

def get_init_inputs():
    return [size]
"""
MINE = PROBLEM.replace("Model", "ModelNew")
DEFINITION = {
    "name": "scaled rows",
    "axes": {
        "rows": {"type": "var"},
        "size": {"type": "expr", "expression": "2 * half"},
        "half": {"type": "const", "value": 8},
    },
    "inputs": {
        "x": {"shape": ["rows", "size"], "dtype": "bfloat16"},
        "by": {"shape": None, "dtype": "float32"},
    },
    "outputs": {
        "y": {"shape": ["rows", "size"], "dtype": "bfloat16"},
        "total": {"shape": ["rows"], "dtype": "float32"},
    },
    "reference": "def run(x, by):\n    return x * by, x.float().sum(1)",
}
WORKLOAD = {"axes": {"rows": 6}, "inputs": {"by": {"type": "scalar", "value": 0.3}}}
WRITES = "def run(a, b, y, total):\n    y[:] = a * b\n    total[:] = a.float().sum(1)"


def verdict_on(problem, impl=None, **shape):
    [variant] = CheckSelection(Request(str(problem), shape=shape), impl and str(impl))()
    return judge(variant).verdict


def written(path, text):
    path.write_text(text, encoding="utf-8")
    return path


@pytest.fixture
def problem(tmp_path):
    return written(tmp_path / "1_Linear.py", PROBLEM)


@pytest.fixture
def folder(tmp_path):
    written(tmp_path / "definition.json", json.dumps(DEFINITION))
    written(tmp_path / "workload.jsonl", json.dumps(WORKLOAD))
    return tmp_path


def test_weights_are_seeded_alike_and_derived_sizes_follow(problem):
    verdict = verdict_on(problem, written(problem.with_name("mine.py"), MINE), batch_size=3, half=2)
    assert verdict.passed and verdict.evidence["shapes_tried"]["passed"] == [[3, 2, 4]]


def test_code_that_is_right_only_from_0_to_1_fails(problem):
    mine = written(problem.with_name("mine.py"), MINE.replace(".relu()", ""))
    verdict = verdict_on(problem, mine, batch_size=3)
    assert verdict.status is Status.FAIL and "centred on zero" in verdict.message


@pytest.mark.slow
def test_a_problem_too_large_is_skipped_before_it_allocates(problem):
    written(problem.with_name("mine.py"), MINE)
    code, document = perfpar_json(problem.parent, "check", problem.name, "--impl", "mine.py")
    [row] = document["results"]
    assert (code, row["status"], "--shape" in row["message"]) == (2, "SKIP", True)


@pytest.mark.parametrize(
    ("source", "status"),
    [
        (DEFINITION["reference"], Status.PASS),
        ("def run(x, by):\n    return {'total': x.float().sum(1), 'y': x * by}", Status.PASS),
        (WRITES, Status.PASS),
        (WRITES.replace("y[:] = a * b", "y[:4] = a[:4] * b"), Status.FAIL),
        (WRITES.replace("a * b", "a * b * (len(a) != 3)"), Status.FAIL),
    ],
)
def test_a_function_returns_its_outputs_or_writes_them(folder, source, status):
    assert verdict_on(folder, f"{written(folder / 'kernel.py', source)}:run").status is status


def test_a_solution_file_is_unpacked(folder):
    sources = {"main.py": "from .other import run", "other.py": WRITES}
    solution = {
        "spec": {"entry_point": "main.py::run"},
        "sources": [{"path": path, "content": text} for path, text in sources.items()],
    }
    file = written(folder / "solution.json", json.dumps(solution))
    assert verdict_on(folder, file).passed
    solution["sources"][1]["path"] = "../other.py"
    with pytest.raises(UsageError, match="outside the solution's folder"):
        verdict_on(folder, written(file, json.dumps(solution)))


def solution_of(folder, source, entry="run", **spec):
    solution = {
        "spec": {"entry_point": f"main.py::{entry}", **spec},
        "sources": [{"path": "main.py", "content": source}],
    }
    return written(folder / "solution.json", json.dumps(solution))


RETURN, WRITE = "return a * b, a.float().sum(1)", "out[0][:], out[1][:] = a * b, a.float().sum(1)"


@pytest.mark.parametrize(
    ("parameters", "body", "styles"),
    [
        ("a, b, **kwargs", f"assert not kwargs; {RETURN}", [False, None]),
        ("*args, **kwargs", f"a, b = args; {RETURN}", [False, None]),
        ("by, x", f"a, b = x, by; {RETURN}", [False, None]),
        ("a, b, block=64", RETURN, [False, None]),
        ("a, b, y=None, total=None", f"assert y is None; {RETURN}", [False]),
        ("a, b, c, d, **kwargs", f"out = c, d; {WRITE}", [True, None]),
        ("a, b, *out", WRITE, [True, None]),
        ("*args", f"a, b, *out = args; {WRITE}", [True]),
        ("a, b, c=None, d=None", f"out = c, d; {WRITE}", [True]),
    ],
)
def test_a_solution_is_called_in_its_style(folder, parameters, body, styles):
    for style in styles:
        spec = {} if style is None else {"destination_passing_style": style}
        verdict = verdict_on(folder, solution_of(folder, f"def run({parameters}): {body}", **spec))
        assert verdict.passed, verdict.message


def test_a_solution_that_belies_its_file_is_told_so(folder):
    source = f"def run(a, b): {RETURN}"
    verdict = verdict_on(folder, solution_of(folder, source, destination_passing_style=True))
    assert verdict.status is Status.ERROR
    assert "run must take (x, by, y, total), as destination_passing_style is" in verdict.message
    assert verdict_on(folder, solution_of(folder, source, "other")).cause is Cause.NOT_FOUND
    with pytest.raises(UsageError, match="not true or false"):
        verdict_on(folder, solution_of(folder, source, destination_passing_style="no"))


def test_a_solution_is_not_imported_until_it_runs(folder):
    file = solution_of(folder, "raise SystemExit")
    [variant] = CheckSelection(Request(str(folder)), str(file))()
    assert variant.implementation.target.partition(".")[0] not in sys.modules


def test_each_workload_keeps_its_own_scalars_and_data(folder):
    stored = {"type": "safetensors", "path": "x.safetensors", "tensor_key": "x"}
    other = {"axes": {"rows": 6}, "inputs": {"x": stored, "by": {"type": "scalar", "value": 5}}}
    written(
        folder / "workload.jsonl", f"\ufeff{json.dumps(WORKLOAD)}\r\n\r\n{json.dumps(other)}\r\n"
    )
    wrong = written(folder / "kernel.py", WRITES.replace("a * b", "a * min(b, 1)"))
    verdict = verdict_on(folder, wrong)
    assert verdict.is_unjudged and "its data is missing" in verdict.message
    save_file({"x": torch.randn(6, 16).bfloat16()}, folder / "x.safetensors")
    assert verdict_on(folder, wrong).evidence["shape"]["workload"] == 3


@pytest.mark.parametrize(
    ("name", "text", "says"),
    [
        ("definition.json", "{", "definition.json cannot be read"),
        ("definition.json", "[" * 100_000, "definition.json cannot be read"),
        ("definition.json", json.dumps({**DEFINITION, "reference": "import absent"}), "absent"),
        ("definition.json", json.dumps({**DEFINITION, "reference": ""}), "lacks 'run'"),
        ("workload.jsonl", '{"axes": {}}', "line 1 of .* lacks 'rows'"),
        ("workload.jsonl", '{"axes": {"rows": -1}}', "no size"),
        ("workload.jsonl", json.dumps(WORKLOAD).replace("0.3", '"0.3"'), "'0.3' is no number"),
        ("workload.jsonl", "", "holds no workload"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(folder, name, text, says):
    written(folder / name, text)
    with pytest.raises(UsageError, match=says):
        verdict_on(folder)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("archive", "pattern"),
    [
        *(("kernelbench", f"{number}_*.py") for number in (26, 36, 40, 87, 97, 99)),
        ("traces", "custom_inputs_matmul/definition.json"),
    ],
)
def test_a_public_problem_passes_itself_and_fails_when_off(
    outside_data, tmp_path, archive, pattern
):
    packed = outside_data / f"kernels/{archive}.tar.xz"
    subprocess.run(["tar", "-xf", packed, "-C", tmp_path], check=True)
    [path] = tmp_path.rglob(pattern)
    assert [verdict.status for verdict in outcomes(path)] == [Status.PASS, Status.FAIL]
