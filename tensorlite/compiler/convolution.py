"""Lowering convolution, with channels last in memory.

A convolution is one matrix product whose left operand, the im2col matrix of patches, is never built: tables say
where in the padded image each of its rows starts, and each run of its columns.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from tensorlite.compiler.builder import INDEX, Builder, Unsupported, permuted, sliced, split_k
from tensorlite.compiler.operations import Array, Ref
from tensorlite.core.layout import Layout
from tensorlite.primitives.neural.windows import Window

_LONGEST_RUN = 256
_MOST_PHASES = 16


def channels_last(x: Array) -> Array:
    return permuted(x, (0, *range(2, len(x.layout.shape)), 1))


def channels_first(x: Array) -> Array:
    rank = len(x.layout.shape)
    return permuted(x, (0, rank - 1, *range(1, rank - 1)))


def padded(build: Builder, images: Array, window: Window, fill: float) -> Array:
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
    result, whole, filler = build.empty(shape, images.dtype), Layout.dense(shape), build.cast(fill, images.dtype)
    result = build.update(result, images._replace(layout=inside), whole.subscript((slice(None), *spans)))
    for axis, span in enumerate(spans):
        for margin in (slice(span.start), slice(span.stop, None)):
            result = build.update(result, filler, whole.subscript((slice(None), *spans[:axis], margin)))
    return result


def window_layout(images: Layout, window: Window, positions: tuple[int, ...]) -> Layout:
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
    """Multiply the patches of each batch slice and group, or their transpose, by the matching matrix in `right`."""
    parts, groups, inner, columns = right.layout.shape
    if not columns or not inner or not x.layout.size or not build.supports("matmul", [x.dtype] * 3):
        raise Unsupported
    positions = window.positions(x.layout.shape[2:])
    images = build.whole(padded(build, channels_last(x), window, 0))
    patches = window_layout(Layout.dense(images.layout.shape), window, positions)
    channels = patches.shape[-1] // groups
    patches = patches._replace(shape=(patches.shape[0] // parts, *patches.shape[1:-1], channels))
    sides = [patches.permute(range(1 + window.ndim)), patches.permute(range(1 + window.ndim, len(patches.shape)))]
    rows, along = map(_offsets, reversed(sides) if transposed else sides)
    # The longest runs of evenly spaced columns that divide them all.
    step = int(along[1] - along[0]) if inner > 1 else 1
    even = int(np.gcd.reduce([inner, *(np.flatnonzero(np.diff(along) != step) + 1)]))
    run = max(length for length in range(1, min(even, _LONGEST_RUN) + 1) if even % length == 0)
    left = Layout((parts, groups, len(rows), inner), (patches.shape[0] * patches.strides[0], channels, 0, step))
    tables = [build.table(rows), build.table(along[::run].copy())]
    return build.product([images, build.stored(right), *tables], (parts, groups, len(rows), columns), left)


def _depthwise(build: Builder, x: Array, factors: Array, window: Window, groups: int, axes: Sequence[int]) -> Array:
    """Multiply `(batch, *positions, *window.size, channels in a group, groups)` by `factors`, and sum over `axes`.

    With one output to a group there is no matrix product, so the vectors run across the groups.
    """
    if not x.layout.size:
        raise Unsupported
    images = padded(build, channels_last(x), window, 0)
    images = build.whole(images) if groups > 1 else images
    *shape, channels = (layout := window_layout(images.layout, window, window.positions(x.layout.shape[2:]))).shape
    *strides, step = layout.strides
    each = channels // groups
    patches = images._replace(layout=Layout((*shape, each, groups), (*strides, step, each * step), layout.offset))
    terms = build.map("multiply", [patches, factors], x.dtype, order=range(len(shape) + 2))
    return build.reduce("add", terms, axes, tuple([n for at, n in enumerate(terms.layout.shape) if at not in axes]))


def convolve_images(build: Builder, x: Array, weight: Array, *, window: Window, groups: int) -> list[Array]:
    outputs, *rest = weight.layout.shape
    batch, positions, each = x.layout.shape[0], window.positions(x.layout.shape[2:]), outputs // groups
    if each == 1:
        taps = permuted(weight, (*range(2, window.ndim + 2), 1, 0))
        taps = build.copy(taps) if type(taps) is Ref else taps
        return [channels_first(_depthwise(build, x, taps, window, groups, range(1 + window.ndim, 2 + 2 * window.ndim)))]
    grouped = build.reshape(weight, (groups, each, *rest))
    filters = build.reshape(permuted(grouped, (0, *range(3, len(rest) + 2), 2, 1)), (1, groups, math.prod(rest), each))
    product = permuted(_patch_product(build, x, filters, window, False), (0, 2, 1, 3))
    return [channels_first(build.reshape(product, (batch, *positions, outputs)))]


def correlate_images(build: Builder, x: Array, y: Array, *, window: Window, groups: int) -> list[Array]:
    batch, outputs, *positions = y.layout.shape
    channels, each = x.layout.shape[1] // groups, outputs // groups
    if each == 1:
        slopes = sliced(build.whole(channels_last(y)), ..., *[None] * (window.ndim + 1), slice(None))
        weights = _depthwise(build, x, slopes, window, groups, range(1 + window.ndim))
        return [permuted(weights, (window.ndim + 1, window.ndim, *range(window.ndim)))]
    rows, inner = channels * math.prod(window.size), batch * math.prod(positions)
    most = 4 * split_k(rows, inner, each)
    parts = max([count for count in range(1, most + 1) if batch % count == 0], default=1)
    slopes = build.reshape(channels_last(y), (parts, inner // parts, groups, each))
    product = _patch_product(build, x, permuted(slopes, (0, 2, 1, 3)), window, True)
    product = build.reduce("add", product, [0], (groups, rows, each))
    weights = build.reshape(product, (groups, *window.size, channels, each))
    weights = permuted(weights, (0, window.ndim + 2, window.ndim + 1, *range(1, window.ndim + 1)))
    return [build.reshape(build.copy(weights), (outputs, channels, *window.size))]


class _Phase(NamedTuple):
    """Along one axis, the pixels that lie a whole number of strides apart, which the same taps reach."""

    pixels: slice
    taps: slice
    size: int
    padding: tuple[int, int]
    dilation: int


def _phases(window: Window, axis: int, extent: int, positions: int) -> list[_Phase]:
    size, stride, (before, _), dilation = list(zip(*window, strict=True))[axis]
    phases, common = [], math.gcd(stride, dilation)
    for first in range(min(stride, extent)):
        if taps := [tap for tap in range(size) if (first + before - tap * dilation) % stride == 0]:
            start, reach = (first + before - taps[-1] * dilation) // stride, (len(taps) - 1) * dilation // common
            padding = -start, start + len(range(first, extent, stride)) + reach - positions
            flipped = slice(taps[-1], None, -(stride // common))
            phases.append(_Phase(slice(first, None, stride), flipped, len(taps), padding, dilation // common))
    return phases


def convolve_transposed(
    build: Builder, y: Array, weight: Array, *, window: Window, groups: int, extents: tuple[int, ...]
) -> list[Array]:
    """Each phase of the result is a convolution with some of the weights, flipped. So no zeros are multiplied."""
    if math.prod(window.stride) > _MOST_PHASES:
        raise Unsupported
    outputs, channels, *size = weight.layout.shape
    grouped = build.reshape(weight, (groups, outputs // groups, channels, *size))
    swapped = permuted(grouped, (0, 2, 1, *range(3, window.ndim + 3)))
    swapped = build.reshape(swapped, (groups * channels, outputs // groups, *size))
    result = build.filled(0, y.dtype, (y.layout.shape[0], *extents, groups * channels))
    for phase in itertools.product(*map(partial(_phases, window), range(window.ndim), extents, y.layout.shape[2:])):
        pixels, taps, lengths, padding, dilation = zip(*phase, strict=True)
        unstrided = Window(lengths, (1,) * window.ndim, padding, dilation)
        (part,) = convolve_images(build, y, sliced(swapped, ..., *taps), window=unstrided, groups=groups)
        if max(window.stride) == 1:
            return [part]
        result = build.update(result, channels_last(part), result.layout.subscript((slice(None), *pixels)))
    return [channels_first(result)]


LOWERINGS = {each.__name__: each for each in (convolve_images, correlate_images, convolve_transposed)}
