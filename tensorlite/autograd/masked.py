"""The masked sweep, in which each cotangent comes with a mask of the elements that no selection has left out.

A mask is an array like its cotangent that is 0 at just those elements, or None if there are none. A primitive that
only moves or selects elements passes a mask on by its own derivative rule, so a mask takes every form that a
cotangent does, and costs no more.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import Any

import numpy as np

from tensorlite.autograd.steps import Pass, listed
from tensorlite.autograd.sums import add, constant, dense, fit
from tensorlite.core.cotangents import Several
from tensorlite.core.modes import current
from tensorlite.core.primitive import Support
from tensorlite.core.tape import RESULT, Hooks, Node
from tensorlite.core.value import PRIMITIVES
from tensorlite.primitives.products import matmul

Share = tuple[int, Any, Any]
"""An operand's position, cotangent and mask."""


@np.errstate(all="ignore")
def sweep(run: Pass, starts: Sequence[tuple[Node, Any, Any]]) -> tuple[dict[Node, Any], dict[Node, Any]]:
    """Return the cotangents that the pass is for, and their masks."""
    pending: dict[Node, tuple[Any, Any]] = {}
    heap: list[tuple[int, Node]] = []
    found, masks = {}, {}
    recorder = current().recorder

    def send(node: Node, g: Any, live: Any) -> None:
        xp = PRIMITIVES if run.on_values else node.device.namespace
        if node in pending:
            earlier, known = pending[node]
            g, live = add(xp, earlier, g, node), None if known is None or live is None else add(xp, known, live, node)
        else:
            heappush(heap, (node.rank, node))
        pending[node] = g, live

    for start in starts:
        send(*start)
    while heap:
        node = heappop(heap)[1]
        g, live = pending.pop(node)
        xp = PRIMITIVES if run.on_values else node.device.namespace
        if type(node.owner) is Hooks and node.owner.functions:
            g, live = run.through_hooks(xp, g, node), None
        if node.owner is not None if run.within is None else node in run.targets:
            found[node], masks[node] = g, live = dense(xp, g, node), dense(xp, live, node)
        if node.derivative is None:
            if node.parents is None and node not in run.targets:
                run.reach_used_up(g, node)
            continue
        if not any(run.wanted(node)):
            continue
        for position, share, mask in _shares(run, xp, g, live, node):
            parent = node.parents[position]
            if recorder is not None:
                recorder.note_cotangent(node, g, share)
            send(parent, fit(xp, share, parent), None if mask is None else fit(xp, mask, parent))
        if not node.derivative.reusable:
            run.visited.append(node)
    return found, masks


def _shares(run: Pass, xp: Any, g: Any, live: Any, node: Any) -> Iterator[Share]:
    primitive = node.derivative.primitive
    support = Support.MOVES if primitive is None else primitive.support
    saved = run.saved_values(node) if run.on_values else node.saved
    wanted = run.wanted(node)

    def by_rule(g: Any, saved: Any = saved, only: int | None = None) -> dict[int, Any]:
        g, owned, edges = run.prepare(xp, g, node, saved)
        chosen = [(at, pull) for at, pull in edges if wanted[at] and only in (None, at)]
        return {at: g if pull is None else pull(xp, g, saved, node, at, owned) for at, pull in chosen}

    if primitive is not None and primitive.multiple and support is Support.SELECTS:
        pairs = node.derivative.edges[0][1](xp, listed(g, node), saved, node, wanted, listed(live, node))
        yield from ((at, pair[0], pair[1]) for at, pair in enumerate(pairs) if pair is not None and wanted[at])
        return
    if live is None and (support is Support.SELECTS or node.derivative is RESULT):
        live = xp.broadcast(constant(xp, 1, node), shape=node.shape)
    if live is None:
        yield from ((at, share, None) for at, share in by_rule(g).items())
    elif support is Support.SELECTS or support is Support.MOVES:
        masks = by_rule(live)
        yield from ((at, share, masks[at]) for at, share in by_rule(g).items())
    elif primitive is matmul:
        g, counts = dense(xp, g, node), xp.not_equal(dense(xp, live, node), 0)
        for position in (at for at in (0, 1) if wanted[at]):
            yield _product_share(xp, g, counts, position, saved, by_rule)
    else:
        counts = _reach(xp, live, node, support)
        for position, share in by_rule(g).items():
            parent = node.parents[position]
            share = dense(xp, share, parent)
            yield (
                position,
                xp.where(counts, share, 0),
                xp.broadcast(xp.cast(counts, dtype=parent.dtype), shape=share.shape),
            )


def _any(xp: Any, counts: Any, axes: Sequence[int], keepdims: bool) -> Any:
    return xp.sum(counts, axes=tuple(axes), keepdims=keepdims)


def _reach(xp: Any, live: Any, node: Any, support: Any) -> Any:
    """Return where an operand can have any effect on the elements of the result that count."""
    if type(live) is Several:
        parts = [_any(xp, xp.not_equal(part, 0), range(part.ndim), False) for part in live.values()]
        return sum(parts[1:], parts[0])
    counts = xp.not_equal(dense(xp, live, node), 0)
    if node.derivative.is_pointwise:
        return counts
    return (
        support(xp, counts, node.parents[0].shape, **node.params)
        if support and node.parents[0] is not None
        else _any(xp, counts, range(counts.ndim), False)
    )


def _product_share(xp: Any, g: Any, counts: Any, position: int, saved: Any, by_rule: Any) -> Share:
    """Multiply by the other operand's finite elements, and spoil what the rest reach from elements that count."""

    def product(g: Any, other: Any) -> Any:
        return by_rule(g, [other if at == 1 - position else each for at, each in enumerate(saved)], position)[position]

    other = saved[1 - position]
    finite = xp.isfinite(other)
    share = product(g, xp.where(finite, other, 0))
    spoiled = product(xp.cast(counts, dtype=g.dtype), xp.cast(xp.logical_not(finite), dtype=g.dtype))
    share = share * xp.cast(xp.where(xp.equal(spoiled, 0), 1, np.nan), dtype=g.dtype)
    # A row of the left operand reaches one row of the product, and a column of the right one column.
    lines = _any(xp, counts, [counts.ndim - 1 - position], True)
    lines = _any(xp, lines, range(lines.ndim - 2), False) if share.ndim < lines.ndim else lines
    return position, share, xp.broadcast(xp.cast(lines, dtype=g.dtype), shape=share.shape)
