"""Lowering convolution and pooling, with channels last in memory.

A convolution is one matrix product whose left operand, the patches, is never made: tables say where in the padded
image each of its rows starts, and each run of its columns.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlite.compiler.builder import INDEX, Builder, Unsupported, permuted
from tensorlite.compiler.operations import Array, Ref
from tensorlite.core.layout import Layout
from tensorlite.primitives.pooling import places
from tensorlite.primitives.windows import Window

_LONGEST_RUN = 256
_MOST_TAPS = 49  # Pooling is unrolled over its window.


def _channels_last(x: Array) -> Array:
    return permuted(x, (0, *range(2, len(x.layout.shape)), 1))


def _channels_first(x: Array) -> Array:
    rank = len(x.layout.shape)
    return permuted(x, (0, rank - 1, *range(1, rank - 1)))


def _padded(build: Builder, images: Array, window: Window, fill: float) -> Array:
    """Pad images that have their channels last."""
    if not any(map(any, window.padding)):
        return images
    batch, *extents, channels = images.layout.shape
    pairs = list(zip(extents, window.padding, strict=True))
    shape = (batch, *(extent + before + after for extent, (before, after) in pairs), channels)
    kept = [slice(max(-before, 0), max(extent + min(after, 0), 0)) for extent, (before, after) in pairs]
    inside = images.layout.subscript((slice(None), *kept))
    starts = [max(before, 0) for _, (before, _) in pairs]
    spans = [slice(start, start + size) for start, size in zip(starts, inside.shape[1:], strict=False)]
    target = Layout.dense(shape).subscript((slice(None), *spans))
    return build.update(build.filled(fill, images.dtype, shape), images._replace(layout=inside), target)


def _windows(images: Layout, window: Window, positions: tuple[int, ...]) -> Layout:
    """Return padded images, channels last, as `(batch, *positions, *window.size, channels)`."""
    batch, *steps, channel = images.strides
    moves = [[step * by for step, by in zip(steps, each, strict=True)] for each in (window.stride, window.dilation)]
    shape = (images.shape[0], *positions, *window.size, images.shape[-1])
    return Layout(shape, (batch, *moves[0], *moves[1], channel), images.offset)


def _offsets(layout: Layout) -> np.ndarray:
    offsets = np.zeros((), INDEX)
    for size, stride in zip(layout.shape, layout.strides, strict=True):
        offsets = np.add.outer(offsets, np.arange(size) * stride)
    return offsets.ravel()


def _patch_product(build: Builder, x: Array, right: Array, window: Window, transposed: bool) -> Array:
    """Multiply each group's patches, or their transpose, by that group's matrix in `right`."""
    groups, inner, columns = right.layout.shape
    if columns < 2 or not inner or not x.layout.size or not build.supports("matmul", [x.dtype] * 3):
        raise Unsupported
    positions = window.positions(x.layout.shape[2:])
    images = build.whole(_padded(build, _channels_last(x), window, 0))
    patches = _windows(Layout.dense(images.layout.shape), window, positions)
    channels = patches.shape[-1] // groups
    patches = patches._replace(shape=(*patches.shape[:-1], channels))
    sides = [patches.permute(range(1 + window.ndim)), patches.permute(range(1 + window.ndim, len(patches.shape)))]
    rows, along = map(_offsets, reversed(sides) if transposed else sides)
    # The longest runs of evenly spaced columns that divide them all.
    step = int(along[1] - along[0]) if inner > 1 else 1
    even = int(np.gcd.reduce([inner, *(np.flatnonzero(np.diff(along) != step) + 1)]))
    run = max(length for length in range(1, min(even, _LONGEST_RUN) + 1) if even % length == 0)
    left = Layout((groups, len(rows), inner), (channels, 0, step))
    tables = [build.table(rows), build.table(along[::run].copy())]
    return build.product([images, build.stored(right), *tables], (groups, len(rows), columns), left)


def convolve_images(build: Builder, x: Array, weight: Array, *, window: Window, groups: int) -> list[Array]:
    outputs, *rest = weight.layout.shape
    batch, positions, each = x.layout.shape[0], window.positions(x.layout.shape[2:]), outputs // groups
    grouped = build.reshape(weight, (groups, each, *rest))
    filters = build.reshape(permuted(grouped, (0, *range(3, len(rest) + 2), 2, 1)), (groups, math.prod(rest), each))
    product = permuted(_patch_product(build, x, filters, window, False), (1, 0, 2))
    return [_channels_first(build.reshape(product, (batch, *positions, outputs)))]


def correlate_images(build: Builder, x: Array, y: Array, *, window: Window, groups: int) -> list[Array]:
    batch, outputs, *positions = y.layout.shape
    channels, each = x.layout.shape[1] // groups, outputs // groups
    slopes = build.reshape(_channels_last(y), (batch * math.prod(positions), groups, each))
    product = _patch_product(build, x, permuted(slopes, (1, 0, 2)), window, True)
    weights = build.reshape(product, (groups, *window.size, channels, each))
    weights = permuted(weights, (0, window.ndim + 2, window.ndim + 1, *range(1, window.ndim + 1)))
    return [build.reshape(build.copy(weights), (outputs, channels, *window.size))]


def convolve_transposed(
    build: Builder, y: Array, weight: Array, *, window: Window, groups: int, extents: tuple[int, ...]
) -> list[Array]:
    """With a stride of 1 this is a convolution with the weights flipped. Otherwise that would mostly multiply zeros."""
    if max(window.stride) > 1:
        raise Unsupported
    outputs, channels, *size = weight.layout.shape
    flipped = weight._replace(layout=weight.layout.subscript((..., *[slice(None, None, -1)] * window.ndim)))
    grouped = build.reshape(flipped, (groups, outputs // groups, channels, *size))
    swapped = permuted(grouped, (0, 2, 1, *range(3, window.ndim + 3)))
    reaches = [(length - 1) * dilation for length, dilation in zip(size, window.dilation, strict=True)]
    padding = tuple(
        (reach - before, reach - after) for reach, (before, after) in zip(reaches, window.padding, strict=True)
    )
    swapped = build.reshape(swapped, (groups * channels, outputs // groups, *size))
    return convolve_images(build, y, swapped, window=window._replace(padding=padding), groups=groups)


def max_pool(build: Builder, x: Array, *, window: Window, extents: tuple[int, ...]) -> list[Array]:
    if len(x.layout.shape) != window.ndim + 2 or math.prod(window.size) > _MOST_TAPS or not x.layout.size:
        raise Unsupported
    corners, offsets, first = places(window, extents)
    images = _padded(build, _channels_last(x), window, -math.inf)
    windows = _windows(images.layout, window, corners.shape)
    front, flag = (slice(None),) * (1 + window.ndim), np.dtype(bool)
    best, offset = build.cast(-math.inf, x.dtype), build.constant(offsets[first][..., None])
    for tap, moved in zip(np.ndindex(window.size), offsets.tolist(), strict=True):
        rival = images._replace(layout=windows.subscript(front + tap))
        wins = build.map(
            "logical_or", [build.map("greater", [rival, best], flag), build.map("isnan", [rival], flag)], flag
        )
        offset = build.map("where", [wins, build.cast(moved, INDEX), offset], INDEX)
        best = build.map("where", [wins, rival, best], x.dtype)
    return [
        _channels_first(best),
        _channels_first(build.map("add", [offset, build.constant(corners[..., None])], INDEX)),
    ]


def max_unpool(build: Builder, y: Array, indices: Array, *, extents: tuple[int, ...]) -> list[Array]:
    if len(y.layout.shape) != len(extents) + 2 or not y.layout.size or not build.supports("add", [y.dtype] * 3):
        raise Unsupported
    y, indices = _channels_last(y), _channels_last(indices)
    batch, *positions, channels = y.layout.shape
    plane = math.prod(extents)
    inside: Any = build.map("bounded", [indices], INDEX, (0, plane - 1, False))
    starts = np.add.outer(np.arange(batch) * plane * channels, np.arange(channels))
    shift: Any = build.map("multiply", [inside, build.cast(channels, INDEX)], INDEX)
    shift = build.map("add", [shift, build.constant(starts.reshape(batch, *[1] * len(positions), channels))], INDEX)
    zeros: Ref = build.filled(0, y.dtype, (batch, *extents, channels))
    return [_channels_first(build.update(zeros, y, Layout(y.layout.shape, (0,) * len(y.layout.shape)), "add", shift))]


LOWERINGS = {
    each.__name__: each for each in (convolve_images, correlate_images, convolve_transposed, max_pool, max_unpool)
}
