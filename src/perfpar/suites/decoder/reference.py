"""The outputs of the float64 reference and of the baselines, computed once and kept on disk."""

import hashlib
import json
import os
import platform
import subprocess
import sys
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

from perfpar.errors import Skip, missing_extra
from perfpar.files import cache_folder
from perfpar.parity import as_array
from perfpar.suites.decoder.models import Model
from perfpar.suites.decoder.precisions import EXACT, SCHEMES

Kind = Literal["logits", "layers"]
Weights = Mapping[str, Any] | Iterable[tuple[str, Any]]

_SOURCES = ("precisions.py", "recorder.py", "reference_worker.py")
_MOST_CACHED_BYTES = 2 << 30
_BYTES_A_PARAMETER = 12  # in float64, with the file's own copy while it loads
# Below this, starting the worker costs more than running every precision while it is there.
_FEW_PARAMETERS = 5_000_000


class WrongWeights(Exception):
    """What a decoder gives as its dequantised weights does not stand for the model's."""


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
            raise Skip(f"the reference cannot run: {reason}")
        libraries = [version("torch"), version("transformers"), platform.machine()]
        texts = [ids.tolist() for ids in self.model.texts]
        digest = hashlib.sha256(json.dumps([self.model.digest, libraries, texts]).encode())
        for source in _SOURCES:
            digest.update(Path(__file__).with_name(source).read_bytes())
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
        needed, free = _BYTES_A_PARAMETER * self.model.parameters, psutil.virtual_memory().available
        if needed > free:
            raise Skip(
                f"the reference needs {needed / 1e9:.1f} GB, and {free / 1e9:.1f} GB are free"
            )
        if self.model.parameters < _FEW_PARAMETERS:
            alike = [name for name, s in SCHEMES.items() if s.quantised == bool(self.weights)]
            precisions, kind = sorted({EXACT, *alike, *precisions}), "layers"
        with tempfile.TemporaryDirectory(dir=folder) as temporary:
            scratch = Path(temporary)
            files = {}
            for number, (name, values) in enumerate(self._named_weights()):
                files[name] = str(scratch / f"weight{number}.npy")
                np.save(files[name], values)
            job = {
                "folder": str(self.model.config_file.parent.absolute()),
                "texts": [ids.tolist() for ids in self.model.texts],
                "weights": files,
                "precisions": precisions,
                "layers": self.model.layers if kind == "layers" else None,
            }
            self._run_worker(job, scratch)
            for name in {f"{p}-{k}.npy" for p in precisions for k in ("logits", kind)}:
                (scratch / name).replace(folder / f"{self.key}-{name}")

    def _run_worker(self, job: dict[str, Any], scratch: Path) -> None:
        (scratch / "job.json").write_text(json.dumps(job))
        # This copy of perfpar, and not the one that asv installed from the commit under test.
        environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])}
        worker = subprocess.run(
            [sys.executable, "-P", "-m", f"{__package__}.reference_worker", scratch],
            env=environment,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if worker.returncode:
            cause = worker.stderr.strip().rpartition("\n")[2]
            raise RuntimeError(f"the reference stopped with code {worker.returncode}: {cause}")
        if (scratch / "refusal.json").is_file():
            refusal = json.loads((scratch / "refusal.json").read_bytes())
            if refusal["wrong_weights"]:
                raise WrongWeights(refusal["reason"])
            raise Skip(f"{self.model.name} has no reference: {refusal['reason']}")
