"""perfpar devices"""

from typing import Any

from rich.table import Table

from perfpar.cli.options import AsJson
from perfpar.cli.output import out, print_json, progress, text

_RUNTIMES = ("torch", "onnxruntime")


def _describe(device: str) -> dict[str, Any]:
    from perfpar.errors import missing_extra
    from perfpar.measure import devices

    absent = devices.unavailable(device, None)
    lacks = {
        runtime: absent or missing_extra(runtime) or devices.unavailable(device, runtime)
        for runtime in _RUNTIMES
    }
    return {
        "device": device,
        "available": not absent,
        "reason": absent,
        "hardware": None if absent else devices.hardware(device),
        "free_memory": None if absent else devices.free_memory(device),
        "runtimes": [runtime for runtime, reason in lacks.items() if not reason],
        "unusable_runtimes": {name: why for name, why in lacks.items() if why and not absent},
    }


def command(as_json: AsJson = False) -> None:
    """Show which devices can run here, and why the others cannot."""
    from perfpar.measure.devices import DEVICES

    found: list[dict[str, Any]] = []
    with progress("looking for devices") as update:
        for device in DEVICES:
            update(device, len(found) / len(DEVICES))
            found.append(_describe(device))
    if as_json:
        print_json({"devices": found})
        return

    table = Table("device", "hardware", "free memory", "runtimes", box=None, pad_edge=False)
    for row in found:
        free = "" if row["free_memory"] is None else f"{row['free_memory'] / 2**30:.1f} GiB"
        hardware = text(row["hardware"]) if row["available"] else text(row["reason"], "yellow")
        table.add_row(row["device"], hardware, free, ", ".join(row["runtimes"]))
    out.print(table)
    notes = dict.fromkeys(why for row in found for why in row["unusable_runtimes"].values())
    if notes:
        out.print(text("\n" + "\n".join(notes)), soft_wrap=True)
