from dataclasses import replace

import numpy as np
import pytest

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import Cause, UsageError
from perfpar.originals import reference, texts
from perfpar.originals.model import Model
from perfpar.originals.reference import CausalReference
from perfpar.peers import decoder as peer
from perfpar.suites.decoder import SUITE
from perfpar.system import worker
from tests.suites.decoder.checking import altered_small_model, check
from tests.suites.decoder.decoders import Float64Decoder, NumpyDecoder


@pytest.mark.slow
def test_the_reference_is_float64_throughout_and_is_then_read_from_disk(monkeypatch):
    model = Model.find("small")
    (want,) = CausalReference(model).outputs(["float64"])
    exact = Float64Decoder(model.name).forward(model.texts[0], 0)
    # One float32 norm, angle or softmax on the way would cost some tens of roundings.
    np.testing.assert_allclose(want[:512], exact, rtol=2**-23, atol=1e-10)

    monkeypatch.delattr(CausalReference, "_compute")
    assert np.array_equal(CausalReference(Model.find("small")).outputs(["float64"])[0], want)


def test_the_key_follows_the_content_of_all_that_the_outputs_depend_on(tmp_path, monkeypatch):
    def key(*arguments, weights=None, **settings):
        folder = altered_small_model(tmp_path, *arguments, **settings)
        return CausalReference(Model.find(str(folder)), weights).key

    keys = [key(), key(rms_norm_eps=1e-6), key(lambda w: w["model.norm.weight"].fill(1))]
    assert key() == keys[0]
    keys += [key(weights=lambda n=n: {"lm_head.weight": np.full(3, n)}) for n in (1, 2)]
    for module, name, value in (
        (texts, "OTHER", "Another text."),
        (reference, "version", lambda package: "0"),
        (reference, "_SOURCES", [s for s in reference._SOURCES if s.name != "quantise.py"]),
        (reference, "_SOURCES", [s for s in reference._SOURCES if s.name != "precision.py"]),
    ):
        monkeypatch.setattr(module, name, value)
        keys.append(key())
    assert len(set(keys)) == len(keys)


@pytest.mark.slow
def test_code_that_patches_transformers_does_not_reach_its_judge(
    tmp_path, monkeypatch, references_in_this_process
):
    from transformers.models.llama import modeling_llama

    monkeypatch.setattr(worker, "Worker", references_in_this_process)
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path / "cold"))
    monkeypatch.setattr(modeling_llama, "rotate_half", lambda x: x.flip(-1))
    model = altered_small_model(tmp_path / "model", max_position_embeddings=40)
    assert check(peer.load, "whole", model).status is Status.FAIL
    verdict = check(NumpyDecoder, "chunks", model)
    assert verdict.passed
    assert len(verdict.evidence["by_position"]) == 40


@pytest.mark.parametrize(
    ("file", "content", "reason"),
    [
        ("config.json", None, "has no config.json"),
        ("config.json", b"{", "config.json"),
        ("model.safetensors", None, "has no model.safetensors"),
        ("model.safetensors", b"cut off", "model.safetensors cannot be read"),
        ("tokenizer.json", b"{}", "tokenizer.json cannot be read"),
    ],
)
def test_a_model_that_cannot_be_read_is_skipped_with_the_reason(tmp_path, file, content, reason):
    model = altered_small_model(tmp_path)
    (model / file).unlink(missing_ok=True)
    if content:
        (model / file).write_bytes(content)
    verdict = check(NumpyDecoder, "whole", model)
    assert verdict.status is Status.SKIP
    assert reason in verdict.message
    assert verdict.cause is Cause.MODEL_FILES


@pytest.mark.parametrize(
    "wrong", [{"dtype": "int3"}, {"options": {"epsilon": "1"}}, {"options": {"kernel": "norm"}}]
)
def test_an_unknown_setting_is_refused(wrong):
    with pytest.raises(UsageError):
        SUITE.cases_for(replace(Request("decoder"), **wrong))
