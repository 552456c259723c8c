"""The matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import broadcast_shapes, same
from tensorlite.core.value import Spec, Value, layout_of
from tensorlite.primitives.shapes import all_with_rank


def _multiplied(x: Spec, y: Spec) -> Spec:
    if not same(x.shape[-1], y.shape[-2]):
        raise ValueError(f"the inner sizes {x.shape[-1]} and {y.shape[-2]} differ")
    return Spec((*broadcast_shapes(x.shape[:-2], y.shape[:-2]), x.shape[-2], y.shape[-1]), x.dtype)


def _as_matrix(xp: Any, x: Any) -> Any:
    return xp.reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _right_vjp(xp: Any, g: Any, x: Any, y: Any) -> Any:
    if y.ndim == 2 and x.ndim > 2:
        # One product sums over the stack, where a product per matrix would need memory for each.
        x, g = _as_matrix(xp, x), _as_matrix(xp, g)
    strides = layout_of(y).strides if type(y) is Value else y.strides
    if strides[-1] > strides[-2]:
        # In `x @ w.T` this lays the gradient out like `w`, which spares its optimizer a transposition.
        return xp.matmul(g.mT, x).mT
    return xp.matmul(x.mT, g)


def _batch(size: Any, batched: Sequence[bool], x: Any, y: Any) -> Any:
    if batched[1] and not batched[0] and x.ndim == 2 == y.ndim - 1 and same(y.shape[-1], 1):
        return matmul(y.mT, x.mT).mT  # A matrix times many vectors is one product.
    return matmul(*all_with_rank(batched, (x, y)))


matmul = Primitive(
    "matmul",
    "x y",
    infer=_multiplied,
    vjp=[lambda xp, g, y: xp.matmul(g, y.mT), _right_vjp],
    batch=_batch,
)
"""Multiplies two stacks of matrices of one dtype."""
