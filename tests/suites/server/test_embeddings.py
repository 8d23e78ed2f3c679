"""A server of embeddings, against a model with its pooling."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

from perfpar.core.implementation import Implementation
from perfpar.core.suite import Request
from perfpar.core.variant import variants
from perfpar.core.verdict import Status
from perfpar.errors import Skip, UsageError
from perfpar.runner.judging import VariantRun
from perfpar.suites.server import SUITE
from perfpar.suites.server.launching import Address
from perfpar.suites.server.pooling import Embedder
from tests.suites.server.checking import check
from tests.suites.server.loopback import serving
from tests.suites.server.tiny import write_model

pytestmark = pytest.mark.slow


def declare(folder, **modules):
    listed = [{"type": f"sentence_transformers.models.{kind}", "path": kind} for kind in modules]
    (folder / "modules.json").write_text(json.dumps(listed))
    for kind, config in modules.items():
        (folder / kind).mkdir()
        (folder / kind / "config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    pooling = {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True}
    folder = write_model(tmp_path_factory.mktemp("embedder"), tame=False)
    return declare(folder, Transformer={}, Pooling=pooling, Normalize={})


@pytest.mark.parametrize(
    ("habits", "dtype", "says"),
    [
        ("sorts_batches", "float32", ""),
        ("bfloat16 ignores_encoding_format", "bfloat16", "base64 with numbers"),
        ("int8 refuses_batches", "int8", "none were tried in a batch"),
    ],
)
def test_a_right_server_passes_the_only_case(embedder, habits, dtype, says):
    ((name, verdict),) = check(embedder, habits, dtype=dtype).items()
    assert (name, verdict.status) == ("embeddings", Status.PASS), verdict.message
    assert says in verdict.message


@pytest.mark.parametrize(
    ("habits", "says"),
    [
        ("pools_last", "It pools by last, and the original by mean"),
        ("raw_lengths", "Only their lengths are wrong"),
        ("no_bos", "for 'Tides'"),
        ("embeds_128", "the tolerance"),
        ("epsilon", "the tolerance"),
        ("pools_padding", "in a batch"),
        ("sorts_batches renumbers", "in a batch"),
        ("doubles", "in base64: it gives 64 numbers, not 32"),
    ],
)
def test_a_fault_fails(embedder, habits, says):
    verdict = check(embedder, habits)["embeddings"]
    assert verdict.status is Status.FAIL, verdict
    assert says in verdict.message


def test_a_batch_is_timed_and_judged(embedder):
    cases = SUITE.cases_for(Request("server", str(embedder)))
    with serving(embedder) as server:
        given = Implementation("url", Address(server.url))
        with VariantRun(*variants("server", cases, [given])) as run:
            assert run.time_calls(2) > 0
            assert run.record().verdict.passed
    first, second = (body["input"] for _, _, body in server.engine.requests[:2])
    assert not set(first) & set(second)


def test_a_model_that_does_not_say_how_it_pools(tiny):
    for habits in ("pools_last", "pools_last raw_lengths"):
        assert check(tiny, habits, pooling="Last")["embeddings"].passed
    with pytest.raises(Skip, match="give --option pooling="):
        Embedder.of(str(tiny), None)
    with pytest.raises(UsageError, match="one of cls, max, mean, last"):
        check(tiny, "", pooling="average")


def test_a_dense_layer_follows_the_pooling(tmp_path):
    dense = {"activation_function": "torch.nn.modules.activation.Tanh"}
    declare(tmp_path, Pooling={"pooling_mode": "cls"}, Dense=dense)
    weights = {"linear.weight": np.float32([[1, 2]]), "linear.bias": np.float32([-1])}
    save_file(weights, tmp_path / "Dense/model.safetensors")
    states = np.array([[0.5, 0.75], [9.0, 9.0]])
    assert Embedder.of(str(tmp_path), None)(states) == pytest.approx([np.tanh(1.0)])


def test_damaged_settings_are_not_taken_for_absent_ones(tmp_path):
    declare(tmp_path, Pooling={"pooling_mode": "cls"})
    settings = tmp_path / "sentence_bert_config.json"
    settings.write_text('{"max_seq_length": 64.0, "do_lower_case": true}')
    embedder = Embedder.of(str(tmp_path), None)
    assert (repr(embedder.most_tokens), embedder.is_lower_case) == ("64", True)
    settings.write_text('{"do_lower_case": true,}')
    with pytest.raises(Skip, match=r"sentence_bert_config\.json cannot be read"):
        Embedder.of(str(tmp_path), None)
