"""Maximum and average pooling, with a fixed window or a fixed output size."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from tensorlite.core.sizes import Shape, same
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.fusion import fuses
from tensorlite.ops.neural.arguments import Images, Ints, beside, floating, in_dtype, per_axis, widened
from tensorlite.ops.selection import take, take_along_axis, where
from tensorlite.primitives.neural.pooling import max_pool, sum_pool
from tensorlite.primitives.neural.windows import Window

_MOST_TAPS = 49
"""Beyond this many elements in a window, looking for the largest is quicker than comparing each."""
OutputSize = int | Sequence[int | None]
"""One extent for all the spatial axes, or one for each, where None keeps the input's."""


def _window(extents: Shape, size: Ints, stride: Ints | None, padding: Ints, dilation: Ints, ceil_mode: bool) -> Window:
    ndim = len(extents)
    sizes, dilations = per_axis(size, ndim, "kernel_size"), per_axis(dilation, ndim, "dilation")
    strides = sizes if stride is None else per_axis(stride, ndim, "stride")
    pairs = []
    for extent, length, step, margin, gap in zip(
        extents, sizes, strides, per_axis(padding, ndim, "padding", 0), dilations, strict=True
    ):
        if 2 * margin > length:
            raise ValueError(f"pooling's padding {padding} is more than half of its kernel_size {size}")
        extra = 0
        if ceil_mode:  # One more position takes in what is left over, unless it would start in the padding.
            room = extent + 2 * margin - gap * (length - 1) - 1
            extra = -room % step if room + -room % step < extent + margin else 0
        pairs.append((margin, margin + extra))
    return Window(sizes, strides, tuple(pairs), dilations)


def _ordered(images: Tensor) -> Tensor:
    if images.dtype.kind == "c":
        raise TypeError(f"complex numbers have no largest, so max pooling cannot take {images.dtype}")
    return images


def _maxima(images: Tensor, window: Window) -> tuple[Tensor, Tensor]:
    values, indices = max_pool(value_of(_ordered(images)), window=window, extents=images.shape[2:])
    return wrap(values), wrap(indices)


def _averages(images: Tensor, window: Window, counts: Sequence[Any]) -> Tensor:
    """Divide each position's sum by the product of its counts along the axes."""
    sums = wrap(sum_pool(value_of(widened(images)), window=window, extents=images.shape[2:]))
    return in_dtype(sums / beside(reduce(np.multiply.outer, counts), sums, sums.dtype), images.dtype)


def _counts(window: Window, extents: Shape, with_padding: bool) -> list[Any]:
    """Return, for each axis, how many elements each position covers. The overhang of `ceil_mode` never counts."""
    counts: list[Any] = []
    for count, extent, size, step, (margin, _), _ in zip(window.positions(extents), extents, *window, strict=True):
        starts, (low, high) = np.arange(count) * step - margin, (-margin, margin) if with_padding else (0, 0)
        counts.append(np.minimum(starts + size, extent + high) - np.maximum(starts, low))
    return counts


@fuses
def _window_means(images: Tensor, window: Window, divisor: int | None, with_padding: bool) -> Tensor:
    return _averages(images, window, [divisor] if divisor else _counts(window, images.shape[2:], with_padding))


def _named(function: Callable[..., Any], ndim: int) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = f"{function.__name__}{ndim}d"
    return function


def _fixed(ndim: int) -> tuple[Callable[..., Any], Callable[..., Tensor]]:
    def max_pool(
        input: ArrayLike,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
        *,
        channels_last: bool = False,
    ) -> Any:
        """Return the largest element in each window. The first of equals wins, and gets all the gradient."""
        images = Images(floating(input), ndim, channels_last, max_pool.__name__)
        window = _window(images.batch.shape[2:], kernel_size, stride, padding, dilation, ceil_mode)
        values, indices = _maxima(images.batch, window)
        return (images.restore(values), images.restore(indices)) if return_indices else images.restore(values)

    def avg_pool(
        input: ArrayLike,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
        *,
        channels_last: bool = False,
    ) -> Tensor:
        """Return the mean of each window, in which the padding counts as zeros if `count_include_pad`."""
        images = Images(floating(input), ndim, channels_last, avg_pool.__name__)
        window = _window(images.batch.shape[2:], kernel_size, stride, padding, 1, ceil_mode)
        divisor = math.prod(window.size) if count_include_pad and not ceil_mode else None
        if divisor_override is not None:
            (divisor,) = per_axis(divisor_override, 1, "divisor_override")
        return images.restore(_window_means(images.batch, window, divisor, count_include_pad))

    return _named(max_pool, ndim), _named(avg_pool, ndim)


