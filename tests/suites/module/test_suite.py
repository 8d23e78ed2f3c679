import copy
import json
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.distributions import Normal
from torch.nn.utils.fusion import fuse_conv_bn_eval
from transformers import LlamaConfig, LlamaForCausalLM

import perfpar
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import UsageError
from perfpar.originals import hooks
from perfpar.suites.module import check_cases
from tests import scratch
from tests.judging import judge_all
from tests.suites.module import networks

pytestmark = pytest.mark.filterwarnings("ignore")
RESIDUAL = f"{networks.__file__}:Residual"


def check(change, model=RESIDUAL, dtype=None, **options):
    request = Request("module", str(model), dtype, options=options)
    [verdict] = judge_all(check_cases(request), change).values()
    return verdict


def with_own_errors(verdict):
    return [row["layer"] for row in verdict.evidence["by_layer"] if row["own_error_ratio"] > 1]


def wrong_epsilon(model):
    model.layers[1].norm.eps = 1e-3


class Wrapper(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.inner = model

    def forward(self, x):
        return self.inner(x)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_other_right_code_passes(dtype):
    def with_gelu_spelled_out(model):
        for layer in model.layers:
            layer.act.forward = lambda x: x * (1 + torch.erf(x * 0.5**0.5)) / 2

    verdict = check(with_gelu_spelled_out, dtype=dtype)
    assert verdict.passed
    assert 0 < verdict.error_ratio < 0.5


@pytest.mark.parametrize("wrap", [lambda model: model, Wrapper])
def test_errors_of_their_own_are_told_from_inherited_ones(wrap):
    def change(model):
        wrong_epsilon(model)
        model.layers[3].act = nn.GELU("tanh")
        return wrap(model)

    verdict = check(change)
    assert verdict.evidence["first_bad_layer"] == "layers.1.norm (LayerNorm)"
    assert with_own_errors(verdict) == ["layers.1.norm (LayerNorm)", "layers.3.act (GELU)"]
    rows = {row["layer"]: row for row in verdict.evidence["by_layer"]}
    assert rows["layers.2 (Block)"]["error_ratio"] > 10


def test_a_fault_between_modules_is_that_of_the_one_around_them():
    def change(model):
        layer = model.layers[2]
        layer.forward = lambda x: 0.99 * x + layer.down(layer.act(layer.up(layer.norm(x))))

    assert with_own_errors(check(change)) == ["layers.2 (Block)"]


def test_modules_that_were_fused_are_not_blamed():
    def fuse(model, epsilon=1e-5):
        model[7].eps = epsilon
        for at in (0, 3, 6):
            model[at], model[at + 1] = fuse_conv_bn_eval(model[at], model[at + 1]), nn.Identity()

    def verdict(change):
        file = networks.__file__
        return check(change, f"{file}:convolutional", inputs=f"{file}:image")

    assert verdict(fuse).passed
    assert verdict(lambda model: fuse(model, 1e-3)).evidence["first_bad_layer"] == "6 (Conv2d)"


def test_modules_with_other_names_are_paired_by_their_values():
    def rewritten(model):
        wrong_epsilon(model)
        return nn.Sequential(*(Wrapper(layer) for layer in model.layers))

    assert check(rewritten).evidence["first_bad_layer"] == "layers.1.norm (LayerNorm)"


@pytest.mark.slow
def test_a_wrong_compiler_is_traced_through_its_compiled_code():
    def fast_gelu(graph, examples):
        calls = [node for node in graph.graph.nodes if "gelu" in str(node.target)]
        calls[3].kwargs = {"approximate": "tanh"}
        graph.recompile()
        return graph

    assert check(lambda model: torch.compile(model, backend="eager")).passed
    torch.compiler.reset()
    verdict = check(lambda model: torch.compile(model, backend=fast_gelu))
    assert with_own_errors(verdict) == ["layers.3.act (GELU)"]


@pytest.mark.slow
def test_layers_that_are_compiled_one_by_one_share_their_code_while_they_are_watched():
    graphs = []

    def backend(graph, examples):
        graphs.append(graph)
        return graph

    def change(model):  # past a few graphs, torch would run the later layers uncompiled
        wrong_epsilon(model)
        for layer in model.layers:
            layer.act.compile(backend=backend)
            layer.act.forward = lambda x: nn.functional.gelu(x)

    assert with_own_errors(check(change)) == ["layers.1.norm (LayerNorm)"]
    assert 0 < len(graphs) < 10


def test_a_quantised_model_is_held_to_what_quantising_explains():
    def quantised(model):
        return torch.ao.quantization.quantize_dynamic(model, {nn.Linear})

    def with_a_wrong_scale(model):
        model.layers[2].down.weight.data *= 1.15
        return quantised(model)

    assert check(quantised, dtype="int8").passed
    assert with_own_errors(check(with_a_wrong_scale, dtype="int8")) == ["layers.2.down (Linear)"]
    assert check(quantised).evidence["first_bad_layer"] == "layers.0.up (Linear)"


def test_where_16_bits_lose_the_outputs_the_modules_decide():
    torch.manual_seed(0)
    want = nn.Sequential(*(part for _ in range(12) for part in (nn.Linear(32, 32), nn.Tanh())))
    for layer in want[::2]:
        layer.weight.data *= 8  # so that every error grows
    got, x = copy.deepcopy(want).bfloat16(), torch.randn(8, 32)
    with pytest.raises(AssertionError, match="too far off"):
        perfpar.assert_module_parity(got.forward, want, x, dtype="bfloat16")
    perfpar.assert_module_parity(got, want, x)
    got[20].weight.data *= 1.1
    with pytest.raises(AssertionError, match=r"of its own: 20 \(Linear"):
        perfpar.assert_module_parity(got, want, x)


def test_a_second_call_and_a_fault_that_hides_when_watched_are_seen():
    def change(model):
        calls, forward = [], model.forward
        model.forward = lambda x: calls.append(x) or forward(x) * (1 + (len(calls) == 2))

    verdict = check(change)
    assert verdict.status is Status.FAIL
    assert verdict.evidence["fault_went_away"]


def test_of_a_large_model_the_outer_modules_are_watched(monkeypatch):
    monkeypatch.setattr(hooks, "_MOST_ELEMENTS", 8 * 2 * 12 * 32)
    assert with_own_errors(check(wrong_epsilon)) == ["layers.1 (Block)"]


@pytest.mark.slow
def test_a_transformers_model_needs_no_inputs(tmp_path):
    def change(model):
        model.encoder.layer[3].output.LayerNorm.eps = 1e-3

    networks.small_bert(tmp_path)
    assert check(lambda model: model.set_attn_implementation("sdpa"), tmp_path).passed
    assert with_own_errors(check(change, tmp_path)) == [
        "encoder.layer.3.output.LayerNorm (LayerNorm)"
    ]


def test_two_modules_are_compared_from_python():
    want, inputs = networks.Residual(), networks.get_inputs()
    got = copy.deepcopy(want)
    perfpar.assert_module_parity(copy.deepcopy(want).bfloat16(), want, {"x": inputs[0]})
    perfpar.assert_module_parity(got, want, inputs[0])
    wrong_epsilon(got)
    with pytest.raises(AssertionError, match=r"of its own: layers\.1\.norm"):
        perfpar.assert_module_parity(got, want, inputs)
    assert not any(module._forward_hooks for module in got.modules())


def doubled(model):
    model.layers[0].up.weight.data *= 2
    return model


def with_its_storage(model):
    other = networks.Residual()
    other.load_state_dict(model.state_dict(), assign=True)
    return other


@pytest.mark.parametrize(
    "alias",
    [
        lambda model: model,
        Wrapper,
        copy.copy,
        with_its_storage,
        lambda model: model.forward,
        lambda model: Wrapper(lambda x: model(x)),
        lambda model: torch.compile(Wrapper(model), backend="eager"),
    ],
)
def test_a_model_that_is_its_own_original_is_refused(alias):
    model = networks.Residual()
    with pytest.raises(ValueError, match="deepcopy"):
        perfpar.assert_module_parity(alias(doubled(model)), model, networks.get_inputs())


def test_a_compiled_model_may_share_the_originals_weights():
    model, [x] = networks.Residual(), networks.get_inputs()
    perfpar.assert_module_parity(torch.compile(model, backend="eager"), model, x)
    perfpar.assert_module_parity(torch.compile(copy.deepcopy(model), backend="eager"), model, x)
    perfpar.assert_module_parity(torch.jit.trace(model, x), model, x)
    with pytest.raises(AssertionError, match="FAIL"):
        perfpar.assert_module_parity(doubled(copy.deepcopy(model)), model, x)


def test_the_command_refuses_a_ready_module_that_is_its_own_original(monkeypatch):
    monkeypatch.setattr(networks, "model", doubled(networks.Residual()), raising=False)
    verdict = check(Wrapper(networks.model), f"{networks.__name__}:model")
    assert verdict.is_unjudged
    assert "--impl" in verdict.message


@dataclass
class Result:
    value: torch.Tensor


@pytest.mark.parametrize(
    "form",
    [
        *(torch.fft.rfft, Result, lambda y: y.max().item(), torch.Tensor.numpy),
        *(lambda y: SimpleNamespace(y=y), lambda y: deque([y]), lambda y: Normal(y, 1)),
    ],
)
def test_an_output_that_is_no_real_tensor_is_judged_too(form):
    class TwoOutputs(networks.Residual):
        scale = 1

        def forward(self, x):
            return self.layers(x), form(self.scale * self.layers(x))

    got, want, inputs = TwoOutputs(), TwoOutputs(), networks.get_inputs()
    perfpar.assert_module_parity(got, want, inputs)
    got.scale = 1.01
    with pytest.raises(AssertionError, match="FAIL: the output '1"):
        perfpar.assert_module_parity(got, want, inputs)


def test_a_kv_cache_is_judged_where_both_models_give_the_same_kind():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 4}
    torch.manual_seed(0)
    want = LlamaForCausalLM(LlamaConfig(vocab_size=100, num_hidden_layers=2, **sizes)).eval()
    got, inputs = copy.deepcopy(want), {"input_ids": torch.arange(16)[None]}
    perfpar.assert_module_parity(got, want, inputs)
    got.config.use_cache = False
    perfpar.assert_module_parity(got, want, inputs)

    def lose_values(module, args, output):
        output.past_key_values.layers[1].values.zero_()

    got.config.use_cache = True
    got.register_forward_hook(lose_values)
    with pytest.raises(AssertionError, match=r"FAIL: the output '.*layers\.1\..*values'"):
        perfpar.assert_module_parity(got, want, inputs)


