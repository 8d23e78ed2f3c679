"""What a decoder may refuse, and the models that the reference refuses."""

from types import SimpleNamespace

import numpy as np
import psutil
import pytest
import transformers

from perfpar.core.context import Context
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import Cause, Skip
from perfpar.originals.model import Model
from perfpar.peers import decoder as peers
from perfpar.suites.decoder import check_cases
from tests.suites.decoder.checking import altered_small_model, check
from tests.suites.decoder.decoders import NumpyDecoder

pytestmark = pytest.mark.slow


def shallow(folder, *extra_weights, **settings):
    extra = {name: np.ones(128, np.float32) for name in extra_weights}
    return altered_small_model(folder, lambda w: w.update(extra), num_hidden_layers=1, **settings)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return shallow(tmp_path_factory.mktemp("shallow"))


def taking(accepts, scale=1):
    class Choosy(NumpyDecoder):
        def forward(self, ids, position):
            if not accepts(len(ids), position):
                raise NotImplementedError("not that")
            return scale * super().forward(ids, position)

    return Choosy


def statuses(load, model, **options):
    cases = ("whole", "chunks", "token_by_token", "restart")
    verdicts = [check(load, case, model, **options) for case in cases]
    assert all(each.passed or each.cause is Cause.REFUSED for each in verdicts), verdicts
    return " ".join(each.status for each in verdicts)


@pytest.mark.parametrize(
    ("accepts", "expected"),
    [
        pytest.param(lambda n, at: n == 1, "SKIP SKIP PASS SKIP", id="no prefill"),
        pytest.param(lambda n, at: n == 1 or not at, "PASS SKIP PASS PASS", id="no chunks"),
        pytest.param(lambda n, at: n + at <= 256, "SKIP SKIP SKIP PASS", id="a short context"),
        pytest.param(lambda n, at: False, "SKIP SKIP SKIP SKIP", id="nothing"),
        pytest.param(lambda n, at: not at, "ERROR ERROR ERROR ERROR", id="no cache"),
        pytest.param(lambda n, at: n > 1, "ERROR ERROR SKIP ERROR", id="no single token"),
        pytest.param(lambda n, at: n + at <= 100, "ERROR ERROR ERROR ERROR", id="few positions"),
    ],
)
def test_only_what_lies_outside_the_core_may_be_refused(model, accepts, expected):
    assert statuses(taking(accepts), model) == expected


def test_a_shorter_context_can_be_declared(model):
    assert (
        statuses(taking(lambda n, at: n + at <= 100), model, context="100") == "PASS PASS PASS PASS"
    )


def test_a_context_that_is_declared_may_not_be_refused(model):
    verdict = check(taking(lambda n, at: n + at <= 520), "long_context", model, context="600")
    assert (verdict.status, verdict.cause) == (Status.ERROR, Cause.REFUSED)


def test_a_decoder_with_no_prefill_is_judged_past_its_window(tmp_path):
    model = shallow(tmp_path, model_type="mistral", sliding_window=512)
    verdict = check(taking(lambda n, at: n == 1), "long_context", model)
    assert verdict.metrics["first_bad_position"] == 512


def test_what_is_answered_before_a_refusal_is_judged(model):
    assert check(taking(lambda n, at: at < 300, 1.01), "chunks", model).status is Status.FAIL


def test_a_decoder_with_no_prefill_is_timed_token_by_token(model):
    load = taking(lambda n, at: n == 1)
    case, *_ = check_cases(Request("decoder", str(model)))
    whole = NumpyDecoder(str(model)).forward(Model.find(str(model)).texts[0][:64], 0)
    np.testing.assert_allclose(case.prepare(Context(load)).call(), whole[-1:], atol=1e-4)


def test_a_reference_that_cannot_be_had_passes_no_gate(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path / "cold"))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=1000))
    assert check(NumpyDecoder, "whole", shallow(tmp_path)).is_unjudged
    assert check(NumpyDecoder, "whole", tmp_path, "int4").is_unjudged


def bart():
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    sizes = {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "vocab_size": 99}
    return transformers.BartForConditionalGeneration(transformers.BartConfig(**sizes, **heads))


def gpt2_with_cross_attention():
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "vocab_size": 99}
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, add_cross_attention=True))


@pytest.mark.parametrize("make", [bart, gpt2_with_cross_attention])
def test_a_model_that_needs_an_encoder_is_refused(tmp_path, make):
    make().save_pretrained(tmp_path)
    assert check(peers.load, "whole", tmp_path).is_unjudged
    with pytest.raises(Skip, match="attends to an encoder"):  # as `probe` and a server find it
        Model.find(str(tmp_path))


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.self_attn.q_proj.bias",
        "model.layers.0.self_attn.q_norm.weight",
        "model.embed_norm.weight",
        "lm_head.bias",
    ],
)
def test_a_weight_that_the_reference_would_drop_is_refused(tmp_path, name):
    verdict = check(NumpyDecoder, "whole", shallow(tmp_path, name), context="8")
    assert verdict.is_unjudged
    assert name in verdict.message
    with pytest.raises(NotImplementedError, match=name):
        peers.load(str(tmp_path))


def test_weights_that_text_does_not_pass_through_are_harmless(tmp_path):
    unused = [
        "vision_tower.encoder.layers.0.fc.weight",
        "model.mm_projector.weight",
        "mtp.layers.0.norm.weight",
        "model.layers.0.self_attn.rotary_emb.inv_freq",
        "model.layers.0.self_attn.masked_bias",
        "model.layers.0.self_attn.bias",
    ]
    assert check(NumpyDecoder, "whole", shallow(tmp_path, *unused), context="8").passed
