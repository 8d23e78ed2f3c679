"""A digest of all that a suite's verdicts rest on, apart from the commit."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from perfpar.asv.circumstances import run_digest
from perfpar.asv.config_file import output_folders

_UNDER_EVERY_SUITE = (
    "core",
    "devices",
    "errors.py",
    "harness",
    "originals",
    "parity",
    "peers",
    "runner",
    "system",
)
_WORD = re.compile(rb"\w+")
_NAME_ON_HUB = re.compile(rb"\w[\w.-]*(?:/[\w.-]+)?")
_IMPORTED_SUITE = re.compile(rb"suites(?:\.| import )(\w+)")


def _paths(root: Path, leave_out: Iterable[Path]) -> list[Path]:
    return [
        path
        for path in [root, *sorted(root.rglob("*"))]
        if not any(map(path.is_relative_to, leave_out))
        and not any(part.startswith((".", "__pycache__")) for part in path.relative_to(root).parts)
    ]


def _files(root: Path, leave_out: Iterable[Path] = ()) -> list[Path]:
    """Data too, such as saved answers."""
    return list(filter(Path.is_file, _paths(root, leave_out)))


def _benchmark_files(conf: Any) -> list[Path]:
    """With those in the folders that it links to."""
    folder, outputs = Path(conf.benchmark_dir).resolve(), output_folders(conf, Path())
    links = [path for path in _paths(folder, outputs) if path.is_symlink() and path.is_dir()]
    return [path for root in (folder, *links) for path in _files(root.resolve(), outputs)]


def _digest(files: Iterable[Path]) -> bytes:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.digest()


def _mentions(pattern: re.Pattern[bytes], files: Iterable[Path]) -> set[str]:
    sources = (path.read_bytes() for path in files if path.suffix == ".py")
    return {name.decode() for source in sources for name in pattern.findall(source)}


def _reachable(start: set[str], links: Mapping[str, set[str]]) -> set[str]:
    found = start.union(*(links[name] for name in start & links.keys()))
    return start if found == start else _reachable(found, links)


def words_of_benchmarks(conf: Any) -> set[str]:
    """Any of them may be the name of a hub model."""
    return _mentions(_NAME_ON_HUB, _benchmark_files(conf))


def judge_digests(conf: Any) -> Callable[[str], str]:
    """Read the files now, and return the digest for each module of the benchmark folder.

    A module rests on every bundled suite whose name stands in it, or in a module that it names.
    That may be more than it uses, which only costs a new measurement.
    """
    folder = Path(conf.benchmark_dir).resolve()
    # In perfpar's own repo the judge is the working tree's, whichever copy runs asv.
    own = folder.parent / "src" / "perfpar"
    package = own if (own / "parity").is_dir() else Path(__file__).parents[1]
    benchmarks = _benchmark_files(conf)
    shared = run_digest(conf).encode() + _digest(
        [*benchmarks, *(path for name in _UNDER_EVERY_SUITE for path in _files(package / name))]
    )
    suites = {path.stem: _files(path) for path in sorted(package.glob("suites/[!_.]*"))}
    digests = {name: _digest(files) for name, files in suites.items()}
    imports = {name: _mentions(_IMPORTED_SUITE, files) for name, files in suites.items()}
    words: dict[str, set[str]] = {}
    for path in benchmarks:
        words.setdefault(path.stem, set()).update(_mentions(_WORD, [path]))

    @cache
    def digest_for(module: str) -> str:
        named = _reachable({"__init__", *module.split(".")}, words)
        used = _reachable(named & suites.keys(), imports)
        if not used and "define_case" not in named:  # its cases may come from any suite
            used = set(suites)
        parts = [digest for name, digest in digests.items() if name in used]
        return hashlib.sha256(b"".join([shared, *parts])).hexdigest()[:16]

    return digest_for
