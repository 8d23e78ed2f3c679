"""Sliding windows. Convolutions and pools take [batch, channels, *space]."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from perfpar.core.arrays import Array
from perfpar.suites.onnx.operators import sums

Tap = tuple[int, ...]


def _in_space(x: Any, *index: Any) -> Any:
    return x[..., *index]


@dataclass(frozen=True)
class _Window:
    """Each field holds one number for each axis of space."""

    kernel: Array
    strides: Array
    dilations: Array

    @classmethod
    def of(cls, kernel: Sequence[int], strides: Any = None, dilations: Any = None) -> "_Window":
        ones = [1] * len(kernel)
        return cls(np.array(kernel), np.array(strides or ones), np.array(dilations or ones))

    @property
    def span(self) -> Any:
        return (self.kernel - 1) * self.dilations + 1

    def covered(self, places: Array) -> Any:
        return (places - 1) * self.strides + self.span

    def padding(self, size: Array, pads: Any, auto_pad: str) -> Array:
        """[before, after]."""
        if auto_pad.startswith("SAME"):
            total = np.maximum(self.covered(-(-size // self.strides)) - size, 0)
            return _halves(total, auto_pad)
        given = pads if pads and auto_pad != "VALID" else [0] * 2 * len(size)
        return np.reshape(given, (2, -1))

    def taps(self, padded: Array) -> Iterator[tuple[Tap, Array]]:
        """For each tap, a view of what it meets as the window slides."""
        places = (np.array(padded.shape[2:]) - self.span) // self.strides + 1
        if (places < 1).any():
            raise ValueError("the kernel is larger than its input")
        for tap in np.ndindex(*self.kernel):
            starts = self.dilations * tap
            ends = starts + (places - 1) * self.strides + 1
            yield tap, _in_space(padded, *map(slice, starts, ends, self.strides))


def _halves(total: Array, auto_pad: str) -> Array:
    before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
    return np.stack([before, total - before])


def _padded(x: Array, padding: Array, value: Any = 0) -> Array:
    widths = [(0, 0), (0, 0), *padding.T.tolist()]
    return np.pad(x, widths, constant_values=value) if padding.any() else x


def _with_bias(y: Array, bias: Array | None) -> Any:
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _product(matrices: Array, columns: Array) -> Any:
    return matrices * columns if matrices.shape[-1] == 1 else matrices.copy() @ columns


def conv(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    **steps: Any,
) -> Any:
    window = _Window.of(weights.shape[2:], **steps)
    padded = _padded(x, window.padding(np.array(x.shape[2:]), pads, auto_pad))
    grouped = weights.reshape(group, -1, *weights.shape[1:])
    y: Any = 0
    for tap, met in window.taps(padded):
        y += _product(_in_space(grouped, *tap), met.reshape(len(x), group, x.shape[1] // group, -1))
    return _with_bias(y.reshape(len(x), len(weights), *met.shape[2:]), bias)


def conv_transpose(
    x: Array,
    weights: Array,
    bias: Array | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = 0,
    output_shape: Any = None,
    pads: Any = None,
    **steps: Any,
) -> Any:
    window, size = _Window.of(weights.shape[2:], **steps), np.array(x.shape[2:])
    full = window.covered(size) + output_padding
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(size) :] if output_shape else size * window.strides
        before, after = _halves(full - wanted, auto_pad)
    else:
        before, after = window.padding(size, pads, auto_pad)
    if min(*before, *after) < 0:
        raise NotImplementedError
    y = np.zeros((len(x), group * weights.shape[1], *full), x.dtype)
    grouped = weights.reshape(group, -1, *weights.shape[1:]).swapaxes(1, 2)
    columns = x.reshape(len(x), group, x.shape[1] // group, -1)
    for tap, reached in window.taps(_in_space(y, *map(slice, window.covered(size)))):
        reached += _product(_in_space(grouped, *tap), columns).reshape(reached.shape)
    return _with_bias(_in_space(y, *map(slice, before, full - after)), bias)


def _pool(
    size: Array, *, auto_pad: str = "NOTSET", ceil_mode: int = 0, pads: Any = None, **shape: Any
) -> tuple[_Window, Array, Array]:
    """The window, its padding, and how far `ceil_mode` reaches past that."""
    window = _Window.of(shape.pop("kernel_shape"), **shape)
    padding = window.padding(size, pads, auto_pad)
    overhang = np.zeros_like(padding)
    if ceil_mode:
        whole = size + padding.sum(0)
        places = -(-(whole - window.span) // window.strides) + 1
        places -= (places - 1) * window.strides >= size + padding[0]  # it would hold only padding
        overhang[1] = np.maximum(window.covered(places) - whole, 0)
    return window, padding, overhang


def max_pool(x: Array, *, storage_order: int = 0, **settings: Any) -> Any:
    window, padding, overhang = _pool(np.array(x.shape[2:]), **settings)
    least = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    y: Any = least
    for _, met in window.taps(_padded(x, padding + overhang, least)):
        y = np.maximum(y, met)
    return y


def average_pool(x: Array, *, count_include_pad: int = 0, **settings: Any) -> Any:
    window, padding, overhang = _pool(np.array(x.shape[2:]), **settings)
    counted = _padded(_padded(np.ones_like(x[:1, :1]), padding, count_include_pad), overhang)
    total, count = (
        sum(met for _, met in window.taps(each))
        for each in (_padded(x, padding + overhang), counted)
    )
    return total / count


def global_average_pool(x: Array) -> Any:
    return sums.mean(x, tuple(range(2, x.ndim)))


def global_max_pool(x: Array) -> Any:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


def stft(
    signal: Array, step: Array, window: Any = None, length: Any = None, *, onesided: int = 1
) -> Any:
    """Of [batch, samples, 1], or with an imaginary part in a second column."""
    samples = signal if signal.ndim == 2 else signal @ np.array([1, 1j])[: signal.shape[2]]
    window = np.ones(length.item()) if window is None else window
    frames = np.lib.stride_tricks.sliding_window_view(samples, len(window), 1)[:, :: step.item()]
    spectra = np.fft.fft(frames * window)[..., : len(window) // 2 + 1 if onesided else None]
    return np.stack([spectra.real, spectra.imag], -1)


def local_response_norm(
    x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Any:
    squares = np.pad(np.square(x), [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)])
    near = sum(squares[:, start : start + x.shape[1]] for start in range(size))
    return x / (bias + alpha / size * near) ** beta
