"""Passing a measurement from the process that made it to asv's other processes.

asv runs each metric of a variant in a process of its own. The first one measures, and leaves the
result here. The plugin makes a new folder for each commit, so nothing stale is ever read.
"""

import json
import os
from pathlib import Path

from perfpar.asv.circumstances import digest_of
from perfpar.core.naming import VariantName
from perfpar.runner.judging import Measurement
from perfpar.system.files import write_atomically

FOLDER_VARIABLE = "PERFPAR_MEASUREMENTS"


def _path(name: VariantName) -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder) / digest_of(str(name)) if folder else None


def put(name: VariantName, measurement: Measurement) -> None:
    if path := _path(name):
        write_atomically(path, json.dumps(measurement.to_json()).encode())


def get(name: VariantName) -> Measurement | None:
    path = _path(name)
    return Measurement.from_json(json.loads(path.read_bytes())) if path and path.exists() else None
