"""Time and memory of a verdict on seeded Llamas in Q4_0: python scripts/measure_models.py [SIZE …]

The files are written to a temporary folder, and the one of 8B takes 4.5 GB.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
import psutil

TOKENS = 512
Q4_0, BLOCK, BLOCK_BYTES = gguf.GGMLQuantizationType.Q4_0, 32, 18
LEVELS_SPREAD = 4.6

REFERENCE = f"""
import sys, time, torch
from perfpar.originals.causal import Numerics, CausalNetworks, ModelRun
from perfpar.originals.model import Model, Text

def peak():
    x, times = torch.randn(2048, 2048, dtype=torch.float64), []
    for _ in range(8):
        began = time.perf_counter()
        x @ x
        times.append(time.perf_counter() - began)
    return 2 * len(x) ** 3 / min(times)

networks = CausalNetworks(model := Model.find(sys.argv[1]))
networks.network(Numerics())
before, began = peak(), time.perf_counter()
networks.outputs([ModelRun(Text.whole(model.texts[0][:{TOKENS}]))])
print(time.perf_counter() - began, max(before, peak()))
"""


class Llama(NamedTuple):
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    vocab: int

    def shapes(self) -> dict[str, tuple[int, ...]]:
        width, keys = self.width, self.width // self.heads * self.key_heads
        layer = {
            **dict.fromkeys(["attn_norm", "ffn_norm"], (width,)),
            **dict.fromkeys(["attn_q", "attn_output"], (width, width)),
            **dict.fromkeys(["attn_k", "attn_v"], (keys, width)),
            **dict.fromkeys(["ffn_gate", "ffn_up"], (self.inner, width)),
            "ffn_down": (width, self.inner),
        }
        shapes = {f"blk.{n}.{name}": x for n in range(self.layers) for name, x in layer.items()}
        tables = dict.fromkeys(["token_embd", "output"], (self.vocab, width))
        return {**tables, "output_norm": (width,), **shapes}

    @property
    def flop(self) -> float:
        """Of the matrices, and of causal attention."""
        matrices = (x for name, x in self.shapes().items() if x[1:] and name != "token_embd")
        attention = self.layers * TOKENS * self.width
        return 2.0 * TOKENS * (sum(rows * columns for rows, columns in matrices) + attention)


# The shapes of SmolLM2-135M, Llama 3.2 1B and Llama 3 8B.
SIZES = {
    "0.1B": Llama(30, 576, 1536, 9, 3, 49_152),
    "1B": Llama(16, 2048, 8192, 32, 8, 128_256),
    "8B": Llama(32, 4096, 14_336, 32, 8, 128_256),
}


def write(path: Path, llama: Llama) -> None:
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(llama.vocab)
    writer.add_context_length(8192)
    writer.add_block_count(llama.layers)
    writer.add_embedding_length(llama.width)
    writer.add_feed_forward_length(llama.inner)
    writer.add_head_count(llama.heads)
    writer.add_head_count_kv(llama.key_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_rope_freq_base(500_000.0)
    for name, shape in llama.shapes().items():
        size = int(np.prod(shape)) // BLOCK * BLOCK_BYTES if shape[1:] else 4 * shape[0]
        kind = Q4_0 if shape[1:] else None
        writer.add_tensor_info(f"{name}.weight", shape, np.dtype("float32"), size, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    random = np.random.default_rng(0)
    for name, (rows, *columns) in llama.shapes().items():
        if not columns:
            writer.write_tensor_data(np.ones(rows, np.float32))
            continue
        blocks = random.integers(256, size=(rows * columns[0] // BLOCK, BLOCK_BYTES), dtype="u1")
        spread = 1.0 if name == "token_embd" else columns[0] ** -0.5
        scales = random.choice(np.float16([-1, 1]), (len(blocks), 1)) * (spread / LEVELS_SPREAD)
        blocks[:, :2] = scales.view(np.uint8)
        writer.write_tensor_data(blocks)
    writer.close()


def watched(*arguments: str) -> tuple[str, float, float]:
    """Python's output, its seconds, and the most gigabytes that one of its processes held."""
    began, most = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, *arguments], stdout=subprocess.PIPE, text=True)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            most = max(most, *(each.memory_info().rss for each in family))
        time.sleep(0.05)
    return process.stdout.read(), time.perf_counter() - began, most / 1e9


def measure(size: str, folder: Path) -> str:
    write(path := folder / f"{size}.gguf", SIZES[size])
    output, _, held = watched("-c", REFERENCE, str(path))
    seconds, peak = map(float, output.split())
    check = "-m", "perfpar", "check", "decoder", "--model", str(path), "--case", "whole"
    table, whole_seconds, most = watched(*check)
    cells = [
        size,
        f"{seconds:.0f} s",
        f"{seconds * peak / SIZES[size].flop:.2f} at {peak / 1e9:.0f} GFLOP/s",
        f"{held:.1f} GB",
        f"{whole_seconds:.0f} s",
        f"{most:.1f} GB",
        table.strip().splitlines()[-1],
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    print("| Size | Reference | ÷ its FLOP's time | Memory | Verdict | Largest process | |")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["PERFPAR_CACHE"] = folder
        for size in sys.argv[1:] or SIZES:
            print(measure(size, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
