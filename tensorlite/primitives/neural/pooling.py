"""The largest element and the sum at each position of a window over the last axes, with their adjoints."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tensorlite.core.primitive import Primitive, Support
from tensorlite.core.sizes import Shape
from tensorlite.core.value import Spec
from tensorlite.primitives.neural.windows import Window, pieces, summing_dtype, taps
from tensorlite.primitives.shapes import all_with_batch

_WORKSPACE = 1 << 16  # Elements of the result that are found together, so that they stay in the cache.


def _pooled_shape(x: Any, window: Window, extents: Shape) -> Shape:
    return (*x.shape[: -window.ndim], *window.positions(extents))


def _spread_shape(y: Any, extents: Shape) -> Shape:
    return (*y.shape[: -len(extents)], *extents)


def _as_planes(xp: Any, x: Any, ndim: int) -> Any:
    return xp.reshape(x, shape=(math.prod(x.shape[:-ndim]), math.prod(x.shape[-ndim:])))


# The largest element


@lru_cache(maxsize=64)
def places(window: Window, extents: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return flat indices of each position's corner and each tap's offset, and each position's first real tap."""
    positions, elements = window.positions(extents), taps(window, extents)
    first = np.full(positions, len(elements), np.min_scalar_type(len(elements)))
    for tap, (written, _) in reversed(list(enumerate(elements))):
        first[written] = tap
    if (first == len(elements)).any():
        raise ValueError(f"a position of {window} over {extents} covers nothing but padding")
    corners = offsets = np.zeros((), np.intp)
    for count, extent, size, stride, padding, dilation in zip(positions, extents, *window, strict=True):
        corners = np.add.outer(corners * extent, np.arange(count) * stride - padding[0])
        offsets = np.add.outer(offsets * extent, np.arange(size) * dilation)
    return corners, offsets.ravel(), first


@lru_cache(maxsize=16)
def _members(window: Window, extents: tuple[int, ...]) -> np.ndarray:
    """Return the flat indices in each position of a window, a row for each. Its first stands in for any padding."""
    corners, offsets, first = places(window, extents)
    members = np.repeat((corners + offsets[first])[..., None], len(offsets), -1)
    for tap, (written, _) in enumerate(taps(window, extents)):
        members[..., tap][written] = corners[written] + offsets[tap]
    return members.reshape(-1, len(offsets))


def _max_pool(xp: Any, x: Any, *, window: Window, extents: Shape) -> tuple[Any, Any]:
    members, planes = xp.asarray(_members(window, extents)), x.reshape(-1, math.prod(extents))
    indices, starts = xp.empty((len(planes), len(members)), xp.intp), xp.arange(0, members.size, members.shape[1])
    for run in pieces(len(planes), _WORKSPACE // members.size):
        indices[run] = members.take(starts + planes[run].take(members, 1).argmax(-1))
    shape = _pooled_shape(x, window, extents)
    return planes[xp.arange(len(planes))[:, None], indices].reshape(shape), indices.reshape(shape)


def _max_unpool(xp: Any, y: Any, indices: Any, *, extents: Shape) -> Any:
    out = xp.zeros(_spread_shape(y, extents), summing_dtype(y.dtype))
    places = _as_planes(xp, indices, len(extents))
    planes, values = _as_planes(xp, out, len(extents)), _as_planes(xp, y.astype(out.dtype, copy=False), len(extents))
    for run in pieces(len(places), _WORKSPACE // max(places.shape[1], 1)):
        flat = places[run] + xp.arange(run.stop - run.start)[:, None] * math.prod(extents)
        xp.add.at(planes[run].reshape(-1), flat.ravel(), values[run].ravel())
    return out.astype(y.dtype, copy=False)


def _max_pool_vjp(xp: Any, g: Sequence[Any], out: Sequence[Any], *, live: Any, extents: Shape) -> list[Any]:
    share = xp.max_unpool(g[0], out[1], extents=extents)
    return [share if live is None else (share, xp.max_unpool(live[0], out[1], extents=extents))]


def _max_unpool_vjp(xp: Any, g: Any, *indices: Any, extents: Shape) -> Any:
    places = _as_planes(xp, indices[0], len(extents))
    planes = xp.reshape(xp.iota(places, size=places.shape[0]), shape=(places.shape[0], 1))
    return xp.reshape(xp.gather(_as_planes(xp, g, len(extents)), planes, places), shape=indices[0].shape)


def _max_pooled(x: Spec, *, window: Window, extents: Shape) -> tuple[Spec, Spec]:
    shape = _pooled_shape(x, window, extents)
    return Spec(shape, x.dtype), Spec(shape, np.dtype(np.intp))


max_pool: Primitive = Primitive(
    "max_pool",
    "x",
    infer=_max_pooled,
    vjp=_max_pool_vjp,
    batch=lambda size, batched, x, **params: max_pool(x, **params),
    kernel=lambda xp: partial(_max_pool, xp),
    support=Support.SELECTS,
    shrink_saved=lambda xp, x, out: (None, (None, out[1])),
    multiple=True,
)
"""Returns the largest floats, and their flat indices within the last axes, of these `extents`. The first tie wins."""

max_unpool: Primitive = Primitive(
    "max_unpool",
    "y *indices",
    infer=lambda y, indices, extents: Spec(_spread_shape(y, extents), y.dtype),
    vjp=[_max_unpool_vjp, None],
    batch=lambda size, batched, y, indices, extents: max_unpool(
        *all_with_batch(size, batched, (y, indices)), extents=extents
    ),
    kernel=lambda xp: partial(_max_unpool, xp),
    support=Support.MOVES,
)
"""Adds each element to zeros, at the one array of indices that `max_pool` returned."""

# The sum


def _sum_pool(xp: Any, x: Any, *, window: Window, extents: Shape) -> Any:
    out = xp.zeros(_pooled_shape(x, window, extents), summing_dtype(x.dtype))
    for written, read in taps(window, extents):
        out[written] += x[read]
    return out.astype(x.dtype, copy=False)


def _sum_unpool(xp: Any, y: Any, *, window: Window, extents: Shape) -> Any:
    out = xp.zeros(_spread_shape(y, extents), summing_dtype(y.dtype))
    for written, read in taps(window, extents):
        out[read] += y[written]
    return out.astype(y.dtype, copy=False)


sum_pool: Primitive = Primitive(
    "sum_pool",
    "x",
    infer=lambda x, window, extents: Spec(_pooled_shape(x, window, extents), x.dtype),
    vjp=[lambda xp, g, *, window, extents: xp.sum_unpool(g, window=window, extents=extents)],
    batch=lambda size, batched, x, **params: sum_pool(x, **params),
    kernel=lambda xp: partial(_sum_pool, xp),
    support=Support.MOVES,
)
"""Sums each position of a window over the last axes, of these `extents`."""

sum_unpool: Primitive = Primitive(
    "sum_unpool",
    "y",
    infer=lambda y, window, extents: Spec(_spread_shape(y, extents), y.dtype),
    vjp=[lambda xp, g, *, window, extents: xp.sum_pool(g, window=window, extents=extents)],
    batch=lambda size, batched, y, **params: sum_unpool(y, **params),
    kernel=lambda xp: partial(_sum_unpool, xp),
    support=Support.MOVES,
)
"""The adjoint of `sum_pool`."""
