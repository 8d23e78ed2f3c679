"""A model's tokenizer as its files define it."""

from pathlib import Path
from typing import Any

# A byte-level vocabulary spells a byte as itself if that is visible, else as a letter from U+0100.
_UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
BYTE_OF_LETTER = {chr(byte): byte for byte in range(256) if byte not in _UNPRINTABLE} | {
    chr(0x100 + n): byte for n, byte in enumerate(_UNPRINTABLE)
}


def open_tokenizer_json(path: Path) -> Any:
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_str(path.read_text(encoding="utf-8-sig"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    return tokenizer
