"""Eigenvalues, singular values and their vectors.

Vectors of repeated values have no derivative, and their cotangents do not tell what a function of them does, even
where those are 0. So the gradient is then NaN, unless a selection has left those vectors out. The values alone have
one wherever the function treats ties alike.
"""

from __future__ import annotations

import math
from typing import Any

from tensorlite.core.dtypes import real_dtype
from tensorlite.core.primitive import Support
from tensorlite.core.sizes import same, typical
from tensorlite.core.value import Spec
from tensorlite.primitives.linalg import algebra
from tensorlite.primitives.linalg.algebra import adjoint, as_row, conj, matrix_primitive, max_abs, nan_where, product
from tensorlite.primitives.linalg.factorizations import shorter_side
from tensorlite.primitives.pointwise import is_complex
from tensorlite.primitives.shapes import as_column


def _left_out_columns(xp: Any, *masks: Any) -> Any:
    """Say, as a row, which columns a selection has left out of all of some matrices."""
    used = [algebra.column_sums(xp, xp.not_equal(mask, 0)) for mask in masks]
    return xp.logical_not(sum(used[1:], used[0]))


def _with_mask(share: Any, live: Any) -> list[Any]:
    return [share if live is None else (share, None)]


def _divide(xp: Any, x: Any, divisor: Any, values: Any, left_out: Any) -> Any:
    """Divide, giving 0 where `left_out`, and elsewhere NaN if the divisor is lost in the rounding of `values`."""
    lost = algebra.negligible(xp, divisor, max_abs(xp, as_row(xp, values)))
    return xp.where(left_out, 0, x / xp.where(left_out, 1, nan_where(xp, lost, divisor)))


def _divide_off_diagonal(xp: Any, x: Any, pairs: Any, values: Any, diagonal: Any, left_out: Any) -> Any:
    """Divide off the diagonal, except between two vectors that are left out, and put the vector `diagonal` on it."""
    own = algebra.on_diagonal(xp, x)
    quotient = _divide(xp, x, pairs, values, own | _both(left_out))
    return quotient if diagonal is None else xp.where(own, as_row(xp, diagonal), quotient)


def _both(left_out: Any) -> Any:
    return left_out if left_out is False else left_out & left_out.mT


def _gaps(xp: Any, values: Any) -> Any:
    return as_row(xp, values) - as_column(xp, values)


def _overlaps(xp: Any, vectors: Any, g: Any) -> Any:
    return algebra.column_sums(xp, conj(xp, vectors) * g)


def _with_phase_term(xp: Any, g: Any, vectors: Any, overlaps: Any, row: Any) -> Any:
    """Add to a gradient of complex vectors what comes from LAPACK's choice of phase, which makes `row` real.

    Where that element vanishes the phase is arbitrary, and a function can only be meant not to depend on it.
    """
    anchor = xp.equal(as_column(xp, algebra.positions(xp, vectors, -2)), row)
    anchor = anchor & (xp.absolute(vectors) > math.sqrt(algebra.epsilon(vectors)))
    return g - xp.where(anchor, 1j * xp.imag(overlaps) / xp.where(anchor, xp.real(vectors), 1), 0)


# Hermitian matrices


def _eigh_vjp(xp: Any, g: Any, a: Any, out: Any, *, live: Any, lower: bool) -> list[Any]:
    values, vectors = out
    if g[1] is None:
        left = vectors * as_row(xp, g[0])
    else:
        g_vectors = conj(xp, g[1])
        if is_complex(a):
            row = 0 if lower else a.shape[-1] - 1
            g_vectors = _with_phase_term(xp, g_vectors, vectors, _overlaps(xp, vectors, g_vectors), row)
        inner = xp.matmul(adjoint(xp, vectors), g_vectors)
        left_out = False if live is None else _left_out_columns(xp, live[1])
        left = xp.matmul(vectors, _divide_off_diagonal(xp, inner, _gaps(xp, values), values, g[0], left_out))
    return _with_mask(algebra.hermitian_cotangent(xp, conj(xp, xp.matmul(left, adjoint(xp, vectors))), a, lower), live)


def _eigvalsh_vjp(xp: Any, g: Any, a: Any, *, lower: bool) -> Any:
    return _eigh_vjp(xp, [g, None], a, xp.eigh(a, lower=lower), live=None, lower=lower)[0]


def _real_values(a: Spec, **params: Any) -> Spec:
    return Spec((*a.shape[:-2], shorter_side(a)), real_dtype(a.dtype))


eigh = matrix_primitive(
    "eigh",
    "a",
    lambda a, lower: (_real_values(a), Spec(a.shape, a.dtype)),
    _eigh_vjp,
    lambda xp: lambda a, lower: xp.linalg.eigh(a, "L" if lower else "U"),
    multiple=True,
    support=Support.SELECTS,
)
eigvalsh = matrix_primitive(
    "eigvalsh",
    "a",
    _real_values,
    [_eigvalsh_vjp],
    lambda xp: lambda a, lower: xp.linalg.eigvalsh(a, "L" if lower else "U"),
)

# General square matrices. The results are complex, whatever the values turn out to be.


