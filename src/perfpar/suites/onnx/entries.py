"""What `--model` lists: a model, a model-zoo folder, or a TOML manifest of either."""

import re
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from perfpar.core.naming import as_word
from perfpar.core.suite import Request
from perfpar.errors import UsageError
from perfpar.originals.torch_original import located

BASELINE, CANDIDATE = "baseline", "candidate"
_MOST_MANIFEST_BYTES = 16 * 2**20


@dataclass(frozen=True)
class InputSpec:
    """What the user says about a model's inputs; the rest comes from the graph."""

    shapes: Mapping[str, Sequence[int]] | Sequence[Sequence[int]] = ()  # by name, or in order
    values: Mapping[str, Any] = field(default_factory=dict)  # one number for all, or nested lists
    vocab_size: int | None = None


@dataclass(frozen=True)
class Entry:
    """One model on one set of inputs: a row of the table."""

    name: str
    file: Path
    category: str = BASELINE
    spec: InputSpec = InputSpec()
    data_set: Path | None = None  # a test_data_set_N folder; None: seeded inputs
    memory: int | None = None
    original: str | None = None  # the torch model that is its reference
    case: str = ""  # `name` as one word, unique among the entries


def numbered(folder: Path, pattern: str) -> dict[int, Path]:
    """What `folder` holds that matches `pattern`, by the number in it, in order."""
    found = ((re.fullmatch(pattern, path.name), path) for path in folder.iterdir())
    return dict(sorted((int(match[1]), path) for match, path in found if match))


def _models_in(folder: Path) -> list[Path]:
    # The zoo's archives were packed on macOS, and hold a hidden "._" twin of each file.
    return sorted(p for p in folder.iterdir() if p.suffix.lower() == ".onnx" and p.name[0] != ".")


def _with_data_sets(entry: Entry) -> list[Entry]:
    """One entry for each stored set, and a seeded one if there is none or the user asks for it."""
    file = entry.file
    if file.is_dir():
        models = _models_in(file)
        if len(models) > 1:
            names = ", ".join(model.name for model in models)
            raise UsageError(f"{file} holds several models ({names}): name one, or use a manifest")
        file = models[0] if models else file / "model.onnx"
    entry = replace(entry, file=file)
    # Stored sets belong to the folder's only model or, among several, to model.onnx.
    if not (file.is_file() and (file.name == "model.onnx" or _models_in(file.parent) == [file])):
        return [entry]
    stored = [
        replace(entry, name=f"{entry.name}, set {number}", data_set=folder)
        for number, folder in numbered(file.parent, r"test_data_set_(\d+)").items()
    ]
    return stored if stored and entry.spec == InputSpec() else [*stored, entry]


def _is_count(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_shape(value: Any) -> bool:
    return isinstance(value, list) and all(type(length) is int and length >= 0 for length in value)


def _are_shapes(value: Any) -> bool:
    shapes = list(value.values()) if isinstance(value, dict) else value
    return isinstance(shapes, list) and all(map(_is_shape, shapes))


_KEYS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "name": (lambda value: isinstance(value, str), "text"),
    "file": (lambda value: isinstance(value, str) and bool(value), "a path"),
    "category": (lambda value: value in (BASELINE, CANDIDATE), '"baseline" or "candidate"'),
    "input_shapes": (_are_shapes, "like { x = [1, 3, 224, 224] } or [[1, 3, 224, 224]]"),
    "extra_inputs": (lambda value: isinstance(value, dict), "like { attention_mask = 1 }"),
    "reference": (lambda value: isinstance(value, str) and bool(value), "a name or a path"),
    "vocab_size": (_is_count, "a positive integer"),
    "memory_mib": (_is_count, "a positive integer"),
}


def _manifest_entry(table: Mapping[str, Any], folder: Path, where: str) -> Entry:
    for key, value in table.items():
        if key not in _KEYS:
            raise UsageError(f"{where}: unknown key {key!r}; there is: {', '.join(_KEYS)}")
        is_valid, expected = _KEYS[key]
        if not is_valid(value):
            raise UsageError(f"{where}: {key} must be {expected}, not {value!r}")
    if "file" not in table:
        raise UsageError(f"{where} has no file")
    file = folder / Path(table["file"]).expanduser()
    spec = InputSpec(
        table.get("input_shapes") or (), table.get("extra_inputs", {}), table.get("vocab_size")
    )
    memory = table["memory_mib"] * 2**20 if "memory_mib" in table else None
    name = table.get("name") or _name_of(file)
    original = located(table["reference"], folder) if "reference" in table else None
    return Entry(name, file, table.get("category", BASELINE), spec, None, memory, original)


def read_manifest(path: Path, folder: Path | None = None) -> list[Entry]:
    """Files are relative to `folder`, which by default is the manifest's own."""
    if path.stat().st_size > _MOST_MANIFEST_BYTES:
        raise UsageError(f"{path} is too large for a manifest: the limit is 16 MiB")
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not TOML in UTF-8: {error}") from error
    tables = document.pop("model", None)
    if not (tables and isinstance(tables, list) and all(isinstance(t, dict) for t in tables)):
        raise UsageError(f"{path} lists no model: give each a [[model]] table")
    if document:
        raise UsageError(f"{path}: {next(iter(document))!r} is not part of a [[model]] table")
    return [
        _manifest_entry(table, folder or path.parent, f"{path}, model {number}")
        for number, table in enumerate(tables, 1)
    ]


def _name_of(path: Path) -> str:
    path = path.absolute()
    return path.parent.name if path.name == "model.onnx" else path.name.removesuffix(".onnx")


def _spec_from(options: Mapping[str, str]) -> InputSpec:
    shapes, vocab_size = {}, None
    for key, value in options.items():
        if key.startswith("shape.") and re.fullmatch(r"\d+( *[,x] *\d+)*", value):
            shapes[key.removeprefix("shape.")] = [int(n) for n in re.findall(r"\d+", value)]
        elif key == "vocab_size" and re.fullmatch(r"[1-9]\d*", value):
            vocab_size = int(value)
        elif not (key == "reference" and value):
            known = "shape.INPUT=1,3,224,224, vocab_size=N and reference=MODEL"
            raise UsageError(f"one model takes the options {known}, not {key}={value}")
    return InputSpec(shapes or (), vocab_size=vocab_size)


def is_manifest(model: str) -> bool:
    return Path(model).suffix.lower() == ".toml"


def _listed(model: str, options: Mapping[str, str]) -> list[Entry]:
    path = Path(model).expanduser()
    if not path.exists():
        raise UsageError(f"{path} does not exist")
    if not is_manifest(model):
        spec = _spec_from(options)
        original = located(options["reference"]) if "reference" in options else None
        return [Entry(_name_of(path), path, spec=spec, original=original)]
    if unknown := options.keys() - {"folder"}:
        raise UsageError(f"a manifest takes the option folder=PATH, not {min(unknown)}")
    return read_manifest(path, Path(options["folder"]).expanduser() if options else None)


def entries(request: Request) -> list[Entry]:
    """Empty if no model was given. Reads no model, so it is quick."""
    if request.model is None:
        if request.options:
            raise UsageError(f"the option {min(request.options)} needs --model")
        return []
    by_case: dict[str, Entry] = {}
    for listed in _listed(request.model, request.options):
        for entry in _with_data_sets(listed):
            case = as_word(entry.name)
            while case in by_case:
                case += f"_{len(by_case)}"
            by_case[case] = replace(entry, case=case)
    return list(by_case.values())