def test_an_original_that_would_lose_a_weight_is_refused(tmp_path):
    weights = networks.small_bert(tmp_path).state_dict()
    weights["encoder.layer.0.adapter.weight"] = torch.ones(4)
    save_file(weights, tmp_path / "model.safetensors", {"format": "pt"})
    verdict = check(lambda model: model, tmp_path)
    assert verdict.is_unjudged
    assert "adapter.weight" in verdict.message


def test_what_is_missing_is_named(tmp_path):
    with pytest.raises(UsageError, match="--model"):
        check_cases(Request("module"))
    (tmp_path / "m.py").write_text("import torch\nmodel = torch.nn.ReLU()")
    assert "define get_inputs()" in check(lambda model: model, tmp_path / "m.py:model").message


PATCHES_TORCH = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.GELU(), torch.nn.Linear(8, 8))

def get_inputs():
    return torch.randn(4, 8)

def patch(model):
    torch.nn.GELU.forward = lambda self, x: x * torch.sigmoid(1.702 * x)
"""


@pytest.mark.slow
def test_a_patch_of_torch_itself_does_not_reach_the_reference(tmp_path):
    (tmp_path / "m.py").write_text(PATCHES_TORCH)
    arguments = ["--model", "m.py:model", "--impl", "m.py:patch", "--json"]
    done = scratch.perfpar(tmp_path, "check", "module", *arguments)
    assert json.loads(done.stdout)["results"][0]["evidence"]["first_bad_layer"] == "1 (GELU)"


@pytest.mark.parametrize(
    "layer",
    [lambda: nn.utils.parametrizations.weight_norm(nn.Linear(64, 128)), lambda: nn.Linear(1, 128)],
    ids=["computed weight", "rows shorter than a block"],
)
def test_plain_rounding_to_4_bits_passes_for_unusual_layers(layer):
    torch.manual_seed(0)
    original = nn.Sequential(layer()).eval()
    (dense,) = original
    blocks = dense.weight.detach().reshape(-1, 32)
    steps = blocks.abs().amax(1, keepdim=True) / 7
    mine = nn.Sequential(nn.Linear(dense.in_features, 128)).eval()
    mine[0].weight.data = ((blocks / steps).round() * steps).view_as(dense.weight)
    mine[0].bias.data = dense.bias.detach().clone()
    x = torch.randn(16, dense.in_features)
    perfpar.assert_module_parity(mine, original, x, dtype="int4")
    mine[0].weight.data *= -1
    with pytest.raises(AssertionError):
        perfpar.assert_module_parity(mine, original, x, dtype="int4")
