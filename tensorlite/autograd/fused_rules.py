"""The rules of a large node as one fused kernel, together with the sums that undo its broadcasting."""

from __future__ import annotations

import math
from itertools import compress
from types import SimpleNamespace
from typing import Any, NamedTuple, cast

import numpy as np

from tensorlite.autograd.accumulation import dense, fit
from tensorlite.autograd.state import BackwardPass, listed
from tensorlite.core.cotangents import Owned, PerResult
from tensorlite.core.tape import ALL_OPERANDS, Node
from tensorlite.primitives import reductions
from tensorlite.primitives.pointwise import SIMPLE_POWERS
from tensorlite.primitives.products import matmul

FUSED = 1 << 14
"""From this many elements, a rule of several operations is quicker fused."""
REDUCING = frozenset({matmul, reductions.max, reductions.min, reductions.euclidean})
"""These may be large whatever their result's size."""
_PRODUCTS = 1 << 19
_ONE_PASS = {"add", "subtract", "multiply", "negative", "exp", "log", "cast", "positive"}
_ONE_PASS_ELEMENTS = 1 << 18  # Unless they broadcast, those gain only threads.
_COMPOSED = {"standardize", "log_softmax", "cholesky", "solve_triangular", "max", "min", "euclidean"}


class _Total(NamedTuple):
    """A parent node, and the positions of the operands whose cotangents add up in it."""

    shape: tuple[int, ...]
    dtype: Any
    places: tuple[int, ...]


def _is_worth_fusing(node: Any) -> Any:
    primitive, parents = node.derivative.primitive, node.parents
    if primitive is matmul:
        x, y, _ = node.saved
        return math.prod(node.shape) * (y.shape[-2] if x is None else x.shape[-1]) >= _PRODUCTS
    if primitive is None or not (primitive.pointwise or primitive.name in _COMPOSED):
        return False
    size = math.prod(parents[0].shape if primitive.multiple or primitive in REDUCING else node.shape)
    if primitive.name in _ONE_PASS and size < _ONE_PASS_ELEMENTS:
        return size >= 2 * FUSED and any(parent and parent.shape != node.shape for parent in parents)
    return size >= FUSED


def fused_shares(run: BackwardPass, node: Any, g: Any, pending: dict[Node, Any]) -> list[Any] | None:
    """Return the cotangent of each operand that wants one, or None to run the rules one kernel at a time.

    An operand with an array `pending` gets None, since its share is added there in the same pass.
    """
    if not _is_worth_fusing(node):
        return None
    g, parents, pulls = dense(node.device.namespace, g, node), node.parents, dict(node.derivative.edges)
    shares: list[Any] = [None] * len(parents)
    places: dict[Node, tuple[int, ...]] = {}
    for at, parent in compress(enumerate(parents), run.wanted(node)):
        if pulls.get(at, True) is None and (parent.shape, parent.dtype) == (g.shape, g.dtype):
            shares[at] = g
        else:
            places[parent] = (*places.get(parent, ()), at)
    if not places:
        return None
    from tensorlite.graph.eager_fusion import fused  # With the recorder, it is needed only from here on.

    waiting = [pending.get(parent) for parent in places]
    earlier = [x.array if type(x) is Owned else x if getattr(x, "shape", None) is not None else None for x in waiting]
    *operands, out = node.saved
    cotangents, outs = (listed(g, node), out) if type(g) is PerResult else ([g], [out])
    totals = tuple([_Total(parent.shape, parent.dtype, each) for parent, each in places.items()])
    options = {"derivative": node.derivative, "totals": totals, "params": tuple(node.params.items())}
    results = fused(
        node.device, _totals, [*earlier, *cotangents, *_with_numbers_as_arrays(operands, node), *outs], options
    )
    if results is None:
        return None
    for (parent, each), before, result in zip(places.items(), earlier, results, strict=True):
        if before is None:
            shares[each[0]] = result
        else:
            pending[parent] = result
    return shares


def _with_numbers_as_arrays(operands: list[Any], node: Any) -> list[Any]:
    """A number may change from step to step, so it is not compiled in, unless the rules treat it specially."""
    special = SIMPLE_POWERS if node.derivative.primitive.name == "power" else (0,)
    return [
        node.device.from_host(np.array(x, node.dtype)) if type(x) in (int, float) and x not in special else x
        for x in operands
    ]


def _totals(xp: Any, *arrays: Any, derivative: Any, totals: tuple[_Total, ...], params: tuple[Any, ...]) -> list[Any]:
    earlier, arrays, count = arrays[: len(totals)], arrays[len(totals) :], len(derivative.keeps) - 1
    results = (len(arrays) - count) // 2
    g, out = (part if derivative.primitive.multiple else part[0] for part in (arrays[:results], arrays[-results:]))
    likes = {at: total for total in totals for at in total.places}
    saved, pulls = (*arrays[results:-results], out), dict(derivative.edges)
    node = SimpleNamespace(params=dict(params), parents=likes)
    if ALL_OPERANDS in pulls:
        shares = pulls[ALL_OPERANDS](xp, g, saved, node, tuple([at in likes for at in range(count)]), None)
    else:
        shares = {at: pulls[at](xp, g, saved, node, at, False) if pulls[at] else g for at in likes}
    terms = [
        [fit(xp, shares[at], cast(Node, total)) for at in total.places] + [x] * (x is not None)
        for total, x in zip(totals, earlier, strict=True)
    ]
    return [sum(each[1:], each[0]) for each in terms]
