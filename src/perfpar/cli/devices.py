"""perfpar devices"""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from perfpar import devices
from perfpar.cli.options import AsJson
from perfpar.cli.output import print_json, progress, show
from perfpar.core.formatting import count, quantity
from perfpar.errors import Skip, missing_extra
from perfpar.report.terminal.cells import table_of, text
from perfpar.system.worker import Worker

if TYPE_CHECKING:
    from perfpar.devices.peaks import Peaks

_RUNTIMES = ("torch", "onnxruntime")


def _describe(device: str) -> dict[str, Any]:
    absent = devices.unavailable(device, None)
    try:
        free_memory = None if absent else devices.find(device).free_memory()
    except Skip as refusal:  # of a context, as when another process has the GPU to itself
        absent, free_memory = str(refusal), None
    lacks = {
        runtime: absent or missing_extra(runtime) or devices.unavailable(device, runtime)
        for runtime in _RUNTIMES
    }
    return {
        "device": device,
        "available": not absent,
        "reason": absent,
        "hardware": None if absent else devices.find(device).hardware(),
        "free_memory": free_memory,
        "runtimes": [runtime for runtime, reason in lacks.items() if not reason],
        "unusable_runtimes": {name: why for name, why in lacks.items() if why and not absent},
    }


def _describe_all(_: object) -> list[dict[str, Any]]:
    """In a worker, so that what the libraries print stays out, and the GPU is free afterwards."""
    return [_describe(device) for device in devices.names()]


def _peaks_as_json(peaks: "Peaks") -> dict[str, Any]:
    return {
        "threads": peaks.threads,
        "bytes_per_second": peaks.bytes_per_second(),
        "cached_bytes_per_second": peaks.bytes_per_second(1),
        "flops_per_second": {dtype: value for dtype, value in peaks.matmul.items() if value},
    }


def _peaks(device: str, again: bool) -> list[dict[str, Any]]:
    from perfpar.devices.peaks import MATMUL_PRECISIONS
    from perfpar.runner.peaks import find_peaks, thread_counts

    found = [find_peaks(device, n, MATMUL_PRECISIONS, afresh=again) for n in thread_counts(device)]
    return [_peaks_as_json(peaks) for peaks in found if peaks.copy]


def _print_peaks(found: list[dict[str, Any]]) -> None:
    columns = {
        row["device"] + (f", {count(peaks['threads'], 'thread')}" if peaks["threads"] else ""): {
            "copy, in memory": quantity(peaks["bytes_per_second"], "B/s"),
            "copy, in a cache": quantity(peaks["cached_bytes_per_second"], "B/s"),
            **{f"matmul, {k}": quantity(v, "FLOP/s") for k, v in peaks["flops_per_second"].items()},
        }
        for row in found
        for peaks in row["peaks"]
    }
    trials = list(dict.fromkeys(trial for column in columns.values() for trial in column))
    rates = {name: [column.get(trial, "") for trial in trials] for name, column in columns.items()}
    show("", table_of({"measured peak": trials}, rates))


def command(
    again: Annotated[bool, typer.Option("--again", help="Measure the peaks again.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show which devices can run here and how fast, and why the others cannot."""
    with progress("looking for devices") as update:
        with Worker(log="stderr") as worker:
            found = worker.run(_describe_all)
        for done, row in enumerate(found):
            update(f"{row['device']}: measuring its peaks", done / len(found))
            row["peaks"] = _peaks(row["device"], again) if row["available"] else []
    if as_json:
        print_json({"devices": found})
        return

    columns: dict[str, list[Any]] = {
        "device": [row["device"] for row in found],
        "hardware": [row["hardware"] or text(row["reason"], "yellow") for row in found],
        "free memory": [quantity(row["free_memory"], "bytes") for row in found],
        "runtimes": [", ".join(row["runtimes"]) for row in found],
    }
    show(table_of(columns, {}))
    _print_peaks(found)
    notes = dict.fromkeys(why for row in found for why in row["unusable_runtimes"].values())
    if notes:
        show("", *notes)
