"""Checkpoints in Hugging Face's layout: config.json beside safetensors files, or pickles."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from perfpar.errors import Cause, Skip
from perfpar.originals.formats.pickled import pickled_tensors
from perfpar.originals.formats.raw import raw_tensors
from perfpar.originals.formats.stored import Checkpoint
from perfpar.system.files import read_json, reading
from perfpar.system.hub import model_file


def weight_files(name: str) -> tuple[Path, ...]:
    """The first layout that is there, in the order in which transformers prefers them."""
    refusals = []
    for single in ("model.safetensors", "pytorch_model.bin"):
        for filename in (single, f"{single}.index.json"):
            try:
                path = model_file(name, filename)
            except Skip as refusal:
                refusals.append(refusal)
                continue
            if path.suffix != ".json":
                return (path,)
            with reading(path, Cause.MODEL_FILES):
                shards = sorted(set(read_json(path)["weight_map"].values()))
            return tuple(model_file(name, shard) for shard in shards)
    raise refusals[0]


def declares_quantising(config: Mapping[str, Any]) -> bool:
    return bool(config.get("quantization_config") or config.get("quantization"))


def open_folder(name: str) -> Checkpoint:
    """`name` is a folder, or a Hugging Face name."""
    files, tensors = weight_files(name), {}
    for path in files:
        with reading(path, Cause.MODEL_FILES):
            if path.suffix == ".safetensors":
                tensors |= {key: raw.plain() for key, raw in raw_tensors(path).items()}
            else:
                tensors |= pickled_tensors(path)
    return Checkpoint(files, tensors)
