"""Less common views, and arrays with a layout that a caller needs."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite.handle.table import FUNCTIONS, implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.creation import (
    array,
    as_tensor,
    as_tensors,
    asarray,
    copy,
)
from tensorlite.ops.shapes import (
    atleast_2d,
    flip,
    moveaxis,
    swapaxes,
)

__all__ = [
    "asanyarray", "asarray_chkfinite", "asfortranarray", "atleast_3d", "fliplr", "flipud", "isfortran", "packbits",
    "require", "rollaxis", "rot90", "unpackbits",
]  # fmt: skip

asanyarray = asarray

_REQUIREMENTS = {
    "C_CONTIGUOUS": "C", "CONTIGUOUS": "C", "F_CONTIGUOUS": "F", "FORTRAN": "F", "ALIGNED": "A", "WRITEABLE": "W",
    "OWNDATA": "O", "ENSUREARRAY": "E",
}  # fmt: skip


@implements(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> Tensor:
    """Return the values in Fortran order, with at least one axis."""
    return array(a, dtype, copy=None, order="F", ndmin=1, like=like)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: str | None = None) -> Tensor:
    """As `asarray`, but raise if any element is infinite or NaN."""
    a = asarray(a, dtype, order)
    if not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


@implements(np.require)
def require(a: ArrayLike, dtype: Any = None, requirements: Iterable[str] | None = None, *, like: Any = None) -> Tensor:
    """Return `a`, or a copy if it lacks the dtype or one of the flags that `requirements` names."""
    wanted = {_REQUIREMENTS.get(name.upper(), name.upper()) for name in requirements or ()}
    if unknown := wanted - set(_REQUIREMENTS.values()):
        raise KeyError(f"require knows no flag {unknown.pop()!r}")
    if {"C", "F"} <= wanted:
        raise ValueError("require cannot give both 'C' and 'F' order")
    order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    result = asarray(a, dtype, order, like=like)
    return result if all(result.flags[flag] for flag in wanted - {"E"}) else copy(result, order)


def isfortran(a: ArrayLike) -> bool:
    """Say whether the elements lie in Fortran order, and not in C order too."""
    return bool(a.flags.fnc)


@implements(np.atleast_3d)
def atleast_3d(*arys: ArrayLike) -> Any:
    """Return each array with at least three axes: a vector as (1, n, 1), and a matrix as (m, n, 1)."""
    raised = [a if a.ndim > 2 else atleast_2d(a)[..., None] for a in as_tensors(arys)]
    return raised[0] if len(raised) == 1 else tuple(raised)


@implements(np.rollaxis)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """Return a view with `axis` moved in front of the axis that was at `start`."""
    a = as_tensor(a)
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


def _flipped(m: Tensor, axis: int, name: str) -> Tensor:
    if m.ndim <= axis:
        raise ValueError(f"{name} needs an array with at least {axis + 1} axes, not shape {m.shape}")
    return flip(m, axis)


@implements(np.flipud)
def flipud(m: ArrayLike) -> Tensor:
    """Return a view with the rows in reverse."""
    return _flipped(as_tensor(m), 0, "flipud")


@implements(np.fliplr)
def fliplr(m: ArrayLike) -> Tensor:
    """Return a view with the columns in reverse."""
    return _flipped(as_tensor(m), 1, "fliplr")


@implements(np.rot90)
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Return a view turned by `k` quarters, from the first of `axes` towards the second."""
    m = as_tensor(m)
    if len(axes) != 2:
        raise ValueError(f"rot90 turns in the plane of two axes, not {axes}")
    first, second = normalize_axis_tuple(axes, m.ndim)
    quarters = operator.index(k) % 4
    turned = flip(m, [(), (second,), (first, second), (first,)][quarters])
    return swapaxes(turned, first, second) if quarters % 2 else turned


@implements(np.packbits)
def packbits(a: ArrayLike, /, axis: int | None = None, bitorder: str = "big") -> Tensor:
    """Pack each eight truth values into a uint8."""
    return FUNCTIONS[None](np.packbits, (as_tensor(a), axis, bitorder), {})


@implements(np.unpackbits)
def unpackbits(a: ArrayLike, /, axis: int | None = None, count: int | None = None, bitorder: str = "big") -> Tensor:
    """Unpack each uint8 into its eight bits."""
    return FUNCTIONS[None](np.unpackbits, (as_tensor(a), axis, count, bitorder), {})
