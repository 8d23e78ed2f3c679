"""Finding GGUF files, and reading their tensors."""

import struct
import subprocess
import sys
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
import pytest

from perfpar.errors import Cause, Skip
from perfpar.originals.formats.gguf import described_folder, is_gguf, open_gguf
from perfpar.originals.formats.stored import Encoding
from perfpar.system import hub
from tests.originals.formats.gguf_files import own_cache, write_gguf  # noqa: F401
from tests.originals.formats.gguf_models import LLAMA

Type = gguf.GGMLQuantizationType
QUANTISED = [kind for kind in gguf.quants._type_traits if kind is not Type.BF16]


def random_blocks(kind, *rows):
    """Rows of 512 values."""
    block, size = gguf.GGML_QUANT_SIZES[kind]
    return np.random.default_rng(kind).integers(256, size=(*rows, 512 // block * size), dtype="u1")


def one_tensor(folder, tensor):
    return open_gguf(write_gguf(folder / "one.gguf", "llama", tensors={"x": tensor}))


def refusal(name):
    with pytest.raises(Skip) as caught:
        open_gguf(str(name))
    assert caught.value.cause is Cause.MODEL_FILES
    return str(caught.value)


@pytest.mark.parametrize("kind", QUANTISED, ids=lambda kind: kind.name)
def test_every_type_is_dequantised_as_by_its_makers(kind, tmp_path):
    blocks = random_blocks(kind, 3, 100)
    checkpoint = one_tensor(tmp_path, (blocks, kind))
    tensor = checkpoint.tensors["x"]
    with np.errstate(all="ignore"):  # some random scales are not finite
        expected = gguf.quants.dequantize(blocks, kind)
        np.testing.assert_array_equal(tensor.whole(), expected, strict=True)
        np.testing.assert_array_equal(tensor.read(107, 110), expected[1, 7:10])
    assert (checkpoint.arithmetic, tensor.encoding.name) == ("int8", kind.name)
    assert 0 < blocks.size * 8 / tensor.size - tensor.encoding.bits <= 1


@pytest.mark.parametrize(
    "encoding",
    [
        Encoding("Q4_0", 4, 32),
        Encoding("Q4_K", 4, 32, input_block=256),
        Encoding("Q6_K", 6, 16, input_block=256),
        Encoding("IQ4_NL", 4, 32),
        Encoding("TQ1_0", 1, 256, input_block=256),
        Encoding("MXFP4", 4, 32, is_float=True),
        Encoding("NVFP4", 4, 16, is_float=True),
    ],
)
def test_an_encoding_says_how_coarse_it_is(encoding, tmp_path):
    kind = Type[encoding.name]
    assert one_tensor(tmp_path, (random_blocks(kind, 1), kind)).tensors["x"].encoding == encoding


@pytest.mark.parametrize("name", ["float32", "float16", "bfloat16"])
def test_floats_are_not_quantised(name, tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 5)).astype(getattr(ml_dtypes, name, name))
    stored = (values.view(np.uint8), Type.BF16) if name == "bfloat16" else values
    checkpoint = one_tensor(tmp_path, stored)
    assert (checkpoint.arithmetic, checkpoint.tensors["x"].encoding) == (name, Encoding(name))
    np.testing.assert_array_equal(checkpoint.tensors["x"].whole(), np.float32(values), strict=True)


@pytest.fixture
def parts(llama_prefix, tmp_path):
    whole = LLAMA.write(tmp_path / "whole.gguf")
    split = [llama_prefix / "bin/llama-gguf-split", "--split-max-tensors", "8"]
    subprocess.run([*split, whole, tmp_path / "part"], check=True, capture_output=True)
    return sorted(tmp_path.glob("part-*"))


def test_any_part_of_a_split_file_opens_them_all(parts, tmp_path):
    assert len(parts) == 3
    for part in parts:
        checkpoint = open_gguf(str(part))
        assert list(checkpoint.files) == parts
        tensors = {name: tensor.whole() for name, tensor in checkpoint.tensors.items()}
        np.testing.assert_equal(tensors, LLAMA.tensors())
    assert set(map(str, parts)) <= hub.models_used
    split, whole = (described_folder(str(x)) for x in (parts[2], tmp_path / "whole.gguf"))
    assert (split / "config.json").read_text() == (whole / "config.json").read_text()


def test_a_part_that_is_missing_or_misnamed_is_named(parts, tmp_path):
    parts[2].replace(parts[1])
    assert f"{parts[1].name} is not its part 2" in refusal(parts[0])
    renamed = parts[1].replace(tmp_path / "renamed.gguf")
    assert refusal(parts[0]) == f"{parts[1]} does not exist"
    assert "one of 3 parts" in refusal(renamed)


def test_a_file_that_is_cut_off_anywhere_is_refused(tmp_path):
    path = Path(LLAMA.write(tmp_path / "model.gguf"))
    content = path.read_bytes()
    for size in [*range(0, 2500, 23), len(content) // 2, len(content) - 1]:
        path.write_bytes(content[:size])
        assert refusal(path).startswith(f"{path} cannot be read: ")
        assert "cut off" in refusal(path)


@pytest.mark.slow
def test_a_damaged_header_is_read_or_refused_and_nothing_else(tmp_path):
    path = Path(LLAMA.write(tmp_path / "model.gguf"))
    content, random, causes = path.read_bytes(), np.random.default_rng(0), set()
    for at in random.integers(1800, size=200):
        path.write_bytes(content[:at] + random.bytes(1) + content[at + 1 :])
        try:
            described_folder(str(path))
        except Skip as skip:
            causes.add(skip.cause)
    assert causes == {Cause.MODEL_FILES}


@pytest.mark.parametrize(
    ("content", "why"),
    [
        (b"<!DOCTYPE html>", "not a GGUF file"),
        (struct.pack("<4sI", b"GGUF", 1), "version 1"),
        (struct.pack(">4sIQQ", b"GGUF", 3, 0, 0), "big-endian"),
        (struct.pack("<4sIQQ", b"GGUF", 3, 1 << 60, 0), "promises"),
        (struct.pack("<4sIQQQ", b"GGUF", 3, 0, 1, 1 << 60), "damaged"),
        (struct.pack("<4sIQQQIIQ", b"GGUF", 3, 0, 1, 0, 9, 8, 1 << 40), "promises"),
    ],
)
def test_an_absurd_header_is_refused(content, why, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(content)
    assert why in refusal(tmp_path / "bad.gguf")


def test_an_unknown_type_or_architecture_is_refused_by_name(tmp_path):
    tensors = {"x": (random_blocks(Type.Q8_K, 1), Type.Q8_K)}
    path = write_gguf(tmp_path / "a.gguf", "llama", tensors=tensors)
    assert (
        refusal(path) == f"{path} cannot be read: x has the type Q8_K, which cannot be dequantised"
    )
    assert "'rwkv7'" in refusal(write_gguf(tmp_path / "b.gguf", "rwkv7"))
    lora = write_gguf(tmp_path / "c.gguf", "llama", metadata={"general.type": "adapter"})
    assert "'adapter'" in refusal(lora)


def test_a_file_is_known_by_its_suffix_or_its_first_bytes(tmp_path):
    blob = LLAMA.write(tmp_path / "sha256-0123")
    assert is_gguf(blob) and is_gguf("org/repo/Model.GGUF")
    assert not any(map(is_gguf, [__file__, str(tmp_path), "org/repo", "x" * 5000, "\0"]))
    assert open_gguf(blob).files == (Path(blob),)


def test_a_missing_path_is_not_taken_for_a_download(tmp_path, monkeypatch):
    def download(repository, filename):
        if (repository, filename) != ("org/repo", "q4/model.gguf"):
            raise OSError("not found")
        return LLAMA.write(tmp_path / "downloaded.gguf")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    for name in ["a.gguf", "b/a.gguf", "models/b/a.gguf", "./c/b/a.gguf", f"{tmp_path}/a.gguf"]:
        assert refusal(name) == f"{name} does not exist"
    assert open_gguf("org/repo/q4/model.gguf").files == (tmp_path / "downloaded.gguf",)
    with pytest.raises(Skip, match=r"c/b/a.gguf does not exist here, and .* not be downloaded"):
        open_gguf("c/b/a.gguf")


@pytest.mark.slow
def test_nothing_heavy_is_imported(tmp_path):
    script = """if True:
        import sys
        from perfpar.originals.formats.gguf import described_folder, is_gguf, open_gguf
        assert is_gguf(sys.argv[1]) and "gguf" not in sys.modules
        open_gguf(sys.argv[1]), described_folder(sys.argv[1])
        print(*sys.modules.keys() & {"torch", "transformers"})"""
    command = [sys.executable, "-c", script, LLAMA.write(tmp_path / "model.gguf")]
    assert subprocess.run(command, capture_output=True, check=True).stdout.split() == []