def _targets(images: Tensor, output_size: OutputSize) -> tuple[int, ...]:
    extents = images.shape[2:]
    if any(same(extent, 0) for extent in extents):
        raise ValueError(f"adaptive pooling needs elements along each spatial axis, not extents {extents}")
    if isinstance(output_size, Sequence) and len(output_size) == len(extents):
        output_size = [own if size is None else size for size, own in zip(output_size, extents, strict=True)]
    return per_axis(output_size, len(extents), "output_size")  # type: ignore[arg-type]


@lru_cache(maxsize=64)
def _members(extents: tuple[int, ...], targets: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Return a row of flat indices for each adaptive window, filled up with repeats, and which of them are not."""
    members: Any = np.zeros((1, 1), np.intp)
    real: Any = np.ones((1, 1), bool)
    for extent, target in zip(extents, targets, strict=True):
        numbers = np.arange(target)[:, None]
        starts, stops = numbers * extent // target, -(-(numbers + 1) * extent // target)
        places = starts + np.arange((stops - starts).max())
        members = members[:, None, :, None] * extent + np.minimum(places, stops - 1)[:, None]
        real = real[:, None, :, None] & (places < stops)[:, None]
        members, real = (each.reshape(len(each) * target, -1) for each in (members, real))
    return members, real


def _even_window(extents: Shape, targets: tuple[int, ...]) -> Window | None:
    """Return the window that tiles the extents in just so many positions, if there is one."""
    if any(map(operator.mod, extents, targets)):
        return None
    sizes = tuple(map(operator.floordiv, extents, targets))
    return Window(sizes, sizes, ((0, 0),) * len(sizes), (1,) * len(sizes))


def _planes(images: Tensor) -> Tensor:
    return images.reshape(*images.shape[:2], math.prod(images.shape[2:]))


@fuses
def _adaptive_means(images: Tensor, targets: tuple[int, ...]) -> Tensor:
    if set(targets) == {1}:
        return images.mean(tuple(range(2, images.ndim)), keepdims=True)
    if window := _even_window(extents := tuple(map(int, images.shape[2:])), targets):
        return _averages(images, window, [math.prod(window.size)])
    members, real = _members(extents, targets)
    sums = where(real, take(_planes(widened(images)), members, 2), 0).sum(-1)
    means = sums / beside(real.sum(-1), sums, sums.dtype)
    return means.astype(images.dtype, "C").reshape(*images.shape[:2], *targets)


@fuses
def _adaptive_maxima(images: Tensor, targets: tuple[int, ...]) -> Tensor:
    planes, extents = _planes(images), tuple(map(int, images.shape[2:]))
    if set(targets) == {1}:
        winners = planes.argmax(-1, keepdims=True)
    else:
        members = beside(_members(extents, targets)[0], images)
        winners = members[np.arange(len(members)), take(planes.detach(), members, 2).argmax(-1)]
    return take_along_axis(planes, winners, 2).reshape(*images.shape[:2], *targets)


def _adaptive(ndim: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def adaptive_max_pool(input: ArrayLike, output_size: OutputSize, *, channels_last: bool = False) -> Tensor:
        """Return the largest element in each of `output_size` windows that cover the input evenly."""
        images = Images(floating(input), ndim, channels_last, adaptive_max_pool.__name__)
        targets = _targets(_ordered(images.batch), output_size)
        window = _even_window(tuple(map(int, images.batch.shape[2:])), targets)
        if window and math.prod(window.size) <= _MOST_TAPS:
            return images.restore(_maxima(images.batch, window)[0])
        return images.restore(_adaptive_maxima(images.batch, targets))

    def adaptive_avg_pool(input: ArrayLike, output_size: OutputSize, *, channels_last: bool = False) -> Tensor:
        """Return the mean of each of `output_size` windows that cover the input evenly."""
        images = Images(floating(input), ndim, channels_last, adaptive_avg_pool.__name__)
        return images.restore(_adaptive_means(images.batch, _targets(images.batch, output_size)))

    return _named(adaptive_max_pool, ndim), _named(adaptive_avg_pool, ndim)


max_pool1d, avg_pool1d = _fixed(1)
max_pool2d, avg_pool2d = _fixed(2)
max_pool3d, avg_pool3d = _fixed(3)
adaptive_max_pool1d, adaptive_avg_pool1d = _adaptive(1)
adaptive_max_pool2d, adaptive_avg_pool2d = _adaptive(2)
adaptive_max_pool3d, adaptive_avg_pool3d = _adaptive(3)
