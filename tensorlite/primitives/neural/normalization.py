"""Standardising along some axes, as one step whose derivative needs only its results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from tensorlite.core.primitive import Primitive
from tensorlite.core.recorder import kept_order
from tensorlite.core.value import Spec
from tensorlite.primitives.reductions import Axes, reduced_shape


def _count(x: Any, axes: Axes) -> Any:
    return math.prod([x.shape[axis] for axis in axes])


def _mean(xp: Any, x: Any, axes: Axes) -> Any:
    return xp.sum(x, axes=axes, keepdims=True) / _count(x, axes)


def _standardize(xp: Any, x: Any, *, axes: Axes, eps: float) -> tuple[Any, Any, Any]:
    mean = _mean(xp, x, axes)
    gap = x - mean
    variance = _mean(xp, gap * gap, axes)
    return gap * (1 / xp.sqrt(variance + eps)), mean, variance


def _vjp(xp: Any, g: Sequence[Any], out: Sequence[Any], *, wanted: Any, axes: Axes, eps: float) -> list[Any]:
    y, spread, count = out[0], xp.sqrt(out[2] + eps), _count(out[0], axes)
    shares = []
    if g[0] is not None:
        shares.append((g[0] - _mean(xp, g[0], axes) - y * _mean(xp, g[0] * y, axes)) * (1 / spread))
    if g[1] is not None:
        shares.append(xp.broadcast(g[1] / count, shape=y.shape))
    if g[2] is not None:
        shares.append(y * (g[2] * spread * 2 / count))
    return [sum(shares[1:], shares[0])]


def _standardized(x: Spec, *, axes: Axes, eps: float) -> tuple[Spec, Spec, Spec]:
    reduced = reduced_shape(x.shape, axes, True)
    return Spec(x.shape, x.dtype, kept_order(x.shape, [x])), Spec(reduced, x.dtype), Spec(reduced, x.dtype)


standardize: Primitive = Primitive(
    "standardize",
    "x",
    infer=_standardized,
    vjp=_vjp,
    batch=lambda size, batched, x, axes, eps: standardize(x, axes=tuple([axis + 1 for axis in axes]), eps=eps),
    decompose=_standardize,
    support=lambda xp, kept, shape, axes, eps: xp.sum(kept, axes=axes, keepdims=True),
    multiple=True,
)
"""Returns `(x - mean) / sqrt(variance + eps)`, and then the mean and the variance, which keep the axes."""
