"""The rules of a large node as one fused kernel, together with the sums that undo its broadcasting."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd.steps import Pass, listed
from tensorlite.autograd.sums import dense, fit
from tensorlite.core.cotangents import Several
from tensorlite.core.tape import ALL_OPERANDS
from tensorlite.primitives.products import matmul

FUSED = 1 << 14
"""From this many elements, a rule of several operations is quicker fused."""
PRODUCTS = frozenset({matmul})
"""These may be large whatever their result's size."""
_PRODUCTS = 1 << 19
_ONE_PASS = {"add", "subtract", "multiply", "negative", "exp", "log", "cast", "positive"}
_ONE_PASS_ELEMENTS = 1 << 18  # Unless they broadcast, those gain only threads.
_COMPOSED = {"standardize", "log_softmax", "cholesky", "solve_triangular"}


class _Like(NamedTuple):
    shape: tuple[int, ...]
    dtype: Any


def _pays(node: Any) -> Any:
    primitive, parents = node.derivative.primitive, node.parents
    if primitive is matmul:
        x, y, _ = node.saved
        return math.prod(node.shape) * (y.shape[-2] if x is None else x.shape[-1]) >= _PRODUCTS
    if primitive is None or not (primitive.pointwise or primitive.name in _COMPOSED):
        return False
    size = math.prod(parents[0].shape if primitive.multiple else node.shape)
    if primitive.name in _ONE_PASS and size < _ONE_PASS_ELEMENTS:
        return size >= 2 * FUSED and any(parent and parent.shape != node.shape for parent in parents)
    return size >= FUSED


def fused_shares(run: Pass, node: Any, g: Any) -> list[Any] | None:
    """Return the cotangent of each operand that wants one, or None to run the rules one kernel at a time."""
    if not _pays(node):
        return None
    primitive, g = node.derivative.primitive, dense(node.device.namespace, g, node)
    likes = tuple(
        [
            _Like(each.shape, each.dtype) if flag else None
            for each, flag in zip(node.parents, run.wanted(node), strict=True)
        ]
    )
    edges = node.derivative.edges
    unchanged = [at for at, pull in edges if pull is None and likes[at] == (g.shape, g.dtype)]
    likes = tuple([None if at in unchanged else like for at, like in enumerate(likes)])
    if not any(likes):
        return None
    from tensorlite.graph.formulas import fused  # With the recorder, it is needed only from here on.

    *operands, out = node.saved
    cotangents, outs = (listed(g, node), out) if type(g) is Several else ([g], [out])
    # A number that may change from step to step must not be compiled in. The usual exponents have rules of their own.
    keeps = (0.5, 2, 3, 4, -1) if primitive.name == "power" else (0,)
    operands = [
        node.device.from_host(np.array(x, node.dtype)) if type(x) in (int, float) and x not in keeps else x
        for x in operands
    ]
    options = {"derivative": node.derivative, "likes": likes, "params": tuple(node.params.items())}
    shares = fused(node.device, _shares, [*cotangents, *operands, *outs], options)
    return shares and [g if at in unchanged else like and shares.pop(0) for at, like in enumerate(likes)]


def _shares(xp: Any, *arrays: Any, derivative: Any, likes: tuple[Any, ...], params: tuple[Any, ...]) -> list[Any]:
    count = (len(arrays) - len(likes)) // 2
    g, out = (part if derivative.primitive.multiple else part[0] for part in (arrays[:count], arrays[-count:]))
    saved, node, pulls = (
        (*arrays[count:-count], out),
        SimpleNamespace(params=dict(params), parents=likes),
        dict(derivative.edges),
    )
    if ALL_OPERANDS in pulls:
        shares = pulls[ALL_OPERANDS](xp, g, saved, node, tuple(map(bool, likes)), None)
    else:
        shares = [
            like and (pulls[at](xp, g, saved, node, at, False) if pulls[at] else g) for at, like in enumerate(likes)
        ]
    return [fit(xp, shares[at], like) for at, like in enumerate(likes) if like]
