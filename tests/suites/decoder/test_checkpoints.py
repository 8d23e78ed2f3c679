"""Quantised checkpoints, in the engines of those who make them."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import perfpar
from perfpar.core.suite import Request
from perfpar.core.verdict import Status
from perfpar.errors import Cause, UsageError
from perfpar.suites.decoder import check_cases
from perfpar.suites.decoder.protocol import ADAPTER
from tests import scratch
from tests.engines import altered, converted, quantised
from tests.suites.decoder.checking import altered_small_model, check
from tests.suites.decoder.decoders import NumpyDecoder

pytestmark = pytest.mark.slow
LOST = "blk.2.ffn_down.weight"


def with_a_tokenizer(folder):
    """llama.cpp and mlx-lm want one, though the decoder suite gives them ids."""
    settings = {"bos_token_id": 0, "eos_token_id": 0, "max_position_embeddings": 160}

    def four_layers(weights):
        for name in [name for name in weights if re.search(r"\.[4-9]\.", name)]:
            del weights[name]

    altered_small_model(folder, four_layers, num_hidden_layers=4, **settings)
    vocab = json.loads((folder / "config.json").read_bytes())["vocab_size"]
    pieces = ["<s>", "ab", *(chr(ord("!") + index) for index in range(vocab - 2))]
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    tokenizer = {
        "added_tokens": [{"id": 0, "content": "<s>", "special": True, **flags}],
        "model": {"type": "BPE", "vocab": {x: n for n, x in enumerate(pieces)}, "merges": ["a b"]},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return with_a_tokenizer(tmp_path_factory.mktemp("original"))


@pytest.fixture(scope="module")
def plain(original):
    return converted(original.with_name(f"{original.name}.gguf"), original)


@pytest.fixture(scope="module")
def q4(llama_prefix, plain):
    return quantised(llama_prefix, plain, "Q4_0")


@pytest.fixture
def serving(llama_cpp):
    return lambda *words: perfpar.Command("decoder", shlex.join(map(str, [llama_cpp, *words])))


def test_llama_cpp_is_float32_only_with_a_float32_cache(serving, original, plain):
    assert check(serving(plain), "whole", original).passed
    assert check(serving(plain, "--f16-cache"), "whole", original).status is Status.FAIL


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M", "Q8_0"])
def test_llama_cpp_passes_on_its_own_file(serving, llama_prefix, plain, kind):
    file = quantised(llama_prefix, plain, kind)
    assert check_cases(Request("decoder", str(file)))[0].dtypes == ("int8",)
    for case in ("whole", "token_by_token"):
        verdict = check(serving(file), case, file, "int8")
        assert verdict.passed, verdict.message
    assert check(serving(file), "token_by_token", file, "float32").status is Status.FAIL


@pytest.mark.parametrize(
    ("fault", "suspect"),
    [({"rope_divisor": 2}, "rope_theta is 25,000"), ({"lost": LOST}, "model.layers.2.mlp")],
)
def test_a_fault_under_4_bits_is_named(serving, q4, tmp_path, fault, suspect):
    wrong = altered(q4, tmp_path / "wrong.gguf", **fault)
    verdict = check(serving(wrong), "token_by_token", q4, "int8")
    assert verdict.status is Status.FAIL
    assert verdict.evidence["suspect"].startswith(suspect), verdict.message


def test_an_original_shows_the_loss_and_the_converters_mistakes(serving, original, q4, tmp_path):
    def judged(case, file):
        return check(serving(file), case, original, "int8", weights=str(file))

    right = judged("weights", q4)
    assert right.passed
    assert right.metrics["quantisation_kl"] > 10 * judged("token_by_token", q4).metrics["kl"]
    lost = judged("weights", altered(q4, tmp_path / "lost.gguf", lost=LOST))
    assert lost.status is Status.FAIL
    assert lost.evidence["suspect"].startswith("model.layers.2.mlp.down_proj")
    options = {"weights": str(tmp_path / "lost.gguf"), "write_goldens": str(tmp_path / "goldens")}
    assert check(object, "write_goldens", original, "int8", **options).status is Status.FAIL
    assert not (tmp_path / "goldens").exists()
    rope = judged("whole", altered(q4, tmp_path / "rope.gguf", rope_divisor=2))
    assert rope.evidence["suspect"].startswith("rope_theta")


def test_mlx_lm_passes_in_4_bits(original, tmp_path):
    mlx_lm = pytest.importorskip("mlx_lm")
    mlx_lm.convert(str(original), str(folder := tmp_path / "mlx"), quantize=True, dtype="bfloat16")
    load = runpy.run_path(str(scratch.ROOT / "examples/mlx-lm/decoder.py"))["MlxDecoder"]
    assert check_cases(Request("decoder", str(folder)))[0].dtypes == ("bfloat16",)
    for dtype in ("bfloat16", "float32"):
        verdict = check(load, "chunks", folder, dtype)
        assert verdict.passed, verdict.message
    assert check(load, "weights", original, "bfloat16", weights=str(folder)).passed


WITHOUT_TORCH = """
import sys
class Absent:
    def find_spec(name, *_):
        if name in ("torch", "transformers", "gguf", "tokenizers", "huggingface_hub"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Absent)
