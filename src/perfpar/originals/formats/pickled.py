"""The tensors that `torch.save` wrote. Nothing but tensors is unpickled."""

import zipfile
from pathlib import Path
from typing import Any

from perfpar.core.arrays import as_array
from perfpar.originals.formats.raw import RawTensor
from perfpar.originals.formats.stored import Encoding, StoredTensor
from perfpar.system.tensor_files import dtype_named


def pickled_tensors(path: Path) -> dict[str, StoredTensor]:
    import torch

    def in_place(tensor: Any) -> StoredTensor:
        start = tensor.untyped_storage()._checkpoint_offset
        start += tensor.storage_offset() * tensor.element_size()
        return RawTensor(path, start, dtype_named(tensor.dtype), tuple(tensor.shape)).plain()

    def in_memory(tensor: Any) -> StoredTensor:
        values = tensor.float() if tensor.is_floating_point() and tensor.itemsize < 4 else tensor
        return StoredTensor.of(as_array(values), Encoding(dtype_named(tensor.dtype).name))

    if zipfile.is_zipfile(path):  # torch's older format tells no offsets
        described = torch.load(path, "meta", weights_only=True)
        if all(tensor.is_contiguous() for tensor in described.values()):
            return {name: in_place(tensor) for name, tensor in described.items()}
    return {name: in_memory(x) for name, x in torch.load(path, "cpu", weights_only=True).items()}
