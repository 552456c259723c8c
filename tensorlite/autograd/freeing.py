"""Freeing what the tape saved while the plain sweep is still under way.

If a NaN turns up, the masked sweep has to redo the work. So now and then the plain sweep checks the cotangents that
are waiting, and keeps them as a landmark. The masked sweep can go on from there, and needs only masks from the
nodes before it, which then keep no more than what says where they select.
"""

from __future__ import annotations

from typing import Any

from tensorlite.autograd.accumulation import dense
from tensorlite.autograd.batching import Batch, namespace_of
from tensorlite.autograd.state import BackwardPass, ResumePoint
from tensorlite.core.cotangents import Owned, Patch, PendingSum, PerResult
from tensorlite.core.primitive import Support
from tensorlite.core.tape import Node
from tensorlite.core.value import Value
from tensorlite.primitives import reductions

LARGE = 1 << 16
"""Only a node whose cotangent has this many elements stops to free anything."""
_ENTRY = 1 << 10  # Looking at one waiting node takes about as long as checking this many elements.


def free_before(run: BackwardPass, node: Any, waiting: dict[Node, Any], found: dict[Node, Any]) -> bool:
    """Make a landmark at `node`, if what that frees is worth the check. Return False if it finds a NaN."""
    for each in filter(_does_arithmetic, run.visited[run.counted :]):
        for array in each.saved or ():
            run.held += _size(array) if type(array) is tuple else getattr(array, "size", 0)
    run.counted = len(run.visited)
    if 2 * run.held >= max(_ENTRY * (len(waiting) + len(found)), run.price):
        known = {**run.resume_point.waiting, **run.resume_point.found} if run.resume_point else {}
        fresh = [(each, g) for each, g in (waiting | found).items() if known.get(each) is not g]
        run.price = sum(_size(g) for _, g in fresh)
        if 4 * run.held >= run.price:
            for each, g in fresh:
                xp = run.namespace(each)
                if type(g) is Owned or type(g) is PendingSum:  # The sweep would change these in place.
                    waiting[each] = g = dense(xp, g, each)
                if run.selected and any(has_nan(array, each.device) for array in _arrays(g)):
                    return False
            run.resume_point = ResumePoint(node.rank, dict(waiting), dict(found))
            first, run.stripped, run.held, run.price = run.stripped, run.counted, 0, 0
            for each in filter(_does_arithmetic, run.visited[first:]):
                each.saved = None
    primitive = node.derivative.primitive
    if primitive is not None and primitive.outline is not None:
        xp = namespace_of(node.device) if run.on_batches else node.device.namespace
        node.saved = primitive.outline(xp, *node.saved)
    return True


def has_nan(array: Any, device: Any) -> bool:
    """Look for a NaN. Complex infinities that cancel may pass for one."""
    array = array.data if type(array) in (Value, Batch) else array
    if not array.size:
        return False
    fold = reductions.sum if array.dtype.kind == "c" else reductions.max  # A maximum is several times quicker.
    params = {"axes": (*range(array.ndim),), "keepdims": False}
    total = device.shortcut(fold, (array,), params) if array.size >= LARGE else None
    number = device.to_host(device.kernels[fold](array, **params) if total is None else total)
    return bool(number != number)


def _does_arithmetic(node: Any) -> bool:
    return type(node.derivative.primitive.support) is not Support


def _arrays(thing: Any) -> list[Any]:
    """Return the arrays in a cotangent of any form, or in what a node has saved."""
    if type(thing) is Patch:
        return [thing.values]
    if type(thing) is Owned:
        return [thing.array]
    if isinstance(thing, tuple | list | PerResult):
        return [array for part in (thing.values() if type(thing) is PerResult else thing) for array in _arrays(part)]
    if type(thing) is Batch:
        return [thing.data]
    return [thing] if hasattr(thing, "shape") else []


def _size(thing: Any) -> int:
    return sum(array.size for array in _arrays(thing))
