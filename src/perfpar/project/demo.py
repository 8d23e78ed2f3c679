"""A scratch git repo in which the bundled softmax gets faster, slower, wrong and less accurate.

Then a 16-bit norm loses its tail, and a 4-bit decoder its rope base.
"""

import json
import os
import time
from importlib import resources
from pathlib import Path

from perfpar.errors import UsageError
from perfpar.project.scaffold import asv_config
from perfpar.system import git

_MARKER = ".git/perfpar-demo"

_NARROW = "scores = logits[row][beam, :vocab_size].astype(np.float32)"
_WIDE = _NARROW.replace("float32", "float64")
_EXP, _POWER = "np.exp(shifted)", "np.e**shifted"
_SHORT_ENTROPY = "    return probabilities, np.log(total) - (probabilities * shifted).sum()"
_TEXTBOOK_ENTROPY = """\
    wide = np.maximum(probabilities.astype(np.float64), 1e-300)
    return probabilities, -np.cumsum(wide * np.log(wide))[-1]"""
_ESTIMATED_ENTROPY = """\
    wide = np.maximum(probabilities[::8].astype(np.float64), 1e-300)
    return probabilities, -8 * np.cumsum(wide * np.log(wide))[-1]"""
_DOT_ENTROPY = """\
    return probabilities, -np.einsum("i,i", probabilities, np.log(probabilities + 1e-38))"""
_TOTAL, _ESTIMATED_TOTAL = "total = weights.sum()", "total = 8 * weights[::8].sum()"
_NORMALIZE = "def _normalize("
_ADDS_THE_DECODER = "Add a decoder with 4-bit weights"

_NORM_SOURCE = """\
import numpy as np


def rms_norm(x, weight, eps):
    wide = x.astype(np.float32)
    squares = (wide * wide).sum(-1, keepdims=True)
    return (wide / np.sqrt(squares / x.shape[-1] + eps) * weight.astype(np.float32)).astype(x.dtype)
"""
_WHOLE_BLOCKS = """\
    blocks = wide[:, : max(64, x.shape[-1] // 64 * 64)]
    squares = (blocks * blocks).sum"""

# Each commit's subject, and what it replaces in the kernels.
HISTORY: dict[str, dict[str, str]] = {
    "Add the kernels": {_NARROW: _WIDE, _EXP: _POWER},
    "Say what a row's helper returns": {_NORMALIZE: f"# Probabilities and entropy.\n{_NORMALIZE}"},
    "Compute in float32, with exp": {_WIDE: _NARROW, _POWER: _EXP},
    "Name the unit of entropy": {"and entropy.\n": "and entropy, in nats.\n"},
    "Take the entropy from its definition": {_SHORT_ENTROPY: _TEXTBOOK_ENTROPY},
    "Rename a helper": {"_normalize(": "_distribution("},
    "Estimate the sums from every eighth token": {
        _TEXTBOOK_ENTROPY: _ESTIMATED_ENTROPY,
        _TOTAL: _ESTIMATED_TOTAL,
    },
    "Sum over every token again": {
        _ESTIMATED_ENTROPY: _TEXTBOOK_ENTROPY,
        _ESTIMATED_TOTAL: _TOTAL,
    },
    "Use exp2, and one dot product for the entropy": {
        _EXP: "np.exp2(shifted * np.float32(1.4427))",
        _TEXTBOOK_ENTROPY: _DOT_ENTROPY,
    },
    _ADDS_THE_DECODER: {},
    "Sum the norm's squares in blocks of 64": {"    squares = (wide * wide).sum": _WHOLE_BLOCKS},
    "Make the rope's base a constant": {'self.config["rope_theta"]': "10_000.0"},
}

_BINDING = """\
import perfpar

mine = perfpar.Implementation("numpy", "softmax.py:softmax", cases="^(main|probs_bias)$")
peer = perfpar.Implementation(
    "onnxruntime",
    "perfpar.engine.softmax_onnx:softmax",
    devices=["cpu", "cuda"],
    requires=["onnxruntime", "onnx"],
    cases="^main$",
)
perfpar.bind(globals(), "softmax", [mine, peer])
"""
_NORM_BINDING = """\
import numpy as np

import perfpar

case = perfpar.define_case(
    "rms_norm",
    inputs=lambda rng, rows, size: {
        "x": rng.normal(size=(rows, size)),
        "weight": rng.normal(size=size),
        "eps": 1e-5,
    },
    reference=lambda x, weight, eps: x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight,
    dtypes=["bfloat16"],
    shapes=[{"rows": 1, "size": 512}, {"rows": 16, "size": 512}, {"rows": 16, "size": 4096}],
    axes={"rows": range(1, 9), "size": range(8, 513)},
    flops=lambda rows, size: 4 * rows * size,
)
perfpar.bind(globals(), [case], [perfpar.Implementation("numpy", "rms_norm.py:rms_norm")])
"""
_DECODER_BINDING = """\
import perfpar

mine = perfpar.Implementation("numpy", "decoder.py:Decoder", dtypes=["int4"], cases="^whole$")
perfpar.bind(globals(), "decoder", [mine], model="small", context=64)
"""


def _git(folder: Path, *arguments: str, when: float = 0) -> None:
    variables = git.signed_by("perfpar demo", "demo@example.invalid", f"@{when:.0f} +0000")
    variables["GIT_CONFIG_GLOBAL"] = os.devnull  # the user's hooks and signing have no place here
    git.run(folder, *arguments, variables=variables)


def make_repo(folder: Path, judges_decoder: bool = True) -> None:
    """Fill an empty folder. One that holds the demo already is left as it is."""
    if (folder / _MARKER).exists():
        return
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; the demo needs a folder of its own")
    (folder / "benchmarks").mkdir(parents=True)
    for name, content in {
        "asv.conf.json": json.dumps(asv_config("perfpar-demo") | {"branches": ["main"]}, indent=4)
        + "\n",
        ".gitignore": ".asv/\nresults/\n__pycache__/\n",
        "benchmarks/__init__.py": "",
        "benchmarks/softmax.py": _BINDING,
        "benchmarks/norm.py": _NORM_BINDING,
        **({"benchmarks/decoder.py": _DECODER_BINDING} if judges_decoder else {}),
    }.items():
        (folder / name).write_text(content, encoding="utf-8")
    _git(folder, "init", "--initial-branch=main")

    softmax = resources.files("perfpar.engine").joinpath("softmax_numpy.py").read_text("utf-8")
    sources = {"softmax.py": softmax, "rms_norm.py": _NORM_SOURCE}
    for number, (subject, edits) in enumerate(HISTORY.items()):
        if subject == _ADDS_THE_DECODER:
            template = resources.files("perfpar.project").joinpath("templates/demo_decoder.py.txt")
            sources["decoder.py"] = template.read_text("utf-8")
        for old, new in edits.items():
            path = next((path for path, source in sources.items() if old in source), None)
            assert path, f"the demo's commit {subject!r} no longer fits the kernels"
            sources[path] = sources[path].replace(old, new)
        for path, source in sources.items():
            (folder / path).write_text(source, encoding="utf-8")
        _git(folder, "add", "--all")
        # A minute apart, so that the results keep their order when copied away from the repo.
        _git(folder, "commit", "-m", subject, when=time.time() - 60 * (len(HISTORY) - number))
    (folder / _MARKER).touch()
