"""Handles, their views, and writes.

A root holds a Value. A view holds a root and a route from it, and caches the Value at the route's end. A write
makes the root's next Value with a pure primitive and drops the views' caches. It happens physically in place
whenever nothing else can see the old memory.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from enum import Enum
from sys import getrefcount
from typing import Any

from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.layout import compose
from tensorlite.core.modes import TAPED, UNTAPED, current, using
from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import names_in, same
from tensorlite.core.tape import can_flow
from tensorlite.core.value import PRIVATE, SHARED, WINDOW, Spec, Value, is_writeable, layout_of
from tensorlite.primitives.indexing import assign, gather, region
from tensorlite.primitives.pointwise import imag, make_complex, real
from tensorlite.primitives.shapes import WRITABLE_VIEWS, detach, permute, reshape, subscript

Step = tuple[Primitive, dict[str, Any]]
"""A view primitive and its params; or `real` or `imag`; or `gather` with its 0-d `indices`."""

Route = tuple["Route", Step] | None


class Cut(Enum):
    """Why a view is off the tape, whatever its root needs."""

    DETACHED = "detach() or no_grad"
    DATA = ".data"


class Root:
    """What a root knows once it has views. A 0-d handle that has none of this is an immutable scalar."""

    __slots__ = ("limit", "pinned", "views")

    def __init__(self) -> None:
        self.views: list[weakref.ref[Handle]] = []
        """The views that hold a cached Value."""
        self.limit = 32
        self.pinned: Value | None = None
        """The root's Value while there are such views, so that its reference count tells of them."""


class View:
    __slots__ = ("cut", "root", "route", "writeable")

    def __init__(self, root: Handle, route: Route, cut: Cut | None, writeable: bool) -> None:
        self.root = root
        self.route = route
        self.cut = cut
        self.writeable = writeable

    @property
    def steps(self) -> list[Step]:
        steps, route = [], self.route
        while route:
            route, step = route
            steps.append(step)
        return steps[::-1]


class Handle:
    """The state of a Tensor. Its Value is `handle._value or handle._refresh()`."""

    __slots__ = ("__weakref__", "_grad", "_memory", "_value")

    _value: Any
    _memory: Any
    _grad: Any

    def _refresh(self) -> Value:
        view = self._memory
        # On the tape even under no_grad, because later code may use the cached Value.
        with TAPED:
            value = follow(detach(view.root._value) if view.cut else view.root._value, view.steps)
        _cache(self, value)
        return value


def value_of(handle: Handle) -> Value:
    return handle._value or handle._refresh()


def root_of(handle: Handle) -> Handle:
    return handle._memory.root if type(handle._memory) is View else handle


def is_scalar(handle: Handle) -> bool:
    return handle._memory is None and handle._value.data.ndim == 0


def is_leaf(handle: Handle) -> bool:
    """Say whether `handle` owns a gradient."""
    node = handle._value and handle._value.node
    return node is not None and node.parents == () and node.owner is not None and node.owner() is handle


def follow(value: Value, steps: Sequence[Step]) -> Value:
    for primitive, params in steps:
        value = gather(value, *params["indices"]) if primitive is gather else apply_unary(primitive, value, params)
    return value


# Views


def link(view: Handle, parent: Handle, steps: Sequence[Step], cut: Cut | None = None, writeable: bool = True) -> None:
    """Make `view`, which holds the Value that `steps` lead to, a view of `parent`."""
    memory = parent._memory
    root, route = parent, None
    if type(memory) is View:
        root, route, cut, writeable = memory.root, memory.route, cut or memory.cut, writeable and memory.writeable
    elif memory is None:
        if parent._value.data.ndim == 0:
            return
        memory = Root()
        parent._memory = parent._memory or memory  # Another thread may have taken a view meanwhile.
    for step in steps:
        route = _extend(route, step, root) if route else (None, step)
    if cut is None and root._value.node is not None and view._value.node is None:
        cut = Cut.DETACHED
    view._memory = View(root, route, cut, writeable)
    _cache(view, view._value)


def _extend(route: Any, step: Step, root: Handle) -> Route:
    """Add a step, merged with the last where they compose, so that taking views in a loop keeps the route short."""
    if route[1][0] is step[0]:
        if step[0] is subscript and route[0] and route[0][0]:  # Only on a long route, since this merge is slow.
            before = View(root, route[0], None, True).steps
            if all(primitive in WRITABLE_VIEWS for primitive, _ in before) and not names_in(
                (root._value.shape, *before, step)
            ):
                index = compose(region(root._value, (), tuple(before)).shape, route[1][1]["index"], step[1]["index"])
                return (route, step) if index is None else (route[0], (subscript, {"index": index}))
        if step[0] is reshape:
            return route[0], step
        if step[0] is permute:
            return route[0], (permute, {"axes": tuple([route[1][1]["axes"][axis] for axis in step[1]["axes"]])})
    return route, step


def _cache(view: Handle, value: Value) -> None:
    root = view._memory.root
    data = value.data
    if not value.memory and type(data) is not Spec and 2 * data.size <= root._value.data.size:
        value.memory = WINDOW
    view._value = value
    memory = root._memory
    memory.views.append(weakref.ref(view))
    memory.pinned = root._value
    if len(memory.views) > memory.limit:
        memory.views[:] = [reference for reference in memory.views if reference() is not None]
        memory.limit = 2 * len(memory.views) + 32
    recorder = current().recorder
    if recorder is not None:
        recorder.note_view(view)


