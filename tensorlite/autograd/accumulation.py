"""Fitting cotangents to their nodes, and adding up those that meet at one."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlite.core.cotangents import Owned, Patch, PendingSum, PerResult
from tensorlite.core.device import LARGE
from tensorlite.core.sizes import same
from tensorlite.core.tape import Node
from tensorlite.core.value import PRIMITIVES, Value

_SPECIAL = frozenset({Patch, Owned, PerResult, PendingSum})
_SMALL = 64
_MANY_SCATTERED = 1 << 14


def fit(xp: Any, g: Any, node: Node) -> Any:
    """Undo the broadcasting and the cast that an operand went through."""
    if g.shape is None:
        return g
    shape = node.shape
    if not shape and g.shape:
        g = xp.sum(g, axes=(*range(g.ndim),), keepdims=False)
    elif not same(g.shape, shape):
        extra = g.ndim - len(shape)
        stretched = [axis for axis, size in enumerate(shape, extra) if same(size, 1) and not same(g.shape[axis], 1)]
        g = xp.sum(g, axes=(*range(extra), *stretched), keepdims=not extra)
        if extra and stretched:
            g = xp.reshape(g, shape=shape)
    dtype = node.dtype
    if g.dtype is not dtype and g.dtype != dtype:
        if g.dtype.kind == "c" and dtype.kind != "c":
            g = xp.real(g)
        g = xp.cast(g, dtype=dtype)
    return g


def add(xp: Any, a: Any, b: Any, node: Node) -> Any:
    """Add two cotangents of `node`. A patch costs only its own size, once there is an array of ours to put it in."""
    if type(a) not in _SPECIAL and type(b) not in _SPECIAL:
        if xp is PRIMITIVES or a.size == 1:
            return a + b
        if a.size <= _SMALL:
            return PendingSum((a, b)) if node.derivative is None else a + b
        return Owned(a + b) if a.size >= LARGE and xp is node.device.namespace else a + b
    if type(a) is PerResult:
        return PerResult({**a, **b, **{result: a[result] + b[result] for result in a.keys() & b.keys()}})
    if type(a) is Patch:
        a, b = b, a
    if type(b) is not Patch:
        if type(a) is Owned and xp is node.device.namespace:
            a.array = xp.accumulate(a.array, dense(xp, b, node), path=(), donate=True)
            return a
        return dense(xp, a, node) + dense(xp, b, node)
    if type(a) is Owned:
        a.array = xp.accumulate(a.array, b.values, *b.indices, path=b.path, donate=True)
        return a
    fresh = type(a) is Patch and not is_whole(a, node)
    return Owned(xp.accumulate(dense(xp, a, node), b.values, *b.indices, path=b.path, donate=fresh))


def constant(xp: Any, number: int, like: Any) -> Any:
    """Return a 0-d array with the dtype and device of a node or a Value."""
    array = like.device.from_host(np.array(number, like.dtype))
    return Value(array, like.device) if xp is PRIMITIVES else array


def is_whole(patch: Patch, node: Node) -> bool:
    """Say whether a patch has all of its node's elements, in their order, as that of `x[None]` does."""
    if patch.indices or not same(patch.values.size, math.prod(node.shape)):
        return False
    items = [item for _, params in patch.path for item in params.get("index", ())]
    return not any("axes" in params for _, params in patch.path) and not any(getattr(x, "step", 0) for x in items)


def dense(xp: Any, g: Any, node: Node) -> Any:
    """Return a cotangent of any form as an array."""
    if type(g) is Owned:
        return g.array
    if type(g) is PendingSum:
        if len(g) < 8:
            return sum(g[1:], g[0])
        stacked = xp.reshape(xp.concatenate(*g, axis=0, edges=None), shape=(len(g), *node.shape))
        return xp.sum(stacked, axes=(0,), keepdims=False)
    if type(g) is not Patch:
        return g
    if is_whole(g, node):
        return xp.reshape(g.values, shape=node.shape)
    if g.indices and not g.path and xp is node.device.namespace and _is_worth_compiling(g, node):
        from tensorlite.graph.eager_fusion import fused  # With the recorder, it is needed only from here on.

        if results := fused(node.device, _scattered, (g.values, *g.indices), {"shape": node.shape}):
            return results[0]
    zeros = xp.full(constant(xp, 0, node), shape=node.shape)
    write = xp.accumulate if g.indices else xp.assign
    return write(zeros, g.values, *g.indices, path=g.path, donate=True)


def _is_worth_compiling(patch: Patch, node: Node) -> bool:
    """NumPy adds by index slowly, but leaves untouched the pages of a large table that no index hits."""
    return bool(patch.values.size >= max(_MANY_SCATTERED, math.prod(node.shape) // 8))


def _scattered(xp: Any, values: Any, *indices: Any, shape: tuple[int, ...]) -> list[Any]:
    return [xp.accumulate(xp.full(constant(xp, 0, values), shape=shape), values, *indices, path=())]
