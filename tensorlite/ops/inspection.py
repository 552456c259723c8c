"""Functions that answer a question about arrays, and so never need a gradient."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.value import SHARED
from tensorlite.handle.convert import as_value
from tensorlite.handle.leaving import peek
from tensorlite.handle.memory import root_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.creation import as_tensor, as_tensors
from tensorlite.ops.elementwise import isfinite, isnan

__all__ = ["allclose", "array_equal", "array_equiv", "isclose", "may_share_memory", "result_type", "shares_memory"]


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
    a, b = as_tensors([a1, a2])
    return a.shape == b.shape and bool(((a == b) | (isnan(a) & isnan(b)) if equal_nan else a == b).all())


@implements(np.array_equiv)
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Say whether two arrays broadcast together, and are then equal."""
    a, b = as_tensors([a1, a2])
    fit = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1], strict=False))
    return fit and bool((a == b).all())


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    """Return the dtype that NumPy's promotion gives."""
    return np.result_type(*(x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes))


@implements(np.shares_memory, np.may_share_memory)
def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: Any = None) -> bool:
    """Say whether a write to one array can show in the other."""
    x, y = as_value(a), as_value(b)
    separate = isinstance(a, Tensor) and isinstance(b, Tensor) and root_of(a) is not root_of(b)
    if separate and not x.memory == y.memory == SHARED:
        return False  # Memory that only separate Tensors have in common is copied at the first write.
    return bool(np.shares_memory(peek(x, "shares_memory"), peek(y, "shares_memory")))


may_share_memory = shares_memory
