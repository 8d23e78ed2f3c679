"""Kernels that other people ship. Each library's module lists its own in `ENTRIES`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import perfpar
from perfpar.core.case import Case


@dataclass(frozen=True)
class Operation:
    """What a kernel should compute, whoever ships it."""

    inputs: Callable
    reference: Callable
    shape: Mapping[str, int]
    axes: Mapping[str, Sequence[int]]
    options: Mapping = field(default_factory=dict)  # of `define_case`

    def over(self, shape, **axes):
        return replace(self, shape=self.shape | shape, axes=self.axes | axes)


@dataclass(frozen=True)
class Fault:
    says: str
    show: Callable  # runs the kernel on an input that is easy to check, and returns (got, right)


@dataclass(frozen=True)
class Entry:
    name: str
    case: Case
    kernel: Callable
    dtype: str
    fault: Fault | None = None


def entry(name, operation, kernel, dtype="float32", fault=None, **options):
    case = perfpar.define_case(
        name.replace(" ", "_"),
        operation.inputs,
        operation.reference,
        dtypes=[dtype],
        shapes=[operation.shape],
        axes=operation.axes,
        **operation.options | options,
    )
    return Entry(f"{name} {dtype}", case, kernel, dtype, fault)
