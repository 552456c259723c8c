"""Matrix products and their relatives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from tensorlite.core import dtypes
from tensorlite.core.shortcuts import apply_binary
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.convert import as_dtype, as_value, device_of
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.creation import as_tensor
from tensorlite.ops.elementwise import multiply
from tensorlite.ops.shapes import ndim, ravel, reshape, transpose
from tensorlite.ops.ufuncs import into
from tensorlite.primitives import products, shapes

__all__ = ["dot", "inner", "matmul", "outer", "tensordot"]


def _product(x: Value, y: Value, dtype: Any) -> Value:
    left, right = x.data.shape, y.data.shape
    if not left or not right or not same(left[-1], right[-2 if len(right) > 1 else 0]):
        problem = (
            "the inner sizes differ" if left and right else "both need at least one axis; * multiplies by a scalar"
        )
        raise ValueError(f"matmul of shapes {left} and {right}: {problem}")
    if dtype is not None or x.data.dtype is not y.data.dtype:
        dtype = np.result_type(x.dtype, y.dtype) if dtype is None else dtypes.checked(dtype)
        x, y = as_dtype(x, dtype), as_dtype(y, dtype)
    if len(left) > 1 and len(right) > 1:
        return apply_binary(products.matmul, x, y)
    x = shapes.reshape(x, shape=(1, *left)) if len(left) == 1 else x
    y = shapes.reshape(y, shape=(*right, 1)) if len(right) == 1 else y
    result = apply_binary(products.matmul, x, y)
    return shapes.reshape(result, shape=result.shape[:-2] + left[-2:-1] + right[1:][-1:])


@implements(np.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, *, dtype: Any = None) -> Tensor:
    """Return the product of two matrices, of vectors, or of stacks of matrices."""
    if isinstance(x1, Tensor) and isinstance(x2, Tensor) and out is dtype is None:
        return wrap(_product(x1._value or x1._refresh(), x2._value or x2._refresh(), None))
    device = device_of((x1, x2))
    result = _product(as_value(x1, None, device), as_value(x2, None, device), dtype)
    return into(out, result, "matmul")


@implements(np.tensordot)
def tensordot(a: ArrayLike, b: ArrayLike, axes: Any = 2) -> Tensor:
    """Return the sum of products over pairs of axes, or over the last `axes` of `a` and the first of `b`."""
    a, b = as_tensor(a), as_tensor(b)
    ours, theirs = axes if isinstance(axes, tuple | list) else (tuple(range(-axes, 0)), tuple(range(axes)))
    ours, theirs = normalize_axis_tuple(ours, a.ndim), normalize_axis_tuple(theirs, b.ndim)
    inner = [a.shape[axis] for axis in ours]
    if not same(inner, [b.shape[axis] for axis in theirs]):
        raise ValueError(f"shape-mismatch for the sum of products of {a.shape} over {ours} and {b.shape} over {theirs}")
    rows = [axis for axis in range(a.ndim) if axis not in ours]
    columns = [axis for axis in range(b.ndim) if axis not in theirs]
    front, back = [a.shape[axis] for axis in rows], [b.shape[axis] for axis in columns]
    left = reshape(transpose(a, [*rows, *ours]), (math.prod(front), math.prod(inner)))
    right = reshape(transpose(b, [*theirs, *columns]), (math.prod(inner), math.prod(back)))
    return reshape(left @ right, front + back)


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor:
    """Return the sum of products over the last axis of `a` and the last but one of `b`."""
    if ndim(a) == 0 or ndim(b) == 0:
        return multiply(as_tensor(a), as_tensor(b), out=out)
    return matmul(a, b, out) if ndim(b) <= 2 else into(out, value_of(tensordot(a, b, (-1, -2))), "dot")


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """Return the sum of products over the last axes."""
    return dot(a, b) if ndim(a) == 0 or ndim(b) < 2 else tensordot(a, b, (-1, -1))


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike, out: Any = None) -> Tensor:
    """Return the product of every element of `a` with every element of `b`."""
    return multiply(ravel(a)[:, None], ravel(b), out=out)
