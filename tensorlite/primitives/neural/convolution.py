"""Convolution and its two adjoints. The derivative of each is the other two.

Images are `(batch, channels, *extents)` and weights `(outputs, channels / groups, *window.size)`, all of one dtype.
The kernels unfold a few images at a time into a matrix, so their workspace does not grow with the batch.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import Shape
from tensorlite.core.value import Spec
from tensorlite.primitives.neural.windows import Window, pieces, summing_dtype, taps
from tensorlite.primitives.shapes import (
    reshape,
    swap_leading,
    with_batch,
)

_WORKSPACE = 1 << 19  # Elements, about what a core's cache holds.
_FEWEST_COLUMNS = 1024  # With fewer, a matrix product spends its time reading the weights.

# Kernels


def _runs(batch: int, channels: int, window: Window, positions: Shape) -> list[slice]:
    """Cut a batch into the runs of images that are unfolded together."""
    rows = max(channels * math.prod(window.size), 1)
    return pieces(batch, max(_WORKSPACE // rows, _FEWEST_COLUMNS) // math.prod(positions))


def _unfolded(xp: Any, x: Any, window: Window, groups: int) -> Iterator[tuple[slice, Any]]:
    """Yield runs of images, each as a matrix per group with a column for every position of the window."""
    batch, channels, extents = x.shape[0], x.shape[1], x.shape[2:]
    positions, elements = window.positions(extents), taps(window, extents)
    columns: Any = None
    for run in _runs(batch, channels, window, positions):
        images = x[run].swapaxes(0, 1)
        shape = (channels, len(elements), images.shape[1], *positions)
        if columns is None or columns.shape != shape:  # Its padding stays 0 from run to run.
            columns = xp.zeros(shape, summing_dtype(x.dtype))
        for tap, (written, read) in enumerate(elements):
            columns[:, tap][written] = images[read]
        yield run, columns.reshape(groups, channels // groups * len(elements), math.prod(shape[2:]))


def _grouped(array: Any, groups: int) -> Any:
    """Return an array as a matrix per group, whose rows are its first axis."""
    array = array.astype(summing_dtype(array.dtype), copy=False)
    return array.reshape(groups, array.shape[0] // groups, math.prod(array.shape[1:]))


def _convolve(xp: Any, x: Any, weight: Any, *, window: Window, groups: int) -> Any:
    out = xp.empty((x.shape[0], weight.shape[0], *window.positions(x.shape[2:])), x.dtype)
    filters = _grouped(weight, groups)
    for run, columns in _unfolded(xp, x, window, groups):
        target = out[run].swapaxes(0, 1)
        target[...] = (filters @ columns).reshape(target.shape)
    return out


def _convolve_transposed(xp: Any, y: Any, weight: Any, *, window: Window, groups: int, extents: Shape) -> Any:
    channels, elements = weight.shape[1] * groups, taps(window, extents)
    out = xp.empty((y.shape[0], channels, *extents), y.dtype)
    filters = _grouped(weight, groups).swapaxes(1, 2)
    for run in _runs(y.shape[0], channels, window, y.shape[2:]):
        count = run.stop - run.start
        columns = filters @ _grouped(y[run].swapaxes(0, 1), groups)
        columns = columns.reshape(channels, len(elements), count, *y.shape[2:])
        images = xp.zeros((channels, count, *extents), columns.dtype)
        for tap, (written, read) in enumerate(elements):
            images[read] += columns[:, tap][written]
        out[run] = images.swapaxes(0, 1)
    return out


def _correlate(xp: Any, x: Any, y: Any, *, window: Window, groups: int) -> Any:
    total = xp.zeros((y.shape[1], x.shape[1] // groups, *window.size), summing_dtype(x.dtype))
    filters = _grouped(total, groups)
    for run, columns in _unfolded(xp, x, window, groups):
        filters += _grouped(y[run].swapaxes(0, 1), groups) @ columns.swapaxes(1, 2)
    return total.astype(x.dtype, copy=False)


# Batching. Examples that share their weights join the batch; others each become groups of their own.


def _merge(x: Any, axis: int) -> Any:
    """Merge an axis with the next."""
    return reshape(x, shape=(*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _as_groups(images: Any, is_batched: bool, size: Any) -> Any:
    return _merge(swap_leading(with_batch(images, is_batched, size)), 1)


def _filter_batch(primitive: Primitive, size: Any, batched: Sequence[bool], x: Any, weight: Any, **params: Any) -> Any:
    if not batched[1]:
        out = primitive(_merge(x, 0), weight, **params)
        return reshape(out, shape=(*x.shape[:2], *out.shape[1:]))
    out = primitive(_as_groups(x, batched[0], size), _merge(weight, 0), **{**params, "groups": size * params["groups"]})
    return swap_leading(reshape(out, shape=(out.shape[0], size, out.shape[1] // size, *out.shape[2:])))


def _correlate_batch(size: Any, batched: Sequence[bool], x: Any, y: Any, *, window: Window, groups: int) -> Any:
    x, y = _as_groups(x, batched[0], size), _as_groups(y, batched[1], size)
    weights = correlate_images(x, y, window=window, groups=size * groups)
    return reshape(weights, shape=(size, weights.shape[0] // size, *weights.shape[1:]))


# Support. A pixel counts if any channel of a position whose window covers it does.


def _any_channel(xp: Any, kept: Any) -> Any:
    return xp.cast(xp.sum(kept, axes=(1,), keepdims=True), dtype=np.dtype(np.float32))


def _covered(xp: Any, kept: Any, shape: Shape, window: Window, groups: int) -> Any:
    return xp.sum_unpool(_any_channel(xp, kept), window=window, extents=shape[2:]) > 0


def _covering(xp: Any, kept: Any, shape: Shape, window: Window, groups: int, extents: Shape) -> Any:
    return xp.sum_pool(_any_channel(xp, kept), window=window, extents=extents) > 0


def _own_filters(xp: Any, kept: Any, shape: Shape, window: Window, groups: int) -> Any:
    channels = xp.sum(kept, axes=(0, *range(2, kept.ndim)), keepdims=False)
    return xp.reshape(channels, shape=(shape[0], *(1,) * (kept.ndim - 1)))


# Records


def _transposed_like(xp: Any, y: Any, weight: Any, like: Any, window: Window, groups: int) -> Any:
    return xp.convolve_transposed(y, weight, window=window, groups=groups, extents=like.shape[2:])


convolve_images: Primitive = Primitive(
    "convolve_images",
    "x weight",
    infer=lambda x, weight, window, groups: Spec(
        (x.shape[0], weight.shape[0], *window.positions(x.shape[2:])), x.dtype
    ),
    vjp=[
        lambda xp, g, weight, *, like, window, groups: _transposed_like(xp, g, weight, like, window, groups),
        lambda xp, g, x, *, window, groups: xp.correlate_images(x, g, window=window, groups=groups),
    ],
    batch=lambda *args, **params: _filter_batch(convolve_images, *args, **params),
    kernel=lambda xp: partial(_convolve, xp),
    support=[_covered, _own_filters],
)
"""Sums the products of the weights, unflipped, with each position of a window over images."""

convolve_transposed: Primitive = Primitive(
    "convolve_transposed",
    "y weight",
    infer=lambda y, weight, window, groups, extents: Spec((y.shape[0], weight.shape[1] * groups, *extents), y.dtype),
    vjp=[
        lambda xp, g, weight, *, window, groups: xp.convolve_images(g, weight, window=window, groups=groups),
        lambda xp, g, y, *, window, groups: xp.correlate_images(g, y, window=window, groups=groups),
    ],
    batch=lambda *args, **params: _filter_batch(convolve_transposed, *args, **params),
    kernel=lambda xp: partial(_convolve_transposed, xp),
    support=[_covering, None],
)
"""The adjoint of `convolve_images` in its images, which have these `extents`."""

correlate_images: Primitive = Primitive(
    "correlate_images",
    "x y",
    infer=lambda x, y, window, groups: Spec((y.shape[1], x.shape[1] // groups, *window.size), x.dtype),
    vjp=[
        lambda xp, g, y, *, like, window, groups: _transposed_like(xp, y, g, like, window, groups),
        lambda xp, g, x, *, window, groups: xp.convolve_images(x, g, window=window, groups=groups),
    ],
    batch=_correlate_batch,
    kernel=lambda xp: partial(_correlate, xp),
)
"""The adjoint of `convolve_images` in its weights."""
