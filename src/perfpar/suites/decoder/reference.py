"""The outputs of the float64 reference and of the baselines, computed once and kept on disk."""

import hashlib
import pickle
import platform
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import numpy as np
import psutil
from filelock import FileLock
from numpy.typing import NDArray

from perfpar.core.arrays import as_array
from perfpar.core.precision import INT8_BLOCK, PRECISIONS, canonical_name
from perfpar.errors import Cause, Skip, UsageError, missing_extra
from perfpar.suites import separately
from perfpar.suites.decoder.models import Ids, Model
from perfpar.system.files import cache_folder

Kind = Literal["logits", "layers"]
Weights = Mapping[str, Any] | Iterable[tuple[str, Any]]

EXACT = "float64"
# The precisions that have a baseline, and that a decoder may therefore declare.
PLAIN = ("float32", "float16", "bfloat16")
QUANTISED = tuple(name for name, precision in PRECISIONS.items() if precision.weight_bits)

_SOURCES = (
    "recorder.py",
    "reference_worker.py",
    "../../originals/checkpoints.py",
    "../../originals/float64.py",
)
_MOST_CACHED_BYTES = 2 << 30
_BYTES_A_PARAMETER = 12  # in float64, with the file's own copy while it loads
QUERIES_AT_ONCE = 512  # in attention, whose scores would otherwise grow with the length squared
_BYTES_A_PAIR = 16  # of tokens: the mask in float64, and what it is made from
# Below this, starting the worker costs more than running every precision while it is there.
_FEW_PARAMETERS = 5_000_000


class WrongWeights(Exception):
    """What a decoder gives as its dequantised weights does not stand for the model's."""


@dataclass(frozen=True)
class Job:
    """What the reference's own process is asked to run."""

    folder: Path
    texts: Sequence[Ids]
    weights: Mapping[str, Path]  # in place of the model's own
    layers: int | None  # how many there are, if their states are wanted
    chosen: Sequence[int] | None = None  # the rows of the first text that are kept, if not all


def needed_bytes(model: Model, length: int) -> int:
    scores, activations = 3 * 8 * model.heads * QUERIES_AT_ONCE, 32 * 8 * model.width
    a_token = scores + activations + _BYTES_A_PAIR * length
    return _BYTES_A_PARAMETER * model.parameters + a_token * length


def require_memory(needed: int) -> None:
    if needed > (free := psutil.virtual_memory().available):
        sizes = f"{needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
        raise Skip(f"the reference needs {sizes}", Cause.REFERENCE)


def checked_dtype(dtype: str | None) -> str:
    name, known = canonical_name(dtype or "float32"), PLAIN + QUANTISED
    if name not in known:
        raise UsageError(f"a decoder's --dtype is one of {', '.join(known)}, not {name!r}")
    return name


def _evict(folder: Path) -> None:
    """Drop the least recently used arrays that do not fit."""
    with suppress(OSError):  # another process may be doing the same
        kept = 0
        for path in sorted(folder.glob("*.npy"), key=lambda path: -path.stat().st_mtime):
            kept += path.stat().st_size
            if kept > _MOST_CACHED_BYTES:
                path.unlink()


@dataclass(frozen=True)
class Reference:
    """`transformers` on a model's two texts, with `weights` in place of the model's own."""

    model: Model
    weights: Callable[[], Weights] | None = None

    def _named_weights(self) -> Iterable[tuple[str, NDArray[np.float32]]]:
        given = self.weights() if self.weights else ()
        for name, values in given.items() if isinstance(given, Mapping) else given:
            yield name, np.ascontiguousarray(as_array(values), dtype=np.float32)

    @cached_property
    def key(self) -> str:
        """A digest of all that the outputs depend on."""
        if reason := missing_extra("torch") or missing_extra("transformers"):
            raise Skip(f"the reference cannot run: {reason}", Cause.REFERENCE)
        libraries = [version("torch"), version("transformers"), platform.machine()]
        texts = [*(ids.tolist() for ids in self.model.texts), self.model.chosen]
        baselines = [INT8_BLOCK, *(PRECISIONS[name] for name in PLAIN + QUANTISED)]
        digest = hashlib.sha256(repr([self.model.digest, libraries, texts, baselines]).encode())
        for source in _SOURCES:
            digest.update((Path(__file__).parent / source).read_bytes())
        without_weights = digest.digest()
        for name, values in self._named_weights():
            digest.update(f"{name} {values.shape}".encode())
            digest.update(values.data)
        if self.weights and digest.digest() == without_weights:
            raise WrongWeights("it gave none")
        return digest.hexdigest()[:32]

    def outputs(self, precisions: Sequence[str], kind: Kind = "logits") -> list[NDArray[Any]]:
        """For each precision, the main text's rows and then the other text's, in float32."""
        folder = cache_folder("decoder")
        paths = [folder / f"{self.key}-{precision}-{kind}.npy" for precision in precisions]
        with FileLock(folder / f"{self.key[:2]}.lock"):
            missing = [p for p, path in zip(precisions, paths, strict=True) if not path.is_file()]
            if missing:
                self._compute(missing, kind, folder)
            arrays = [np.asarray(np.load(path, mmap_mode="r")) for path in paths]
            for path in paths:
                path.touch()
        if missing:
            _evict(folder)
        return arrays

    def _compute(self, precisions: list[str], kind: Kind, folder: Path) -> None:
        require_memory(_BYTES_A_PARAMETER * self.model.parameters)
        if self.model.parameters < _FEW_PARAMETERS:
            alike = QUANTISED if self.weights else PLAIN
            precisions, kind = sorted({EXACT, *alike, *precisions}), "layers"
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            scratch = Path(temporary)
            files = {}
            for number, (name, values) in enumerate(self._named_weights()):
                files[name] = scratch / f"weight{number}.npy"
                np.save(files[name], values)
            layers = self.model.layers if kind == "layers" else None
            source = self.model.config_file.parent.absolute()
            job = Job(source, self.model.texts, files, layers, self.model.chosen)
            (scratch / "job").write_bytes(pickle.dumps((job, precisions)))
            separately.run_main(f"{__package__}.reference_worker", scratch)
            if (scratch / "refusal").is_file():
                raise pickle.loads((scratch / "refusal").read_bytes())
            for name in {f"{p}-{k}.npy" for p in precisions for k in ("logits", kind)}:
                (scratch / name).replace(folder / f"{self.key}-{name}")
