"""The engine: carries cotangents from outputs back along the tape."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np

from tensorlite.autograd.sums import add, dense, fit
from tensorlite.core.cotangents import Owned, Patch, Several, Terms
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.modes import current
from tensorlite.core.tape import IDENTITY, RESULT, Hooks, Node, can_flow, result_node
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.primitives.pointwise import conjugate
from tensorlite.primitives.shapes import LIFTS

_SPARING = frozenset({Patch, Owned})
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
) -> dict[Node, Value]:
    """Return the gradients at `targets`, going only through the nodes `within`.

    Without `within`, go everywhere, and return the gradient of every node that has an owner. The pass
    goes on the tape if that is running, so an ordinary one is made under `no_grad`.
    """
    mode = current()
    # Rules run on raw arrays unless the tape or a recorder has to see them.
    on_values = mode.taping or mode.recorder is not None
    pending: dict[Node, Any] = {}
    for node, seed in seeds:
        g = conjugated(seed) if on_values else conjugated(seed).data
        pending[node] = pending[node] + g if node in pending else g
    found = _sweep(pending, within, targets, retain_graph, on_values)
    for node, g in found.items():
        found[node] = conjugated(g if on_values else Value(g, node.device))
    return found


def conjugated(value: Value) -> Value:
    """Convert between a gradient, which points uphill, and the cotangent that rules work with."""
    return conjugate(value) if value.data.dtype.kind == "c" else value


@np.errstate(all="ignore")
def _sweep(
    pending: dict[Node, Any],
    within: Any,
    targets: Collection[Node],
    retain_graph: bool,
    on_values: bool,
) -> dict[Node, Any]:
    found = {}
    heap = [(node.rank, node) for node in pending]
    heapify(heap)
    everywhere = within is None
    following: Any = None  # The node made just before this one needs no turn in the heap.
    carried = None
    while following is not None or heap:
        if following is None:
            node = heappop(heap)[1]
            g = pending.pop(node)
        else:
            node, g, following = following, carried, None
        xp = PRIMITIVES if on_values else node.device.namespace
        if node.owner is not None or not everywhere:
            if type(node.owner) is Hooks and node.owner.functions:
                g = _through_hooks(dense(xp, g, node), node, node.owner)
            if everywhere or node in targets:
                found[node] = g = dense(xp, g, node)
        derivative, parents = node.derivative, node.parents
        if derivative is None:
            if parents is None and node not in targets:
                raise RuntimeError(_USED_UP)
            continue

        saved = _saved_values(node) if on_values else node.saved
        if derivative.is_plain and type(g) not in _SPARING:
            owned, edges = False, derivative.edges
        else:
            g, owned, edges = _unusual(xp, g, node, saved, within)
        for position, pull in edges:
            parent = parents[position]
            if not everywhere and parent not in within:
                continue
            share = g if pull is None else pull(xp, g, saved, node, position, owned)
            # A pointwise rule's result is like its node, which is quicker to ask. Named sizes need the slow way.
            like = node if derivative.is_pointwise else share
            if on_values or like.shape != parent.shape or like.dtype is not parent.dtype:
                share = fit(xp, share, parent)
            if parent in pending:
                earlier = pending[parent]
                if type(earlier) is Terms and type(share) is type(earlier[0]):
                    earlier.append(share)
                else:
                    pending[parent] = add(xp, earlier, share, parent)
            elif parent is following:
                carried = add(xp, carried, share, parent)
            elif parent.rank - 1 == node.rank:
                following, carried = parent, share
            else:
                pending[parent] = share
                heappush(heap, (parent.rank, parent))
        if not (retain_graph or derivative.reusable):
            node.derivative = node.parents = node.saved = node.vars = None
    return found


def _through_hooks(g: Any, node: Node, hooks: Hooks) -> Any:
    if current().recorder is not None:
        current().recorder.object("its backward pass calls a gradient hook; tl.custom_vjp compiles")
    gradient = conjugated(g if type(g) is Value else Value(g, node.device))
    for hook in list(hooks.functions):
        gradient = hook(gradient)
    return conjugated(gradient) if type(g) is Value else conjugated(gradient).data


def _unusual(xp: Any, g: Any, node: Node, saved: Any, within: Collection[Node] | None) -> tuple[Any, bool, Any]:
    """Bring a cotangent and its node's edges into the usual form: an array, whether we own it, and one rule each."""
    derivative: Any = node.derivative
    if type(g) is Patch and derivative.primitive in LIFTS:
        return Patch(g.values, ((derivative.primitive, node.params), *g.path), g.indices), False, IDENTITY.edges
    owned = type(g) in _SPARING
    g = dense(xp, g, node)
    if derivative is RESULT:
        return Several({node.params["position"]: g}), False, IDENTITY.edges
    if derivative.is_plain or not derivative.edges:
        return g, owned, derivative.edges
    if type(g) is Several:
        g = [g.get(result) for result in range(node.shape[0])]
    wanted = tuple([parent is not None and (within is None or parent in within) for parent in node.parents])
    shares = derivative.edges[0][1](xp, g, saved, node, wanted, False) if any(wanted) else ()
    return shares, False, [(at, _part) for at, share in enumerate(shares) if share is not None and wanted[at]]


def _part(xp: Any, shares: Sequence[Any], saved: Any, node: Node, position: int, owned: bool) -> Any:
    return shares[position]


def _saved_values(node: Node) -> list[Any]:
    """Put the saved arrays back on the tape and into the recording. A node holds no Values, to avoid cycles."""
    values = []
    for position, data in enumerate(node.saved):
        var: Any = node.vars[position] if node.vars else None
        if data is None or type(data) in NUMBERS:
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
