"""What perfpar runs keeps its declared precision, and the code under test keeps its settings."""

import json
import subprocess
import sys

import pytest
import torch
from torch import nn

import perfpar
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.devices.torch_precision import declared_precision
from perfpar.runner.checking import CheckSelection
from perfpar.runner.judging import judge

# What cuDNN does to the factors of a float32 convolution, on the CPU.
AS_CUDNN = """
import torch

def as_cudnn(x):
    in_tf32 = x.dtype == torch.float32 and torch.backends.cudnn.conv.fp32_precision == "tf32"
    return (x.view(torch.int32) + 0x1000 & -0x2000).view(x.dtype) if in_tf32 else x
"""
PROBLEM = f"""{AS_CUDNN}
class Model(torch.nn.Module):
    def forward(self, x, w):
        return torch.conv1d(as_cudnn(x), as_cudnn(w))

class ModelNew(Model):
    pass

def get_inputs():
    return [torch.randn(2, 8, 32), torch.randn(4, 8, 3)]

def get_init_inputs():
    return []
"""


def verdict_of(problem, impl=None, dtype=None):
    request = Request(str(problem), None, dtype, "cpu", {"patterns": "off"}, {})
    (variant,) = CheckSelection(request, impl and str(impl))()
    return judge(variant).verdict


@pytest.mark.slow
def test_a_problem_passes_against_itself_and_a_solution_is_judged_as_it_ships(tmp_path):
    (problem := tmp_path / "conv.py").write_text(PROBLEM)
    assert verdict_of(problem).passed
    assert verdict_of(problem, problem).status is Status.FAIL
    assert verdict_of(problem, problem, "tf32").passed


@pytest.mark.slow
def test_a_peer_that_is_declared_tf32_gets_it(tmp_path):
    (problem := tmp_path / "conv.py").write_text(PROBLEM)
    errors = [verdict_of(problem, dtype=x).metrics["max_abs_error"] for x in ("float32", "tf32")]
    assert errors[1] > 100 * errors[0]


@pytest.mark.slow
def test_a_definitions_reference_passes_against_itself(tmp_path):
    spec = {"shape": ["n"], "dtype": "float32"}
    definition = {
        "name": "square",
        "axes": {"n": {"type": "var"}},
        "inputs": {"x": spec},
        "outputs": {"y": spec},
        "reference": f"{AS_CUDNN}\ndef run(x):\n    return as_cudnn(x) * x\n",
    }
    (tmp_path / "definition.json").write_text(json.dumps(definition))
    workload = {"axes": {"n": 64}, "inputs": {"x": {"type": "random"}}}
    (tmp_path / "workload.jsonl").write_text(json.dumps(workload))
    assert verdict_of(tmp_path).passed


@pytest.mark.slow
def test_a_modules_baseline_does_not_take_on_the_callers_settings():
    exec(AS_CUDNN, code := {})

    class Convolution(nn.Conv1d):
        def forward(self, x):
            return torch.conv1d(code["as_cudnn"](x), self.weight)

    torch.manual_seed(0)
    got, want = Convolution(8, 4, 3), Convolution(8, 4, 3)
    got.load_state_dict(want.state_dict())
    with pytest.raises(AssertionError, match="FAIL"):
        perfpar.assert_module_parity(got, want, torch.randn(2, 8, 32))


SETTINGS = """
import torch
from perfpar.devices.torch_precision import declared_precision

b = torch.backends
WAYS = [
    "pass",
    "b.cuda.matmul.allow_tf32 = True",
    "b.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
    "b.cuda.matmul.allow_fp16_accumulation = True",
    "b.cudnn.conv.fp32_precision = 'tf32'",
    "b.fp32_precision = 'tf32'",
]

def in_force():
    operations = b.cuda.matmul, b.cudnn.conv, b.cudnn.rnn, b.mkldnn.matmul, b.mkldnn.conv
    cublas = b.cuda.matmul
    sums = cublas.allow_fp16_accumulation, cublas.allow_fp16_reduced_precision_reduction
    return [each.fp32_precision for each in operations], sums

for number, way in enumerate(WAYS):
    exec(way)
    before = in_force()
    with declared_precision():
        assert in_force() == (["ieee"] * 5, (False, False)), way
        assert not (b.cudnn.allow_tf32 or b.cuda.matmul.allow_tf32), way
    assert in_force() == before, way
    if number < 5:  # these raise where the old settings and the new disagree
        assert b.cudnn.allow_tf32 == (number < 2) and b.cuda.matmul.allow_tf32 == (number > 0), way
"""


@pytest.mark.slow
def test_settings_of_either_kind_are_overridden_and_put_back():
    subprocess.run([sys.executable, "-c", SETTINGS], check=True)


def test_tiles_keep_their_precision(monkeypatch):
    from perfpar.originals import lockstep

    seen = []
    monkeypatch.setattr(
        lockstep, "_multiply", lambda *_: seen.append(torch.backends.cuda.matmul.allow_tf32)
    )
    with declared_precision(tf32=True):  # as NVIDIA's containers set it
        lockstep._serve([], bool)
    assert seen == [False]
