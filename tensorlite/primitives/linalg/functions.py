"""The exponential and the square root of a matrix, and the Sylvester equation that differentiates the root."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tensorlite.core.value import Spec
from tensorlite.primitives.linalg import algebra
from tensorlite.primitives.linalg.algebra import joined, like_last, matrix_primitive, scipy_linalg
from tensorlite.primitives.shapes import as_column


def _expm_vjp(xp: Any, g: Any, a: Any) -> Any:
    """The derivative along `g` is the corner of the exponential of `[[a, g], [0, a]]`."""
    # A huge corner would make the kernel scale `a` down until its digits are lost.
    scale = algebra.max_abs(xp, g)
    scale = xp.where(scale > 0, scale, 1)
    block = joined(xp, joined(xp, a.mT, g / scale, -1), joined(xp, xp.where(False, a, 0), a.mT, -1), -2)
    size = a.shape[-1]
    return scale * algebra.rows(xp, algebra.columns(xp, xp.expm(block), size), 0, size)


def _sylvester_vjp(xp: Any, g: Any, a: Any, b: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    g_c = xp.sylvester(a.mT, b.mT, g)
    return [xp.matmul(-g_c, out.mT) if wanted[0] else None, xp.matmul(out.mT, -g_c) if wanted[1] else None, g_c]


def _sqrtm_vjp(xp: Any, g: Any, out: Any) -> Any:
    # For a singular root the equation has no solution, and LAPACK would solve a nearby one.
    sizes = xp.svdvals(xp.detach(out))
    ratio = algebra.columns(xp, sizes, -1) / algebra.columns(xp, sizes, 0, 1)
    regular = as_column(xp, ratio * ratio > 8 * algebra.epsilon(out))
    return algebra.nan_where(xp, xp.logical_not(regular), xp.sylvester(out.mT, out.mT, g))


expm = matrix_primitive("expm", "a", like_last, [_expm_vjp], lambda xp: lambda a: scipy_linalg().expm(a))
sylvester = matrix_primitive(
    "sylvester", "a b c", like_last, _sylvester_vjp, lambda xp: lambda *abc: scipy_linalg().solve_sylvester(*abc)
)
"""Returns `x` with `a @ x + x @ b == c`."""

sqrtm = matrix_primitive(
    "sqrtm",
    "a",
    lambda a: Spec(a.shape, algebra.complex_dtype(a)),
    [_sqrtm_vjp],
    lambda xp: lambda a: scipy_linalg().sqrtm(a).astype(algebra.complex_dtype(a)),
)
"""Returns the principal root as complex numbers, whatever its values turn out to be."""
