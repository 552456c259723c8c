"""Backward: the gradients of some outputs, in which an element that a selection left out counts for exactly 0.

The plain sweep multiplies such an element's 0 by whatever slope it has, which goes wrong only by giving NaN. So it
runs first, and the slower masked sweep runs only if a NaN has come out, or if values cannot be checked.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

from tensorlite.autograd import masked, plain
from tensorlite.autograd.batching import Batch
from tensorlite.autograd.nan_checks import any_nan, can_check_values, has_nan
from tensorlite.autograd.state import USED_UP, BackwardPass, GradientCallback, conjugated
from tensorlite.core.effects import REMOTE_LEAF
from tensorlite.core.modes import current, restore
from tensorlite.core.profiler import active_profiler
from tensorlite.core.tape import Node, can_flow, reachable
from tensorlite.core.value import PRIVATE, Spec, Value
from tensorlite.primitives.shapes import copy


class Seed(NamedTuple):
    node: Node
    gradient: Value
    live: Value | None = None
    """The mask: an array like the gradient that is 0 where an element is left out."""


def backpropagate(
    seeds: Sequence[Seed],
    *,
    within: Collection[Node] | None = None,
    targets: Collection[Node] = (),
    retain_graph: bool = False,
    create_graph: bool = False,
    masking: bool | None = None,
    on_gradient: GradientCallback | None = None,
) -> tuple[dict[Node, Value], dict[Node, Any]]:
    """Return the gradients at `targets`, going only through the nodes `within`, and their masks if they have any.

    Without `within`, go everywhere, and return the gradient of every node that has an owner. The pass goes on the
    tape if that is running, so an ordinary one is made under `no_grad`; with `create_graph` it also joins the tape
    that it walks. `masking` forces one sweep or the other.
    """
    mode = current()
    recorder = mode.recorder
    tracked = create_graph or (mode.taping and any(seed.gradient.node is not None for seed in seeds))
    # Rules run on raw arrays unless the tape, a recorder or a profile has to see them.
    recording = is_recording()
    listener = (recorder or active_profiler()) if recording or active_profiler() else None
    run = BackwardPass(within, targets, tracked or listener is not None, create_graph, listener)
    run.on_batches = recorder is not None and not run.on_values
    if masking is None and (tracked or not can_check_values()):
        masking = True  # A later derivative of this pass could meet a NaN that the pass itself does not.
    starts = [(node, run.operand(conjugated(g)), live and run.operand(live)) for node, g, live in seeds]

    run.on_gradient = on_gradient
    run.selected = any([seed.live for seed in seeds])
    masks: dict[Node, Any] = {}
    finished = False
    frees = masking is None and not (retain_graph or tracked or (recorder and listener))
    before = listener and listener.replayed
    try:
        found = None if masking else plain.sweep(run, starts, frees)
        if found is not None and masking is None and run.selected and _found_nan(found, run):
            found = None
        if found is None:
            with recorder.backward() if recorder else nullcontext():
                found, masks = masked.sweep(run, starts)
        finished = True
    finally:
        if run.on_values:
            restore(mode)
        if listener:
            listener.replayed = before
        # A pass that fails can be repeated, unless it has begun to free what it would need.
        if not retain_graph and (finished or run.stripped):
            for node in run.visited:
                node.derivative = node.parents = node.saved = node.vars = None
    return _as_values(found, run), masks


def _found_nan(found: dict[Node, Any], run: BackwardPass) -> bool:
    if run.on_values:
        return any_nan(found.values())
    checked = {**run.resume_point.waiting, **run.resume_point.found} if run.resume_point else {}
    return any(has_nan(g, node.device) for node, g in found.items() if checked.get(node) is not g)


def _as_values(cotangents: Any, run: BackwardPass) -> Any:
    for node, g in cotangents.items() if cotangents else ():
        cotangents[node] = conjugated(run.value(g, node))
    return cotangents


def is_recording() -> bool:
    """Say whether operations go into a program. Under `vmap` alone they do not."""
    recorder = current().recorder
    return recorder is not None and not (recorder.maps and recorder.outer is None)


def between(targets: Collection[Node], outputs: Sequence[Node]) -> tuple[set[Node], bool]:
    """Return the nodes on paths from `targets` to `outputs`, and whether a gradient can leave those paths."""
    oldest = max((target.rank for target in targets), default=0)
    reached = reachable(outputs, oldest)
    inside = {*targets, *(node for node in reached if node.params is REMOTE_LEAF)}
    for node in sorted(reached, key=lambda node: -node.rank):
        if node.rank < oldest:
            if node.parents is None:
                raise RuntimeError(USED_UP)
            if not inside.isdisjoint(node.parents):
                inside.add(node)
    above = [parent for target in inside.intersection(targets, reached) for parent in target.parents or ()]
    # Every newer node has been visited, so only leaves and older nodes are left to ask.
    outside = [node for node in reached - inside if node.rank > oldest or not node.parents]
    return inside, can_flow(*outside, *(node for node in above if node not in inside))


def as_gradient(value: Value) -> Value:
    """Return a cotangent laid out like an ordinary array, where it is a broadcast or some other view."""
    whole: Any = value.data if type(value.data) is Batch else value
    if isinstance(whole.data, Spec) or is_recording():
        return copy(value, order="C")
    return value if whole.data.flags.c_contiguous and whole.memory == PRIVATE else copy(value, order="C")
