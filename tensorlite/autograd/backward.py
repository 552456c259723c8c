"""The engine: carries cotangents from outputs back along the tape."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np

from tensorlite.autograd.sums import add, dense, fit
from tensorlite.core.cotangents import Owned, Patch
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.modes import current, using
from tensorlite.core.tape import ALL_OPERANDS, RESULT, Node, can_flow, result_node
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.primitives.pointwise import conjugate
from tensorlite.primitives.shapes import LIFTS

_USED_UP = (
    "backward reached a part of the graph that an earlier backward has used up; add the losses and call backward "
    "once, pass retain_graph=True to the first call, or detach() what is carried over from the earlier step"
)


def backpropagate(
    seeds: Sequence[tuple[Node, Value]],
    *,
    within: Collection[Node] | None = None,
    targets: Collection[Node] = (),
    retain_graph: bool = False,
    create_graph: bool = False,
) -> dict[Node, Value]:
    """Return the gradients at `targets`, going only through the nodes `within`.

    Without `within`, go everywhere, and return the gradient of every node that has an owner.
    """
    # Rules run on raw arrays unless the tape or a recorder has to see them.
    on_values = create_graph or current().recorder is not None
    with using(taping=create_graph), np.errstate(all="ignore"):
        pending: dict[Node, Any] = {}
        for node, seed in seeds:
            g = _conjugated(seed) if on_values else _conjugated(seed).data
            pending[node] = pending[node] + g if node in pending else g
        found = _sweep(pending, within, targets, retain_graph, on_values)
        return {node: _conjugated(g if on_values else Value(g, node.device)) for node, g in found.items()}


def _conjugated(value: Value) -> Value:
    return conjugate(value) if value.data.dtype.kind == "c" else value


def _sweep(
    pending: dict[Node, Any],
    within: Collection[Node] | None,
    targets: Collection[Node],
    retain_graph: bool,
    on_values: bool,
) -> dict[Node, Any]:
    found = {}
    heap = [(node.rank, node) for node in pending]
    heapify(heap)
    while heap:
        node = heappop(heap)[1]
        g = pending.pop(node)
        xp = PRIMITIVES if on_values else node.device.kernels.namespace
        if node.owner is not None if within is None else node in targets:
            found[node] = g = dense(xp, g, node)
        derivative, parents = node.derivative, node.parents
        if derivative is None:
            if parents is None and node not in targets:
                raise RuntimeError(_USED_UP)
            continue

        owned = False
        edges: Any = derivative.edges
        saved = _saved_values(node) if on_values else node.saved
        if type(g) is Patch or type(g) is Owned or not edges or edges[0][0] == ALL_OPERANDS:
            g, owned, edges = _unusual(xp, g, node, saved, within)
        for position, rule, pick, keywords in edges:
            parent = parents[position]
            if within is not None and parent not in within:
                continue
            if keywords:
                known = {"like": parent, "position": position, "owned": owned, **node.params}
                share = rule(xp, g, *pick(saved), **{name: known[name] for name in keywords})
            else:
                share = rule(xp, g, *pick(saved))
            if type(share) is not dict:
                share = fit(xp, share, parent)
            earlier = pending.get(parent)
            if earlier is None:
                pending[parent] = share
                heappush(heap, (parent.rank, parent))
            else:
                pending[parent] = add(xp, earlier, share, parent)
        if not retain_graph and not derivative.reusable:
            node.derivative = node.parents = node.saved = node.vars = None
    return found


def _unusual(xp: Any, g: Any, node: Node, saved: Any, within: Collection[Node] | None) -> tuple[Any, bool, Any]:
    """Bring a cotangent and its node's edges into the usual form: an array, whether we own it, and one rule each."""
    derivative: Any = node.derivative
    if type(g) is Patch and derivative.primitive in LIFTS:
        return Patch(g.values, ((derivative.primitive, node.params), *g.path), g.indices), False, [_ready(0)]
    owned = type(g) is Patch or type(g) is Owned
    g = dense(xp, g, node)
    if derivative is RESULT:
        return {node.params["position"]: g}, False, [_ready(0)]
    if not derivative.edges or derivative.edges[0].position != ALL_OPERANDS:
        return g, owned, derivative.edges
    _, rule, pick, keywords = derivative.edges[0]
    if type(g) is dict:
        g = [g.get(result) for result in range(node.shape[0])]
    wanted = tuple(parent is not None and (within is None or parent in within) for parent in node.parents)
    known = {"wanted": wanted, **node.params}
    shares = rule(xp, g, *pick(saved), **{name: known[name] for name in keywords}) if any(wanted) else ()
    return shares, False, [_ready(at, part=True) for at, share in enumerate(shares) if share is not None and wanted[at]]


def _ready(position: int, part: bool = False) -> tuple[Any, ...]:
    """Return an edge for a cotangent that is worked out already, or is one part of a list that is."""
    return position, lambda xp, g: g[position] if part else g, lambda saved: (), ()


def _saved_values(node: Node) -> list[Any]:
    """Put the saved arrays back on the tape and into the recording. A node holds no Values, to avoid cycles."""
    assert node.derivative is not None
    values = []
    for position, data in zip(node.derivative.kept, node.saved, strict=True):
        var: Any = node.vars[position] if node.vars else None
        if type(data) in NUMBERS:
            values.append(data)
        elif position < len(node.parents):
            values.append(Value(data, node.device, node.parents[position], var))
        elif type(data) is tuple:
            parts = enumerate(data)
            values.append([Value(x, node.device, result_node(node, at, x), var and var[at]) for at, x in parts])
        else:
            values.append(Value(data, node.device, node, var))
    return values


def between(targets: Collection[Node], outputs: Sequence[Node]) -> tuple[set[Node], bool]:
    """Return the nodes on paths from `targets` to `outputs`, and whether a gradient can leave those paths."""
    oldest = max((target.rank for target in targets), default=0)
    reached, stack = set(outputs), list(outputs)
    while stack:
        node = stack.pop()
        if node.rank < oldest:
            if node.parents is None:
                raise RuntimeError(_USED_UP)
            for parent in node.parents:
                if parent is not None and parent not in reached:
                    reached.add(parent)
                    stack.append(parent)
    inside = set(targets)
    for node in sorted(reached, key=lambda node: -node.rank):
        if node.rank < oldest and not inside.isdisjoint(node.parents):
            inside.add(node)
    outside = [*(reached - inside), *(parent for target in targets for parent in target.parents or ())]
    return inside, can_flow(*(node for node in outside if node not in inside))
