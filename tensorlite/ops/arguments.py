"""Reading the arguments that many functions have in common: shapes, axes and memory orders."""

from __future__ import annotations

import math
import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite.core.sizes import Shape, Size
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Axis, Tensor
from tensorlite.primitives.faults import report_faults


def as_shape(shape: Any) -> Shape:
    """Return one size or a sequence of them as a tuple of ints and named sizes."""
    if type(shape) is int or type(shape) is Size or getattr(shape, "ndim", 1) == 0 or not hasattr(shape, "__iter__"):
        shape = (shape,)
    return tuple([size if type(size) is Size else operator.index(size) for size in shape])


def as_new_shape(shape: Any) -> Shape:
    """As `as_shape`, for an array that is about to be made, and so can have no negative size."""
    shape = as_shape(shape)
    if any(size < 0 for size in shape if type(size) is int):
        raise ValueError(f"negative dimensions are not allowed, as in shape {shape}")
    return shape


def as_order(order: str | None, default: str, allowed: str = "CFAK") -> str:
    """Return the capital letter for a memory order."""
    if order is not None and not isinstance(order, str):
        raise TypeError(f"order must be a string, not {type(order).__name__}")
    letter = default if order is None else order.upper()
    if len(letter) != 1 or letter not in allowed:
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return letter


_ALL_AXES = [tuple(range(ndim)) for ndim in range(65)]


def as_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """Return one axis or several, counted from the front and in the order given. None stands for all."""
    return _ALL_AXES[ndim] if axis is None else normalize_axis_tuple(axis, ndim)


def reduction_axes(axis: Axis, ndim: int) -> tuple[int, ...]:
    """As `as_axes`, but sorted. Like NumPy's reductions, it accepts the axes 0 and -1 for a 0-d array."""
    if axis is None:
        return _ALL_AXES[ndim]
    if type(axis) is int:
        return () if ndim == 0 and axis in (0, -1) else (normalize_axis_index(axis, ndim),)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def along(axis: int, item: Any) -> tuple[Any, ...]:
    """Return the index that applies `item` to one axis."""
    return (*(slice(None),) * axis, item)


def on_axis(vector: Tensor, axis: int, ndim: int) -> Tensor:
    """Return a view of a vector that runs along one of `ndim` axes."""
    return vector[(*(None,) * axis, slice(None), *(None,) * (ndim - 1 - axis))]


def raise_if(faults: Any, message: str, kind: type[Exception] = ValueError) -> None:
    """Raise if any of some booleans is true. Unlike an `if`, this works under `jit` and `vmap` too."""
    report_faults(as_value(faults), kind=kind, message=message, for_each=False)


def warn_if(faults: Any, message: str, kind: type[Warning] = RuntimeWarning, for_each: bool = False) -> None:
    """As `raise_if`, with a warning: one in all, or one for each true element."""
    report_faults(as_value(faults), kind=kind, message=message, for_each=for_each)


def as_rows(a: Tensor, axis: Axis, keepdims: bool = False) -> tuple[Tensor, tuple[Any, ...]]:
    """Return `a` with the axes to be reduced merged into a last one, and the shape of the reduction's result."""
    axes = reduction_axes(axis, a.ndim)
    others = [each for each in range(a.ndim) if each not in axes]
    kept = tuple([a.shape[each] for each in others])
    rows = a.transpose([*others, *axes]).reshape((*kept, math.prod([a.shape[each] for each in axes])))
    return rows, tuple([1 if each in axes else size for each, size in enumerate(a.shape)]) if keepdims else kept
