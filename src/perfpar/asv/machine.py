"""The one place that says under which name this machine's results are stored."""

import os
from contextlib import suppress
from pathlib import Path

from asv import util
from asv.machine import Machine, MachineCollection

_HARDWARE = ("arch", "cpu", "num_cpu")

Entry = dict[str, str]


def _entries() -> dict[str, Entry]:
    """Those of ~/.asv-machine.json, which the hosts that share a home folder share."""
    path = MachineCollection.get_machine_file_path()
    if not os.access(path, os.R_OK):
        return {}
    try:
        stored = util.load_json(path, MachineCollection.api_version)
        return {key: {"machine": key, **entry} for key, entry in stored.items()}
    except (TypeError, AttributeError, ValueError, RecursionError) as error:
        raise util.UserError(f"{path} does not describe machines: {error}") from error


def this_hardware() -> Entry:
    here = Machine.get_defaults()
    return {field: here[field] for field in _HARDWARE}


def _is_this_hardware(entry: Entry) -> bool:
    here = this_hardware()
    return all(str(entry.get(field) or here[field]) == here[field] for field in _HARDWARE)


def _own_entry(entries: dict[str, Entry]) -> Entry:
    """asv would take a lone entry for any host. We take it only if it describes this hardware."""
    host = Machine.get_unique_machine_name()
    if host in entries:
        return entries[host]
    alike = [entry for entry in entries.values() if _is_this_hardware(entry)]
    return alike[0] if len(alike) == 1 else {**Machine.get_defaults(), "machine": host}


def this_machine() -> str:
    return _own_entry(_entries())["machine"]


def names_of_this_machine() -> list[str]:
    """Its own first, and then those that `--machine` has given it."""
    try:
        entries = _entries()
    except util.UserError:  # the next run says so
        entries = {}
    alike = (name for name, entry in entries.items() if _is_this_hardware(entry))
    return [_own_entry(entries)["machine"], *alike]


def register_machine(name: str | None) -> Entry:
    """Describe this machine to asv without asking, under `name` or its own."""
    entries = _entries()
    own = _own_entry(entries)
    name = name or own["machine"]
    if Path(name).name != name or name.startswith("."):
        raise util.UserError(f"the machine name {name!r} names a folder: no slash or leading dot")
    if name in entries:
        return entries[name]
    entry = {**own, "machine": name}
    with suppress(OSError):  # in a read-only home, the next run describes it anew
        if own in entries.values():  # a second entry for this hardware must not cost it its name
            MachineCollection.save(Machine.get_unique_machine_name(), own)
        MachineCollection.save(name, entry)
    return entry
