"""A decoder's reference as a folder of plain data, for a machine that cannot compute it."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.errors import Cause, Skip
from perfpar.originals.formats import files_of
from perfpar.originals.formats.gguf import is_gguf
from perfpar.originals.model import Ids, Model, Stored
from perfpar.originals.reference import EXACT, CausalReference, Part, load_effects, save_effects
from perfpar.parity.fitting import Effect, ValueErrors
from perfpar.system.files import read_json, reading, remembered_digest, write_atomically
from perfpar.system.hub import model_file

INDEX = "goldens.json"
_FORMAT, _VERSION = "perfpar decoder goldens", 1


def _digest(document: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(document, sort_keys=True).encode()).hexdigest()


def _settings_digest(name: str) -> str | list[str]:
    """A GGUF file holds its own settings."""
    if is_gguf(name):
        return [*map(remembered_digest, files_of(name))]
    return _digest(read_json(model_file(name, "config.json")))


def write_goldens(
    folder: Path,
    references: Mapping[str, CausalReference],
    precisions: Sequence[str],
    context: int | None,
) -> None:
    """One reference for each length of text, by a name. `context` is the option that was given."""
    first = next(iter(references.values()))
    model, texts, files = first.model, {}, []
    folder.mkdir(parents=True, exist_ok=True)
    for name, reference in references.items():
        names = [EXACT, *precisions]
        for precision, logits in zip(names, reference.outputs(names), strict=True):
            files.append(folder / f"{name}-{precision}.npy")
            np.save(files[-1], logits)
        for part, effects in (
            ("suspects", reference.effects()),
            ("other-suspects", reference.further_effects(None)),
        ):
            files.append(folder / f"{name}-{part}.npz")
            save_effects(files[-1], effects)
        ids = [each.tolist() for each in reference.model.texts]
        texts[name] = {"ids": ids, "chosen": reference.model.chosen}
    files.append(Path(shutil.copyfile(model.config_file, folder / "goldens-config.json")))
    used = {int(id) for each in references.values() for ids in each.model.texts for id in ids}
    index = {
        "format": _FORMAT,
        "version": _VERSION,
        "weights": model.name,
        "weight_digests": [remembered_digest(path) for path in model.checkpoint.files],
        "settings_of_weights": _settings_digest(model.name),
        "original": model.original,
        "settings_of_original": _settings_digest(model.original or model.name),
        "kept_vocab": model.kept_vocab,
        "arithmetic": model.checkpoint.arithmetic,
        "is_quantised": model.is_quantised,
        "precisions": list(precisions),
        "context": context,
        "loss": first.loss(),
        "texts": texts,
        "pieces": {str(id): model.piece(id) for id in sorted(used)},
        "files": {file.name: remembered_digest(file) for file in files},
    }
    write_atomically(folder / INDEX, json.dumps(index | {"digest": _digest(index)}).encode())


@dataclass(frozen=True)
class RecordedModel(Model):
    """Needs neither its weights nor its tokenizer."""

    ids: tuple[tuple[int, ...], ...] = ()
    pieces: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def texts(self) -> tuple[Ids, Ids]:
        return np.array(self.ids[0], np.int64), np.array(self.ids[1], np.int64)

    def piece(self, id: int) -> str:
        return self.pieces.get(str(id), str(id))


@dataclass(frozen=True)
class Goldens:
    folder: Path
    index: Mapping[str, Any]

    @classmethod
    def read(cls, given: Path) -> "Goldens":
        path = given if given.name == INDEX else given / INDEX
        with reading(path):
            index = json.loads(path.read_bytes())
            if index["format"] != _FORMAT:
                raise ValueError("it is not what `check decoder --write-goldens` writes")
            if index["version"] > _VERSION:
                raise ValueError(f"it has version {index['version']}: upgrade perfpar")
            if index.pop("digest") != _digest(index):
                raise ValueError("it has been changed since it was written")
        return cls(path.parent.absolute(), index)

    @property
    def stored(self) -> Stored:
        return Stored(self.index["arithmetic"], self.index["is_quantised"])

    def file(self, name: str) -> Path:
        with reading(path := self.folder / name, Cause.MODEL_FILES):
            if remembered_digest(path) != self.index["files"][name]:
                raise ValueError(f"it is cut off, or not the one that {INDEX} was written with")
        return path

    def model(self, text: str, name: str) -> RecordedModel:
        """`name` is what `load` is given."""
        if text not in self.index["texts"]:
            raise Skip("the goldens have no long text: it did not fit in memory", Cause.REFERENCE)
        ids, chosen = (self.index["texts"][text][key] for key in ("ids", "chosen"))
        return RecordedModel(
            name,
            str(self.folder),
            self.file("goldens-config.json"),
            length=len(ids[0]),
            chosen=chosen and tuple(chosen),
            kept_vocab=self.index["kept_vocab"],
            ids=tuple(map(tuple, ids)),
            pieces=self.index["pieces"],
        )

    def _refusal(self, what: str, name: str, source: str) -> Skip:
        message = f"the goldens in {self.folder} are for other {what} than those of {name}"
        return Skip(f"{message}: they were made from {source}, as it was then", Cause.MODEL_FILES)

    def refuse_other_weights(self, names: Iterable[str]) -> None:
        for name in names:
            if [*map(remembered_digest, files_of(name))] != self.index["weight_digests"]:
                raise self._refusal("weights", name, self.index["weights"])
            if _settings_digest(name) != self.index["settings_of_weights"]:
                raise self._refusal("settings", name, self.index["weights"])

    def refuse_another_original(self, name: str) -> None:
        """The same hub name is taken at its word, since this machine need not have it."""
        source = self.index["original"] or self.index["weights"]
        is_on_the_hub = name == source and not Path(name).exists()
        if not is_on_the_hub and _settings_digest(name) != self.index["settings_of_original"]:
            raise self._refusal("settings", name, source)


@dataclass(frozen=True)
class RecordedReference:
    """It has logits alone, and no layers."""

    goldens: Goldens
    text: str

    def outputs(self, precisions: Sequence[str], part: Part = "logits") -> list[Array]:
        files = (self.goldens.file(f"{self.text}-{precision}.npy") for precision in precisions)
        return [np.asarray(np.load(file, "r")) for file in files]

    def effects(self) -> list[Effect]:
        return load_effects(self.goldens.file(f"{self.text}-suspects.npz"))

    def further_effects(self, errors: ValueErrors) -> list[Effect]:
        return load_effects(self.goldens.file(f"{self.text}-other-suspects.npz"))

    def loss(self) -> dict[str, float]:
        return dict(self.goldens.index["loss"])
