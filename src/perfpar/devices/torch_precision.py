"""Holding torch to the precision of its tensors, for what perfpar itself runs."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_NARROW_SUMS = (
    "allow_fp16_accumulation",
    "allow_fp16_reduced_precision_reduction",
    "allow_bf16_reduced_precision_reduction",
)


def _set(torch: Any, matmul: str, cudnn_tf32: bool, operations: dict[Any, str]) -> None:
    """torch has an old way and a new one to set these, and raises where the two disagree."""
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = cudnn_tf32
    for operation, precision in operations.items():
        operation.fp32_precision = precision


@contextmanager
def declared_precision(tf32: bool = False) -> Iterator[None]:
    """By default cuDNN multiplies float32 in TF32, and cuBLAS may sum 16-bit products in 16 bits.

    The settings are the whole process's, so they are put back for the code under test.
    """
    if not (torch := sys.modules.get("torch")):
        yield
        return
    cublas, cudnn, onednn = torch.backends.cuda.matmul, torch.backends.cudnn, torch.backends.mkldnn
    operations = (cublas, cudnn.conv, cudnn.rnn, onednn.matmul, onednn.conv, onednn.rnn)
    before = {each: each.fp32_precision for each in operations}
    sums = {name: getattr(cublas, name) for name in _NARROW_SUMS}
    on_gpu = dict.fromkeys(operations[:3], "tf32" if tf32 else "ieee")
    _set(torch, "high" if tf32 else "highest", tf32, dict.fromkeys(operations, "ieee") | on_gpu)
    for name in _NARROW_SUMS:
        setattr(cublas, name, False)
    try:
        yield
    finally:
        coarse = "medium" if before[onednn.matmul] == "bf16" else "high"
        matmul = coarse if before[cublas] == "tf32" else "highest"
        _set(torch, matmul, before[cudnn.conv] == "tf32", before)
        for name, allowed in sums.items():
            setattr(cublas, name, allowed)
