"""A scratch git repo in which the bundled softmax gets faster, slower, wrong and right again."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

from perfpar.errors import UsageError
from perfpar.scaffold import asv_config

_ENGINE = Path("src/perfpar/engine")
_KERNEL = _ENGINE / "softmax_numpy.py"
_MARKER = ".git/perfpar-demo"

_NARROW = "scores = logits[row][beam, :vocab_size].astype(np.float32)"
_WIDE = _NARROW.replace("float32", "float64")
_SHORT_ENTROPY = "    return probabilities, np.log(total) - (probabilities * shifted).sum()"
_TEXTBOOK_ENTROPY = """\
    wide = np.maximum(probabilities.astype(np.float64), 1e-300)
    return probabilities, -np.cumsum(wide * np.log(wide))[-1]"""
_ESTIMATED_ENTROPY = """\
    wide = np.maximum(probabilities[::8].astype(np.float64), 1e-300)
    return probabilities, -8 * np.cumsum(wide * np.log(wide))[-1]"""
_TOTAL, _ESTIMATED_TOTAL = "total = weights.sum()", "total = 8 * weights[::8].sum()"
_NORMALIZE = "def _normalize("

# Each commit's subject, and what it replaces in the kernel.
HISTORY: dict[str, dict[str, str]] = {
    "Add the softmax kernels": {_NARROW: _WIDE},
    "Say what a row's helper returns": {_NORMALIZE: f"# Probabilities and entropy.\n{_NORMALIZE}"},
    "Compute in float32": {_WIDE: _NARROW},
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
}

_BINDING = """\
from dataclasses import replace

import perfpar
from perfpar.bundled.softmax import KERNELS
from perfpar.measure.targets import use_engine_of_commit
from perfpar.suites.softmax import cases

use_engine_of_commit()
perfpar.bind(
    globals(),
    [replace(case, profile="smoke") for case in cases() if case.name in ("main", "probs_bias")],
    [kernel for kernel in KERNELS if kernel.name in ("numpy", "onnxruntime")],
)
"""


def _git(folder: Path, *arguments: str, when: float = 0) -> None:
    identity = {
        "NAME": "perfpar demo",
        "EMAIL": "demo@example.invalid",
        "DATE": f"@{when:.0f} +0000",
    }
    variables = {
        **{name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
        **{f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()},
        "GIT_CONFIG_GLOBAL": os.devnull,  # the user's hooks and signing have no place here
    }
    subprocess.run(["git", *arguments], cwd=folder, env=variables, check=True, capture_output=True)


def make_repo(folder: Path) -> None:
    """Fill an empty folder. One that holds the demo already is left as it is."""
    if (folder / _MARKER).exists():
        return
    if folder.exists() and any(folder.iterdir()):
        raise UsageError(f"{folder} is not empty; the demo needs a folder of its own")
    bundled = Path(__file__).with_name("engine")
    shutil.copytree(bundled, folder / _ENGINE, ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "benchmarks").mkdir()
    for name, content in {
        "asv.conf.json": json.dumps(asv_config("perfpar-demo"), indent=4) + "\n",
        ".gitignore": ".asv/\nresults/\n__pycache__/\n",
        "benchmarks/__init__.py": "",
        "benchmarks/softmax.py": _BINDING,
    }.items():
        (folder / name).write_text(content, encoding="utf-8")
    _git(folder, "init", "--initial-branch=main")

    source = (folder / _KERNEL).read_text(encoding="utf-8")
    for number, (subject, edits) in enumerate(HISTORY.items()):
        for old, new in edits.items():
            assert old in source, f"the demo's commit {subject!r} no longer fits the kernel"
            source = source.replace(old, new)
        (folder / _KERNEL).write_text(source, encoding="utf-8")
        _git(folder, "add", "--all")
        # A minute apart, so that the results keep their order when copied away from the repo.
        _git(folder, "commit", "-m", subject, when=time.time() - 60 * (len(HISTORY) - number))
    (folder / _MARKER).touch()
