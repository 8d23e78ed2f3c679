"""Byte-level BPE with splitting and merging compiled by Numba.

There is no word cache, so new text is as quick as old, and threads share nothing that changes.
"""

from pathlib import Path
from string import ascii_letters

import numpy as np

from .hub import model_file
from .tokenizers import byte_bpe_kernels as kernels
from .tokenizers import unicode_classes
from .tokenizers.byte_bpe import SPELLING, ByteBPE

_MOST_BYTES = 2**29  # three links a byte must fit in an int32


class NumbaByteBPE(ByteBPE):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        id_of = self.vocabulary
        lefts = np.array([id_of[left] for left, _ in self.merges], np.int64)
        rights = np.array([id_of[right] for _, right in self.merges], np.int64)
        merged = np.array([id_of[left + right] for left, right in self.merges], np.int64)
        table = np.full((2 << len(merged).bit_length(), 2), kernels.NONE, np.int64)
        kernels.fill(table, lefts << kernels.HALF | rights, merged)

        # Training makes each token before any merge uses it; a converted vocabulary may not.
        ranks = np.arange(len(merged))
        made_at = np.full(max(id_of.values()) + 1, -1)
        np.maximum.at(made_at, merged, ranks)
        in_order = (np.maximum(made_at[lefts], made_at[rights]) < ranks).all()
        self._arguments = (
            np.frombuffer(self._stand_ins.encode().translate(_kinds()), np.uint8),
            np.array([id_of.get(SPELLING[byte], kernels.NONE) for byte in range(256)]),
            table,
            len(merged) if in_order else 0,
            self.isolates_digits,
        )
        self._encode_plain("")  # compiles now, not in the first call

    def _encode_plain(self, text: str) -> list[int]:
        data = text.encode()
        if len(data) > _MOST_BYTES:
            raise ValueError("the text is longer than 512 MiB: encode it in parts")
        ids: list[int] = kernels.encode(data, *self._arguments).tolist()
        return ids


def load(model: str) -> NumbaByteBPE:
    """`model` is a Hugging Face name, a folder or a tokenizer.json."""
    path = Path(model)
    if path.is_file() and path.suffix.lower() != ".json":
        raise NotImplementedError("the Numba BPE reads only tokenizer.json")
    return NumbaByteBPE(path if path.is_file() else model_file(model, "tokenizer.json"))


def _kinds() -> bytes:
    """For `bytes.translate`, from a character's stand-in to its kind."""
    kinds = dict.fromkeys(ascii_letters, kernels.LETTER) | {
        unicode_classes.NUMBER: kernels.NUMBER,
        unicode_classes.NEW_NUMBER: kernels.NEW_NUMBER,
        unicode_classes.SPACE: kernels.SPACE,
        " ": kernels.SPACE,
    }
    return bytes(kinds.get(chr(stand_in), kernels.OTHER) for stand_in in range(256))
