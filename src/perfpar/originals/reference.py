"""A causal model's outputs in float64, as its baselines and with suspects, kept on disk."""

import hashlib
import platform
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from perfpar.core import precision as table
from perfpar.core.arrays import Array, as_array
from perfpar.core.context import Progress, no_progress
from perfpar.errors import BrokenContract, Cause, Skip, missing_extra
from perfpar.originals.memory import require_memory
from perfpar.originals.model import Model
from perfpar.parity import fitting
from perfpar.parity.fitting import Effect, ValueErrors
from perfpar.parity.logits import agreement, quantisation_loss
from perfpar.system.cache import Cache
from perfpar.system.files import digest_of_files, remembered_digest
from perfpar.system.worker import run_apart

Part = Literal["logits", "layers"]
Weights = Mapping[str, Any] | Iterable[tuple[str, Any]]

EXACT = "float64"
NAN_IN_REFERENCE = "even the reference gives NaN on this model: try `perfpar probe`"
SUSPECTS = "suspects"

CACHE = Cache("decoder")
_SOURCES = (
    *sorted(Path(__file__).parent.rglob("*.py")),
    *(Path(str(module.__file__)) for module in (table, fitting)),
)
# Below this, starting the worker costs more than running every precision while it is there.
_FEW_PARAMETERS = 5_000_000

_searched: dict[str, list[Effect]] = {}  # one engine's next case is likely to have the same fault


class Reference(Protocol):
    """What a decoder is held to. Effects are those on `Model.watched`."""

    def outputs(self, precisions: Sequence[str], part: Part = "logits") -> list[Array]:
        """For each precision, the main text's rows and then the other text's, in float32."""

    def effects(self) -> list[Effect]:
        """Those of the suspects that every check tries."""

    def further_effects(self, errors: ValueErrors) -> list[Effect]:
        """Those of others, among which may be the one that explains these errors."""

    def loss(self) -> dict[str, float]:
        """How far quantising has moved the model, where its original is known."""


def save_effects(path: Path, effects: Sequence[Effect]) -> None:
    words = np.array([(each.name, each.state) for each in effects], str)
    with path.open("wb") as file:
        np.savez(file, words=words, values=[each.values for each in effects])


def load_effects(path: Path) -> list[Effect]:
    with np.load(path) as saved:
        pairs = zip(saved["words"].tolist(), saved["values"], strict=True)
        return [Effect(name, state, values) for (name, state), values in pairs]


@dataclass(frozen=True)
class CausalReference:
    """`transformers` on a model's two texts, with `weights` in place of the model's own."""

    model: Model
    weights: Callable[[], Weights] | None = None
    progress: Progress = no_progress
    _opened: dict[tuple[str, str], Any] = field(default_factory=dict)  # the cache may drop a file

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
        settings = self.model.checkpoint.files[0].parent.glob("*config.json")  # of its quantising
        files = digest_of_files(self.model.config_file, *sorted(settings), *_SOURCES)
        stored = [remembered_digest(path, self.progress) for path in self.model.checkpoint.files]
        weights = [(n, x.shape, hashlib.sha256(x.data).digest()) for n, x in self._named_weights()]
        if self.weights and not weights:
            raise BrokenContract("it gave none")
        return repr([libraries, texts, files, stored, weights])

    def outputs(self, precisions: Sequence[str], part: Part = "logits") -> list[Array]:
        # A baseline is there to judge by, and so are the suspects, which can share its pass.
        is_judging = part == "logits" and set(precisions) != {EXACT}
        wanted = [(precision, part) for precision in precisions]
        return self._entries([*wanted, *[(EXACT, SUSPECTS)] * is_judging])[: len(wanted)]

    def effects(self) -> list[Effect]:
        return list(self._entries([(EXACT, SUSPECTS)])[0])

    def further_effects(self, errors: ValueErrors | None) -> list[Effect]:
        earlier = _searched.get(self.key, []) if errors else []
        found = errors and fitting.culprit(errors, fitting.fits_of(errors, earlier))
        if not (found and found[1].is_exact):
            (want,), known = self.outputs([EXACT]), [*self.effects(), *earlier]
            want = self.model.watched_part(want)
            with self._scratch() as (_, weights):
                earlier = [*earlier, *self._ask("search", weights, known, errors, want)]
            _searched.clear()
            _searched[self.key] = earlier
        return earlier

    def loss(self) -> dict[str, float]:
        if original := self.model.unconverted or (self.weights and self.model):
            with suppress(Skip):  # which the case that compares the weights reports
                (before,) = CausalReference(original, None, self.progress).outputs([EXACT])
                (after,), rows = self.outputs([EXACT]), slice(len(self.model.texts[0]))
                return quantisation_loss(agreement(after[rows], before[rows]))
        return {}

    def _entries(self, wanted: Sequence[tuple[str, str]]) -> list[Any]:
        for entry in wanted:
            with suppress(FileNotFoundError):
                self._open(entry)
        if missing := [entry for entry in wanted if entry not in self._opened]:
            self._compute(missing)
        return [self._opened[entry] for entry in wanted]

    def _open(self, entry: tuple[str, str]) -> None:
        if entry not in self._opened and CACHE.holds(path := CACHE.path((self.key, *entry))):
            is_array = entry[1] != SUSPECTS
            self._opened[entry] = np.asarray(np.load(path, "r")) if is_array else load_effects(path)

    @contextmanager
    def _scratch(self) -> Iterator[tuple[Path, dict[str, Path]]]:
        """A folder, and in it a file for each of `weights`."""
        require_memory(self.model)
        with CACHE.scratch() as folder:
            files = {}
            for number, (name, values) in enumerate(self._named_weights()):
                files[name] = folder / f"weight{number}.npy"
                np.save(files[name], values)
            yield folder, files

    def _ask(self, question: str, *arguments: Any) -> Any:
        """Code under test may have patched torch or transformers in this process."""
        function = f"perfpar.originals.reference_runs:{question}"
        return run_apart(function, self.model, *arguments, progress=self.progress)

    def _compute(self, missing: Sequence[tuple[str, str]]) -> None:
        if self.model.parameters < _FEW_PARAMETERS and missing != [(EXACT, "logits")]:
            alike = (EXACT, *(table.INT4 if self.weights else table.PLAIN))
            missing = [*missing, *((each, part) for each in alike for part in ("logits", "layers"))]
        with self._scratch() as (folder, weights):
            files = {entry: folder / "-".join(entry) for entry in missing}
            self._ask("compute", weights, files)
            for entry, file in files.items():
                CACHE.entry((self.key, *entry), file.replace)
                self._open(entry)
