"""Eigenvalues, singular values and their vectors.

Vectors of repeated values have no derivative, and their cotangents do not tell what a function of them does, even
where those are 0. So the gradient is then NaN, unless a selection has left those vectors out. The values alone have
one wherever the function treats ties alike.
"""

from __future__ import annotations

import math
from typing import Any

from tensorlite.core.primitive import Support
from tensorlite.core.sizes import same, typical
from tensorlite.core.value import Spec
from tensorlite.primitives.linalg import algebra
from tensorlite.primitives.linalg.algebra import adjoint, as_column, as_row, conj, largest, product, stacked, unless
from tensorlite.primitives.linalg.factorizations import shorter_side


def _idle(xp: Any, *masks: Any) -> Any:
    """Say, as a row, which columns a selection has left out of all of some matrices."""
    used = [algebra.column_sums(xp, xp.not_equal(mask, 0)) for mask in masks]
    return xp.logical_not(sum(used[1:], used[0]))


def _answer(share: Any, live: Any) -> list[Any]:
    return [share if live is None else (share, None)]


def _over(xp: Any, x: Any, divisor: Any, values: Any, idle: Any) -> Any:
    """Divide, giving 0 where `idle`, and elsewhere NaN if the divisor is lost in the rounding of `values`."""
    lost = algebra.negligible(xp, divisor, largest(xp, as_row(xp, values)))
    return xp.where(idle, 0, x / xp.where(idle, 1, unless(xp, lost, divisor)))


def _over_pairs(xp: Any, x: Any, pairs: Any, values: Any, diagonal: Any, idle: Any) -> Any:
    """Divide off the diagonal, except between two idle vectors, and put the vector `diagonal` on it."""
    own = algebra.on_diagonal(xp, x)
    quotient = _over(xp, x, pairs, values, own | _both(idle))
    return quotient if diagonal is None else xp.where(own, as_row(xp, diagonal), quotient)


def _both(idle: Any) -> Any:
    return idle if idle is False else idle & idle.mT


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


def _eigh_vjp(xp: Any, g: Any, a: Any, out: Any, *, live: Any, lower: bool) -> list[Any]:
    values, vectors = out
    if g[1] is None:
        left = vectors * as_row(xp, g[0])
    else:
        g_vectors = conj(xp, g[1])
        if algebra.is_complex(a):
            row = 0 if lower else a.shape[-1] - 1
            g_vectors = _anchored(xp, g_vectors, vectors, _overlaps(xp, vectors, g_vectors), row)
        inner = xp.matmul(adjoint(xp, vectors), g_vectors)
        idle = False if live is None else _idle(xp, live[1])
        left = xp.matmul(vectors, _over_pairs(xp, inner, _gaps(xp, values), values, g[0], idle))
    return _answer(algebra.as_read(xp, conj(xp, xp.matmul(left, adjoint(xp, vectors))), a, lower), live)


def _eigvalsh_vjp(xp: Any, g: Any, a: Any, *, lower: bool) -> Any:
    return _eigh_vjp(xp, [g, None], a, xp.eigh(a, lower=lower), live=None, lower=lower)[0]


def _real_values(a: Spec, **params: Any) -> Spec:
    return Spec((*a.shape[:-2], shorter_side(a)), algebra.real_dtype(a))


eigh = stacked(
    "eigh",
    "a",
    lambda a, lower: (_real_values(a), Spec(a.shape, a.dtype)),
    _eigh_vjp,
    lambda xp: lambda a, lower: xp.linalg.eigh(a, "L" if lower else "U"),
    multiple=True,
    support=Support.SELECTS,
)
eigvalsh = stacked(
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
        g_vectors = _anchored(xp, g_vectors, vectors, overlaps, row) - vectors * xp.real(overlaps)
        inner = xp.matmul(adjoint(xp, vectors), g_vectors)
        idle = False if live is None else _idle(xp, live[1])
        left = xp.matmul(dual, _over_pairs(xp, inner, conj(xp, _gaps(xp, values)), values, g_values, idle))
    # Rounding splits a defective eigenvalue, and leaves its vectors about sqrt(epsilon) apart.
    defective = largest(xp, dual) > 0.05 / math.sqrt(algebra.epsilon(vectors))
    return _answer(unless(xp, defective, conj(xp, xp.matmul(left, adjoint(xp, vectors)))), live)


def _complex_values(a: Spec) -> Spec:
    return Spec(a.shape[:-1], algebra.complex_dtype(a))


eig = stacked(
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


def _idle_pairs(xp: Any, live: Any, count: Any) -> Any:
    """Say which singular vectors are left out on both sides. Those that complete a basis depend on all."""
    masks = [mask for mask in (live[0], None if live[2] is None else live[2].mT) if mask is not None]
    further = [
        xp.sum(xp.absolute(algebra.columns(xp, mask, count)), axes=(mask.ndim - 1,), keepdims=True) for mask in masks
    ]
    return _idle(xp, *(algebra.columns(xp, mask, 0, count) + more for mask, more in zip(masks, further, strict=True)))


def _svd_vjp(xp: Any, g: Any, out: Any, *, live: Any) -> list[Any]:
    s, count = out[1], out[1].shape[-1]
    whole_u, whole_v = out[0], adjoint(xp, out[2])
    u, v = algebra.columns(xp, whole_u, 0, count), algebra.columns(xp, whole_v, 0, count)
    if g[0] is None and g[2] is None:
        return _answer(xp.matmul(conj(xp, u) * as_row(xp, g[1]), v.mT), live)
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
    sums, idle = as_row(xp, s) + as_column(xp, s), False if live is None else _idle_pairs(xp, live, count)
    if algebra.is_complex(u):
        apart = _over(xp, turn_u - turn_v, sums, s, _both(idle))
    else:  # Real vectors cannot turn within themselves, so a singular value of 0 does no harm on the diagonal.
        apart = _over_pairs(xp, turn_u - turn_v, sums, s, None, idle)
    total = product(xp, u, _over_pairs(xp, turn_u + turn_v, _gaps(xp, s), s, g_s, idle) + apart, adjoint(xp, v))
    if g[0] is not None and not same(u.shape[-2], count):
        total = total + xp.matmul(_over(xp, g_u - xp.matmul(u, in_u), as_row(xp, s), s, idle), adjoint(xp, v))
    if g[2] is not None and not same(v.shape[-2], count):
        total = total + xp.matmul(u, adjoint(xp, _over(xp, g_v - xp.matmul(v, in_v), as_row(xp, s), s, idle)))
    return _answer(conj(xp, total), live)


svd = stacked(
    "svd",
    "a",
    _svd_shapes,
    _svd_vjp,
    lambda xp: lambda a, full: xp.linalg.svd(algebra.fit_for_svd(xp, a), full),
    multiple=True,
    support=Support.SELECTS,
)
svdvals = stacked(
    "svdvals",
    "a",
    _real_values,
    [lambda xp, g, a: _svd_vjp(xp, [None, g, None], xp.svd(a, full=False), live=None)[0]],
    lambda xp: lambda a: xp.linalg.svd(a, compute_uv=False),
)
