"""Which cores each worker gets, and under which machine's name its results are stored."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from perfpar.asv.circumstances import digest_of
from perfpar.cluster.task import Host
from perfpar.core.formatting import count


class Seat(NamedTuple):
    node: str
    cores: tuple[int, ...]
    machine: str
    circumstances: str  # what else its results rest on


@dataclass
class Seating:
    """A host's cores are divided once, so that losing a worker starts no new line of results."""

    results_folder: Path
    name: str | None  # given with --machine
    many_hosts: bool
    taken: dict[str, Seat] = field(default_factory=dict)  # by the worker's address
    _shares: dict[tuple[str, tuple[int, ...]], int] = field(default_factory=dict)
    _hardware: dict[str, Mapping[str, str]] = field(default_factory=dict)

    def update(self, workers: Mapping[str, Host]) -> None:
        """A worker for which no cores are left gets no seat until another is lost."""
        self.taken = {address: seat for address, seat in self.taken.items() if address in workers}
        for address, host in workers.items():
            if address in self.taken:
                continue
            rivals = sum((h.node, h.cores) == (host.node, host.cores) for h in workers.values())
            size = self._shares.setdefault((host.node, host.cores), len(host.cores) // rivals or 1)
            busy = {c for seat in self.taken.values() if seat.node == host.node for c in seat.cores}
            cores = tuple(core for core in host.cores if core not in busy)[:size]
            if len(cores) == size:
                name = self._name_for(host, size)
                self.taken[address] = Seat(host.node, cores, name, host.circumstances + host.gpus)

    def _name_for(self, host: Host, cores: int) -> str:
        name = self.name or host.machine
        if cores < int(host.hardware["num_cpu"]):
            name += f"-{count(cores, 'core').replace(' ', '')}"
        if name not in self._hardware:
            self._hardware[name] = host.hardware
            with suppress(OSError, ValueError, KeyError, TypeError):
                stored = json.loads((self.results_folder / name / "machine.json").read_bytes())
                self._hardware[name] = {key: str(stored[key]) for key in host.hardware}
        # One name for a whole cluster joins only the machines that are alike.
        if self.many_hosts and (self.name or self._hardware[name] != host.hardware):
            name += f"-{digest_of(sorted(host.hardware.items()), host.gpus)[:6]}"
        return name
