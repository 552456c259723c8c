"""The masked sweep, in which each cotangent comes with a mask of the elements that no selection has left out.

A mask is an array like its cotangent that is 0 at just those elements, or None if there are none. A primitive that
only moves or selects elements passes a mask on by its own derivative rule, so a mask takes every form that a
cotangent does, and costs no more. Any other passes it on by its `support`, which reads nothing that was saved.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from tensorlite.autograd.accumulation import add, constant, dense, fit
from tensorlite.autograd.batching import raw_array
from tensorlite.autograd.state import BackwardPass, listed
from tensorlite.core.cotangents import PerResult
from tensorlite.core.effects import Effect
from tensorlite.core.modes import current
from tensorlite.core.primitive import Support
from tensorlite.core.sizes import broadcast_shapes
from tensorlite.core.tape import RESULT, Hooks, Node
from tensorlite.core.value import Value
from tensorlite.primitives.products import matmul

Start = tuple[Node, Any, Any]
"""A node, its cotangent and its mask."""
Share = tuple[int, Any, Any]
"""An operand's position, cotangent and mask."""


class _Frontier(dict[Node, tuple[Any, Any]]):
    """The cotangents and masks that are waiting, with a heap that gives the newest node."""

    def __init__(self, run: BackwardPass, starts: Sequence[Start]) -> None:
        self.run = run
        self.heap: list[tuple[float, Node]] = []
        for start in starts:
            self.send(*start)

    def send(self, node: Node, g: Any, live: Any) -> None:
        if node in self:
            xp, (earlier, known) = self.run.namespace(node), self[node]
            g = None if g is None else add(xp, earlier, g, node)
            live = None if known is None or live is None else add(xp, known, live, node)
        else:
            heappush(self.heap, (node.rank, node))
        self[node] = g, live

    def pass_on(self, xp: Any, g: Any, live: Any, node: Node) -> None:
        recorder = current().recorder
        for position, share, mask in _shares(self.run, xp, g, live, node):
            parent = node.parents[position]
            if recorder is not None:
                recorder.note_cotangent(node, g, share)
            share = None if g is None else fit(xp, share, parent)
            self.send(parent, share, None if mask is None else fit(xp, mask, parent))


@np.errstate(all="ignore")
def sweep(run: BackwardPass, starts: Sequence[Start]) -> tuple[dict[Node, Any], dict[Node, Any]]:
    """Return the cotangents that the pass is for, and their masks. It goes on from the pass's resume point, if any."""
    found, masks = {}, {}
    if run.resume_point is not None:
        starts, found = _starts_at_resume_point(run, starts, *run.resume_point[:2]), run.resume_point.found
    frontier = _Frontier(run, starts)
    while frontier:
        node = heappop(frontier.heap)[1]
        g, live = frontier.pop(node)
        xp = run.namespace(node)
        if type(node.owner) is Hooks and node.owner.functions:
            g, live = run.through_hooks(xp, g, node), None
        if node.owner is not None if run.within is None else node in run.targets:
            found[node], masks[node] = g, live = dense(xp, g, node), dense(xp, live, node)
        if node.derivative is None:
            if node.parents is None and node not in run.targets:
                run.reach_used_up(g, node)
        elif any(run.wanted(node)):
            frontier.pass_on(xp, g, live, node)
            if not node.derivative.reusable:
                run.visited.append(node)
    return found, masks


def _starts_at_resume_point(
    run: BackwardPass, starts: Sequence[Start], rank: int, waiting: dict[Node, Any]
) -> list[Start]:
    """Send masks alone through the nodes that the plain sweep has stripped, to meet the cotangents that it kept."""
    frontier = _Frontier(run, [(node, None, live) for node, _, live in starts])
    while frontier.heap[0][0] < rank:
        node = heappop(frontier.heap)[1]
        live = frontier.pop(node)[1]
        if node.derivative is not None and any(run.wanted(node)):
            frontier.pass_on(run.namespace(node), None, None if node in run.hooked else live, node)
    return [(node, g, frontier[node][1]) for node, g in waiting.items()]


