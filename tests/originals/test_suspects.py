"""A planted mistake is named, and a right engine is not accused."""

import pytest
import torch

from perfpar.core.verdict import Status
from perfpar.peers.decoder import TransformersDecoder
from tests.originals.architectures import in_memory, write_model
from tests.suites.decoder.checking import check

pytestmark = pytest.mark.slow


def rope(base):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": base}}


def weights(pattern, change):
    def alter(network):
        for name, weight in network.named_parameters():
            if any(part in name for part in pattern.split("|")):
                weight.copy_(change(weight))

    return alter


def interleaved(weight):
    """What a converter does for an engine that rotates neighbouring channels."""
    return weight.unflatten(0, (-1, 8, 2)).transpose(1, 2).flatten(0, 2).clone()


def unscaled(network):
    for layer in network.model.layers:
        layer.self_attn.scaling = 1.0


ANYWHERE = {
    "rope_theta is 5,000, not 10,000": rope(5000.0),
    "rope_theta is 7,300, not 10,000": rope(7300.0),
    "rms_norm_eps is 1e-05, not 1e-06": {"rms_norm_eps": 1e-5},
    "model.rotary_emb is interleaved": weights("q_proj|k_proj|q_norm|k_norm", interleaved),
    "model.layers.1.self_attn.o_proj is scaled by 1.02": weights(
        "1.self_attn.o", lambda w: w * 1.02
    ),
    "model.layers.0.self_attn": weights("0.self_attn.o", torch.zeros_like),
}
LIKE_LLAMA = ANYWHERE | {
    "hidden_act is gelu, not silu": {"hidden_act": "gelu"},
    "self_attn.scaling is 1, not 0.25": unscaled,
    "model.norm is scaled by 1 + w": weights("norm", lambda w: w + 1),
    "model.embed_tokens is scaled by 5.6": weights("embed", lambda w: w * 32**0.5),
}
MISTAKES = {
    "mistral": LIKE_LLAMA | {"sliding_window is 25, not 24": {"sliding_window": 25}},
    "qwen3_moe": LIKE_LLAMA | {"norm_topk_prob is false": {"norm_topk_prob": False}},
    "gemma2": {name: ANYWHERE[name] for name in [*ANYWHERE][:4]}
    | {
        "hidden_activation is gelu, not": {"hidden_activation": "gelu"},
        "query_pre_attn_scalar is 16, not 12": {"query_pre_attn_scalar": 16},
        "attn_logit_softcapping is left out": {"attn_logit_softcapping": None},
        "final_logit_softcapping is left out": {"final_logit_softcapping": None},
        "sliding_window is left out": {"sliding_window": 1000},
        "model.norm is scaled by w": weights("norm", lambda w: w - 1),
        "model.embed_tokens is scaled by 0.1768": weights("embed", lambda w: w / 32**0.5),
    },
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {name: write_model(tmp_path_factory.mktemp(name), name) for name in MISTAKES}


def engine(mistake, dtype="float32", attention="eager"):
    def load(model):
        network = in_memory(model, dtype, attention, **{} if callable(mistake) else mistake)
        if callable(mistake):
            mistake(network)
        return TransformersDecoder(network)

    return load


@pytest.mark.parametrize(
    ("architecture", "suspect"), [(name, each) for name in MISTAKES for each in MISTAKES[name]]
)
def test_a_mistake_is_named(models, architecture, suspect):
    verdict = check(engine(MISTAKES[architecture][suspect]), "whole", models[architecture])
    assert verdict.status is Status.FAIL
    assert verdict.evidence.get("suspect", "").startswith(suspect), verdict.message
    assert f"as if `{suspect.split()[0]}" in verdict.message


def test_a_mistake_inside_the_tolerance_fails(models):
    verdict = check(engine(rope(5000.0), "bfloat16"), "whole", models["gemma2"], "bfloat16")
    assert verdict.evidence["suspect"].startswith("rope_theta")
    verdict = check(
        engine({"hidden_act": "gelu"}, "bfloat16"), "whole", models["mistral"], "bfloat16"
    )
    assert verdict.evidence["suspect"].startswith("hidden_act")


def test_a_pass_says_what_it_could_not_have_seen(models):
    verdict = check(
        engine({"rms_norm_eps": 1e-7}, "bfloat16"), "whole", models["mistral"], "bfloat16"
    )
    assert verdict.passed
    assert "too faint to have been seen: rms_norm_eps 1e-07" in verdict.message
    assert "rope_theta is 5,000, not 10,000" in verdict.evidence["suspects_seen"]


def test_no_suspect_is_named_for_another_kind_of_fault(models):
    noisy = weights("mlp", lambda w: w + 0.01 * torch.randn_like(w))
    verdict = check(engine(noisy), "whole", models["mistral"])
    assert (verdict.status, verdict.evidence.get("suspect")) == (Status.FAIL, None)
    assert "no suspect explains it" in verdict.message


@pytest.mark.parametrize("seed", range(20))
def test_a_right_engine_raises_no_alarm(tmp_path, seed):
    architecture = ["mistral", "gemma2", "llama", "gpt2"][seed % 4]
    model = write_model(tmp_path, architecture, seed)
    attention = "eager" if architecture == "gemma2" else "sdpa"  # which has no soft cap
    for dtype in ("float32", "float16", "bfloat16"):
        verdict = check(engine({}, dtype, attention), "chunks", model, dtype)
        assert verdict.passed, (dtype, verdict.message)


@pytest.mark.parametrize("window", [79, 40])
def test_a_window_that_ends_too_soon_is_named(tmp_path, window):
    model = write_model(tmp_path, "mistral", sliding_window=80, max_position_embeddings=128)
    verdict = check(engine({"sliding_window": window}), "whole", model)
    assert verdict.evidence["suspect"] == f"sliding_window is {window}, not 80"
