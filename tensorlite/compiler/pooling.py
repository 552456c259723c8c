"""Lowering pooling and its adjoints, with channels last in memory."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np

from tensorlite.compiler.builder import INDEX, Builder, Unsupported, broadcast
from tensorlite.compiler.convolution import channels_first, channels_last, convolve_transposed, padded, window_layout
from tensorlite.compiler.operations import Array
from tensorlite.core.layout import Layout
from tensorlite.primitives.neural.pooling import places
from tensorlite.primitives.neural.windows import Window

_MOST_TAPS = 49  # Pooling is unrolled over its window.


def _is_tiling(window: Window, extents: tuple[int, ...]) -> bool:
    """Say whether each pixel lies in just one position of a window."""
    side_by_side = Window(window.size, window.size, ((0, 0),) * window.ndim, (1,) * window.ndim)
    return window == side_by_side and not any(map(operator.mod, extents, window.size))


def max_pool(build: Builder, x: Array, *, window: Window, extents: tuple[int, ...]) -> list[Array]:
    if len(x.layout.shape) != window.ndim + 2 or math.prod(window.size) > _MOST_TAPS or not x.layout.size:
        raise Unsupported
    corners, offsets, first = places(window, extents)
    images = padded(build, channels_last(x), window, -math.inf)
    windows = window_layout(images.layout, window, corners.shape)
    front, flag = (slice(None),) * (1 + window.ndim), np.dtype(bool)
    # A vector holds twice as many int32 indices as int64 ones.
    narrow = np.dtype(np.int32) if math.prod(extents) < 2**30 else INDEX
    best, offset = build.cast(-math.inf, x.dtype), build.constant(offsets[first][..., None].astype(narrow))
    for tap, moved in zip(np.ndindex(window.size), offsets.tolist(), strict=True):
        rival = images._replace(layout=windows.subscript(front + tap))
        stays = build.map(
            "logical_or", [build.map("less_equal", [rival, best], flag), build.map("isnan", [best], flag)], flag
        )
        offset = build.map("where", [stays, offset, build.cast(moved, narrow)], narrow)
        best = build.map("where", [stays, best, rival], x.dtype)
    winners = build.map("add", [offset, build.constant(corners[..., None].astype(narrow))], narrow)
    indices: Any = channels_first(build.cast(winners, INDEX))
    if _is_tiling(window, extents):
        build.pool_indices[indices] = winners
    return [channels_first(best), indices]


def max_unpool(build: Builder, y: Array, indices: Array, *, extents: tuple[int, ...]) -> list[Array]:
    if len(y.layout.shape) != len(extents) + 2 or not y.layout.size or not build.supports("add", [y.dtype] * 3):
        raise Unsupported
    y, plane = channels_last(y), math.prod(extents)
    batch, *positions, channels = y.layout.shape
    if winners := build.pool_indices.get(indices):  # The windows tile the plane, so each pixel lies in just one.
        cells = [size for count, extent in zip(positions, extents, strict=True) for size in (count, extent // count)]
        shape = (batch, *(size for count in positions for size in (count, 1)), channels)
        pixels = build.constant(np.arange(plane, dtype=winners.dtype).reshape(*cells, 1))
        order = range(len(shape))
        won = build.map("equal", [build.reshape(winners, shape), pixels], np.dtype(bool), order=order)
        spread = build.map("where", [won, build.reshape(y, shape), build.cast(0, y.dtype)], y.dtype, order=order)
        return [channels_first(build.reshape(spread, (batch, *extents, channels)))]
    inside = build.map("bounded", [channels_last(indices)], INDEX, (0, plane - 1, False))
    shift = build.map("multiply", [inside, build.cast(channels, INDEX)], INDEX)
    zeros = build.filled(0, y.dtype, (batch, *extents, channels))
    target = Layout(y.layout.shape, (plane * channels, *[0] * len(positions), 1))
    return [channels_first(build.update(zeros, y, target, "add", shift))]


def sum_pool(build: Builder, x: Array, *, window: Window, extents: tuple[int, ...]) -> list[Array]:
    if len(x.layout.shape) != window.ndim + 2 or not x.layout.size:
        raise Unsupported
    images, positions = padded(build, channels_last(x), window, 0), window.positions(extents)
    windows = images._replace(layout=window_layout(images.layout, window, positions))
    shape = (images.layout.shape[0], *positions, images.layout.shape[-1])
    return [channels_first(build.reduce("add", windows, range(1 + window.ndim, 1 + 2 * window.ndim), shape))]


def sum_unpool(build: Builder, y: Array, *, window: Window, extents: tuple[int, ...]) -> list[Array]:
    if len(y.layout.shape) != window.ndim + 2 or not y.layout.size:
        raise Unsupported
    batch, channels, *positions = y.layout.shape
    if not _is_tiling(window, extents):
        ones = broadcast(build.cast(1, y.dtype), (channels, 1, *window.size))
        return convolve_transposed(build, y, ones, window=window, groups=channels, extents=extents)
    cells = build.reshape(channels_last(y), (batch, *(size for count in positions for size in (count, 1)), channels))
    spread = broadcast(cells, (batch, *itertools.chain(*zip(positions, window.size, strict=True)), channels))
    return [channels_first(build.reshape(spread, (batch, *extents, channels)))]


LOWERINGS = {each.__name__: each for each in (max_pool, max_unpool, sum_pool, sum_unpool)}
