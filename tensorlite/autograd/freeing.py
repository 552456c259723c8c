"""Freeing what the tape saved while the plain sweep is still under way.

If a NaN turns up, the masked sweep has to redo the work, for which it needs the saved arrays. So now and then the
plain sweep checks the pending cotangents for NaN, and keeps them as a resume point. The masked sweep can start from
there. It needs only masks from the nodes before that point, so those that do not select can free all they saved.
"""

from __future__ import annotations

from typing import Any

from tensorlite.autograd.accumulation import dense
from tensorlite.autograd.batching import Batch, namespace_of
from tensorlite.autograd.nan_checks import has_nan
from tensorlite.autograd.state import BackwardPass, ResumePoint
from tensorlite.core.cotangents import Owned, PendingSum, parts_of
from tensorlite.core.primitive import Support
from tensorlite.core.tape import Node

LARGE = 1 << 16
"""Only a node whose cotangent has this many elements stops to free anything."""
_ENTRY = 1 << 10  # Looking at one waiting node takes about as long as checking this many elements.


def free_before(run: BackwardPass, node: Any, waiting: dict[Node, Any], found: dict[Node, Any]) -> bool:
    """Make a resume point at `node`, if what that frees is worth the check. Return False if it finds a NaN."""
    for each in filter(_does_arithmetic, run.visited[run.counted :]):
        for array in each.saved or ():
            run.freeable += _size(array) if type(array) is tuple else getattr(array, "size", 0)
    run.counted = len(run.visited)
    if 2 * run.freeable >= max(_ENTRY * (len(waiting) + len(found)), run.check_cost):
        known = {**run.resume_point.waiting, **run.resume_point.found} if run.resume_point else {}
        fresh = [(each, g) for each, g in (waiting | found).items() if known.get(each) is not g]
        run.check_cost = sum(_size(g) for _, g in fresh)
        if 4 * run.freeable >= run.check_cost:
            for each, g in fresh:
                xp = run.namespace(each)
                if type(g) is Owned or type(g) is PendingSum:  # The sweep would change these in place.
                    waiting[each] = g = dense(xp, g, each)
                if run.selected and any(has_nan(array, each.device) for array in _arrays(g)):
                    return False
            run.resume_point = ResumePoint(node.rank, dict(waiting), dict(found))
            first, run.stripped, run.freeable, run.check_cost = run.stripped, run.counted, 0, 0
            for each in filter(_does_arithmetic, run.visited[first:]):
                each.saved = None
    primitive = node.derivative.primitive
    if primitive is not None and primitive.shrink_saved is not None:
        xp = namespace_of(node.device) if run.on_batches else node.device.namespace
        node.saved = primitive.shrink_saved(xp, *node.saved)
    return True


def _does_arithmetic(node: Any) -> bool:
    return type(node.derivative.primitive.support) is not Support


def _arrays(thing: Any) -> list[Any]:
    return [part.data if type(part) is Batch else part for part in parts_of(thing) if hasattr(part, "shape")]


def _size(thing: Any) -> int:
    return sum(array.size for array in _arrays(thing))
