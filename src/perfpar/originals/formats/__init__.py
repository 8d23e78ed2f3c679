"""A model's weights, in whichever format they are stored. Only pickles need torch."""

from pathlib import Path

from perfpar.originals.formats.folders import open_folder, weight_files
from perfpar.originals.formats.gguf import gguf_files, is_gguf, open_gguf
from perfpar.originals.formats.stored import Checkpoint


def open_checkpoint(name: str) -> Checkpoint:
    """From a GGUF file, a folder or a Hugging Face name."""
    return open_gguf(name) if is_gguf(name) else open_folder(name)


def files_of(name: str) -> tuple[Path, ...]:
    """Those with its weights. This needs no package for their format."""
    return gguf_files(name) if is_gguf(name) else weight_files(name)
