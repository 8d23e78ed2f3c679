import shlex
import shutil
import subprocess

import pytest

from perfpar.errors import Skip
from perfpar.history import load
from perfpar.system.hub import model_file
from tests.scratch import ROOT, add_to_implementation, commit, perfpar, perfpar_json

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not all(map(shutil.which, ("cc", "make"))), reason="needs cc and make"),
]


def test_a_c_kernel_is_tracked_across_commits(tmp_path):
    names = ("softmax.c", "perfpar.h", "Makefile")
    files = {name: (ROOT / "examples/c-softmax" / name).read_text() for name in names}
    good = commit(tmp_path, "Add the kernel", files)
    unstable = files["softmax.c"].replace("row[i] - largest", "row[i] + 0 * largest")
    bad = commit(tmp_path, "Do not subtract the maximum", {"softmax.c": unstable})

    assert perfpar(tmp_path, "init", "--cmd", "./softmax").returncode == 0
    add_to_implementation(tmp_path / "benchmarks/softmax.py", "cases='^main$|large_logits'")
    assert perfpar(tmp_path, "run", "--last", 2, "--bench", "/float32/").returncode == 1
    times = load(tmp_path).query("kind == 'time' and dtype == 'float32'")
    assert {(row.commit, row.case): row.status for row in times.itertuples()} == {
        (good, "main"): "PASS",
        (good, "large_logits"): "PASS",
        (bad, "main"): "PASS",
        (bad, "large_logits"): "FAIL",
    }
    assert (times.value > 0).all()


def test_a_c_kernel_of_the_catalogue_is_swept_in_bfloat16(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    folder = tmp_path / "c-kernel"

    def checked():
        subprocess.run(["make", "--always-make"], cwd=folder, check=True)
        flags = "--case", "rms_norm", "--dtype", "bf16", "--shape", "rows=2"
        code, document = perfpar_json(folder, "check", "kernels", "--cmd", "./rms_norm", *flags)
        return code, document["results"][0]["evidence"].get("shape")

    assert checked() == (0, None)
    source = folder / "rms_norm.c"
    source.write_text(
        source.read_text().replace("size; i++) squares", "size && i < 1000; i++) squares")
    )
    assert checked() == (1, {"rows": 2, "size": 1001})


def need(model, filename):
    try:
        model_file(model, filename)
    except Skip as reason:
        pytest.skip(str(reason))


def test_llama_cpp_meets_its_own_goldens(llama_cpp, outside_data, tmp_path):
    need("openai-community/gpt2", "tokenizer.json")
    vocabulary = outside_data / "tokenizers/ggml-vocab-gpt-2.gguf"
    line = shlex.join([str(llama_cpp), str(vocabulary)])
    code, document = perfpar_json(
        tmp_path, "check", "tokenizer", "--cmd", line, "--goldens", f"{vocabulary}.inp"
    )
    assert (code, {row["status"] for row in document["results"]}) == (0, {"PASS"})
