"""Comparing arrays, and testing their contents, types and memory. Nothing here has a gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.value import SHARED
from tensorlite.handle.dispatch import implements
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import is_scalar, root_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.creation import zeros_like
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import isfinite, isinf, isnan, logical_and, signbit
from tensorlite.ops.host import to_numpy
from tensorlite.ops.results import as_result

__all__ = [
    "allclose", "array_equal", "array_equiv", "isclose", "iscomplex", "iscomplexobj", "isfortran", "isneginf",
    "isposinf", "isreal", "isrealobj", "isscalar", "may_share_memory", "shares_memory",
]  # fmt: skip


@delegates(np.isclose)
def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Say where `abs(a - b) <= atol + rtol * abs(b)`."""
    # An inexact `b` keeps the difference of integers from wrapping around.
    a, b = as_tensor(a, b).detach(), (b if type(b) in (int, float, complex) else as_tensor(b, a).detach()) * 1.0
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    """Say whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


def _numeric_pair(a1: Any, a2: Any) -> list[Tensor] | None:
    """Return Tensors, unless one operand is what no Tensor can hold, such as None, a string or a ragged list."""
    try:
        return as_tensors(a1, a2)
    except (TypeError, ValueError):
        return None


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Say whether two arrays have the same shape and elements."""
    if not (pair := _numeric_pair(a1, a2)):
        return np.array_equal(*to_numpy((a1, a2), "array_equal"))
    a, b = pair
    return a.shape == b.shape and bool(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


@implements(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Say whether two arrays broadcast together, and are then equal."""
    if not (pair := _numeric_pair(a1, a2)):
        return np.array_equiv(*to_numpy((a1, a2), "array_equiv"))
    a, b = pair
    fit = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return fit and bool((a == b).all())


@delegates(np.iscomplex)
def iscomplex(x: ArrayLike) -> Tensor:
    """Say where the imaginary part is not zero."""
    x = as_tensor(x)
    return x.imag != 0 if x.dtype.kind == "c" else as_result(zeros_like(x, bool))


@delegates(np.isreal)
def isreal(x: ArrayLike) -> Tensor:
    """Say where the imaginary part is zero."""
    return ~iscomplex(x)


@implements(np.iscomplexobj)
def iscomplexobj(x: ArrayLike) -> bool:
    """Say whether the dtype is complex."""
    return as_tensor(x).dtype.kind == "c"


@implements(np.isrealobj)
def isrealobj(x: ArrayLike) -> bool:
    """Say whether the dtype is not complex."""
    return not iscomplexobj(x)


@delegates(np.isposinf)
def isposinf(x: ArrayLike, out: Any = None) -> Tensor:
    """Say where real numbers are positive infinity."""
    return logical_and(isinf(x), ~signbit(x), out=out)


@delegates(np.isneginf)
def isneginf(x: ArrayLike, out: Any = None) -> Tensor:
    """Say where real numbers are negative infinity."""
    return logical_and(isinf(x), signbit(x), out=out)


def isscalar(element: Any) -> bool:
    """Say whether this is a number or a string. What NumPy would return as a scalar is one; a 0-d array is not."""
    return is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


def isfortran(a: ArrayLike) -> bool:
    """Say whether the elements lie in Fortran order, and not in C order too."""
    return bool(a.flags.fnc)


def _overlap(test: Any, a: ArrayLike, b: ArrayLike, max_work: int | None) -> bool:
    x, y = as_value(a), as_value(b)
    separate = isinstance(a, Tensor) and isinstance(b, Tensor) and root_of(a) is not root_of(b)
    if separate and not x.memory == y.memory == SHARED:
        return False  # Memory that only separate Tensors have in common is copied at the first write.
    return bool(test(peek(x, test.__name__), peek(y, test.__name__), max_work))


@implements(np.shares_memory)
def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Say whether a write to one array can show in the other."""
    return _overlap(np.shares_memory, a, b, max_work)


@implements(np.may_share_memory)
def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int | None = None) -> bool:
    """Say whether the ranges of memory that two arrays span overlap, which is quicker to tell."""
    return _overlap(np.may_share_memory, a, b, max_work)
