"""Eigenvalues, singular values and their vectors.

Vectors of repeated values have no derivative, and their cotangents do not tell what a function of them does, even
where those are 0. So the gradient is then NaN. The values alone have one wherever the function treats ties alike.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlite.core.sizes import same, typical
from tensorlite.core.value import Spec
from tensorlite.primitives.matrices import algebra
from tensorlite.primitives.matrices.algebra import adjoint, as_column, as_row, conj, largest, product, stacked, unless
from tensorlite.primitives.matrices.factorizations import shorter_side


def _over(xp: Any, x: Any, divisor: Any, values: Any) -> Any:
    """Divide, giving NaN where the divisor is lost in the rounding of `values`."""
    return x / unless(xp, algebra.negligible(xp, divisor, largest(xp, as_row(xp, values))), divisor)


def _over_pairs(xp: Any, x: Any, pairs: Any, values: Any, diagonal: Any) -> Any:
    """Divide off the diagonal, and put the vector `diagonal` on it."""
    own = algebra.on_diagonal(xp, x)
    harmless = xp.where(own, 1 + largest(xp, as_row(xp, values)), pairs)
    return xp.where(own, 0 if diagonal is None else as_row(xp, diagonal), _over(xp, x, harmless, values))


def _gaps(xp: Any, values: Any) -> Any:
    return as_row(xp, values) - as_column(xp, values)


def _overlaps(xp: Any, vectors: Any, g: Any) -> Any:
    return algebra.column_sums(xp, conj(xp, vectors) * g)


def _anchored(xp: Any, g: Any, vectors: Any, overlaps: Any, row: Any) -> Any:
    """Add to a gradient of complex vectors what comes from LAPACK's turning each until its element in `row` is real.

    Where that element vanishes the phase is arbitrary, and a function can only be meant not to depend on it.
    """
    anchor = xp.equal(as_column(xp, algebra.positions(xp, vectors, -2)), row)
    anchor = anchor & (xp.absolute(vectors) > math.sqrt(algebra.epsilon(vectors)))
    return g - xp.where(anchor, 1j * xp.imag(overlaps) / xp.where(anchor, xp.real(vectors), 1), 0)


# Hermitian matrices


def _eigh_vjp(xp: Any, g: Any, a: Any, out: Any, *, wanted: Sequence[bool], lower: bool) -> list[Any]:
    values, vectors = out
    if g[1] is None:
        left = vectors * as_row(xp, g[0])
    else:
        g_vectors = conj(xp, g[1])
        if algebra.is_complex(a):
            row = 0 if lower else a.shape[-1] - 1
            g_vectors = _anchored(xp, g_vectors, vectors, _overlaps(xp, vectors, g_vectors), row)
        inner = xp.matmul(adjoint(xp, vectors), g_vectors)
        left = xp.matmul(vectors, _over_pairs(xp, inner, _gaps(xp, values), values, g[0]))
    return [algebra.as_read(xp, conj(xp, xp.matmul(left, adjoint(xp, vectors))), a, lower)]


def _eigvalsh_vjp(xp: Any, g: Any, a: Any, *, lower: bool) -> Any:
    return _eigh_vjp(xp, [g, None], a, xp.eigh(a, lower=lower), wanted=[True], lower=lower)[0]


def _real_values(a: Spec, **params: Any) -> Spec:
    return Spec((*a.shape[:-2], shorter_side(a)), algebra.real_dtype(a))


eigh = stacked(
    "eigh",
    "a",
    lambda a, lower: (_real_values(a), Spec(a.shape, a.dtype)),
    _eigh_vjp,
    lambda xp: lambda a, lower: xp.linalg.eigh(a, "L" if lower else "U"),
    multiple=True,
)
eigvalsh = stacked(
    "eigvalsh",
    "a",
    _real_values,
    [_eigvalsh_vjp],
    lambda xp: lambda a, lower: xp.linalg.eigvalsh(a, "L" if lower else "U"),
)

# General square matrices. The results are complex, whatever the values turn out to be.


def _eig_vjp(xp: Any, g: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    values, vectors = out
    g_values = None if g[0] is None else conj(xp, g[0])
    dual = adjoint(xp, xp.inv(vectors))
    if g[1] is None:
        left = dual * as_row(xp, g_values)
    else:
        g_vectors = conj(xp, g[1])
        overlaps = _overlaps(xp, vectors, g_vectors)
        real_sizes = xp.where(xp.equal(xp.imag(vectors), 0), xp.absolute(vectors), 0)
        row = xp.argmax(real_sizes, axes=(vectors.ndim - 2,), keepdims=True)
        g_vectors = _anchored(xp, g_vectors, vectors, overlaps, row) - vectors * xp.real(overlaps)
        inner = xp.matmul(adjoint(xp, vectors), g_vectors)
        left = xp.matmul(dual, _over_pairs(xp, inner, conj(xp, _gaps(xp, values)), values, g_values))
    # Rounding splits a defective eigenvalue, and leaves its vectors about sqrt(epsilon) apart.
    defective = largest(xp, dual) > 0.05 / math.sqrt(algebra.epsilon(vectors))
    return [unless(xp, defective, conj(xp, xp.matmul(left, adjoint(xp, vectors))))]


def _complex_values(a: Spec) -> Spec:
    return Spec(a.shape[:-1], algebra.complex_dtype(a))


eig = stacked(
    "eig",
    "a",
    lambda a: (_complex_values(a), Spec(a.shape, algebra.complex_dtype(a))),
    _eig_vjp,
    lambda xp: lambda a: [part.astype(algebra.complex_dtype(a)) for part in xp.linalg.eig(a)],
    multiple=True,
)

# Singular values


def _svd_shapes(a: Spec, *, full: bool) -> tuple[Spec, ...]:
    *stack, height, width = a.shape
    left, right = (height, width) if full else (shorter_side(a),) * 2
    return Spec((*stack, height, left), a.dtype), _real_values(a), Spec((*stack, right, width), a.dtype)


def _svd_vjp(xp: Any, g: Any, out: Any, *, wanted: Sequence[bool]) -> list[Any]:
    s, count = out[1], out[1].shape[-1]
    whole_u, whole_v = out[0], adjoint(xp, out[2])
    u, v = algebra.columns(xp, whole_u, 0, count), algebra.columns(xp, whole_v, 0, count)
    if g[0] is None and g[2] is None:
        return [xp.matmul(conj(xp, u) * as_row(xp, g[1]), v.mT)]
    g_u, g_s, g_vh = algebra.gradients(xp, g, out)
    g_u = algebra.without_complement(xp, g_u, whole_u, count)
    g_v = algebra.without_complement(xp, adjoint(xp, g_vh), whole_v, count)
    if algebra.is_complex(u):
        overlaps = _overlaps(xp, u, g_u) + _overlaps(xp, v, g_v)
        if typical(u.shape[-2]) < typical(v.shape[-2]):
            g_u = _anchored(xp, g_u, u, overlaps, 0)
        else:
            g_v = _anchored(xp, g_v, v, overlaps, 0)

    in_u, in_v = xp.matmul(adjoint(xp, u), g_u), xp.matmul(adjoint(xp, v), g_v)
    turn_u, turn_v = 0.5 * (in_u - adjoint(xp, in_u)), 0.5 * (in_v - adjoint(xp, in_v))
    sums = as_row(xp, s) + as_column(xp, s)
    # Real vectors cannot turn within themselves, so a singular value of 0 does no harm on the diagonal.
    apart = (
        _over(xp, turn_u - turn_v, sums, s)
        if algebra.is_complex(u)
        else _over_pairs(xp, turn_u - turn_v, sums, s, None)
    )
    total = product(xp, u, _over_pairs(xp, turn_u + turn_v, _gaps(xp, s), s, g_s) + apart, adjoint(xp, v))
    if g[0] is not None and not same(u.shape[-2], count):
        total = total + xp.matmul(_over(xp, g_u - xp.matmul(u, in_u), as_row(xp, s), s), adjoint(xp, v))
    if g[2] is not None and not same(v.shape[-2], count):
        total = total + xp.matmul(u, adjoint(xp, _over(xp, g_v - xp.matmul(v, in_v), as_row(xp, s), s)))
    return [conj(xp, total)]


svd = stacked("svd", "a", _svd_shapes, _svd_vjp, lambda xp: lambda a, full: xp.linalg.svd(a, full), multiple=True)
svdvals = stacked(
    "svdvals",
    "a",
    _real_values,
    [lambda xp, g, a: _svd_vjp(xp, [None, g, None], xp.svd(a, full=False), wanted=[True])[0]],
    lambda xp: lambda a: xp.linalg.svd(a, compute_uv=False),
)
