"""A format that may move scales between tensors may not use that to hide a mistake."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from perfpar.core.context import no_progress
from perfpar.core.verdict import Status
from perfpar.originals.conversion import judge_conversion
from perfpar.originals.model import Model
from tests.originals.architectures import write_model

pytestmark = pytest.mark.slow
LAYER = "model.layers.1"
WEIGHTS = {"num_bits": 8, "type": "int", "symmetric": True, "strategy": "channel"}
QUANTISING = {
    "quant_method": "compressed-tensors",
    "format": "int-quantized",
    "config_groups": {"group_0": {"targets": ["Linear"], "weights": WEIGHTS}},
}


def smoothed(weights):
    scales = np.random.default_rng(0).uniform(0.3, 3, 32).astype(np.float32)
    weights[f"{LAYER}.post_attention_layernorm.weight"] /= scales
    for name in ("gate", "up"):
        weights[f"{LAYER}.mlp.{name}_proj.weight"] *= scales


def scaled(name, factor):
    return lambda weights: weights.update({name: weights[name] * np.float32(factor)})


def judged(folder, *changes):
    original = Path(write_model(folder / "original", "llama"))
    weights = load_file(original / "model.safetensors")
    for change in changes:
        change(weights)
    for name in [name for name in weights if "proj" in name]:
        steps = weights[f"{name}_scale"] = np.abs(weights[name]).max(1, keepdims=True) / 127
        weights[name] = np.rint(weights[name] / steps).astype(np.int8)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((original / "config.json").read_bytes())
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": QUANTISING}))
    return judge_conversion(Model.find(str(original), str(folder)), no_progress)


def test_scales_that_cancel_pass(tmp_path):
    verdict = judged(tmp_path, smoothed)
    assert verdict.passed, verdict.message
    assert "3 of them with scales that cancel" in verdict.message


@pytest.mark.parametrize(
    ("name", "factor"),
    [("mlp.down_proj", 100), ("mlp.down_proj", 1.2), ("input_layernorm", 2), ("mlp.up_proj", -1)],
)
def test_scales_that_do_not_cancel_fail(tmp_path, name, factor):
    verdict = judged(tmp_path, smoothed, scaled(f"{LAYER}.{name}.weight", factor))
    assert verdict.status is Status.FAIL
    assert name in verdict.message
