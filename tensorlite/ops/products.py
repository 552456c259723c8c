"""Products of matrices and vectors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorlite.core import dtypes
from tensorlite.core.fast_apply import apply_binary, apply_unary
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, as_value, device_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array
from tensorlite.ops.conversion import array, as_tensors, asarray
from tensorlite.ops.delegation import delegates
from tensorlite.ops.elementwise import multiply
from tensorlite.ops.joining import stack
from tensorlite.ops.results import as_result, into
from tensorlite.ops.shapes import moveaxis, ndim, ravel, reshape, transpose
from tensorlite.primitives import products, shapes

__all__ = ["cross", "dot", "inner", "kron", "matmul", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]


def _matmul(x: Value, y: Value) -> Value:
    left, right = x.data.shape, y.data.shape
    if not left or not right or not same(left[-1], right[-2 if len(right) > 1 else 0]):
        problem = (
            "the inner sizes differ" if left and right else "both need at least one axis; * multiplies by a scalar"
        )
        raise ValueError(f"matmul of shapes {left} and {right}: {problem}")
    if x.data.dtype is not y.data.dtype:
        dtype = np.result_type(x.dtype, y.dtype)
        x, y = as_dtype(x, dtype), as_dtype(y, dtype)
    if len(left) > 1 and len(right) > 1:
        return apply_binary(products.matmul, x, y)
    x = apply_unary(shapes.reshape, x, {"shape": (1, *left)}) if len(left) == 1 else x
    y = apply_unary(shapes.reshape, y, {"shape": (*right, 1)}) if len(right) == 1 else y
    result = apply_binary(products.matmul, x, y)
    return apply_unary(shapes.reshape, result, {"shape": result.shape[:-2] + left[-2:-1] + right[1:][-1:]})


def _call_gufunc(
    ufunc: np.ufunc,
    product: Callable[[Tensor, Tensor], Tensor],
    ranks: tuple[int, int, int],
    operands: tuple[ArrayLike, ArrayLike],
    out: Any,
    *,
    axes: Any = None,
    axis: int | None = None,
    keepdims: bool = False,
    casting: Any = "same_kind",
    order: str = "K",
    dtype: Any = None,
    subok: bool = True,
    signature: Any = None,
) -> Tensor:
    """Call `product` with the keywords of a generalized ufunc.

    `ranks` counts the trailing axes that it works on: of each operand, and of the result.
    """
    name, arrays = ufunc.__name__, as_tensors(*operands)
    if any(array.ndim < rank for array, rank in zip(arrays, ranks, strict=False)):
        raise ValueError(f"{name} of shapes {arrays[0].shape} and {arrays[1].shape}: it needs {ufunc.signature}")
    if (axis is not None or keepdims) and ufunc is not np.vecdot:
        raise TypeError(f"{name} takes neither axis nor keepdims; axes names the axes of each operand")
    if axis is not None:
        if axes is not None:
            raise TypeError(f"{name} takes axis or axes, not both")
        axes = [axis, axis, *[axis] * keepdims]
    if axes is not None:
        if len(axes) != 3 and (len(axes) != 2 or ranks[2]):
            raise ValueError(f"{name} needs axes for each operand and for the result, not {axes}")
        arrays = [moveaxis(a, core, range(-rank, 0)) for a, core, rank in zip(arrays, axes, ranks, strict=False)]
    if dtype is not None or signature is not None or casting != "same_kind":
        signature = signature or (None, None, None if dtype is None else dtypes.checked(dtype))
        loop = ufunc.resolve_dtypes((*(a.dtype for a in arrays), None), signature=signature, casting=casting)
        arrays = [a.astype(kind, copy=False) for a, kind in zip(arrays, loop, strict=False)]
    result = product(*arrays)
    result = result[..., None] if keepdims else result
    if axes is not None and len(axes) == 3:
        result = moveaxis(result, range(-ranks[2] - keepdims, 0), axes[2])
    return into(out, value_of(result if order == "K" else asarray(result, order=order)), name, casting)


@implements(np.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
    """Return the product of two matrices, of vectors, or of stacks of matrices."""
    if out is None and not options:
        if isinstance(x1, Tensor) and isinstance(x2, Tensor):
            return wrap(_matmul(x1._value or x1._refresh(), x2._value or x2._refresh()))
        device = device_of((x1, x2))
        return wrap(_matmul(as_value(x1, None, device), as_value(x2, None, device)))
    left, right = (2 if ndim(x) > 1 else 1 for x in (x1, x2))
    return _call_gufunc(np.matmul, matmul, (left, right, left + right - 2), (x1, x2), out, **options)


@implements(np.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Tensor:
    """Return the sum of products over pairs of axes, or over the last `axes` of `a` and the first of `b`."""
    a, b = as_tensors(a, b)
    ours, theirs = axes if np.iterable(axes) else (tuple(range(-axes, 0)), tuple(range(axes)))
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    inner = [a.shape[axis] for axis in ours]
    if not same(inner, [b.shape[axis] for axis in theirs]):
        raise ValueError(f"shape-mismatch for the sum of products of {a.shape} over {ours} and {b.shape} over {theirs}")
    rows = [axis for axis in range(a.ndim) if axis not in ours]
    columns = [axis for axis in range(b.ndim) if axis not in theirs]
    front, back = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    left = reshape(transpose(a, [*rows, *ours]), (math.prod(front), math.prod(inner)))
    right = reshape(transpose(b, [*theirs, *columns]), (math.prod(inner), math.prod(back)))
    return wrap_array(shapes.reshape(value_of(left @ right), shape=(*front, *back)))


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor:
    """Return the sum of products over the last axis of `a` and the last but one of `b`."""
    if ndim(a) == 0 or ndim(b) == 0:
        return multiply(*as_tensors(a, b), out=out)
    return matmul(a, b, out) if ndim(b) <= 2 else into(out, value_of(tensordot(a, b, (-1, -2))), "dot")


@delegates(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Return the sum of products over the last axes."""
    return dot(a, b) if ndim(a) == 0 or ndim(b) < 2 else tensordot(a, b, (-1, -1))


