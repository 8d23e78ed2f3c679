"""Operators that pick, place and interpolate elements."""

from typing import Any

import numpy as np

from perfpar.core.arrays import Array

_SCATTERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_NEAREST: dict[str, Any] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


def squeeze(x: Array, axes: Any = ()) -> Any:
    return x.squeeze(tuple(np.ravel(axes)) or None)


def unsqueeze(x: Array, axes: Any) -> Any:
    return np.expand_dims(x, tuple(np.ravel(axes)))


def gather_elements(data: Array, indices: Array, *, axis: int = 0) -> Any:
    places: list[Any] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return data[*places]


def gather_nd(data: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return data[*batches, *np.moveaxis(indices, -1, 0)]


def scatter_nd(data: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Any:
    y, places = data.copy(), tuple(np.moveaxis(indices, -1, 0))
    if reduction == "none":
        y[places] = updates
    else:
        _SCATTERS[reduction].at(y, places, updates)
    return y


def one_hot(indices: Array, depth: Array, values: Array, *, axis: int = -1) -> Any:
    places, count = indices.astype(np.int64), int(depth.item())
    is_on = np.where(places < 0, places + count, places)[..., None] == np.arange(count)
    return values[np.moveaxis(is_on, -1, axis).astype(np.intp)]


def pad(x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str = "constant") -> Any:
    """A negative width crops."""
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    cropped = np.maximum(-widths, 0)
    if (cropped.sum(1) > x.shape).any():
        raise NotImplementedError
    kept = x[*map(slice, cropped[:, 0], x.shape - cropped[:, 1])]
    filled = {"constant_values": np.ravel(0 if value is None else value)[0]}
    settings: Any = {"mode": mode} | (filled if mode == "constant" else {})
    return np.pad(kept, widths + cropped, **settings)


def zip_map(rows: Array, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Any:
    labels = classlabels_int64s or classlabels_strings
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(rows).tolist()]


def _sources(mode: str, before: int, after: int, scale: np.float32) -> Any:
    """Where each new element lies among the old. Runtimes work this out in float32."""
    new = np.arange(after, dtype=np.float32)
    if mode == "asymmetric":
        return new / scale
    if after == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return new
    if mode == "align_corners":
        return new * (before - 1) / (after - 1)
    if mode in ("half_pixel", "pytorch_half_pixel"):
        return (new + 0.5) / scale - 0.5
    raise NotImplementedError


def _cubic_weight(distance: Array, a: float) -> Any:
    near = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    return np.where(distance <= 1, near, a * (((distance - 5) * distance + 8) * distance - 4))


def resize(
    x: Array,
    roi: Array | None = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    antialias: int = 0,
    axes: Any = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Any:
    is_rounded = mode != "nearest" and x.dtype.kind != "f"
    if antialias or exclude_outside or is_rounded or keep_aspect_ratio_policy != "stretch":
        raise NotImplementedError
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    lengths = np.array([x.shape[axis] for axis in axes], np.float32)
    if sizes is None or not len(sizes):
        scales = np.asarray(scales, np.float32)
        sizes = (lengths * scales).astype(np.int64)
    else:
        scales = sizes.astype(np.float32) / lengths
    for axis, size, scale in zip(axes, sizes.tolist(), scales, strict=True):
        if scale == 1:
            continue
        at = _sources(coordinate_transformation_mode, x.shape[axis], size, scale)
        if mode == "nearest":
            x = x.take(_NEAREST[nearest_mode](at).astype(np.int64), axis, mode="clip")
            continue
        y: Any = 0
        for offset in (-1, 0, 1, 2) if mode == "cubic" else (0, 1):
            source = np.floor(at).astype(np.int64) + offset
            distance = np.abs(at - source).astype(x.dtype).reshape(-1, *[1] * (x.ndim - axis - 1))
            weight = _cubic_weight(distance, cubic_coeff_a) if mode == "cubic" else 1 - distance
            y += weight * x.take(source, axis, mode="clip")
        x = y
    return x


def upsample(x: Array, scales: Any, *, mode: str = "nearest") -> Any:
    if np.min(scales) < 1:  # for which the old operators say nothing of rounding
        raise NotImplementedError
    return resize(
        x,
        None,
        scales,
        coordinate_transformation_mode="asymmetric",
        mode=mode,
        nearest_mode="floor",
    )