def _shares(run: BackwardPass, xp: Any, g: Any, live: Any, node: Any) -> Iterator[Share]:
    """Yield what a node passes on. With None for `g`, only the masks mean anything."""
    derivative, wanted = node.derivative, run.wanted(node)
    primitive = derivative.primitive
    support = Support.MOVES if primitive is None else primitive.support
    saved = run.saved_values(node) if run.on_values else node.saved

    def by_rule(g: Any, saved: Any = saved, only: int | None = None) -> dict[int, Any]:
        if g is None:
            return {at: None for at, flag in enumerate(wanted) if flag}
        g, owned, edges = run.prepare(xp, g, node, saved)
        chosen = [(at, pull) for at, pull in edges if wanted[at] and only in (None, at)]
        return {at: g if pull is None else pull(xp, g, saved, node, at, owned) for at, pull in chosen}

    if type(primitive) is Effect:
        live = None  # What this rank has left out may count on another.
    if support is Support.SELECTS and primitive.multiple:
        given = listed(live if g is None else g, node)
        pairs = derivative.edges[0][1](xp, given, saved, node, wanted, listed(live, node))
        yield from ((at, pair[0], pair[1]) for at, pair in enumerate(pairs) if pair is not None and wanted[at])
        return
    if live is None and (support is Support.SELECTS or derivative is RESULT):
        live = xp.broadcast(constant(xp, 1, node), shape=node.shape)
    if live is None or support is Support.SELECTS or support is Support.MOVES:
        masks = by_rule(live)
        yield from ((at, share, masks[at]) for at, share in by_rule(g).items())
    elif derivative.is_pointwise:
        live, counts = dense(xp, live, node), None
        g = dense(xp, g, node)
        for at, share in by_rule(g).items():
            if share is not g:
                counts = xp.not_equal(live, 0) if counts is None else counts
                share = xp.where(counts, share, 0)
            yield at, share, live
    else:
        parts = live.values() if type(live) is PerResult else [dense(xp, live, node)]
        kept = [xp.not_equal(part, 0) for part in parts]
        if primitive is matmul:
            yield from _matmul_shares(run, xp, dense(xp, g, node), kept[0], node, saved, by_rule)
            return
        if type(support) is list and g is not None:
            saved = [
                x if rule is None or not hasattr(x, "shape") else xp.where(_reaches(xp, kept, rule, x, node), x, 0)
                for x, rule in zip(saved, [*support, None], strict=True)
            ]
        for at, share in by_rule(g, saved).items():
            parent = node.parents[at]
            counts = _reaches(xp, kept, support[at] if type(support) is list else support, parent, node)
            yield at, None if g is None else xp.where(counts, dense(xp, share, parent), 0), _as_mask(xp, counts, parent)


def _matmul_shares(run: BackwardPass, xp: Any, g: Any, kept: Any, node: Node, saved: Any, by_rule: Any) -> Any:
    for at in by_rule(None):
        # A row of the left operand reaches one row of the product, and a column of the right one column.
        lines = xp.sum(kept, axes=(kept.ndim - 1 - at,), keepdims=True)
        if g is None or (run.listener is None and _is_finite(saved[1 - at], node.device)):
            share = by_rule(g, saved, at)[at]
        else:
            share = _product_share(xp, g, kept, at, saved, by_rule)
        yield at, share, _as_mask(xp, lines, node.parents[at])


def _reaches(xp: Any, kept: Sequence[Any], support: Any, operand: Any, node: Node) -> Any:
    """Return where an operand can have any effect on the elements of the results that are kept."""
    parts = [
        support(xp, part, operand.shape, **node.params)
        if support
        else xp.sum(part, axes=(*range(part.ndim),), keepdims=False)
        for part in kept
    ]
    return sum(parts[1:], parts[0])


def _as_mask(xp: Any, counts: Any, parent: Node) -> Any:
    if counts.ndim > len(parent.shape):
        counts = xp.sum(counts, axes=(*range(counts.ndim - len(parent.shape)),), keepdims=False)
    return xp.broadcast(xp.cast(counts, dtype=parent.dtype), shape=broadcast_shapes(counts.shape, parent.shape))


def _is_finite(array: Any, device: Any) -> bool:
    """Say whether an array whose values are at hand has no NaN or inf, nor a sum that overflows."""
    array = raw_array(array if type(array) is Value else Value(array, device))
    return bool(np.isfinite(device.to_host(device.namespace.sum(array, axes=(*range(array.ndim),), keepdims=False))))


def _product_share(xp: Any, g: Any, counts: Any, position: int, saved: Any, by_rule: Any) -> Any:
    """Multiply by the other operand's finite elements. Its others give NaN, but only through kept elements of `g`."""

    def product(g: Any, other: Any) -> Any:
        return by_rule(g, [other if at == 1 - position else each for at, each in enumerate(saved)], position)[position]

    other = saved[1 - position]
    finite = xp.isfinite(other)
    share = product(g, xp.where(finite, other, 0))
    spoiled = product(xp.cast(counts, dtype=g.dtype), xp.cast(xp.logical_not(finite), dtype=g.dtype))
    return share * xp.where(xp.equal(spoiled, 0), spoiled + 1, np.nan)