@delegates(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor:
    """Return the product of every element of `a` with every element of `b`."""
    a, b = as_tensors(a, b)
    return multiply(ravel(a)[:, None], ravel(b), out=out)


@delegates(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Return the sum of the products of the conjugates of `a` with `b`, both flattened."""
    a, b = as_tensors(a, b)
    return ravel(a).conj() @ ravel(b)


def _matvec(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector[..., None])[..., 0]


def _vecmat(vector: Tensor, matrix: Tensor) -> Tensor:
    return (vector.conj()[..., None, :] @ matrix)[..., 0, :]


def _vecdot(x: Tensor, y: Tensor) -> Tensor:
    return _vecmat(x, y[..., None])[..., 0]


@implements(np.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
    """Return the dot products of two stacks of vectors, the first conjugated."""
    return _call_gufunc(np.vecdot, _vecdot, (1, 1, 0), (x1, x2), out, **options)


@implements(np.matvec)
def matvec(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
    """Return the products of a stack of matrices with a stack of vectors."""
    return _call_gufunc(np.matvec, _matvec, (2, 1, 1), (x1, x2), out, **options)


@implements(np.vecmat)
def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
    """Return the products of a stack of vectors, conjugated, with a stack of matrices."""
    return _call_gufunc(np.vecmat, _vecmat, (1, 2, 1), (x1, x2), out, **options)


@delegates(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """Return the Kronecker product: a copy of `b`, scaled, in the place of each element of `a`."""
    a, b = as_tensors(a, b)
    rank = max(a.ndim, b.ndim)
    a, b = (array(x, copy=None, ndmin=rank) for x in (a, b))
    blocks = a[(slice(None), None) * rank] * b[(None, slice(None)) * rank]
    return reshape(blocks, [outer * inner for outer, inner in zip(a.shape, b.shape, strict=True)])


@delegates(np.cross)
def cross(a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Tensor:
    """Return the cross product of vectors of three components, or of two with 0 for the third."""
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_tensors(a, b)
    if not a.ndim or not b.ndim:
        raise ValueError("cross needs arrays with at least one axis")
    left, right = list(moveaxis(a, axisa, 0)), list(moveaxis(b, axisb, 0))
    if not {len(left), len(right)} <= {2, 3}:
        raise ValueError(f"cross needs vectors of 2 or 3 components, not of {len(left)} and {len(right)}")
    if 2 in (len(left), len(right)):
        np.cross(np.ones(len(left)), np.ones(len(right)))  # For NumPy's word on vectors of two components.

    def term(i: int, j: int) -> Any:
        return left[i] * right[j] if i < len(left) and j < len(right) else 0

    if len(left) == len(right) == 2:
        return term(0, 1) - term(1, 0)
    return as_result(moveaxis(stack([term(i, j) - term(j, i) for i, j in ((1, 2), (2, 0), (0, 1))], -1), -1, axisc))
