"""Windows, rope scaling and rewinds."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.engine import llama_onnx, llama_torch
from perfpar.errors import UsageError
from perfpar.originals import lengths
from perfpar.originals.model import Model
from perfpar.originals.reference import CausalReference
from perfpar.peers import decoder as peers
from perfpar.suites.decoder import check_cases, feeding, long_context
from tests.suites.decoder.checking import altered_small_model, check
from tests.suites.decoder.decoders import NumpyDecoder, NumpyWithLayers

slow = pytest.mark.slow


def shallow(folder, **settings):
    return altered_small_model(folder, num_hidden_layers=2, **settings)


def windowed(folder, window, **settings):
    return shallow(folder, model_type="mistral", sliding_window=window, **settings)


class Windowed(NumpyWithLayers):
    slack = 0

    def visible(self, queries, keys):
        too_old = keys - queries - self.config["sliding_window"] - self.slack
        return super().visible(queries, keys) & ~np.tri(queries, keys, too_old, dtype=bool)


class OneTooWide(Windowed):
    slack = 1


class FirstCallHasNoWindow(Windowed):
    def visible(self, queries, keys):
        return super().visible(queries, keys) if keys > queries else np.tri(keys, dtype=bool)


class StepsHaveNoWindow(Windowed):
    def visible(self, queries, keys):
        return super().visible(queries, keys) | (queries == 1)


class Appending(NumpyDecoder):
    """Right, since it promises no rewinds."""


class Truncating(NumpyDecoder):
    rewinds = True

    def remember(self, name, new, position):
        self.cache[name] = self.cache.get(name, new)[:, :position]
        return super().remember(name, new, position)


class KeepsRejectedDrafts(NumpyDecoder):
    rewinds = True


class RewindsWithinAPage(Truncating):
    def remember(self, name, new, position):
        page = (self.cache[name].shape[1] - 1) // 256 * 256 if position else 0
        return super().remember(name, new, page if 0 < page - position < 16 else position)


class RewindsOnlyTheLastCall(Truncating):
    last = 0

    def forward(self, ids, position):
        self.floor, self.last = self.last, position
        return super().forward(ids, position)

    def remember(self, name, new, position):
        return super().remember(name, new, position and max(position, self.floor))


class WindowedAndTruncating(Windowed, Truncating):
    pass


class DraftsEvict(WindowedAndTruncating):
    """As a ring of just the window's size does: what a draft has pushed out stays lost."""

    def remember(self, name, new, position):
        if position and (evicted := self.cache[name].shape[1] - self.config["sliding_window"]) > 0:
            self.cache[name][:, :evicted] = 0
        return super().remember(name, new, position)


def names(model, **options):
    return [case.name for case in check_cases(Request("decoder", str(model), options=options))]


@slow
@pytest.mark.parametrize("window", [512, 1024])
def test_an_engine_with_no_window_fails_where_the_window_ends(tmp_path, window):
    model = windowed(tmp_path, window)
    verdict = check(NumpyWithLayers, "long_context", model)
    assert verdict.status is Status.FAIL
    assert verdict.metrics["first_bad_position"] == verdict.mismatch.index[0] == window
    assert f"first at [{window}, " in verdict.message
    assert verdict.evidence["first_bad_layer"] == "layer 0"
    for right in (Windowed, peers.load):
        verdict = check(right, "long_context", model)
        assert verdict.passed, verdict.message
        assert "sliding_window" not in verdict.message.partition("\n")[0]
        assert "sliding_window is left out" in verdict.evidence["suspects_seen"]


@slow
@pytest.mark.parametrize("wrong", [OneTooWide, FirstCallHasNoWindow, StepsHaveNoWindow])
def test_a_window_that_is_partly_wrong_fails(tmp_path, wrong):
    verdict = check(wrong, "long_context", windowed(tmp_path, 512))
    assert verdict.metrics["first_bad_position"] == 512


@slow
def test_a_missing_window_shows_in_bfloat16_too(tmp_path):
    model = windowed(tmp_path, 512)
    assert check(NumpyDecoder, "long_context", model, "bfloat16").status is Status.FAIL
    assert check(peers.load, "long_context", model, "bfloat16").passed


@slow
def test_a_pass_names_what_it_did_not_reach(tmp_path, monkeypatch):
    model = windowed(tmp_path, 1024)
    assert "long_context" not in names(model, context="100")
    short = check(NumpyDecoder, "chunks", model, context="100")
    assert short.passed
    assert len(short.evidence["by_position"]) == 100
    assert "100 tokens; not reached: sliding_window = 1,024" in short.message
    longer = check(NumpyDecoder, "long_context", model, context="600")
    assert "600 tokens; not reached: sliding_window = 1,024" in longer.message
    monkeypatch.setattr(long_context, "free_memory", lambda: 30_000_000)
    skipped = check(NumpyDecoder, "long_context", model)
    assert skipped.is_unjudged
    assert "1,280 needs more memory" in skipped.message


@slow
def test_the_reference_keeps_only_the_chosen_rows_and_they_are_right(tmp_path):
    model = long_context.lengthened(Model.find(str(windowed(tmp_path, 1024))), None)
    (want,) = CausalReference(model).outputs(["float64"])
    assert len(want) == len(model.chosen) + len(model.texts[1]) < 200

    class Exact(Windowed):
        real = np.float64

    exact = Exact(model.name).forward(model.texts[0], 0)[list(model.chosen)]
    np.testing.assert_allclose(want[: len(exact)], exact, rtol=2**-23, atol=1e-10)