def drop_views(root: Handle) -> None:
    """Make the views of `root` work out their Values again when next read."""
    memory = root._memory
    if memory is not None and memory.views:
        for reference in memory.views:
            view = reference()
            if view is not None and type(view._memory) is View:
                view._value = None
        memory.views = []
        memory.pinned = None


def replace(root: Handle, value: Value) -> None:
    """Give a root another Value."""
    drop_views(root)
    root._value = value


def is_exclusive(root: Handle) -> bool:
    """Say whether nothing but `root`, whose views have dropped their caches, can see its memory."""
    return getrefcount(root._value) == 2 and bool(root._value.owns_data())


# Writes


def write(
    target: Handle,
    source: Any,
    steps: Sequence[Step] = (),
    indices: Sequence[Value] = (),
    how: Primitive = assign,
    fresh: bool = False,
) -> None:
    """Write `source`, a number or a stable Value of the right dtype, into a part of `target`.

    A `fresh` source has the target's shape and belongs to no handle, so the target may simply take it.
    """
    view = target._memory if type(target._memory) is View else None
    root = view.root if view else target
    if view:
        steps = [*view.steps, *steps]
    taped = _check_write(target, source)
    drop_views(root)
    exclusive = is_exclusive(root)
    shared = root._value.memory == SHARED and not exclusive
    if shared:
        _check_shared(root._value, taped and type(source) is Value and source.node is not None)
    recorder = current().recorder
    if recorder is not None:
        exclusive = recorder.note_write(root, shared) and exclusive

    leaf, old = is_leaf(root), root._value
    whole = how is assign and not steps and not indices
    if whole and fresh and not shared and _same_strides(old.data, source.data):
        new = source if taped or source.node is None else detach(source)
    elif shared and recorder is not None and not recorder.owns(old):
        recorder.reject("it writes into an ndarray through a Tensor")
        with using(recorder=None, taping=False):
            new = _put(old, steps, source, indices, how, True)
    else:
        base = old.with_node(None) if whole else old
        if taped:
            new = _put(base, steps, source, indices, how, shared or exclusive)
        else:
            with UNTAPED:
                new = _put(base, steps, source, indices, how, shared or exclusive)
    new.memory = SHARED if shared else PRIVATE
    if leaf:
        new.node = old.node
    elif old.node is not None and new.node is not None and old.node.owner is not None:
        new.node.owner, old.node.owner = old.node.owner, None  # retain_grad() follows the handle.
    root._value = new


def is_written_back(target: Handle, index: tuple[Any, ...], source: Any) -> bool:
    """Say whether `target[index] = source` is allowed and changes nothing, as at the end of `target[index] += y`."""
    view, outer = source._memory if isinstance(source, Handle) else None, target._memory
    if type(view) is not View or view.route is None or view.root is not root_of(target):
        return False
    route, cut = (outer.route, outer.cut) if type(outer) is View else (None, None)
    if view.route[0] is not route or view.cut is not cut or not same(view.route[1], (subscript, {"index": index})):
        return False
    return view.root._value.memory != SHARED and _check_write(target, None)


def _check_write(target: Handle, source: Any) -> bool:
    """Refuse a write that NumPy would, or that would lose a gradient. Return whether it goes on the tape."""
    memory, root = target._memory, root_of(target)
    if is_scalar(target):
        raise TypeError("a scalar Tensor does not support item assignment; tl.array(x) makes a mutable 0-d copy")
    if type(memory) is View and not memory.writeable:
        raise ValueError("assignment destination is read-only")
    cut = memory.cut if type(memory) is View else None
    taping = current().taping
    if taping and not cut:
        if is_leaf(root):
            raise RuntimeError(
                "cannot write into a leaf that requires a gradient; update it under tl.no_grad() or through "
                ".data, or write into a .copy()"
            )
        return True
    if taping and cut is Cut.DETACHED and type(source) is Value and can_flow(source.node):
        raise RuntimeError(
            f"writing through a view made by {cut.value} would drop the gradient of what is written; "
            "write into a .copy() of the view, or detach() the value"
        )
    if not is_leaf(root) and can_flow(root._value.node):
        raise RuntimeError(
            "a write under no_grad or through .data would hide a change from the gradient that flows through "
            "this Tensor; write outside no_grad, or into a .copy()"
        )
    return False


def _check_shared(value: Value, needs_gradient: bool) -> None:
    if not is_writeable(value.data):
        raise ValueError("assignment destination is read-only")
    if needs_gradient:
        raise RuntimeError(
            "cannot write a value that needs a gradient into memory that is shared with an ndarray, which would "
            "not carry the gradient; write into a .copy() of the Tensor, or make the array with tl.zeros"
        )


def _same_strides(a: Any, b: Any) -> bool:
    if type(a) is Spec or type(b) is Spec:
        return layout_of(a).strides == layout_of(b).strides
    return bool(a.strides == b.strides)


def _put(base: Value, steps: Sequence[Step], source: Any, indices: Sequence[Value], how: Any, donate: bool) -> Value:
    for position, (primitive, params) in enumerate(steps):
        if primitive not in WRITABLE_VIEWS:
            # No primitive writes through this step, so change a copy of what it leads to, and put that back.
            path = tuple(steps[:position])
            parent = follow(base, path)
            child = _put(follow(parent, [(primitive, params)]), steps[position + 1 :], source, indices, how, False)
            if primitive is gather:
                return assign(base, child, *params["indices"], path=path, donate=donate)
            parts = (child, imag(parent)) if primitive is real else (real(parent), child)
            return assign(base, make_complex(*parts), path=path, donate=donate)
    return how(base, source, *indices, path=tuple(steps), donate=donate)
