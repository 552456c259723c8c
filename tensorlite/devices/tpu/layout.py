"""How much room an array takes, once its two innermost axes are padded to the vector unit's tiles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

SUBLANES, LANES = 8, 128


def tiles(size: int, tile: int) -> int:
    """Return how many tiles it takes to cover `size`."""
    return -(-size // tile)


def _row_major(shape: Sequence[int]) -> int:
    if len(shape) < 2:
        return tiles(math.prod(shape), LANES) * LANES
    *outer, rows, columns = shape
    height = 2 if rows <= 2 else 4 if rows <= 4 else SUBLANES
    return math.prod(outer) * tiles(rows, height) * height * tiles(columns, LANES) * LANES


def padded_size(shape: Sequence[int]) -> int:
    """Return the elements that are stored.

    Small images and filters would be nearly all padding, so their first two axes are tiled if that takes less.
    """
    if len(shape) >= 4 and max(shape[-2:]) < LANES:
        return min(_row_major(shape), _row_major((*shape[2:], *shape[:2])))
    return _row_major(shape)


def padded_bytes(shape: Sequence[int], dtype: Any) -> int:
    """Return the bytes that an array takes in a TPU's memory."""
    return padded_size(shape) * np.dtype(dtype).itemsize
