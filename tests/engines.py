"""Other people's engines, and the files that their own tools make."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="session")
def llama_prefix():
    prefix = Path(os.environ.get("LLAMA_PREFIX", ""))
    if not (prefix / "include/llama.h").is_file():
        pytest.skip("llama.cpp is not installed: LLAMA_PREFIX has no include/llama.h")
    return prefix


@pytest.fixture(scope="session")
def llama_cpp(llama_prefix, tmp_path_factory):
    """The example's program."""
    folder = tmp_path_factory.mktemp("llama") / "examples"
    shutil.copytree(ROOT / "examples", folder, ignore=shutil.ignore_patterns("serve"))
    subprocess.run(["make"], cwd=folder / "llama.cpp", check=True, capture_output=True)
    return folder / "llama.cpp/serve"


def converted(path, *folder):
    subprocess.run(
        [sys.executable, ROOT / "examples/llama.cpp/write_gguf.py", path, *folder], check=True
    )
    return path


def quantised(llama_prefix, source, kind):
    path = source.with_stem(kind)
    command = [llama_prefix / "bin/llama-quantize", source, path, kind]
    subprocess.run(command, check=True, capture_output=True)
    return path


def altered(source, path, rope_divisor=1, lost=None):
    import gguf  # only now, since NumPy reads the variables that conftest.py sets

    file = gguf.GGUFReader(shutil.copy(source, path), "r+")
    base = file.get_field("llama.rope.freq_base")
    base.parts[base.data[0]][0] /= rope_divisor
    for tensor in file.tensors:
        if tensor.name == lost:
            tensor.data[...] = 0
    file.data.flush()
    return path
