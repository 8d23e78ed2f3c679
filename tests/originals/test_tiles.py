"""The reference that leaves its weights on disk gives what `transformers` gives in memory."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from perfpar.originals import causal, lockstep
from perfpar.originals.causal import CausalNetworks, ModelRun, Numerics
from perfpar.originals.float64 import all_in_float64
from perfpar.originals.formats import stored
from perfpar.originals.formats.stored import Encoding, StoredTensor
from perfpar.originals.lockstep import Identity, run_together
from perfpar.originals.model import Model, Text
from perfpar.originals.tiled import Source, TiledTensor
from tests.originals.architectures import SETTINGS, in_memory, write_model

PLAIN = Encoding("float64")


def tiled(values, name="weight"):
    source = Source(StoredTensor.of(values.numpy(), PLAIN), Identity(None, name))
    return TiledTensor(source, torch.float64)


def random(*shape):
    return torch.randn(shape, generator=torch.manual_seed(sum(shape)), dtype=torch.float64)


USES = {
    "linear": lambda w, x: torch.nn.functional.linear(x, w[1], w[0, :, 0]),
    "from the right": lambda w, x: (x @ w[0].T) @ w[-1],
    "from the left": lambda w, x: w[1] @ x.T,
    "every expert": lambda w, x: torch.bmm(torch.stack([x, 0 * x]), w.mT),
    "joined": lambda w, x: x @ torch.cat([w[0], w[1][1:], w[0]]).T,
    "side by side": lambda w, x: torch.cat([x, x], 1) @ torch.cat([w[0], w[1]], 1).T,
    "split": lambda w, x: x @ w[0].split(2)[-1].T,
    "stacked": lambda w, x: x @ torch.stack([w[1].T, w[0].T])[1],
    "looked up": lambda w, x: torch.nn.functional.embedding(torch.tensor([[1, 0, 1]]), w[1]),
    "through a narrow type": lambda w, x: x @ w[0].bfloat16().double().T,
    "any other operation": lambda w, x: w.exp().sum(1),
}


@pytest.mark.parametrize("use", USES)
@given(st.integers(2, 9), st.integers(1, 9), st.integers(1, 40))
def test_a_tiled_tensor_acts_like_a_plain_one(use, rows, columns, tile):
    weights, inputs = random(2, rows, columns), random(3, columns)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stored, "_TILE_ELEMENTS", tile)
        got = USES[use](tiled(weights), inputs)
    torch.testing.assert_close(got, USES[use](weights, inputs), rtol=1e-12, atol=1e-12)


def test_one_run_that_fails_costs_the_others_nothing():
    weights = random(4, 4)
    inputs = random(2, 4), random(2, 5), random(3, 4).float()
    jobs = [partial(torch.matmul, x, tiled(weights)) for x in (inputs[0], inputs[2])]
    jobs.insert(1, lambda: (inputs[0] @ tiled(weights)) @ inputs[1])
    first, failed, last = run_together(jobs, lambda _: None)
    torch.testing.assert_close(first, inputs[0] @ weights)
    torch.testing.assert_close(last, inputs[2] @ weights.float())
    assert isinstance(failed, RuntimeError)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_tiles_are_multiplied_on_cuda():
    torch.cuda.reset_peak_memory_stats()
    weights, inputs = random(512, 64), random(3, 64)
    torch.testing.assert_close(
        (inputs @ tiled(weights).T) @ tiled(weights), inputs @ weights.T @ weights
    )
    assert torch.cuda.max_memory_allocated() >= weights.nbytes


def test_a_full_gpu_gives_way_to_the_cpu(monkeypatch):
    multiply = lockstep._multiply

    def unless_on_a_gpu(products, device, alive):
        if device.type == "cuda":
            raise torch.OutOfMemoryError
        multiply(products, device, alive)

    monkeypatch.setattr(lockstep, "tile_device", lambda: torch.device("cuda"))
    monkeypatch.setattr(lockstep, "_multiply", unless_on_a_gpu)
    torch.testing.assert_close(random(2, 4) @ tiled(random(4, 3)), random(2, 4) @ random(4, 3))


@pytest.mark.slow
@pytest.mark.parametrize("architecture", SETTINGS)
def test_each_architecture_gives_its_own_logits_and_holds_no_matrix(
    architecture, tmp_path, monkeypatch
):
    folder = write_model(tmp_path, architecture)
    texts = [Text.whole(np.random.default_rng(0).integers(260, size=n)) for n in (37, 5)]
    with all_in_float64():
        network = in_memory(folder, "float64")
        want = [network(input_ids=torch.tensor([text.ids])).logits[0] for text in texts]

    networks, held, read = CausalNetworks(Model.find(folder)), [0], TiledTensor.in_memory
    networks.network(Numerics())

    def watched(tensor):
        held.extend([tensor.numel()] * (not tensor.source.identity.changes))  # nor a lookup
        return read(tensor)

    monkeypatch.setattr(TiledTensor, "in_memory", watched)
    monkeypatch.setattr(stored, "_TILE_ELEMENTS", 300)
    monkeypatch.setattr(causal, "QUERIES_AT_ONCE", 16)
    for output, logits in zip(networks.outputs([*map(ModelRun, texts)]), want, strict=True):
        np.testing.assert_allclose(output.logits, logits, rtol=1e-5, atol=1e-5)
    assert max(held) <= 4 * 128, "the size of the experts' biases"


@pytest.mark.slow
def test_one_reading_serves_all_texts_and_precisions_and_leaves_idle_experts_out(tmp_path):
    model, reads = Model.find(write_model(tmp_path, "qwen3_moe", num_experts=16)), Counter()

    def counted(name, tensor):
        return replace(tensor, read=lambda *rows: reads.update([name]) or tensor.read(*rows))

    tensors = {name: counted(name, x) for name, x in model.checkpoint.tensors.items()}
    vars(model)["checkpoint"] = replace(model.checkpoint, tensors=tensors)
    CausalNetworks(model).outputs(
        [
            ModelRun(Text.whole(ids), Numerics(x))
            for ids in ([1], [7, 3])
            for x in ("float64", "float32")
        ]
    )
    assert {count for name, count in reads.items() if "proj" in name or "head" in name} == {1}
    assert 2 * 2 <= sum("down_proj" in name for name in reads) <= 2 * 2 * 3
