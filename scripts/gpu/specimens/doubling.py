"""A Triton kernel, with the two faults that only a GPU shows."""

import torch
import triton
import triton.language as tl

import perfpar

case = perfpar.define_case(
    "double",
    lambda rng, n: {"x": torch.from_numpy(rng.normal(size=(5, n)))},
    lambda x: 2 * x,
    dtypes=["float32", "float16"],
    shapes=[{"n": 1024}],
    axes={"n": range(1, 2050)},
)


@triton.jit
def _double(x, y, size, stray, OFFSETS: tl.constexpr, BLOCK: tl.constexpr):
    offsets = tl.program_id(0).to(OFFSETS) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    tl.store(y + stray + offsets, 2 * tl.load(x + offsets, inside), inside)


def _launch(x, offsets, stray=0):
    y, block = torch.empty_like(x), 1024
    _double[(triton.cdiv(x.numel(), block),)](x, y, x.numel(), stray, offsets, block)
    return y


def right(x):
    return _launch(x, tl.int64)


def with_32_bit_offsets(x):
    return _launch(x, tl.int32)


def strays_at_1025(x):
    """In float32 it then writes 4 TiB past its output."""
    return _launch(x, tl.int64, (x.shape[1] == 1025 and x.dtype == torch.float32) << 40)
