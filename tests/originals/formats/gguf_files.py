"""Writing small GGUF files, and running llama.cpp on them."""

import struct
import subprocess

import gguf
import numpy as np
import pytest

LOAD, FORWARD, ENCODE_INPUT = 1, 6, 10


def write_gguf(path, architecture, keys=(), tensors=(), metadata=()):
    """`keys` are the architecture's own. A quantised tensor is its bytes and its type."""
    writer = gguf.GGUFWriter(path, architecture)
    named = {f"{architecture}.{key}": value for key, value in dict(keys).items()}
    for key, value in (named | dict(metadata)).items():
        if value is not None:
            is_count = type(value) is int
            kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
            writer.add_key_value(key, value, kind)
    for name, tensor in dict(tensors).items():
        values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFPAR_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def libllama(llama_cpp):
    """Gives the parts of its reply to one request."""

    def request(operation, parts):
        sized = b"".join(struct.pack("<Q", len(part)) + part for part in parts)
        return struct.pack("<4sII", b"PFP1", operation, len(parts)) + sized

    def ask(path, operation, parts):
        suite = b"decoder" if operation == FORWARD else b"tokenizer"
        requests = request(LOAD, [suite, b"", b"float32", b"cpu"]) + request(operation, parts)
        command = [llama_cpp, path]
        done = subprocess.run(command, input=requests, capture_output=True, timeout=100)
        log, at = done.stderr.decode(errors="replace"), 0
        assert done.returncode == 0, log[-2000:]
        for _ in range(2):
            _, status, count, _ = struct.unpack_from("<4sIId", done.stdout, at)
            assert status == 0, log[-2000:]
            at, parts = at + 20, []
            for _ in range(count):
                (size,) = struct.unpack_from("<Q", done.stdout, at)
                parts.append(done.stdout[at + 8 : at + 8 + size])
                at += 8 + size
        return parts, log

    return ask


def logits_of_llama_cpp(libllama, path, ids):
    (logits,), _ = libllama(path, FORWARD, [bytes(4), np.int32(ids).tobytes()])
    return np.frombuffer(logits, np.float32).reshape(len(ids), -1)
