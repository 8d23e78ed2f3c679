"""A torch model as the reference of the graph that was exported from it."""

import numpy as np
import onnx
import pytest
import torch

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.engine.ort_session import open_session
from perfpar.errors import Cause, Skip, UsageError
from perfpar.suites.onnx import check_cases
from perfpar.system.hub import model_file
from tests.judging import judge_all
from tests.suites.module import networks
from tests.suites.onnx.graphs import save, verdict_on, with_outputs, with_weights

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
RESIDUAL = f"{networks.__file__}:Residual"


def exported(model, example, path, **names):
    """With no trace of the modules in the nodes' names."""
    torch.onnx.export(model.eval(), example, path, opset_version=17, dynamo=False, **names)
    graph = onnx.load(path)
    for number, node in enumerate(graph.graph.node):
        node.name = f"n{number}"
    return save(graph, path)


def against(original, path, load=open_session):
    request = Request("onnx", str(path), options={"reference": str(original)})
    [verdict] = judge_all(check_cases(request), load).values()
    return verdict


def residual(path, change=lambda layer: None):
    model = networks.Residual()
    change(model.layers[3])
    return exported(model, tuple(networks.get_inputs()), path / "m.onnx", output_names=["y"])


@pytest.mark.parametrize(
    ("change", "module"),
    [
        (lambda layer: setattr(layer.norm, "eps", 1e-3), "layers.3.norm (LayerNorm)"),
        (lambda layer: setattr(layer.act, "approximate", "tanh"), "layers.3.act (GELU)"),
        (lambda layer: None, None),
        (lambda layer: setattr(layer.up, "weight", layer.down.weight), "layers.3.up (Linear)"),
        (lambda layer: setattr(layer, "forward", lambda x: x), "layers.3.up (Linear)"),
    ],
)
def test_a_wrong_export_is_traced_to_its_module(tmp_path, change, module):
    verdict = against(RESIDUAL, residual(tmp_path, change))
    assert verdict.evidence.get("first_bad_layer") == module
    assert verdict.passed if module is None else "the export is at fault" in verdict.message


def test_a_wrong_runtime_is_told_from_a_wrong_export(tmp_path):
    load = with_weights(lambda name, w: w * np.float32(1.01) if name == "layers.2.up.bias" else w)
    verdict = against(RESIDUAL, residual(tmp_path), load)
    assert "the runtime is at fault" in verdict.message
    assert verdict.evidence["first_bad_layer"] == "layers.2.up (Linear)"
    fused = with_outputs(lambda out: out if len(out) > 1 else {"y": -out["y"]})
    assert against(RESIDUAL, tmp_path / "m.onnx", fused).evidence["fault_went_away"]


@pytest.mark.parametrize("at", [None, 1, 4])
def test_a_convolution_that_was_folded_into_its_norm_is_not_blamed(tmp_path, at):
    model = networks.convolutional()
    if at:
        model[at].eps = 1e-3
    exported(model, (networks.image(),), tmp_path / "m.onnx")
    (tmp_path / "mine.py").write_text("from tests.suites.module.networks import convolutional")
    (tmp_path / "zoo.toml").write_text(
        '[[model]]\nfile = "m.onnx"\nreference = "mine.py:convolutional"'
    )
    verdict = verdict_on(tmp_path / "zoo.toml")
    assert verdict.passed == (at is None)
    assert verdict.evidence.get("first_bad_layer") == (at and f"{at} (BatchNorm2d)")


class Exported(torch.nn.Module):
    def __init__(self, model, masks):
        super().__init__()
        self.model, self.masks = model, masks

    def forward(self, input_ids, attention_mask):
        mask = attention_mask if self.masks else attention_mask.clamp(min=1)
        logits = self.model(input_ids=input_ids, attention_mask=mask).logits
        return logits.sum(1), logits


@pytest.mark.parametrize("masks", [True, False])
def test_outputs_are_paired_by_shape_and_a_lost_mask_is_seen(tmp_path, masks):
    model = networks.small_bert(tmp_path / "bert", "BertForTokenClassification")
    example = (torch.ones(1, 9, dtype=torch.int64), torch.tensor([[1] * 8 + [0]]))
    names = {"input_names": ["input_ids", "attention_mask"], "output_names": ["total", "scores"]}
    path = exported(Exported(model, masks), example, tmp_path / "m.onnx", **names)
    verdict = against(tmp_path / "bert", path)
    assert verdict.passed == masks
    assert ("lacks 'total'" if masks else "on a varied 'attention_mask'") in verdict.message


def test_a_head_is_judged_against_the_original_beside_a_hidden_state(tmp_path):
    class WrongHead(Exported):
        def forward(self, input_ids, attention_mask):
            hidden = self.model.bert(input_ids, attention_mask).last_hidden_state
            return hidden, 2 * self.model.classifier(hidden)

    model = networks.small_bert(tmp_path / "bert", "BertForTokenClassification")
    example = (torch.ones(1, 9, dtype=torch.int64), torch.tensor([[1] * 8 + [0]]))
    names = {"input_names": ["input_ids", "attention_mask"]}
    names["output_names"] = ["last_hidden_state", "logits"]
    path = exported(WrongHead(model, True), example, tmp_path / "m.onnx", **names)
    assert against(tmp_path / "bert", path).status is Status.FAIL


def test_an_original_that_does_not_fit_is_no_verdict_on_the_graph(tmp_path):
    path = residual(tmp_path)
    verdict = against(f"{networks.__file__}:convolutional", path)
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFERENCE)
    assert "not a torch module" in against(f"{networks.__file__}:image", path).message
    assert "cannot find" in against(f"{networks.__file__}:absent", path).message
    for name, says in [("absent.py:model", "does not exist"), ("mine.py", "name the module")]:
        with pytest.raises(UsageError, match=says):
            against(name, path)


def test_an_epsilon_planted_in_minilm_is_named_as_layer_3(tmp_path):
    original = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        model = onnx.load(model_file("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        model_file(original, "model.safetensors")
    except Skip as reason:
        pytest.skip(str(reason))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(1e-5), "epsilon"))
    nodes = {node.name: node for node in model.graph.node}
    nodes["/encoder/layer.3/attention/output/LayerNorm/Add"].input[1] = "epsilon"
    verdict = against(original, save(model, tmp_path / "m.onnx"))
    assert verdict.evidence["first_bad_layer"].startswith("encoder.layer.3.attention.output.Layer")
