"""NumPy's indexing on CuPy, which by itself wraps an index that is out of range and lets any repeat win."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import cupy
import numpy as np

from tensorlite.core.cotangents import Path
from tensorlite.core.device import Kernel
from tensorlite.primitives.indexing import region


def _checked(indices: Sequence[Any], sizes: Sequence[int]) -> list[Any]:
    """Return indices as int64, once the GPU has said that they are in range."""
    indices = [index.astype(np.int64, copy=False) for index in indices]
    try:
        picked = math.prod(np.broadcast_shapes(*(index.shape for index in indices)))
    except ValueError as error:
        raise IndexError(str(error)) from None
    for axis, (index, size) in enumerate(zip(indices, sizes, strict=False)):
        if picked and ((index < -size) | (index >= size)).any():
            culprit = index.max() if index.max() >= size else index.min()
            raise IndexError(f"index {int(culprit)} is out of bounds for axis {axis} with size {size}")
    return indices


def _winners(indices: Sequence[Any], sizes: Sequence[int]) -> tuple[Any, Any]:
    """Return the number of each write in C order, and the number of the last write to the same element."""
    places: Any = 0
    for index, size in zip(indices, sizes, strict=False):
        places = places * size + cupy.where(index < 0, index + size, index)
    flat = places.ravel()
    numbers = cupy.arange(flat.size).astype(np.uint64)
    marks = cupy.empty(math.prod(sizes[: len(indices)]), np.uint64)
    if flat.size:
        marks[flat] = 0
        cupy.maximum.at(marks, flat, numbers)
    return numbers.reshape(places.shape), (marks[flat] if flat.size else numbers).reshape(places.shape)


def _gather(x: Any, *indices: Any) -> Any:
    shape = region(x, indices, ()).shape
    checked = _checked(indices, x.shape)
    if not math.prod(shape):
        return cupy.empty(shape, x.dtype)
    return x[tuple([cupy.atleast_1d(index) for index in checked])].reshape(shape)


def _last_writes(*indices: Any, sizes: Sequence[int]) -> Any:
    numbers, winners = _winners(_checked(indices, sizes), sizes)
    return numbers == winners


def _write(plain: Kernel, adds: bool, base: Any, values: Any, *indices: Any, path: Path, donate: bool = False) -> Any:
    if not isinstance(values, cupy.ndarray):
        values = cupy.array(np.array(values, base.dtype))
    if not indices:
        return plain(base, values, path=path, donate=donate)
    sizes, shape = region(base, (), path).shape, region(base, indices, path).shape
    checked, values = _checked(indices, sizes), cupy.broadcast_to(values, shape)
    if not values.size:
        return base if donate else base.copy("K")
    # As vectors, which spares CuPy the cases of no axes and of broadcasting.
    front = shape[: len(shape) - len(sizes) + len(indices)]
    checked = [cupy.broadcast_to(index, front).ravel() for index in checked]
    values = values.reshape(-1, *sizes[len(indices) :])
    if not adds:  # All the repeats of an index write the last one's values.
        values = values[_winners(checked, sizes)[1].astype(np.int64)] if len(values) > 1 else values
    if not adds or base.dtype in (np.float32, np.float64):
        return plain(base, values, *checked, path=path, donate=donate)

    def added(part: Any, terms: Any, dtype: Any) -> Any:
        return plain(part.astype(dtype), terms.astype(dtype), *checked, path=path, donate=True)

    # The GPU adds atomically in only a few dtypes.
    total = base if donate else base.copy("K")
    if base.dtype.kind == "c":
        total.real, total.imag = added(base.real, values.real, float), added(base.imag, values.imag, float)
    else:
        total[...] = added(base, values, np.uint64 if base.dtype.kind in "biu" else np.float32).astype(base.dtype)
    return total


def kernels(plain: Mapping[str, Kernel]) -> dict[str, Kernel]:
    return {
        "gather": _gather,
        "last_writes": _last_writes,
        "assign": partial(_write, plain["assign"], False),
        "accumulate": partial(_write, plain["accumulate"], True),
    }
