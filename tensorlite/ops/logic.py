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
from tensorlite.ops.elementwise import isfinite, isinf, isnan, logical_and, signbit
from tensorlite.ops.results import as_result

__all__ = [
    "allclose", "array_equal", "array_equiv", "isclose", "iscomplex", "iscomplexobj", "isfortran", "isneginf",
    "isposinf", "isreal", "isrealobj", "isscalar", "may_share_memory", "shares_memory",
]  # fmt: skip


@implements(np.isclose)
def isclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Tensor:
    """Say where `abs(a - b) <= atol + rtol * abs(b)`."""
    a, b = as_tensor(a, b).detach(), b if type(b) in (int, float, complex) else as_tensor(b, a).detach() * 1.0
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & isfinite(b)) | (a == b)
    return close | (isnan(a) & isnan(b)) if equal_nan else close


@implements(np.allclose)
def allclose(a: ArrayLike, b: ArrayLike, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> bool:
    """Say whether `isclose` holds everywhere."""
    return bool(isclose(a, b, rtol, atol, equal_nan).all())


@implements(np.array_equal)
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Say whether two arrays have the same shape and elements."""
    a, b = as_tensors(a1, a2)
    return a.shape == b.shape and bool(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


@implements(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Say whether two arrays broadcast together, and are then equal."""
    a, b = as_tensors(a1, a2)
    fit = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return fit and bool((a == b).all())


@implements(np.iscomplex)
def iscomplex(x: ArrayLike) -> Tensor:
    """Say where the imaginary part is not zero."""
    x = as_tensor(x)
    return x.imag != 0 if x.dtype.kind == "c" else as_result(zeros_like(x, bool))


@implements(np.isreal)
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


@implements(np.isposinf)
def isposinf(x: ArrayLike, out: Any = None) -> Tensor:
    """Say where real numbers are positive infinity."""
    return logical_and(isinf(x), ~signbit(x), out=out)


@implements(np.isneginf)
def isneginf(x: ArrayLike, out: Any = None) -> Tensor:
    """Say where real numbers are negative infinity."""
    return logical_and(isinf(x), signbit(x), out=out)


def isscalar(element: Any) -> bool:
    """Say whether this is a number or a string. What NumPy would return as a scalar is one; a 0-d array is not."""
    return is_scalar(element) if isinstance(element, Tensor) else np.isscalar(element)


def isfortran(a: ArrayLike) -> bool:
    """Say whether the elements lie in Fortran order, and not in C order too."""
    return bool(a.flags.fnc)


@implements(np.shares_memory, np.may_share_memory)
def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = None) -> bool:
    """Say whether a write to one array can show in the other."""
    x, y = as_value(a), as_value(b)
    separate = isinstance(a, Tensor) and isinstance(b, Tensor) and root_of(a) is not root_of(b)
    if separate and not x.memory == y.memory == SHARED:
        return False  # Memory that only separate Tensors have in common is copied at the first write.
    return bool(np.shares_memory(peek(x, "shares_memory"), peek(y, "shares_memory")))


may_share_memory = shares_memory
