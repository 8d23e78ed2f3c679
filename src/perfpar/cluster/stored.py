"""The results folder, as a run on a cluster reads it and adds to it."""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from perfpar.asv.circumstances import digest_of
from perfpar.asv.companion import SUFFIX, Companion
from perfpar.asv.digests import judge_digests
from perfpar.asv.project import Project
from perfpar.asv.running import CommitOutcome
from perfpar.cluster.seats import Seat
from perfpar.cluster.task import Returned, own_digest
from perfpar.core.verdict import Status
from perfpar.system.files import write_atomically


@dataclass(frozen=True)
class Store:
    """It keeps a receipt for each finished commit, since a worker must build one to look at it."""

    project: Project
    receipts: Path

    @classmethod
    def open(cls, project: Project, request: Mapping[str, Any]) -> Self:
        conf = project.conf
        with project.active():
            facts = judge_digests(conf)(None), own_digest(), conf.matrix, conf.pythons, request
        return cls(project, project.root / str(conf.env_dir) / "cluster" / digest_of(facts))

    def files(self, machine: str, commit: str) -> dict[str, bytes]:
        paths = sorted((self.project.results_folder / machine).glob(f"{commit[:8]}-*"))
        return {f"{machine}/{path.name}": path.read_bytes() for path in paths}

    def finished(self, seat: Seat, commit: str) -> list[CommitOutcome] | None:
        """What a run with the same request found on such a seat, if its files are unchanged."""
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            outcomes: list[CommitOutcome] = pickle.loads(self._receipt(seat, commit).read_bytes())
            return outcomes
        return None

    def add(self, seat: Seat, commit: str, returned: Returned) -> None:
        folder, machine, settled = self.project.results_folder, seat.machine, True
        # Companions go first, as on one machine: a kill must not leave a time without its verdict.
        for name in sorted(returned.files, key=lambda name: not name.endswith(SUFFIX)):
            path = (
                folder / name if name == "benchmarks.json" else folder / machine / Path(name).name
            )
            write_atomically(path, returned.files[name])
            if name.endswith(SUFFIX):  # the worker had the commit without its past
                companion = Companion.read(path)
                companion.describe(self.project.repo, commit)
                companion.write(path)
                settled &= not companion.outside_files  # only the worker can tell if they change
        records = [record for outcome in returned.outcomes for record in outcome.records.values()]
        settled &= not any(outcome.plain_failures for outcome in returned.outcomes)
        if settled and all(r.verdict.status in (Status.PASS, Status.FAIL) for r in records):
            write_atomically(self._receipt(seat, commit), pickle.dumps(returned.outcomes))

    def _receipt(self, seat: Seat, commit: str) -> Path:
        files = self.files(seat.machine, commit)
        return self.receipts / digest_of(seat.machine, seat.circumstances, commit, files)
