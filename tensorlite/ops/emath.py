"""Functions that turn complex where a real argument is outside their real domain, as in `numpy.emath`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.handle.dispatch import FUNCTIONS, implements
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_inexact, as_tensor, as_tensors

__all__ = ["arccos", "arcsin", "arctanh", "log", "log2", "log10", "logn", "power", "sqrt"]
__dir__ = __all__.copy


def _is_negative(x: Tensor) -> Tensor:
    return x < 0


def _is_beyond_one(x: Tensor) -> Tensor:
    return abs(x) > 1


def _complex_if_outside(x: Tensor, is_outside: Callable[[Tensor], Tensor]) -> Tensor:
    if x.dtype.kind == "c" or not is_outside(x).any():
        return x
    return x.astype(np.complex64 if x.dtype.char in "bBhHf" else np.complex128)


def _define(ufunc: np.ufunc, is_outside: Callable[[Tensor], Tensor]) -> Any:
    def function(x: ArrayLike) -> Tensor:
        return FUNCTIONS[ufunc](_complex_if_outside(as_tensor(x), is_outside))

    function.__name__ = function.__qualname__ = ufunc.__name__
    function.__doc__ = f"As `{ufunc.__name__}`, but complex if any element has no real result."
    return implements(getattr(np.emath, ufunc.__name__))(function)


sqrt, log, log2, log10 = (_define(ufunc, _is_negative) for ufunc in (np.sqrt, np.log, np.log2, np.log10))
arcsin, arccos, arctanh = (_define(ufunc, _is_beyond_one) for ufunc in (np.arcsin, np.arccos, np.arctanh))


@implements(np.emath.logn)
def logn(n: ArrayLike, x: ArrayLike) -> Tensor:
    """Return the logarithm of `x` to the base `n`."""
    n, x = as_tensors(n, x)
    return log(x) / log(n)


@implements(np.emath.power)
def power(x: ArrayLike, p: ArrayLike) -> Tensor:
    """Return `x ** p`, which is complex if any of `x` is negative, and not an integer if any of `p` is."""
    x, p = as_tensors(x, p)
    return _complex_if_outside(x, _is_negative) ** (as_inexact(p) if p.dtype.kind == "i" and (p < 0).any() else p)