def _eig_vjp(xp: Any, g: Any, out: Any, *, live: Any) -> list[Any]:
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
        g_vectors = _with_phase_term(xp, g_vectors, vectors, overlaps, row) - vectors * xp.real(overlaps)
        inner = xp.matmul(adjoint(xp, vectors), g_vectors)
        left_out = False if live is None else _left_out_columns(xp, live[1])
        left = xp.matmul(dual, _divide_off_diagonal(xp, inner, conj(xp, _gaps(xp, values)), values, g_values, left_out))
    # Rounding splits a defective eigenvalue, and leaves its vectors about sqrt(epsilon) apart.
    defective = max_abs(xp, dual) > 0.05 / math.sqrt(algebra.epsilon(vectors))
    return _with_mask(nan_where(xp, defective, conj(xp, xp.matmul(left, adjoint(xp, vectors)))), live)


def _complex_values(a: Spec) -> Spec:
    return Spec(a.shape[:-1], algebra.complex_dtype(a))


eig = matrix_primitive(
    "eig",
    "a",
    lambda a: (_complex_values(a), Spec(a.shape, algebra.complex_dtype(a))),
    _eig_vjp,
    lambda xp: lambda a: [part.astype(algebra.complex_dtype(a)) for part in xp.linalg.eig(a)],
    multiple=True,
    support=Support.SELECTS,
)

# Singular values


def _svd_shapes(a: Spec, *, full: bool) -> tuple[Spec, ...]:
    *stack, height, width = a.shape
    left, right = (height, width) if full else (shorter_side(a),) * 2
    return Spec((*stack, height, left), a.dtype), _real_values(a), Spec((*stack, right, width), a.dtype)


def _left_out_pairs(xp: Any, live: Any, count: Any) -> Any:
    """Say which singular vectors are left out on both sides. Those that complete a basis depend on all."""
    masks = [mask for mask in (live[0], None if live[2] is None else live[2].mT) if mask is not None]
    further = [
        xp.sum(xp.absolute(algebra.columns(xp, mask, count)), axes=(mask.ndim - 1,), keepdims=True) for mask in masks
    ]
    return _left_out_columns(
        xp, *(algebra.columns(xp, mask, 0, count) + more for mask, more in zip(masks, further, strict=True))
    )


def _svd_vjp(xp: Any, g: Any, out: Any, *, live: Any) -> list[Any]:
    s, count = out[1], out[1].shape[-1]
    whole_u, whole_v = out[0], adjoint(xp, out[2])
    u, v = algebra.columns(xp, whole_u, 0, count), algebra.columns(xp, whole_v, 0, count)
    if g[0] is None and g[2] is None:
        return _with_mask(xp.matmul(conj(xp, u) * as_row(xp, g[1]), v.mT), live)
    g_u, g_s, g_vh = algebra.dense_gradients(xp, g, out)
    g_u = algebra.without_complement(xp, g_u, whole_u, count)
    g_v = algebra.without_complement(xp, adjoint(xp, g_vh), whole_v, count)
    if is_complex(u):
        overlaps = _overlaps(xp, u, g_u) + _overlaps(xp, v, g_v)
        if typical(u.shape[-2]) < typical(v.shape[-2]):
            g_u = _with_phase_term(xp, g_u, u, overlaps, 0)
        else:
            g_v = _with_phase_term(xp, g_v, v, overlaps, 0)

    in_u, in_v = xp.matmul(adjoint(xp, u), g_u), xp.matmul(adjoint(xp, v), g_v)
    turn_u, turn_v = 0.5 * (in_u - adjoint(xp, in_u)), 0.5 * (in_v - adjoint(xp, in_v))
    sums, left_out = as_row(xp, s) + as_column(xp, s), False if live is None else _left_out_pairs(xp, live, count)
    if is_complex(u):
        apart = _divide(xp, turn_u - turn_v, sums, s, _both(left_out))
    else:  # Real vectors cannot turn within themselves, so a singular value of 0 does no harm on the diagonal.
        apart = _divide_off_diagonal(xp, turn_u - turn_v, sums, s, None, left_out)
    total = product(
        xp, u, _divide_off_diagonal(xp, turn_u + turn_v, _gaps(xp, s), s, g_s, left_out) + apart, adjoint(xp, v)
    )
    if g[0] is not None and not same(u.shape[-2], count):
        total = total + xp.matmul(_divide(xp, g_u - xp.matmul(u, in_u), as_row(xp, s), s, left_out), adjoint(xp, v))
    if g[2] is not None and not same(v.shape[-2], count):
        total = total + xp.matmul(u, adjoint(xp, _divide(xp, g_v - xp.matmul(v, in_v), as_row(xp, s), s, left_out)))
    return _with_mask(conj(xp, total), live)


svd = matrix_primitive(
    "svd",
    "a",
    _svd_shapes,
    _svd_vjp,
    lambda xp: lambda a, full: xp.linalg.svd(algebra.fit_for_svd(xp, a), full),
    multiple=True,
    support=Support.SELECTS,
)
svdvals = matrix_primitive(
    "svdvals",
    "a",
    _real_values,
    [lambda xp, g, a: _svd_vjp(xp, [None, g, None], xp.svd(a, full=False), live=None)[0]],
    lambda xp: lambda a: xp.linalg.svd(a, compute_uv=False),
)
