import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from transformers import T5Config, T5ForConditionalGeneration

import perfpar
from perfpar.core.verdict import Status
from tests.suites.module import networks, numpy_t5
from tests.suites.module.test_suite import check

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def t5(tmp_path_factory):
    torch.manual_seed(0)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2}
    buckets = {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 26}
    folder = tmp_path_factory.mktemp("t5")
    T5ForConditionalGeneration(T5Config(vocab_size=60, **sizes, **buckets)).save_pretrained(folder)
    return folder


def returning(reshaped):
    class Engine(numpy_t5.T5):
        def run(self, **inputs):
            encoded = np.zeros((*inputs["input_ids"].shape, self.config.d_model), np.float32)
            for row, ids, mask in zip(encoded, *list(inputs.values())[:2], strict=True):
                row[mask == 1] = self.encode(ids[mask == 1])
            return reshaped(np.array(super().run(**inputs)), encoded)

    return Engine


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_cached_loop_passes_and_the_pass_says_on_what(t5, dtype):
    verdict = check(numpy_t5.T5, t5, dtype)
    assert verdict.passed
    assert verdict.message.startswith("compared logits [2, 29, 60]; not returned: ")
    assert "encoder_last_hidden_state" in verdict.message


@pytest.mark.parametrize("fault", numpy_t5.T5.__subclasses__())
def test_a_faulty_cached_loop_fails(t5, fault):
    verdict = check(fault, t5)
    assert verdict.status is Status.FAIL
    assert "the output 'logits'" in verdict.message
    assert ("second call" in verdict.message) == (fault is numpy_t5.KeepsItsFirstEncoding)


def test_a_further_output_is_judged_where_it_is_not_padding(t5):
    def with_encoder(scale):
        return returning(lambda y, x: {"logits": y, "encoder_last_hidden_state": scale * x})

    assert "compared encoder_last_hidden_state" in check(with_encoder(1), t5).message
    assert "the output 'encoder_last_hidden_state'" in check(with_encoder(1.001), t5).message


@pytest.mark.parametrize(
    ("reshaped", "says"),
    [
        (lambda logits, _: None, "must return logits, and gave nothing"),
        (lambda _, encoded: {"encoder_last_hidden_state": encoded}, "must return logits"),
        (lambda logits, encoded: {"logits": logits, "encoded": encoded}, "has no 'encoded'"),
        (lambda logits, _: logits[:, -1:], "shape"),
        (lambda logits, _: logits.argmax(-1), "shape"),
    ],
)
def test_too_little_to_compare_is_no_pass(t5, reshaped, says):
    verdict = check(returning(reshaped), t5)
    assert verdict.status is Status.FAIL
    assert says in verdict.message


def test_every_result_of_a_model_with_several_is_needed():
    class Both(torch.nn.Module):
        def forward(self, x):
            return x + 1, x * 2

    x = torch.arange(40.0)
    perfpar.assert_module_parity(SimpleNamespace(run=lambda x: (x + 1, x * 2)), Both(), x)
    with pytest.raises(AssertionError, match="must return 1"):
        perfpar.assert_module_parity(SimpleNamespace(run=lambda x: x + 1), Both(), x)


def test_the_frames_of_padded_speech_are_left_out():
    class Frames(torch.nn.Module):
        def forward(self, input_values, attention_mask):
            return input_values.view(2, 20, 40)

    def engine(frames):
        def run(input_values, attention_mask):
            input_values[1, 40 * frames :] = 0
            return input_values.reshape(2, 20, 40)

        return SimpleNamespace(run=run)

    mask = torch.arange(800) < torch.tensor([[800], [400]])
    inputs = {"input_values": torch.arange(1600.0).view(2, 800), "attention_mask": mask}
    perfpar.assert_module_parity(engine(10), Frames(), inputs)
    with pytest.raises(AssertionError, match="FAIL"):
        perfpar.assert_module_parity(engine(7), Frames(), inputs)


def test_an_answers_scores_are_left_out_in_the_padding_but_no_pooled_output_of_that_shape():
    def judge(name):
        class Scores(torch.nn.Module):
            def forward(self, x, attention_mask):
                return {name: x + 1}

        engine = SimpleNamespace(run=lambda x, attention_mask: (x + 1) * attention_mask)
        inputs = {"x": torch.ones(2, 3), "attention_mask": torch.tensor([[1, 1, 1], [1, 1, 0]])}
        perfpar.assert_module_parity(engine, Scores(), inputs)

    judge("start_logits")
    with pytest.raises(AssertionError, match="FAIL"):
        judge("logits")


def test_outputs_too_coarse_to_judge_do_not_pass_for_modules_that_nobody_saw():
    torch.manual_seed(0)
    want = torch.nn.Sequential(*(torch.nn.Linear(32, 32, bias=False) for _ in range(6)))
    got, x = copy.deepcopy(want), torch.randn(8, 32)
    perfpar.assert_module_parity(got, want, x, dtype="int4")
    for hidden in (got.forward, SimpleNamespace(run=lambda x: got(torch.from_numpy(x)))):
        with pytest.raises(AssertionError, match=r"ERROR: .*too far off"):
            perfpar.assert_module_parity(hidden, want, x, dtype="int4")


def test_what_is_neither_a_model_nor_an_engine_is_told_so():
    assert "no `run` method" in check(lambda model: networks).message
