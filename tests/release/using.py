"""Using perfpar as the release's users do."""

import json
import shutil
from pathlib import Path

import numpy as np

from tests.scratch import commit

HERE = Path(__file__).parent
PROJECT = HERE / "project"
STORED = HERE / "stored"
STORED_0D4047B = HERE / "stored_0d4047b"
FROZEN = HERE / "frozen"
GELU = "mine.gelu/named/float32/cpu"
_SHAPED_CASE = """
import perfpar

case = perfpar.define_case(
    "double",
    lambda rng, size: {"x": rng.normal(size=size)},
    lambda x: x + x,
    shapes=[{"size": 256}],
    axes={"size": range(1, 300)},
)
perfpar.bind(globals(), case, perfpar.Implementation("mine", "kernel.py:double"))
"""
_SLOW = "import time\ndef double(x):\n    time.sleep(0.002 * (len(x) == 256))\n    return x + x"
_WRONG_AT_129 = "def double(x): return x + x + (len(x) == 129)"


def make_shaped_project(folder):
    """Two commits. The second is faster at the timed size, and wrong at another."""
    files = {
        "asv.conf.json": (PROJECT / "asv.conf.json").read_text(),
        ".gitignore": ".asv\nresults\n__pycache__\n",
        "benchmarks/__init__.py": "",
        "benchmarks/own.py": _SHAPED_CASE,
        "kernel.py": _SLOW,
    }
    right = commit(folder, "Add the kernel", files)
    return right, commit(folder, "Speed it up", {"kernel.py": _WRONG_AT_129})


def make_project(folder):
    """Two commits, of which the second breaks `gelu`. Returns their hashes."""
    shutil.copytree(PROJECT, folder, ignore=shutil.ignore_patterns("__pycache__"))
    right = commit(folder, "Add the kernels", {".gitignore": ".asv\nresults\n__pycache__\n"})
    broken = (folder / "kernels.py").read_text().replace("0.044715", "0.04")
    return right, commit(folder, "Round a constant", {"kernels.py": broken})


def write_onnx_model(path):
    from onnx import parser, save

    text = """<ir_version: 8, opset_import: ["": 17]>
        net (float[2, 8] x) => (float[2, 8] y) { a = Tanh(x) b = Relu(a) y = Sigmoid(b) }"""
    save(parser.parse_model(text), path)


def json_commands(folder):
    """For each command that prints JSON: arguments to use in the project, and the exit code."""
    np.save(folder / "want.npy", np.eye(4))
    np.save(folder / "got.npy", np.eye(4, dtype=np.float32)[::-1])
    write_onnx_model(folder / "net.onnx")
    paired = ["--bench", GELU, "--max-pairs", "6"]
    return {
        "run": (["run", "--last", "2", "--bench", GELU], 1),
        "check": (["check", "softmax", "--impl", "kernels.py:softmax", "--case", "^one_live"], 0),
        "check onnx": (["check", "onnx", "--model", "net.onnx"], 0),
        "diff": (["diff", "want.npy", "got.npy", "--as", "logits"], 1),
        "probe": (["probe", "small", "--prompt", "Hi", "--backend", "onnxruntime"], 0),
        "compare": (["compare", "HEAD~", "HEAD"], 1),
        "compare --run": (["compare", "HEAD~", "HEAD", "--run", *paired], 1),
        "bisect": (["bisect", "HEAD~", "HEAD", "--only", "parity", *paired], 1),
        "changes": (["changes", str(STORED)], 0),
        "devices": (["devices"], 0),
    }


def key_paths(document, path=""):
    """Such as `.results[].mismatch.index`, without the keys that depend on the machine."""
    paths = set()
    if isinstance(document, list):
        for item in document:
            paths |= key_paths(item, f"{path}[]")
    elif isinstance(document, dict) and not path.endswith(("environment", "unusable_runtimes")):
        for key, value in document.items():
            paths |= {f"{path}.{key}"} | key_paths(value, f"{path}.{key}")
    return paths


def frozen(name):
    return json.loads((FROZEN / f"{name}.json").read_bytes())
