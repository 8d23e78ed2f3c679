"""What asv throws away, kept beside each of its result files.

`<machine>/<hash>-<env>.json` has the companion `<machine>/<hash>-<env>.perfpar`, one JSON
document. asv reads only `*.json`, and copying the folder takes both.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from perfpar.core.record import Record
from perfpar.system import git
from perfpar.system.files import reading, write_atomically

FORMAT_VERSION = 3
SUFFIX = ".perfpar"

_KEPT_ANCESTORS = 50  # enough to span the commits of one push, of which only the last is measured


@contextmanager
def reading_document(path: Path, newest_version: int) -> Iterator[Any]:
    """One of perfpar's JSON files. What the block fails to make of it is the file's fault."""
    with reading(path):
        data = json.loads(path.read_bytes())
        if data["version"] > newest_version:
            raise ValueError(f"format {data['version']} needs a newer perfpar")
        yield data


@dataclass
class Companion:
    """All that perfpar adds to one asv result file."""

    subject: str = ""  # of the commit, for readers that have no git repo
    records: dict[str, Record] = field(default_factory=dict)  # by `str(VariantName)`
    units: dict[str, str] = field(default_factory=dict)  # by benchmark name
    failures: dict[str, str] = field(default_factory=dict)  # by benchmark name: why it is null
    # For readers that have no git repo: of the commit and its nearest ancestors, by hash.
    parents: dict[str, list[str]] = field(default_factory=dict)
    committed_ms: int | None = None
    # By benchmark name and parameters: a digest of what that value rests on.
    origins: dict[str, dict[str, str]] = field(default_factory=dict)
    outside_files: dict[str, dict[str, str]] = field(default_factory=dict)  # by variant and path
    covered_by: dict[str, str] = field(default_factory=dict)  # by variant, as `Variant` has it

    @classmethod
    def read(cls, path: Path) -> Self:
        with reading_document(path, FORMAT_VERSION) as data:
            records = {name: Record.from_json(item) for name, item in data["records"].items()}
            parents = {one: list(map(str, own)) for one, own in data.get("parents", {}).items()}
            committed = int(data["committed_ms"]) if data.get("committed_ms") else None
            origins, files = (
                {name: dict(digests) for name, digests in data.get(key, {}).items()}
                for key in ("origins", "outside_files")
            )
            as_released = data["subject"], records, data["units"], data["failures"]
            covered_by = {name: str(cover) for name, cover in data.get("covered_by", {}).items()}
            return cls(*as_released, parents, committed, origins, files, covered_by)

    def describe(self, repo: Path, commit: str) -> None:
        """Take in what git knows of the commit."""
        parents, when = git.recent_parents(repo, commit, _KEPT_ANCESTORS)
        self.subject = git.subject(repo, commit) or self.subject
        self.parents, self.committed_ms = self.parents | parents, when or self.committed_ms

    def write(self, path: Path) -> None:
        records = {name: record.to_json() for name, record in self.records.items()}
        data = {"version": FORMAT_VERSION, **vars(self), "records": records}
        write_atomically(path, json.dumps(data, allow_nan=False).encode())
