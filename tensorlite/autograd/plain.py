"""The plain sweep: from the newest node to the oldest, each passes its cotangent on to its parents."""

from __future__ import annotations

from collections.abc import Sequence
from heapq import heapify, heappop, heappush
from typing import Any

import numpy as np

from tensorlite.autograd.accumulation import add, dense, fit
from tensorlite.autograd.freeing import LARGE, free_before
from tensorlite.autograd.fused_rules import FUSED, REDUCING, fused_shares
from tensorlite.autograd.nan_checks import any_nan
from tensorlite.autograd.state import SPARSE_OR_OWNED, BackwardPass, conjugated, edges_of
from tensorlite.core.cotangents import PendingSum
from tensorlite.core.effects import Effect
from tensorlite.core.tape import Hooks, Node


@np.errstate(all="ignore")
def sweep(run: BackwardPass, starts: Sequence[tuple[Node, Any, Any]], frees: bool) -> dict[Node, Any] | None:
    """Return the cotangents that the pass is for, or None if the masked sweep has to take over.

    That is so once a NaN has turned up, or if a hook or another rank could be shown one that masks would remove.
    """
    within, targets, on_values, visit = run.within, run.targets, run.on_values, run.visited.append
    pending: dict[Node, Any] = {}
    for node, g, _ in starts:
        pending[node] = pending[node] + g if node in pending else g
    found: dict[Node, Any] = {}
    heap = [(node.rank, node) for node in pending]
    heapify(heap)
    everywhere, ordinary = within is None, not (on_values or run.on_batches)
    following: Any = None  # The node made just before this one needs no turn in the heap.
    carried = None
    edges: Any
    adjacent = 1 if run.on_gradient is None else None  # The callback's owner may have ranked leaves between the two.
    while following is not None or heap:
        if following is None:
            node = heappop(heap)[1]
            g = pending.pop(node)
        else:
            node, g, following = following, carried, None
        size = g.size
        if frees and size >= LARGE and node.derivative is not None and (everywhere or node not in targets):
            pending[node] = g
            if not free_before(run, node, pending, found):
                return None
            g = pending.pop(node)
        xp = node.device.namespace if ordinary else run.namespace(node)
        if node.owner is not None or not everywhere:
            if type(node.owner) is Hooks and node.owner.functions:
                if run.selected:
                    return None
                g = run.through_hooks(xp, g, node)
            if everywhere or node in targets:
                found[node] = g = dense(xp, g, node)
                if run.on_gradient is not None:
                    run.on_gradient(node, conjugated(run.value(g, node)), run.selected)
        derivative, parents = node.derivative, node.parents
        if derivative is None:
            if parents is None and node not in targets:
                run.reach_used_up(g, node)
            continue

        if not everywhere and within.isdisjoint(parents):
            continue  # A target whose own history is not asked for, and so must not be used up.
        saved = run.saved_values(node) if on_values else node.saved
        may_fuse = ordinary and (size >= FUSED or not size or derivative.primitive in REDUCING)
        if may_fuse and (shares := fused_shares(run, node, g, pending)):
            g, owned, edges = shares, False, edges_of(shares)
        elif derivative.is_plain and type(g) not in SPARSE_OR_OWNED:
            owned, edges = False, derivative.edges
        else:
            if run.selected and type(derivative.primitive) is Effect and not derivative.primitive.multiple:
                g = dense(xp, g, node)
                if any_nan([run.value(g, node)]):
                    return None
            g, owned, edges = run.prepare(xp, g, node, saved)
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
                if type(earlier) is PendingSum and type(share) is type(earlier[0]):
                    earlier.append(share)
                else:
                    pending[parent] = add(xp, earlier, share, parent)
            elif parent is following:
                carried = add(xp, carried, share, parent)
            elif parent.rank - node.rank == adjacent:
                following, carried = parent, share
            else:
                pending[parent] = share
                heappush(heap, (parent.rank, parent))
        if derivative.selects:
            run.selected = True
        if not derivative.reusable:
            visit(node)
    return found
