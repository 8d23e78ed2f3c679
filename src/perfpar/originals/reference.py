"""A causal model's outputs in float64 and as its baselines, computed once and kept on disk."""

import hashlib
import os
import platform
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from perfpar.core import precision as table
from perfpar.core.arrays import as_array
from perfpar.devices.cpu import free_memory
from perfpar.errors import BrokenContract, Cause, Skip, missing_extra
from perfpar.originals.model import Model
from perfpar.system.cache import Cache
from perfpar.system.files import digest_of_files
from perfpar.system.worker import run_apart

Part = Literal["logits", "layers"]
Weights = Mapping[str, Any] | Iterable[tuple[str, Any]]

EXACT = "float64"
NAN_IN_FLOAT64 = "the model gives NaN even in float64: try `perfpar probe`"
QUERIES_AT_ONCE = 512  # in attention, whose scores would otherwise grow with the length squared

CACHE = Cache("decoder")
_SOURCES = (*sorted(Path(__file__).parent.glob("*.py")), Path(table.__file__))
_BYTES_A_PARAMETER = 12  # in float64, with the file's own copy while it loads
_BYTES_A_PAIR = 16  # of tokens: the mask in float64, and what it is made from
# Below this, starting the worker costs more than running every precision while it is there.
_FEW_PARAMETERS = 5_000_000


def needed_bytes(model: Model, length: int) -> int:
    scores, activations = 3 * 8 * model.heads * QUERIES_AT_ONCE, 32 * 8 * model.width
    a_token = scores + activations + _BYTES_A_PAIR * length
    return _BYTES_A_PARAMETER * model.parameters + a_token * length


def require_memory(needed: int) -> None:
    if needed > (free := free_memory()):
        sizes = f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
        raise Skip(f"the reference needs {sizes}", Cause.REFERENCE)


@dataclass(frozen=True)
class CausalReference:
    """`transformers` on a model's two texts, with `weights` in place of the model's own."""

    model: Model
    weights: Callable[[], Weights] | None = None

    def _named_weights(self) -> Iterable[tuple[str, NDArray[np.float32]]]:
        given = self.weights() if self.weights else ()
        for name, values in given.items() if isinstance(given, Mapping) else given:
            yield name, np.ascontiguousarray(as_array(values), dtype=np.float32)

    @cached_property
    def key(self) -> str:
        """All that the outputs depend on."""
        if reason := missing_extra("torch") or missing_extra("transformers"):
            raise Skip(f"the reference cannot run: {reason}", Cause.REFERENCE)
        libraries = [version("torch"), version("transformers"), platform.machine()]
        texts = [*(ids.tolist() for ids in self.model.texts), self.model.chosen]
        files = digest_of_files(self.model.config_file, *self.model.weight_files, *_SOURCES)
        weights = [(n, x.shape, hashlib.sha256(x.data).digest()) for n, x in self._named_weights()]
        if self.weights and not weights:
            raise BrokenContract("it gave none")
        return repr([libraries, texts, files, weights])

    def outputs(self, precisions: Sequence[str], part: Part = "logits") -> list[NDArray[Any]]:
        """For each precision, the main text's rows and then the other text's, in float32."""
        paths = [CACHE.path((self.key, precision, part), ".npy") for precision in precisions]
        for path in filter(Path.exists, paths):
            os.utime(path)  # or it might make room for the others
        if not all(map(Path.exists, paths)):
            self._compute(precisions, part)
        return [np.asarray(np.load(path, mmap_mode="r")) for path in paths]

    def _compute(self, precisions: Sequence[str], part: Part) -> None:
        require_memory(_BYTES_A_PARAMETER * self.model.parameters)
        if self.model.parameters < _FEW_PARAMETERS:
            alike = table.INT4 if self.weights else table.PLAIN
            precisions, part = sorted({EXACT, *alike, *precisions}), "layers"
        CACHE.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=CACHE.folder) as scratch:
            files = {}
            for number, (name, values) in enumerate(self._named_weights()):
                files[name] = Path(scratch, f"weight{number}.npy")
                np.save(files[name], values)
            # Code under test may have patched torch or transformers in this process.
            run_apart(
                "perfpar.originals.causal:store", self.model, files, self.key, precisions, part
            )
