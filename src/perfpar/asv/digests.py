"""A digest of all that a suite's verdicts rest on, apart from the commit."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from perfpar.asv.circumstances import digest_of, run_digest
from perfpar.asv.config_file import output_folders
from perfpar.system.files import digest_of_files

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
_NAME_ON_HUB = re.compile(rb"\w[\w.-]*(?:/[\w.-]+)?")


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


def words_of_benchmarks(conf: Any) -> set[str]:
    """Any of them may be the name of a hub model."""
    sources = (path.read_bytes() for path in _benchmark_files(conf) if path.suffix == ".py")
    return {name.decode() for source in sources for name in _NAME_ON_HUB.findall(source)}


def judge_digests(conf: Any) -> Callable[[str | None], str]:
    """Read the files now, and return the digest for the name of a bundled suite.

    Cases that come under no such name may borrow from any suite, and so rest on them all.
    """
    # In perfpar's own repo the judge is the working tree's, whichever copy runs asv.
    own = Path(conf.benchmark_dir).resolve().parent / "src" / "perfpar"
    package = own if (own / "parity").is_dir() else Path(__file__).parents[1]
    shared = [path for name in _UNDER_EVERY_SUITE for path in _files(package / name)]
    common = run_digest(conf), digest_of_files(*_benchmark_files(conf), *shared)
    suites = {p.name: digest_of_files(*_files(p)) for p in sorted(package.glob("suites/[!_.]*"))}
    return lambda suite: digest_of(common, suites.get(suite or "", suites))
