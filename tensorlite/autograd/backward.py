"""Backward: the gradients of some outputs, in which an element that a selection left out counts for exactly 0.

The plain sweep multiplies such an element's 0 by whatever slope it has, which goes wrong only by giving NaN. So it
runs first, and the slower masked sweep runs only if a NaN has come out, or if there is no way to look.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from tensorlite.autograd import masked, plain
from tensorlite.autograd.steps import USED_UP, Pass, conjugated
from tensorlite.core.modes import current
from tensorlite.core.tape import Node, can_flow
from tensorlite.core.value import PRIMITIVES, Value
from tensorlite.primitives.pointwise import bounded, cast


class Seed(NamedTuple):
    node: Node
    gradient: Value
    live: Value | None = None
    """Like the gradient, and 0 where an element is left out."""


def backpropagate(
    seeds: Sequence[Seed],
    *,
    within: Collection[Node] | None = None,
    targets: Collection[Node] = (),
    retain_graph: bool = False,
    create_graph: bool = False,
    masking: bool | None = None,
) -> tuple[dict[Node, Value], dict[Node, Any]]:
    """Return the gradients at `targets`, going only through the nodes `within`, and their masks if they have any.

    Without `within`, go everywhere, and return the gradient of every node that has an owner. The pass goes on the
    tape if that is running, so an ordinary one is made under `no_grad`; with `create_graph` it also joins the tape
    that it walks. `masking` forces one sweep or the other.
    """
    mode = current()
    recorder = mode.recorder
    # Rules run on raw arrays unless the tape or a recorder has to see them.
    sweep = Pass(
        within, targets, on_values=create_graph or recorder is not None or _tracked(seeds), relink=create_graph
    )
    if masking is None and ((sweep.on_values and (recorder is None or not recorder.can_branch)) or create_graph):
        masking = True  # A later derivative of this pass could meet a NaN that the pass itself does not.
    starts = [
        (seed.node, sweep.operand(conjugated(seed.gradient)), seed.live and sweep.operand(seed.live)) for seed in seeds
    ]

    found = None if masking else plain.sweep(sweep, starts)
    masks: dict[Node, Any] = {}
    if found is None or (masking is None and (sweep.has_selected() or _masked(seeds)) and _any_nan(found, sweep)):
        with recorder.backward() if recorder else nullcontext():
            found, masks = masked.sweep(sweep, starts)
    if not retain_graph:
        for node in sweep.visited:
            node.derivative = node.parents = node.saved = node.vars = None
    for node, g in found.items():
        found[node] = conjugated(g if sweep.on_values else Value(g, node.device))
    return found, masks


def _tracked(seeds: Sequence[Seed]) -> bool:
    return current().taping and any(seed.gradient.node is not None for seed in seeds)


def _masked(seeds: Sequence[Seed]) -> bool:
    return any(seed.live is not None for seed in seeds)


@np.errstate(all="ignore")
def _any_nan(gradients: dict[Node, Any], sweep: Pass) -> bool:
    """Look for a NaN. A program being recorded gets a check that fails if it ever meets one."""
    for node, g in gradients.items():
        xp = PRIMITIVES if sweep.on_values else node.device.namespace
        found = xp.isnan(xp.sum(g, axes=(*range(g.ndim),), keepdims=False))
        if node.device.to_host(found.data if sweep.on_values else found):
            return True
        if sweep.on_values:
            bounded(cast(found, dtype=np.dtype(np.int32)), low=0, high=0, what=None)
    return False


def between(targets: Collection[Node], outputs: Sequence[Node]) -> tuple[set[Node], bool]:
    """Return the nodes on paths from `targets` to `outputs`, and whether a gradient can leave those paths."""
    oldest = max((target.rank for target in targets), default=0)
    reached, stack = set(outputs), list(outputs)
    while stack:
        node = stack.pop()
        if node.rank < oldest:
            if node.parents is None:
                raise RuntimeError(USED_UP)
            for parent in node.parents:
                if parent is not None and parent not in reached:
                    reached.add(parent)
                    stack.append(parent)
    inside = set(targets)
    for node in sorted(reached, key=lambda node: -node.rank):
        if node.rank < oldest and not inside.isdisjoint(node.parents):
            inside.add(node)
    above = [parent for target in inside.intersection(targets, reached) for parent in target.parents or ()]
    # Every newer node has been visited, so only leaves and older nodes are left to ask.
    outside = [node for node in reached - inside if node.rank > oldest or not node.parents]
    return inside, can_flow(*outside, *(node for node in above if node not in inside))
