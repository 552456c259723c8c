"""`scipy.linalg`, with gradients.

The flags `overwrite_*` and `check_finite` are accepted and ignored: no input is changed, and NaN spreads.
"""

from __future__ import annotations

from itertools import accumulate, pairwise

import numpy as np

from tensorlite.core.dtypes import real_dtype
from tensorlite.core.sizes import broadcast_shapes, same
from tensorlite.handle.operands import device_of
from tensorlite.handle.tensor import ArrayLike, Tensor
from tensorlite.lib.stride_tricks import sliding_window_view
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.creation import arange, eye, zeros
from tensorlite.ops.joining import concatenate
from tensorlite.ops.linalg import decompositions, solving
from tensorlite.ops.linalg.arguments import (
    adjoint,
    as_matrices,
    check_matrices,
    lapack_operands,
    real_if_possible,
    run_solver,
)
from tensorlite.ops.matrices import tril, triu
from tensorlite.ops.results import run
from tensorlite.ops.selection import take_along_axis, where
from tensorlite.ops.shapes import atleast_1d, atleast_2d, broadcast_to
from tensorlite.primitives.linalg import factorizations, functions, solves
from tensorlite.scipy.forwarding import forward_to_scipy, names_in_scipy

__getattr__ = forward_to_scipy(__name__)
__dir__ = names_in_scipy(__name__)

_ALIASES = {
    None: "gen",
    "general": "gen",
    "banded": "gen",
    "symmetric": "sym",
    "hermitian": "her",
    "positive definite": "pos",
}
_BANDS = {"diagonal": (0, 0), "tridiagonal": (-1, 1), "upper triangular": (0, None), "lower triangular": (None, 0)}


def _system(name: str, a: ArrayLike, b: ArrayLike) -> list[Tensor]:
    a, b = lapack_operands(name, a, b)
    check_matrices(name, a)
    return [a, b]


def _transposed(a: Tensor, trans: int | str) -> Tensor:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans is 0, 1 or 2, or 'N', 'T' or 'C', not {trans!r}")
    return a if trans in (0, "N") else a.mT if trans in (1, "T") else adjoint(a)


def _as_assumed(a: Tensor, assume_a: str | None, lower: bool) -> Tensor:
    """Return the matrix that `a` stands for, of which LAPACK would read only a part."""
    kind = _ALIASES.get(assume_a, assume_a)
    if kind in ("sym", "her", "pos"):
        flip = (lambda x: x.mT) if kind == "sym" else adjoint
        return solving.from_lower_triangle(a if lower else flip(a), flip)
    if kind in _BANDS:
        first, last = _BANDS[kind]
        a = a if first is None else triu(a, first)
        return a if last is None else tril(a, last)
    if kind != "gen":
        raise ValueError(f"{assume_a!r} is not a recognized matrix structure")
    return a