@slow
@pytest.mark.parametrize(
    "settings",
    [
        {"rope_scaling": {"rope_type": "dynamic", "factor": 4.0}, "max_position_embeddings": 128},
        {
            "rope_scaling": {
                "rope_type": "longrope",
                "short_factor": [1.0] * 16,
                "long_factor": [4.0] * 16,
                "attention_factor": 1.0,
                "original_max_position_embeddings": 128,
            }
        },
    ],
    ids=["dynamic", "longrope"],
)
def test_rope_scaling_that_starts_at_a_length_is_judged_past_it(tmp_path, settings):
    model = shallow(tmp_path, **settings)
    assert check(NumpyDecoder, "chunks", model).passed
    assert check(NumpyDecoder, "long_context", model).status is Status.FAIL
    for case in ("chunks", "long_context"):
        verdict = check(peers.load, case, model)
        assert verdict.passed, verdict.message


@slow
@pytest.mark.parametrize("kind", ["Gemma2", "Gemma3Text", "GptOss"])
def test_other_kinds_of_attention_have_a_long_reference(tmp_path, kind):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "head_dim": 16, "vocab_size": 100}
    config = getattr(transformers, f"{kind}Config")(
        **sizes,
        num_hidden_layers=2,
        num_attention_heads=2,
        num_key_value_heads=1,
        sliding_window=512,
        max_position_embeddings=1024,
        **({"num_local_experts": 4} if kind == "GptOss" else {}),
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    verdict = check(peers.load, "long_context", tmp_path)
    assert verdict.passed, verdict.message


@pytest.mark.parametrize(
    ("config", "found"),
    [
        ({"sliding_window": 4096, "use_sliding_window": False}, []),
        ({"sliding_window": None}, []),
        ({"sliding_window": 8192}, []),
        ({"sliding_window": [128, None, 1024], "attention_chunk_size": 2048}, [128, 1024, 2048]),
        ({"rope_scaling": {"type": "yarn", "original_max_position_embeddings": 700}}, [700]),
        ({"rope_scaling": {"type": "su"}, "original_max_position_embeddings": 900}, [900]),
        ({"rope_parameters": {"full": {"rope_type": "llama3", lengths._ORIGINAL: 600}}}, [600]),
    ],
)
def test_the_thresholds_of_a_configuration(config, found):
    assert [each.length for each in lengths.thresholds(config, 8192)] == found


def test_the_long_case_is_there_only_where_it_adds_something(tmp_path):
    assert "long_context" not in names("small") + names(windowed(tmp_path, 128))
    assert "long_context" in names("small", context="1,000")


@pytest.mark.parametrize(
    "option", [{"context": "0"}, {"context": "4k"}, {"context": "2049"}, {"rewinds": "maybe"}]
)
def test_a_bad_option_is_refused(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        names("small", **option)


@given(st.integers(2, 512))
def test_rewinds_leave_the_text_and_judge_each_position_once(length):
    model = replace(Model.described("small"), length=length)
    text, cache, judged = model.texts[0].tolist(), [], []
    for call in feeding.REWINDS.calls(model):
        assert call.position <= len(cache)
        cache[call.position :] = call.ids.tolist()
        for at in call.position + call.judged:
            assert cache[: at + 1] == text[: at + 1]
            judged.append(at)
    assert judged == list(range(length))


@slow
@pytest.mark.parametrize("right", [Truncating, llama_torch.load, llama_onnx.load])
def test_right_rewinds_pass(right):
    verdict = check(right, "restart")
    assert verdict.passed, verdict.message
    assert "rewinds" not in verdict.message


@slow
@pytest.mark.parametrize(
    ("wrong", "position"),
    [(KeepsRejectedDrafts, 1), (RewindsOnlyTheLastCall, 17), (RewindsWithinAPage, 253)],
)
def test_a_wrong_rewind_fails(wrong, position):
    verdict = check(wrong, "restart")
    assert verdict.message.startswith(f"with rewinds: first bad position {position} ")


@slow
def test_rewinds_are_judged_only_when_declared():
    verdict = check(Appending, "restart")
    assert verdict.passed
    assert "rewinds were not tried" in verdict.message
    assert check(Appending, "restart", rewinds="true").status is Status.FAIL
    assert check(KeepsRejectedDrafts, "restart", rewinds="false").passed


@slow
@pytest.mark.parametrize(("window", "case"), [(400, "restart"), (512, "long_context")])
def test_a_rewind_past_a_full_window(tmp_path, window, case):
    model = windowed(tmp_path, window)
    assert check(WindowedAndTruncating, case, model).passed
    assert check(DraftsEvict, case, model, rewinds="false").passed
    assert check(DraftsEvict, case, model).message.startswith("with rewinds: first bad")


@slow
def test_a_window_that_memory_keeps_out_of_reach_is_not_passed(tmp_path, monkeypatch):
    model = windowed(tmp_path, 512, attention_window_size=1024)
    monkeypatch.setattr(long_context, "needed_bytes", lambda _, length: (length > 640) * 1e30)
    assert check(Windowed, "long_context", model).is_unjudged
    assert check(NumpyDecoder, "long_context", model).status is Status.FAIL
