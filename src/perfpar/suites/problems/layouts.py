"""Where a definition and its workloads lie: side by side, or in a FlashInfer-Bench data set."""

import os
from dataclasses import dataclass
from pathlib import Path

from perfpar.errors import UsageError

_SUFFIXES = {"definitions": ".json", "workloads": ".jsonl"}
_MOST_LISTED = 10


@dataclass(frozen=True)
class ProblemFiles:
    definition: Path
    workloads: Path
    is_flashinfer: bool = False

    @property
    def name(self) -> str:
        return self.definition.stem if self.is_flashinfer else self.definition.parent.name


def _one_of(found: list[Path], complaint: str) -> Path:
    if len(found) > 1:
        listed = "".join(f"\n  {path}" for path in found[:_MOST_LISTED])
        rest = f"\n  and {len(found) - _MOST_LISTED} more" if found[_MOST_LISTED:] else ""
        raise UsageError(f"{complaint}:{listed}{rest}")
    return found[0]


def _part_holding(path: Path, *parts: str) -> Path | None:
    return next((folder for folder in [path, *path.parents] if folder.name in parts), None)


def _counterpart(file: Path, part: Path, other: str) -> Path:
    """The two folders may group their files differently."""
    folder = part.with_name(other)
    mirrored = folder / file.relative_to(part).with_suffix(_SUFFIXES[other])
    if mirrored.is_file():
        return mirrored
    found = sorted(each for each in folder.rglob("*") if each.name == mirrored.name)
    if not found:
        raise UsageError(f"{file} goes with {mirrored}, which does not exist")
    return _one_of(found, f"{file} goes with several files")


def _only_definition(folder: Path) -> Path:
    if (file := folder / "definition.json").is_file():
        return file
    inner = folder if _part_holding(folder, "definitions") else folder / "definitions"
    if not (found := sorted(inner.rglob("[!.]*.json"))):
        raise UsageError(f"{folder} holds no definition.json, and no definitions/OP/NAME.json")
    return _one_of(found, f"{folder} holds {len(found)} definitions; give one of them")


def problem_files(path: Path) -> ProblemFiles:
    """`path` is either of the two files, or a folder that holds one definition."""
    # Not resolved, since Hugging Face's cache makes each file a link to a folder of blobs.
    path = Path(os.path.normpath(path.absolute()))
    file = _only_definition(path) if path.is_dir() else path
    is_workloads = file.suffix == ".jsonl"
    definition = file.with_name("definition.json") if is_workloads else file
    workloads = file if is_workloads else file.with_name("workload.jsonl")
    if not (definition.is_file() and workloads.is_file()):
        part = _part_holding(file, *_SUFFIXES)
        if part and file.suffix == _SUFFIXES[part.name]:
            if is_workloads:
                return ProblemFiles(_counterpart(file, part, "definitions"), file, True)
            return ProblemFiles(file, _counterpart(file, part, "workloads"), True)
    return ProblemFiles(definition, workloads)
