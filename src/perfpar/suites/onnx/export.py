"""Exports a small seeded torch model as a model-zoo folder, with float64's outputs stored.

It runs in a process of its own, so that torch never enters the one that is measured.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from perfpar.suites.onnx.entries import InputSpec
from perfpar.suites.onnx.inputs import seeded_inputs


class _Residual(nn.Sequential):
    def forward(self, input: torch.Tensor) -> Any:
        return input + super().forward(input)  # type: ignore[no-untyped-call]


def _convolution(inputs: int, outputs: int, stride: int = 1, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, 3, stride, 1, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


def _small_cnn() -> tuple[nn.Module, dict[str, torch.Tensor]]:
    model = nn.Sequential(
        _convolution(3, 16, stride=2),
        nn.MaxPool2d(2),
        _Residual(_convolution(16, 16), _convolution(16, 16, groups=16)),
        _convolution(16, 32, stride=2),
        _Residual(_convolution(32, 32)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(32, 100, bias=False),
    )
    return model, {"image": torch.zeros(1, 3, 96, 96)}


class _Logits(nn.Module):
    def __init__(self, decoder: nn.Module) -> None:
        super().__init__()
        self.decoder = decoder

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> Any:
        return self.decoder(input_ids=input_ids, attention_mask=attention_mask).logits


def _gpt_neox() -> tuple[nn.Module, dict[str, torch.Tensor]]:
    from transformers import GPTNeoXConfig, GPTNeoXForCausalLM

    config = GPTNeoXConfig(
        vocab_size=1024,
        hidden_size=128,
        intermediate_size=512,
        num_hidden_layers=2,
        num_attention_heads=4,
        use_cache=False,
        attn_implementation="eager",
    )
    names = ("input_ids", "attention_mask")
    inputs = {name: torch.ones(1, 32, dtype=torch.int64) for name in names}
    return _Logits(GPTNeoXForCausalLM(config)), inputs


_MODELS = {"small_cnn": _small_cnn, "gpt_neox": _gpt_neox}


def _seed_weights(model: nn.Module) -> None:
    """At a size that keeps activations near 1: the usual start leaves attention almost flat."""
    random = np.random.default_rng(0)
    for name, weights in model.named_parameters():
        values = torch.from_numpy(random.standard_normal(tuple(weights.shape), np.float32))
        if weights.ndim > 1:
            weights.data = values * weights[0].numel() ** -0.5
        else:
            weights.data = 0.1 * values + name.endswith("weight")


def export(name: str, folder: Path) -> None:
    model, examples = _MODELS[name]()
    _seed_weights(model.eval())
    stored = folder / "test_data_set_0"
    stored.mkdir(parents=True)
    torch.onnx.export(
        model,
        tuple(examples.values()),
        str(folder / "model.onnx"),
        input_names=list(examples),
        output_names=["logits"],
        opset_version=17,
        dynamo=False,  # the newer exporter needs onnxscript
    )
    inputs = seeded_inputs(onnx.load(folder / "model.onnx"), InputSpec())
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    with torch.no_grad():
        logits = model.double()(*(t.double() if t.is_floating_point() else t for t in tensors))
    files = {f"input_{number}.pb": item for number, item in enumerate(inputs.items())}
    for file, (label, array) in {**files, "output_0.pb": ("logits", logits.numpy())}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(array, label), stored / file)
