"""Small checkpoints on disk, and what must hold for each tensor that is read from one."""

import json

import numpy as np
import safetensors.numpy

from perfpar.originals.formats.folders import open_folder


def save(folder, tensors, config, filename="model.safetensors", saved_by="pt"):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    tensors = {name: np.array(values, order="C") for name, values in tensors.items()}
    safetensors.numpy.save_file(tensors, folder / filename, {"format": saved_by})
    return str(folder)


def opened(folder, tensors, settings):
    return open_folder(save(folder, tensors, {"quantization_config": settings}))


def assert_reads_as(tensor, expected):
    """Exactly: as a whole, and in any range of rows."""
    np.testing.assert_array_equal(tensor.whole(), expected, strict=True)
    rows = expected.reshape(tensor.rows, -1)
    for ends in np.random.default_rng(0).integers(tensor.rows, size=(12, 2)):
        start, stop = int(min(ends)), int(max(ends)) + 1
        np.testing.assert_array_equal(tensor.read(start, stop), rows[start:stop], strict=True)
