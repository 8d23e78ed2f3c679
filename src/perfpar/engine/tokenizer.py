"""The bundled tokenizers, chosen by the kind of model file."""

from pathlib import Path
from typing import Any

from .hub import model_file
from .tokenizers.byte_bpe import ByteBPE
from .tokenizers.characters import CharacterTokenizer


def load(model: str) -> Any:
    """`model` is a Hugging Face name, a folder, or a .json, .model or .txt file.

    What a tokenizer cannot do, it names in a NotImplementedError.
    """
    path = Path(model)
    if not path.is_file():
        return ByteBPE(model_file(model, "tokenizer.json"))
    if path.suffix.lower() == ".model":
        from .tokenizers.sentencepiece_bpe import SentencePieceBPE  # it needs `sentencepiece`

        return SentencePieceBPE(path)
    if path.suffix.lower() == ".txt":
        return CharacterTokenizer(path)
    return ByteBPE(path)
