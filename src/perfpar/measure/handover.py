"""Passing a measurement from the process that made it to asv's process and its other figures.

asv runs each figure in a process of its own. The first one measures the variant and leaves the
result here. The plugin makes a new folder for each commit, so nothing stale is ever read.
"""

import hashlib
import json
import os
from pathlib import Path

from perfpar.files import write_atomically
from perfpar.measure.trial import Measurement
from perfpar.naming import VariantName

FOLDER_VARIABLE = "PERFPAR_HANDOVER"


def _path(name: VariantName) -> Path | None:
    folder = os.environ.get(FOLDER_VARIABLE)
    return Path(folder) / hashlib.sha256(str(name).encode()).hexdigest() if folder else None


def put(name: VariantName, measurement: Measurement) -> None:
    if path := _path(name):
        write_atomically(path, json.dumps(measurement.to_json()).encode())


def get(name: VariantName) -> Measurement | None:
    path = _path(name)
    return Measurement.from_json(json.loads(path.read_bytes())) if path and path.exists() else None
