"""Fitting cotangents to their nodes, and adding up those that meet at one."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.cotangents import Owned, Patch
from tensorlite.core.sizes import same
from tensorlite.core.tape import Node
from tensorlite.core.value import PRIMITIVES, Value


def fit(xp: Any, g: Any, node: Node) -> Any:
    """Undo the broadcasting and the cast that an operand went through."""
    if g.shape is None:
        return g
    shape = node.shape
    if not same(g.shape, shape):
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
    if type(a) is dict:
        return {**a, **b, **{result: a[result] + b[result] for result in a.keys() & b.keys()}}
    if type(a) is Patch:
        a, b = b, a
    if type(b) is not Patch:
        return dense(xp, a, node) + dense(xp, b, node)
    owned = type(a) is Patch or type(a) is Owned
    return Owned(xp.accumulate(dense(xp, a, node), b.values, *b.indices, path=b.path, donate=owned))


def dense(xp: Any, g: Any, node: Node) -> Any:
    """Return a cotangent of any form as an array."""
    if type(g) is Owned:
        return g.array
    if type(g) is not Patch:
        return g
    zero = node.device.from_host(np.zeros((), node.dtype))
    zeros = xp.full(Value(zero, node.device) if xp is PRIMITIVES else zero, shape=node.shape)
    write = xp.accumulate if g.indices else xp.assign
    return write(zeros, g.values, *g.indices, path=g.path, donate=True)
