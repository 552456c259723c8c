"""`numpy.polynomial`, with gradients for evaluating a series and its basis. Every other name is NumPy's own."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Hermite, HermiteE, Laguerre, Legendre, Polynomial, polyutils
from numpy.polynomial import set_default_printstyle as set_default_printstyle

from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.ops.conversion import as_inexact, as_tensor, as_tensors
from tensorlite.ops.delegation import delegates
from tensorlite.ops.fallback import run_in_numpy
from tensorlite.ops.joining import stack
from tensorlite.ops.shapes import atleast_1d

__all__ = [
    "Chebyshev", "Hermite", "HermiteE", "Laguerre", "Legendre", "Polynomial", "chebyshev", "hermite", "hermite_e",
    "laguerre", "legendre", "polynomial", "polyutils", "set_default_printstyle",
]  # fmt: skip
__dir__ = __all__.copy

Recurrence = Callable[[int, Any], tuple[Any, float]]
"""From `k` and `x` to the `a` and `b` with which a basis goes on: `P[k + 1] = a * P[k] - b * P[k - 1]`."""


def _functions(recurrence: Recurrence) -> dict[str, Callable[..., Tensor]]:
    """Return the functions of one basis, by their names without its prefix."""

    def val(x: ArrayLike, c: ArrayLike, tensor: bool = True) -> Tensor:
        """Evaluate the series whose coefficients run along the first axis of `c`, by Clenshaw's rule."""
        if isinstance(x, list | tuple | np.ndarray | Tensor):
            x, c = as_tensors(x, c)
        c = as_inexact(atleast_1d(c))
        c = c.reshape(c.shape + (1,) * x.ndim) if tensor and isinstance(x, Tensor) else c
        # Adding zeros gives a constant the shape of `x`. For powers NumPy always does, though an infinity makes it NaN.
        total, later = c[-1] + x * 0 if len(c) == 1 or not recurrence(1, 0)[1] else c[-1], 0
        for k in reversed(range(len(c) - 1)):
            b = recurrence(k + 1, 0)[1]
            total, later = c[k] + recurrence(k, x)[0] * total - (b * later if b else 0), total
        return total

    def at_points(*points: ArrayLike, c: ArrayLike) -> Tensor:
        first, *others, c = as_tensors(*points, c)
        if any(other.shape != first.shape for other in others):
            raise ValueError(f"the coordinates need one shape, not {[each.shape for each in (first, *others)]}")
        return functools.reduce(lambda series, x: val(x, series, False), others, val(first, c))

    def val2d(x: ArrayLike, y: ArrayLike, c: ArrayLike) -> Tensor:
        """Evaluate a series in two variables at the points `(x, y)`."""
        return at_points(x, y, c=c)

    def val3d(x: ArrayLike, y: ArrayLike, z: ArrayLike, c: ArrayLike) -> Tensor:
        """Evaluate a series in three variables at the points `(x, y, z)`."""
        return at_points(x, y, z, c=c)

    def grid2d(x: ArrayLike, y: ArrayLike, c: ArrayLike) -> Tensor:
        """Evaluate a series in two variables at every pair of an `x` and a `y`."""
        return val(y, val(x, as_tensor(c, x, y)))

    def grid3d(x: ArrayLike, y: ArrayLike, z: ArrayLike, c: ArrayLike) -> Tensor:
        """Evaluate a series in three variables at every triple of an `x`, a `y` and a `z`."""
        return val(z, val(y, val(x, as_tensor(c, x, y, z))))

    def vander(x: ArrayLike, deg: int) -> Tensor:
        """Return the basis up to degree `deg` at each of `x`, along a new last axis."""
        if operator.index(deg) < 0:
            raise ValueError(f"a degree cannot be negative, as {deg} is")
        x = as_inexact(atleast_1d(x))
        basis = [x * 0 + 1, recurrence(0, x)[0]]
        for k in range(1, deg):
            a, b = recurrence(k, x)
            basis.append(a * basis[k] - (b * basis[k - 1] if b else 0))
        return stack(basis[: deg + 1], -1)

    return {function.__name__: function for function in (val, val2d, val3d, grid2d, grid3d, vander)}


def _without_gradient(thing: Any) -> Any:
    """Return a function of NumPy's so that it makes Tensors, and raises where a gradient would be lost."""
    if isinstance(thing, type) or not callable(thing):
        return thing
    return functools.wraps(thing)(lambda *args, **kwargs: run_in_numpy(thing, args, kwargs))


def _basis(name: str, prefix: str, recurrence: Recurrence) -> ModuleType:
    """Make the submodule for a basis, so that an import statement can find it."""
    theirs = getattr(np.polynomial, name)
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}", f"As `{theirs.__name__}`.")
    vars(module).update({each: _without_gradient(getattr(theirs, each)) for each in theirs.__all__})
    vars(module)["__all__"] = theirs.__all__
    for suffix, function in _functions(recurrence).items():
        function.__name__ = function.__qualname__ = prefix + suffix
        function.__module__ = module.__name__
        setattr(module, function.__name__, delegates(getattr(theirs, function.__name__))(function))
    return module


polynomial = _basis("polynomial", "poly", lambda k, x: (x, 0))
chebyshev = _basis("chebyshev", "cheb", lambda k, x: (2 * x if k else x, 1))
legendre = _basis("legendre", "leg", lambda k, x: (x * ((2 * k + 1) / (k + 1)), k / (k + 1)))
laguerre = _basis("laguerre", "lag", lambda k, x: ((2 * k + 1 - x) / (k + 1), k / (k + 1)))
hermite = _basis("hermite", "herm", lambda k, x: (2 * x, 2 * k))
hermite_e = _basis("hermite_e", "herme", lambda k, x: (x, k))
