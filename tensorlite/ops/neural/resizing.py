"""Padding and interpolation of an input's last axes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any

import numpy as np

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.arguments import along
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.creation import full
from tensorlite.ops.fusion import fuses
from tensorlite.ops.neural.arguments import Ints, beside, floating, per_axis
from tensorlite.ops.selection import take
from tensorlite.ops.tiling import repeat

_EXTENSIONS: dict[str, Any] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}
_SPATIAL_AXES = {"nearest": None, "nearest-exact": None, "linear": 1, "bilinear": 2, "trilinear": 3, "bicubic": 2}


def pad(input: ArrayLike, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Pad by a flat list of amounts, before and after, that starts from the last axis. A negative amount crops.

    `mode` is "constant", "reflect", "replicate" or "circular". `tl.pad` is NumPy's, which starts from the first axis.
    """
    x = as_tensor(input)
    if len(pad) % 2 or len(pad) > 2 * x.ndim:
        raise ValueError(f"pad takes two amounts for each of the last axes of shape {x.shape}, not {tuple(pad)}")
    if mode != "constant" and (mode not in _EXTENSIONS or value):
        raise ValueError(f"pad's mode is 'constant', or without a value one of {', '.join(_EXTENSIONS)}, not {mode!r}")
    shape, inside = list(x.shape), [slice(None)] * x.ndim
    for axis, before, after in zip(reversed(range(x.ndim)), pad[::2], pad[1::2], strict=False):
        if before < 0 or after < 0:
            x = x[along(axis, slice(max(-before, 0), after if after < 0 else None))]
            before, after = max(before, 0), max(after, 0)
        if mode == "constant":
            shape[axis], inside[axis] = before + x.shape[axis] + after, slice(before, -after or None)
        else:
            x = take(x, np.pad(np.arange(x.shape[axis]), (before, after), _EXTENSIONS[mode]), axis)
    if mode != "constant":
        return x
    padded = full(shape, value or 0, x.dtype, device=x.device)
    padded[tuple(inside)] = x
    return padded


def interpolate(
    input: ArrayLike,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """Resize the spatial axes of `(batch, channels, ...)` to a `size`, or by a `scale_factor`.

    `mode` is "nearest", "nearest-exact", "linear", "bilinear", "trilinear" or "bicubic". With `align_corners` the
    centres of the first and last pixels stay in place, and otherwise their outer edges do.
    """
    x = as_tensor(input)
    extents = x.shape[2:]
    if mode not in _SPATIAL_AXES:
        raise ValueError(f"interpolate's mode is one of {', '.join(_SPATIAL_AXES)}, not {mode!r}")
    if not extents or _SPATIAL_AXES[mode] not in (None, len(extents)):
        raise ValueError(f"interpolate in mode {mode!r} cannot take the {len(extents)} spatial axes of shape {x.shape}")
    if align_corners is not None and _SPATIAL_AXES[mode] is None:
        raise ValueError(f"align_corners does not apply to mode {mode!r}")
    if size is not None and scale_factor is None:
        targets = per_axis(size, len(extents), "size")
        steps = [extent / target for extent, target in zip(extents, targets, strict=True)]
    elif scale_factor is not None and size is None:
        scales = np.broadcast_to(scale_factor, len(extents)).tolist()
        scaled = [math.floor(int(extent) * scale) for extent, scale in zip(extents, scales, strict=True)]
        targets, steps = per_axis(scaled, len(extents), "the scaled size"), [1 / scale for scale in scales]
    else:
        raise ValueError("interpolate takes either a size or a scale_factor")
    return _resized(x, targets, tuple(steps), mode, bool(align_corners))


@fuses
def _resized(x: Tensor, targets: Sequence[int], steps: Sequence[float], mode: str, align_corners: bool) -> Tensor:
    # The last axis is the slowest to gather along, so it goes first, before the others have grown.
    for axis, target, step in reversed(list(zip(range(2, x.ndim), targets, steps, strict=True))):
        if _SPATIAL_AXES[mode] is None:
            x = _nearest(x, axis, target, step, 0.5 if mode == "nearest-exact" else 0.0)
        else:
            x = _blended(floating(x), axis, target, step, mode == "bicubic", align_corners)
    return x


def _nearest(x: Tensor, axis: int, target: int, step: float, offset: float) -> Tensor:
    extent = x.shape[axis]
    if target % extent == 0 and step == extent / target:
        return repeat(x, target // extent, axis)  # Its gradient is a sum, where that of `take` is a scatter.
    # In float32, as PyTorch's CPU and GPU kernels round, since the floor of a whole number depends on that.
    places = (np.arange(target, dtype=np.float32) + np.float32(offset)) * np.float32(step)
    return take(x, np.minimum(places.astype(int), extent - 1), axis)


def _blended(x: Tensor, axis: int, target: int, step: float, cubic: bool, align_corners: bool) -> Tensor:
    last = x.shape[axis] - 1
    places = np.linspace(0, last, target) if align_corners else (np.arange(target) + 0.5) * step - 0.5
    terms = []
    for offset in (-1, 0, 1, 2) if cubic else (0, 1):
        neighbours = np.floor(places).astype(int) + offset
        distances = np.abs(places - neighbours).reshape(-1, *(1,) * (x.ndim - 1 - axis))
        weights = _cubic(distances) if cubic else 1 - distances
        terms.append(take(x, neighbours.clip(0, last), axis) * beside(weights, x, x.dtype))
    return reduce(add, terms)


def _cubic(distance: np.ndarray, slope: float = -0.75) -> np.ndarray:
    """Return the weights of cubic convolution, whose kernel has this `slope` at a distance of 1."""
    near = (distance - 1) * ((slope + 2) * distance**2 - distance - 1)
    return np.where(distance <= 1, near, slope * (distance - 1) * (distance - 2) ** 2)
