"""Finding the parts of a GGUF file, and opening them as one model."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from perfpar.errors import Cause, Skip
from perfpar.originals.formats.gguf.architectures import ARCHITECTURES
from perfpar.originals.formats.gguf.dequantise import stored_tensors
from perfpar.originals.formats.gguf.header import MAGIC, Header, read_header
from perfpar.originals.formats.gguf.layouts import renamed
from perfpar.originals.formats.gguf.settings import Config, Settings, Underivable
from perfpar.originals.formats.gguf.vocabulary import tokenizer_files
from perfpar.originals.formats.stored import Checkpoint, Shape, Tensors
from perfpar.system.cache import Cache
from perfpar.system.files import digest_of_files, reading
from perfpar.system.hub import model_file


def is_gguf(name: str) -> bool:
    """By its suffix, or by its first bytes: Ollama names its files after their digests."""
    if name.lower().endswith(".gguf"):
        return True
    with suppress(OSError, ValueError):
        if Path(name).is_file():
            with Path(name).open("rb") as file:
                return file.read(len(MAGIC)) == MAGIC
    return False


def _found(name: str) -> Path:
    """`name` is a path, or ORG/REPO/FILE on Hugging Face."""
    path = Path(name)
    parts = path.parts
    if len(parts) < 3 or path.anchor or name.startswith((".", "~")) or Path(parts[0]).is_dir():
        if not path.is_file():
            why = "is not a file" if path.exists() else "does not exist"
            raise Skip(f"{name} {why}", Cause.MODEL_FILES)
        return model_file(str(path.parent), path.name)
    try:
        return model_file("/".join(parts[:2]), "/".join(parts[2:]))
    except Skip as failure:
        raise Skip(f"{name} does not exist here, and {failure}", failure.cause) from failure


def _headers(name: str) -> list[Header]:
    """Those of all the parts of a split file, of which the first has the settings."""
    given = read_header(_found(name))
    with reading(given.path, Cause.MODEL_FILES):
        if (count := given.metadata.get("split.count", 0)) < 2:
            return [given]
        if not (match := re.fullmatch(rf"(.*)-\d{{5}}(-of-{count:05}\.(?i:gguf))", name)):
            raise ValueError(f"it is one of {count} parts, but its name does not say which")
        headers = []
        for number in range(count):
            header = read_header(_found(f"{match[1]}-{number + 1:05}{match[2]}"))
            if header.metadata.get("split.no") != number:
                raise ValueError(f"{header.path.name} is not its part {number + 1}")
            headers.append(header)
        names = [name for header in headers for name in header.placements]
        if not len(names) == len(set(names)) == given.metadata["split.tensors.count"]:
            raise ValueError("its parts are not those of one model")
    return headers


def gguf_files(name: str) -> tuple[Path, ...]:
    return tuple(header.path for header in _headers(name))


def _keys(header: Header) -> tuple[str, dict[str, Any]]:
    """A known architecture, and its settings."""
    with reading(header.path, Cause.MODEL_FILES):
        name = header.metadata["general.architecture"]
        if (kind := header.metadata.get("general.type", "model")) != "model":
            raise ValueError(f"it is of the type {kind!r}, not a whole model")
        if name not in ARCHITECTURES:
            known = ", ".join(ARCHITECTURES)
            raise ValueError(f"the layout of its architecture, {name!r}, is none of {known}")
    pairs = ((*key.partition("."), value) for key, value in header.metadata.items())
    return name, {key: value for owner, _, key, value in pairs if owner == name}


def _checkpoint(headers: list[Header]) -> Checkpoint:
    path, (architecture, keys) = headers[0].path, _keys(headers[0])
    tensors = {name: x for header in headers for name, x in stored_tensors(header).items()}

    def renaming(
        tensors: Tensors, config: Mapping[str, Any], wanted: Mapping[str, Shape]
    ) -> Tensors:
        undoings = ARCHITECTURES[architecture].undoings
        with reading(path, Cause.MODEL_FILES):
            return renamed(architecture, keys, undoings, tensors, config, wanted)

    # Routers and convolutions stay in float32, whatever the other matrices are.
    types = {x.encoding.name for x in tensors.values() if len(x.shape) > 1}
    arithmetic = next((x for x in ("bfloat16", "float16") if x in types), "float32")
    if any(each.encoding.bits for each in tensors.values()):
        arithmetic = "int8"
    return Checkpoint(tuple(header.path for header in headers), tensors, arithmetic, renaming)


def open_gguf(name: str) -> Checkpoint:
    """`name` is a path, or ORG/REPO/FILE on Hugging Face. Any part of a split file will do."""
    return _checkpoint(_headers(name))


def _config(header: Header, tensors: Tensors) -> Config:
    name, keys = _keys(header)
    settings = Settings(keys, tensors)
    try:
        config = ARCHITECTURES[name].config(settings)
        if settings.unread:
            raise Underivable(f"the effect of its {min(settings.unread)} is not known")
    except Underivable as why:
        raise Skip(
            f"the settings of this {name} model cannot be derived from {header.path}: {why}. "
            f"Give --model ORIGINAL --weights {header.path}",
            Cause.MODEL_FILES,
        ) from why
    return {
        "model_type": ARCHITECTURES[name].model_type,
        "vocab_size": tensors["token_embd.weight"].shape[0],
        "tie_word_embeddings": "output.weight" not in tensors,
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]),
        **config,
    }


def described_folder(name: str) -> Path:
    """A folder with all of the model's files in Hugging Face's layout, but its weights."""
    headers = _headers(name)
    first, tensors = headers[0], _checkpoint(headers).tensors
    with reading(first.path, Cause.MODEL_FILES):
        config = _config(first, tensors)  # part of the key, as rope's divisors are in no header

    def make(folder: Path) -> None:
        with reading(first.path, Cause.MODEL_FILES):
            files = tokenizer_files(first.metadata)
        files["config.json"] = config | files.get("generation_config.json", {})
        folder.mkdir()
        for filename, content in files.items():
            indent = None if filename == "tokenizer.json" else 2
            (folder / filename).write_text(json.dumps(content, indent=indent))

    source = digest_of_files(*sorted(Path(__file__).parent.glob("*.py")))
    return Cache("models").entry((first.digest, config, source), make)
