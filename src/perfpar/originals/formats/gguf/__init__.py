"""llama.cpp's files: their weights, and the settings and the tokenizer that they carry."""

from perfpar.originals.formats.gguf.opening import described_folder, gguf_files, is_gguf, open_gguf

__all__ = ["described_folder", "gguf_files", "is_gguf", "open_gguf"]
