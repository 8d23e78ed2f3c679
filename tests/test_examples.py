import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from perfpar.errors import Skip
from perfpar.history import load
from perfpar.suites.decoder.models import SMOLLM2
from perfpar.suites.hub import model_file
from tests.scratch import ROOT, commit, perfpar, perfpar_json

pytestmark = pytest.mark.skipif(
    not (shutil.which("cc") and shutil.which("make")), reason="needs a C compiler and make"
)


def test_a_c_kernel_is_tracked_across_commits(tmp_path):
    names = ("softmax.c", "perfpar.h", "Makefile")
    files = {name: (ROOT / "examples/c-softmax" / name).read_text() for name in names}
    good = commit(tmp_path, "Add the kernel", files)
    unstable = files["softmax.c"].replace("row[i] - largest", "row[i] + 0 * largest")
    bad = commit(tmp_path, "Do not subtract the maximum", {"softmax.c": unstable})

    assert perfpar(tmp_path, "init", "--cmd", "./softmax").returncode == 0
    assert perfpar(tmp_path, "run", "--last", 2, "--bench", "main|large_logits").returncode == 1
    times = load(tmp_path).query("kind == 'time' and dtype == 'float32'")
    assert {(row.commit, row.case): row.status for row in times.itertuples()} == {
        (good, "main"): "PASS",
        (good, "large_logits"): "PASS",
        (bad, "main"): "PASS",
        (bad, "large_logits"): "FAIL",
    }
    assert (times.value > 0).all()


@pytest.fixture(scope="module")
def llama_server(tmp_path_factory):
    prefix = os.environ.get("LLAMA_PREFIX", "")
    if not Path(prefix, "include/llama.h").is_file():
        pytest.skip("llama.cpp is not installed: LLAMA_PREFIX has no include/llama.h")
    folder = tmp_path_factory.mktemp("llama") / "examples"
    shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("serve"))
    subprocess.run(["make"], cwd=folder / "llama.cpp", check=True)
    return folder / "llama.cpp/serve"


def need(model, filename):
    try:
        model_file(model, filename)
    except Skip as reason:
        pytest.skip(str(reason))


def test_llama_cpp_meets_its_own_goldens(llama_server, outside_data, tmp_path):
    need("openai-community/gpt2", "tokenizer.json")
    vocabulary = outside_data / "tokenizers/ggml-vocab-gpt-2.gguf"
    line = shlex.join([str(llama_server), str(vocabulary)])
    code, document = perfpar_json(
        tmp_path, "check", "tokenizer", "--cmd", line, "--goldens", f"{vocabulary}.inp"
    )
    assert (code, {row["status"] for row in document["results"]}) == (0, {"PASS"})


def test_llama_cpp_is_float32_only_with_a_float32_cache(llama_server, tmp_path):
    need(SMOLLM2, "model.safetensors")
    model = tmp_path / "smollm2.gguf"
    subprocess.run([sys.executable, llama_server.with_name("write_gguf.py"), model], check=True)
    statuses = []
    for flags in ([], ["--f16-cache"]):
        line = shlex.join([str(llama_server), str(model), *flags])
        _, document = perfpar_json(tmp_path, "check", "decoder", "--cmd", line, "--case", "whole")
        statuses += [row["status"] for row in document["results"]]
    model.unlink()
    assert statuses == ["PASS", "FAIL"]