def solve(
    a: ArrayLike,
    b: ArrayLike,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Tensor:
    """Return `x` with `a @ x == b`, reading only the part of `a` that `assume_a` calls for."""
    a, b = _system("solve", atleast_2d(as_tensor(a, b)), atleast_1d(as_tensor(b, a)))
    if assume_a in ("pos", "positive definite"):
        return cho_solve(cho_factor(a.mT, not lower) if transposed else cho_factor(a, lower), b)
    return solving.solve(_transposed(_as_assumed(a, assume_a, lower), int(transposed)), b)


def inv(
    a: ArrayLike,
    overwrite_a: bool = False,
    check_finite: bool = True,
    *,
    assume_a: str | None = None,
    lower: bool = False,
) -> Tensor:
    """Return the inverse."""
    return solving.inv(_as_assumed(as_matrices("inv", a), assume_a, lower))


def det(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """Return the determinant, in double precision."""
    a = as_matrices("det", a)
    return decompositions.det(a.astype(np.promote_types(a.dtype, float), copy=False))


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Return `x` with `a @ x == b`, reading one triangle of `a`."""
    a, b = _system("solve_triangular", a, b)
    lower = bool(lower) == (trans in (0, "N"))
    return run_solver(
        "solve_triangular", solves.solve_triangular, _transposed(a, trans), b, lower=lower, unit=bool(unit_diagonal)
    )


def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Tensor:
    """Return `x` with `a @ x + x @ b == q`."""
    a, b, q = lapack_operands("solve_sylvester", a, b, q)
    check_matrices("solve_sylvester", a)
    check_matrices("solve_sylvester", b)
    if not same(q.shape[-2:], (a.shape[-1], b.shape[-1])):
        raise ValueError(f"solve_sylvester with shapes {a.shape} and {b.shape} cannot take a right side of {q.shape}")
    return run(functions.sylvester, a, b, q)


def cholesky(a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True) -> Tensor:
    """Return the triangular factor of a positive definite matrix, by default the upper."""
    return decompositions.cholesky(atleast_2d(a), upper=not lower)


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Tensor, bool]:
    """Return what `cho_solve` needs. The unused triangle holds zeros."""
    return cholesky(a, lower), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Tensor:
    """Return `x` with `a @ x == b`, given a Cholesky factor of `a`."""
    c, lower = c_and_lower
    c, b = _system("cho_solve", c, b)
    if b.ndim == 1:
        return cho_solve((c, lower), b[:, None])[..., 0]
    first, second = ("N", "C") if lower else ("C", "N")
    return solve_triangular(c, solve_triangular(c, b, first, lower), second, lower)


def lu_factor(a: ArrayLike, overwrite_a: bool = False, check_finite: bool = True) -> tuple[Tensor, Tensor]:
    """Return what `lu_solve` needs: both triangles in one matrix, and the exchanges of rows."""
    return run(factorizations.lu_factor, as_matrices("lu_factor", a, square=False))


def _permutation_matrix(order: Tensor) -> Tensor:
    """Return the permutation matrices that put rows which stand in this order back."""
    return arange(order.shape[-1], device=order.device)[:, None] == order[..., None, :]


def _permute_rows(order: Tensor, x: Tensor) -> Tensor:
    stack = broadcast_shapes(order.shape[:-1], x.shape[:-2])
    order, x = broadcast_to(order, (*stack, order.shape[-1])), broadcast_to(x, (*stack, *x.shape[-2:]))
    return take_along_axis(x, order[..., None], -2)


def lu(
    a: ArrayLike, permute_l: bool = False, overwrite_a: bool = False, check_finite: bool = True, p_indices: bool = False
) -> tuple[Tensor, ...]:
    """Return a permutation `P` and triangles with `P @ L @ U == a`, or with `permute_l` just `P @ L` and `U`."""
    packed, pivots = lu_factor(a)
    height, count = packed.shape[-2], pivots.shape[-1]
    diagonal = eye(height, count, dtype=bool, device=packed.device)
    lower, upper = where(diagonal, 1, tril(packed[..., :count])), triu(packed[..., :count, :])
    permutation = _permutation_matrix(run(factorizations.pivot_order, pivots, count=height))
    if not permute_l and not p_indices:
        return permutation.astype(real_dtype(packed.dtype)), lower, upper
    indices = (permutation * arange(height, device=packed.device)).sum(-1, np.int32)
    return (_permute_rows(indices, lower), upper) if permute_l else (indices, lower, upper)


def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    overwrite_b: bool = False,
    check_finite: bool = True,
) -> Tensor:
    """Return `x` with `a @ x == b`, given what `lu_factor` returned for `a`."""
    packed, b = _system("lu_solve", lu_and_piv[0], b)
    if b.ndim == 1:
        return lu_solve(lu_and_piv, b[:, None], trans)[..., 0]
    if b.ndim == 0 or not same(packed.shape[-1], b.shape[-2]):
        raise ValueError(f"lu_solve with factors of shape {packed.shape} cannot take a right side of shape {b.shape}")
    order = run(factorizations.pivot_order, as_tensor(lu_and_piv[1]).to(packed.device), count=packed.shape[-1])
    if trans == 0:
        return solve_triangular(packed, solve_triangular(packed, _permute_rows(order, b), 0, True, True))
    x = solve_triangular(packed, solve_triangular(packed, b, trans), trans, True, True)
    return _permutation_matrix(order).astype(x.dtype) @ x


def expm(A: ArrayLike) -> Tensor:
    """Return the matrix exponential."""
    a = as_tensor(A)
    return run(functions.expm, as_matrices("expm", atleast_2d(a) if same(a.size, 1) else a))


def sqrtm(A: ArrayLike) -> Tensor:
    """Return the principal square root of a matrix. Under `vmap` it is always complex."""
    a = as_matrices("sqrtm", A)
    return real_if_possible(a, run(functions.sqrtm, a))[0]


def block_diag(*arrs: ArrayLike) -> Tensor:
    """Return the matrix that has these blocks along its diagonal, and zeros elsewhere."""
    blocks = [atleast_2d(block) for block in as_tensors(*arrs or ([],))]
    tops, lefts = (list(accumulate((block.shape[axis] for block in blocks), initial=0)) for axis in (-2, -1))
    stack = broadcast_shapes(*(block.shape[:-2] for block in blocks))
    dtype = np.result_type(*(block.dtype for block in blocks))
    result = zeros((*stack, tops[-1], lefts[-1]), dtype, device=device_of(arrs))
    for block, rows, columns in zip(blocks, pairwise(tops), pairwise(lefts), strict=True):
        result[..., slice(*rows), slice(*columns)] = block
    return result


def toeplitz(c: ArrayLike, r: ArrayLike = None) -> Tensor:
    """Return the matrix with constant diagonals whose first column is `c`, and first row `r` or `conj(c)`."""
    c = atleast_1d(as_tensor(c, r))
    r = c.conj() if r is None else atleast_1d(as_tensor(r, c))
    stack, height, width = broadcast_shapes(c.shape[:-1], r.shape[:-1]), c.shape[-1], r.shape[-1]
    diagonals = concatenate([broadcast_to(part, (*stack, part.shape[-1])) for part in (c[..., ::-1], r[..., 1:])], -1)
    if same(height * width, 0):
        return diagonals[..., :0].reshape(*stack, height, width)
    return sliding_window_view(diagonals, width, -1)[..., ::-1, :].copy()
