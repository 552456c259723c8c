"""The geometry of a window that slides over an array's last axes, which convolution and pooling share."""

from __future__ import annotations

import itertools
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tensorlite.core.dtypes import DType
from tensorlite.core.sizes import Shape, typical

Index = tuple[Any, ...]


class Window(NamedTuple):
    """Each field has an entry for each axis. `padding` is a pair, before and after, in which a negative crops."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]
    dilation: tuple[int, ...]

    @property
    def ndim(self) -> int:
        return len(self.size)

    def positions(self, extents: Shape) -> Shape:
        """Return how many positions the window takes along each axis of these extents."""
        counts = []
        for extent, size, stride, padding, dilation in zip(extents, *self, strict=True):
            room = extent + sum(padding) - dilation * (size - 1) - 1
            if typical(room) < 0:
                raise ValueError(
                    f"a window of {self.size} with dilation {self.dilation} does not fit in {extents} "
                    f"with padding {self.padding}"
                )
            counts.append(room // stride + 1)
        return tuple(counts)


@lru_cache(maxsize=256)
def taps(window: Window, extents: tuple[int, ...]) -> list[tuple[Index, Index]]:
    """For each element of a window, in C order, index the positions where it is no padding, and what it reads there.

    Kernels loop over these, so they never make a padded copy.
    """
    axes = []
    for count, extent, size, stride, padding, dilation in zip(window.positions(extents), extents, *window, strict=True):
        pairs = []
        for offset in range(-padding[0], size * dilation - padding[0], dilation):
            first, stop = max(0, -(offset // stride)), min(count, -((offset - extent) // stride))
            start, length = first * stride + offset, max(stop - first, 0)
            pairs.append((slice(first, first + length), slice(start, start + length * stride, stride)))
        axes.append(pairs)
    return [
        ((..., *(written for written, _ in pairs)), (..., *(read for _, read in pairs)))
        for pairs in itertools.product(*axes)
    ]


def pieces(total: int, length: int) -> list[slice]:
    """Cut `range(total)` into slices of `length`, or of 1 if that is less."""
    length = max(length, 1)
    return [slice(start, min(start + length, total)) for start in range(0, total, length)]


def summing_dtype(dtype: DType) -> DType:
    """Return float32 for the half-precision floats, whose own sums lose too much, and any other dtype as it is."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind in "fV" else dtype
