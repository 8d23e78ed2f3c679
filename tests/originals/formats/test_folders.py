"""Finding a folder's weights and their format."""

import json

import numpy as np
import pytest

from perfpar.errors import Cause, Skip
from perfpar.originals.formats.folders import declares_quantising, open_folder
from tests.originals.formats.checkpoints import assert_reads_as, opened, save

WEIGHTS = {"a.weight": np.arange(12, dtype=np.float16).reshape(4, 3)}


def test_a_plain_checkpoint_is_read_as_it_is(tmp_path):
    checkpoint = open_folder(save(tmp_path, WEIGHTS, {}))
    assert (checkpoint.arithmetic, checkpoint.renaming) == ("float32", None)
    assert not checkpoint.is_quantised
    assert_reads_as(checkpoint.tensors["a.weight"], WEIGHTS["a.weight"].astype(np.float32))


@pytest.mark.parametrize("key", ["quantization", "quantization_config", "compression_config"])
def test_quantising_may_be_declared_for_the_text_model_alone(key):
    assert declares_quantising({key: {"bits": 4}})
    assert declares_quantising({"text_config": {key: {"bits": 4}}})
    assert not declares_quantising({key: None, "text_config": None})


@pytest.mark.parametrize(
    ("settings", "name"),
    [({"quant_method": "exl2"}, "exl2"), ({"load_in_8bit": True}, "bitsandbytes")],
)
def test_an_unknown_method_is_refused_by_name(tmp_path, settings, name):
    with pytest.raises(Skip, match=f"with {name}, which is not read.*awq.*gptq") as refusal:
        opened(tmp_path, WEIGHTS, settings)
    assert refusal.value.cause == Cause.MODEL_FILES


def test_settings_that_are_no_mapping_are_refused(tmp_path):
    with pytest.raises(Skip, match=r"config\.json cannot be read"):
        opened(tmp_path, WEIGHTS, "4 bits")


@pytest.mark.parametrize("has_index", [True, False])
def test_a_lone_shard_is_not_taken_for_the_whole(tmp_path, has_index):
    shards = {name: f"model-0000{n}-of-00002.safetensors" for n, name in enumerate("ab", 1)}
    save(tmp_path, WEIGHTS, {"quantization_config": {"quant_method": "fp8"}}, shards["a"])
    if has_index:
        (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    with pytest.raises(Skip, match=f"has no {shards['b'] if has_index else 'model.safetensors'}"):
        open_folder(str(tmp_path))


@pytest.mark.parametrize("kept", [0, 20, -1])
def test_a_file_that_is_cut_off_is_named(tmp_path, kept):
    save(tmp_path, WEIGHTS, {})
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(Skip, match=r"model\.safetensors cannot be read: it is cut off"):
        open_folder(str(tmp_path))