"""


def test_goldens_judge_with_no_torch_and_only_their_own_weights(
    llama_cpp, q4, plain, tmp_path, monkeypatch
):
    goldens = tmp_path / "goldens"
    assert check(object, "write_goldens", q4, "int8", write_goldens=str(goldens)).passed
    (tmp_path / "sitecustomize.py").write_text(WITHOUT_TORCH)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert subprocess.run([sys.executable, "-c", "import torch"], capture_output=True).returncode

    def checked(program, *words):
        line = shlex.join(map(str, [program, *words]))
        chosen = "--cmd", line, "--goldens", goldens, "--case", "chunks"
        code, document = scratch.perfpar_json(tmp_path, "check", "decoder", *chosen)
        return code, document["results"][0]

    assert checked(llama_cpp, shutil.copy(q4, tmp_path / "moved.gguf"))[0] == 0
    code, refused = checked(llama_cpp, plain)
    assert (code, "for other weights" in refused["message"]) == (2, True)
    wrong = altered(q4, tmp_path / "wrong.gguf", rope_divisor=2)
    code, failed = checked("sh", "-c", shlex.join(["exec", str(llama_cpp), str(wrong)]))
    assert (code, failed["evidence"]["suspect"].split()[0]) == (1, "rope_theta")


def test_goldens_that_are_damaged_or_newer_are_refused(original, tmp_path):
    assert check(object, "write_goldens", original, write_goldens=str(tmp_path)).passed

    def judged(model=original, **options):
        return check(NumpyDecoder, "whole", model, goldens=str(tmp_path), **options)

    assert judged().passed
    with pytest.raises(UsageError, match="other weights"):
        judged("small")
    config = (other := shutil.copytree(original, tmp_path / "other")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()), indent=4))
    assert judged(other).passed
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rope_theta": 1e6}))
    for model, options in ((other, {}), (other, {"weights": str(original)})):
        with pytest.raises(UsageError, match="other settings"):
            judged(model, **options)
    file = tmp_path / "main-float32.npy"
    file.write_bytes(file.read_bytes()[:-4])
    assert "cut off" in judged().message
    index = tmp_path / "goldens.json"
    for edit, says in (({"context": 9}, "has been changed"), ({"version": 2}, "upgrade perfpar")):
        index.write_text(json.dumps(json.loads(index.read_text()) | edit))
        with pytest.raises(UsageError, match=says):
            judged()


def test_probe_takes_a_program_and_a_time_limit(llama_cpp, q4, tmp_path):
    line = shlex.join([str(llama_cpp), str(q4)])
    code, document = scratch.perfpar_json(tmp_path, "probe", q4, "--cmd", line)
    assert (code, document["finite"], document["dtype"]) == (0, True, "int8")
    hung = scratch.perfpar(tmp_path, "probe", q4, "--cmd", "sleep 100", "--timeout", 0.3)
    assert hung.returncode == 2
    assert "0.3 s" in hung.stdout + hung.stderr


def test_a_checkpoint_is_tracked_over_commits(llama_cpp, original, q4, tmp_path):
    wrong = altered(q4, tmp_path.with_suffix(".gguf"), rope_divisor=2)
    for file in (q4, wrong):
        scratch.commit(tmp_path, f"Load {file.stem}", {"serve": f"exec {llama_cpp} {file}"})
    chosen = "--suite", "decoder", "--cmd", "sh serve", "--model", original, "--weights", q4
    assert scratch.perfpar(tmp_path, "init", *chosen).returncode == 0
    scratch.add_to_implementation(tmp_path / "benchmarks/decoder.py", "cases='whole'")
    assert scratch.perfpar(tmp_path, "run", "--last", 2).returncode == 1
    table = perfpar.history.load(tmp_path)
    statuses = {f"Load {q4.stem}": "PASS", f"Load {wrong.stem}": "FAIL"}
    assert dict(zip(table.subject, table.status, strict=True)) == statuses
    assert set(table.dtype) == {"int8"}
    assert table.benchmark.str.contains("quantisation_kl").any()


@pytest.mark.parametrize(
    "name", ["absent.gguf", "./absent", "/absent/model", "a/b/c", "here/absent"]
)
def test_a_path_that_does_not_exist_is_named_as_such(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    (tmp_path / "here").mkdir()
    verdict = check(NumpyDecoder, "whole", name)
    assert (verdict.cause, "does not exist" in verdict.message) == (Cause.MODEL_FILES, True)


def test_a_large_model_gets_more_time(q4, tmp_path):
    with Path(file := shutil.copy(q4, tmp_path)).open("r+b") as stream:
        stream.truncate(4_500_000_000)
    assert (ADAPTER.patience(str(q4)), ADAPTER.patience(file)) == (1, 9)
