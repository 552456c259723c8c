"""How a primitive on matrices is defined, and the small pieces of algebra that their rules share."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.device import Kernel
from tensorlite.core.dtypes import DType, real_dtype
from tensorlite.core.primitive import Primitive, Rule
from tensorlite.core.sizes import Shape, broadcast_shapes, same
from tensorlite.core.value import Spec
from tensorlite.primitives.pointwise import is_complex
from tensorlite.primitives.shapes import all_with_rank, as_column


def _whole_matrices(xp: Any, kept: Any, shape: Shape, **params: Any) -> Any:
    """A matrix counts if any element of its own result does."""
    stack = max(len(shape), kept.ndim) - 2
    return as_factor(xp, xp.sum(kept, axes=tuple(range(stack, kept.ndim)), keepdims=False))


def matrix_primitive(
    name: str, operands: str, infer: Rule, vjp: Any, kernel: Callable[[Any], Kernel], **options: Any
) -> Primitive:
    """Define a primitive that works on the last axes of its operands, and broadcasts the others."""

    def batch(size: Any, batched: Sequence[bool], *values: Any, **params: Any) -> Any:
        return primitive(*all_with_rank(batched, values), **params)

    options.setdefault("support", _whole_matrices)
    primitive = Primitive(name, operands, infer=infer, vjp=vjp, batch=batch, kernel=kernel, fallible=True, **options)
    return primitive


def scipy_linalg() -> Any:
    """Return `scipy.linalg`, which takes too long to import for a program that needs only NumPy's."""
    return importlib.import_module("scipy.linalg")


def stack_of(*matrices: Any) -> Shape:
    return broadcast_shapes(*(matrix.shape[:-2] for matrix in matrices))


def like_last(*matrices: Any, **params: Any) -> Spec:
    """The shape rule for a result whose matrices are shaped as the last operand's."""
    return Spec((*stack_of(*matrices), *matrices[-1].shape[-2:]), matrices[-1].dtype)


def complex_dtype(x: Any) -> DType:
    return np.promote_types(x.dtype, np.complex64)


def epsilon(x: Any) -> float:
    return float(np.finfo(x.dtype).eps)


def conj(xp: Any, x: Any) -> Any:
    return xp.conjugate(x) if is_complex(x) else x


def adjoint(xp: Any, x: Any) -> Any:
    return conj(xp, x).mT


def product(xp: Any, first: Any, *others: Any) -> Any:
    for matrix in others:
        first = xp.matmul(first, matrix)
    return first


def as_row(xp: Any, vector: Any) -> Any:
    return xp.subscript(vector, index=(..., None, slice(None)))


def as_factor(xp: Any, number: Any) -> Any:
    """Line up one number for each matrix with the matrices."""
    return xp.reshape(number, shape=(*number.shape, 1, 1))


def columns(xp: Any, x: Any, start: Any, stop: Any = None) -> Any:
    return xp.subscript(x, index=(..., slice(start, stop)))


def rows(xp: Any, x: Any, start: Any, stop: Any = None) -> Any:
    return xp.subscript(x, index=(..., slice(start, stop), slice(None)))


def joined(xp: Any, first: Any, second: Any, axis: int) -> Any:
    edges = (0, first.shape[axis], first.shape[axis] + second.shape[axis])
    return xp.concatenate(first, second, axis=first.ndim + axis, edges=edges)


def positions(xp: Any, x: Any, axis: int) -> Any:
    """Count along an axis of `x`, in real numbers."""
    steps = xp.iota(x, size=x.shape[axis])
    return xp.real(steps) if is_complex(x) else steps


def below_diagonal(xp: Any, x: Any) -> Any:
    """Return how far each element of a matrix like `x` lies below the diagonal."""
    return as_column(xp, positions(xp, x, -2)) - positions(xp, x, -1)


def on_diagonal(xp: Any, x: Any) -> Any:
    return xp.equal(below_diagonal(xp, x), 0)


def triangle(xp: Any, x: Any, lower: bool, strict: bool = False) -> Any:
    return xp.where(below_diagonal(xp, x) >= int(strict) if lower else below_diagonal(xp, x) <= -int(strict), x, 0)


def column_sums(xp: Any, x: Any) -> Any:
    return xp.sum(x, axes=(x.ndim - 2,), keepdims=True)


def max_abs(xp: Any, x: Any, axes: tuple[int, ...] = (-2, -1)) -> Any:
    """Return the largest magnitude in each matrix, or 0 if it is empty. No gradient flows through it."""
    reduce = xp.sum if same(math.prod(x.shape), 0) else xp.max
    return reduce(xp.absolute(xp.detach(x)), axes=tuple([x.ndim + axis for axis in axes]), keepdims=True)


def nan_where(xp: Any, undefined: Any, x: Any) -> Any:
    """Return `x`, with NaN in it and in all its derivatives where it is `undefined`."""
    return x * xp.cast(xp.where(undefined, math.nan, 1.0), dtype=real_dtype(x.dtype))


def negligible(xp: Any, x: Any, scale: Any) -> Any:
    """Say where `x` is so small beside `scale` that it may be nothing but rounding."""
    return xp.absolute(xp.detach(x)) <= max(8 * epsilon(x), 1e-12) * scale


def hermitian_cotangent(xp: Any, g: Any, a: Any, lower: bool) -> Any:
    """Turn a cotangent of a Hermitian matrix into that of `a`, of which one triangle stood for it.

    A Hermitian `a` is taken to stay so, and its two triangles share. Otherwise the one that was read gets all.
    """
    shared = 0.5 * (g + adjoint(xp, g))
    hermitian = max_abs(xp, a - adjoint(xp, a)) <= math.sqrt(epsilon(a)) * max_abs(xp, a)
    return xp.where(hermitian | on_diagonal(xp, g), shared, triangle(xp, 2 * shared, lower))


def without_complement(xp: Any, g: Any, q: Any, count: Any) -> Any:
    """Move the gradient of the columns that only complete a unitary `q` onto its first `count` columns.

    Just their span is a function of those, so the result is NaN if a rotation within the span would matter.
    """
    if same(q.shape[-1], count):
        return g
    rest, g_rest = columns(xp, q, count), columns(xp, g, count)
    moved = xp.matmul(rest, xp.matmul(adjoint(xp, g_rest), columns(xp, q, 0, count)))
    # Applying the skew part to one irregular vector shows whether it is 0, without the cost of forming it.
    probe = xp.cast(as_column(xp, xp.cos(positions(xp, rest, -1))), dtype=q.dtype)
    there = xp.matmul(adjoint(xp, rest), xp.matmul(g_rest, probe))
    back = xp.matmul(adjoint(xp, g_rest), xp.matmul(rest, probe))
    matters = max_abs(xp, there - back) > math.sqrt(epsilon(q)) * max_abs(xp, g_rest)
    return nan_where(xp, matters, columns(xp, g, 0, count) - moved)


def dense_gradients(xp: Any, g: Sequence[Any], out: Sequence[Any]) -> list[Any]:
    """Conjugate the cotangents of several results, and put zeros for those that have none."""
    return [
        xp.where(False, xp.detach(x), 0) if each is None else conj(xp, each) for each, x in zip(g, out, strict=True)
    ]


def fit_for_svd(xp: Any, a: Any) -> Any:
    """Return a kernel's raw operand if it is finite. Given an infinity, LAPACK may search for vectors forever."""
    if not xp.isfinite(a).all():
        raise np.linalg.LinAlgError("SVD did not converge, as the matrix holds NaN or an infinity")
    return a
