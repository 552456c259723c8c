"""How a kernel runs on a CPU: the order of its loops, which one is a vector, and which is shared among threads."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from tensorlite.compiler.steps import Access, Buffer, Kernel, Statement, Store
from tensorlite.core.layout import Layout

_WORK_PER_TASK = 100_000  # Scalar operations. Less is quicker on one core than moved to another.
_MOST_TASKS = 32
_BAND_BYTES = 64 * 1024
_COSTLY = {"exp": 12, "log": 20, "tanh": 20, "divide": 4, "sqrt": 5, "power": 100, "sin": 80, "cos": 80}


@dataclass
class Nest:
    """A kernel whose axes are in loop order: the kept ones, and then the reduced ones."""

    kernel: Kernel
    vector_axis: int | None
    lanes: int
    split_axis: int | None
    tasks: int
    """How many pieces the split axis is cut into. It never depends on the machine, so results do not either."""

    @property
    def reads(self) -> list[Access]:
        return self.kernel.reads

    @property
    def writes(self) -> list[Access]:
        return self.kernel.writes

    @property
    def has_partial_results(self) -> bool:
        """Say whether each task reduces into a copy of the result of its own."""
        return self.split_axis in self.kernel.reduced


def _relaid(kernel: Kernel, change: Callable[[Layout], Layout], reduced: tuple[int, ...]) -> Kernel:
    def moved(access: Access) -> Access:
        return Access(access.buffer, change(access.layout))

    body = [each._replace(detail=moved(each.detail)) if each.name == "load" else each for each in kernel.body]
    stores = [store._replace(access=moved(store.access)) for store in kernel.stores]
    return Kernel(change(Layout.dense(kernel.extents)).shape, body, stores, reduced)


def _merged(kernel: Kernel) -> Kernel:
    """Join neighbouring axes that every access walks through as one."""
    extents, layouts = kernel.extents, [access.layout for access in kernel.reads + kernel.writes]
    runs: list[list[int]] = []
    for axis, extent in enumerate(extents):
        alike = axis > 0 and (axis in kernel.reduced) == (axis - 1 in kernel.reduced)
        if alike and all(layout.strides[axis - 1] == layout.strides[axis] * extent for layout in layouts):
            runs[-1].append(axis)
        else:
            runs.append([axis])
    shape = tuple(math.prod(extents[axis] for axis in run) for run in runs)
    reduced = tuple(position for position, run in enumerate(runs) if run[0] in kernel.reduced)
    return _relaid(kernel, lambda old: Layout(shape, tuple(old.strides[run[-1]] for run in runs), old.offset), reduced)


def _cost(kernel: Kernel) -> int:
    return sum(_COSTLY.get(each.name, each.name != "literal") for each in kernel.body) + len(kernel.stores)


def arrange(kernel: Kernel, vector_bytes: int, threaded: bool = True) -> list[Nest]:
    """Return the nest for a kernel, followed by those that join its tasks' partial results."""
    if 0 in kernel.extents and not kernel.reduced:
        return []
    kernel = _merged(kernel)
    axes, extents, cost = range(len(kernel.extents)), kernel.extents, _cost(kernel)
    lanes = max(2, vector_bytes // max(4, *(statement.dtype.itemsize for statement in kernel.body)))
    if len(kernel.body) < 64:
        lanes *= 2  # Two registers at a time hide latency, where there are registers to spare.
    accesses = kernel.reads + kernel.writes

    def vector_cost(axis: int) -> float:
        width = max(1, min(lanes, extents[axis]))
        strided = sum(access.layout.strides[axis] not in (0, 1) for access in accesses)
        return (cost + strided * width + (axis in kernel.reduced) * 16 * width / max(extents[axis], 1)) / width

    # A scatter may hit one place twice, so only axes that its indices do not touch can run together.
    scattered = any(store.shift is not None for store in kernel.stores)
    free = [axis for axis in axes if not scattered or kernel.stores[0].access.layout.strides[axis]]
    vector = min(reversed(free), key=vector_cost, default=None)
    order = sorted(axes, key=lambda axis: (axis in kernel.reduced, axis == vector))
    kept = len(order) - len(kernel.reduced)
    kernel = _relaid(kernel, lambda layout: layout.permute(order), tuple(range(kept, len(order))))
    nest = Nest(kernel, None if vector is None else order.index(vector), lanes, None, 1)

    wanted = min(_MOST_TASKS, math.prod(extents) * cost // _WORK_PER_TASK)
    if wanted < 2 or scattered or not threaded:
        return [nest]
    turns = [extents[axis] // (lanes if axis == vector else 1) for axis in order]
    nest.split_axis = next((axis for axis, count in enumerate(turns) if count >= 8), turns.index(max(turns)))
    nest.tasks = max(1, min(wanted, turns[nest.split_axis]) // 2 * 2)
    # When columns are reduced, each task takes a band of rows that stays in the cache while the vector crosses it.
    if kernel.reduced and kernel.reads and vector is not None and nest.vector_axis not in kernel.reduced:
        buffer, layout = max(kernel.reads, key=lambda access: access.buffer.size)
        rows = max(kernel.reduced, key=lambda axis: abs(layout.strides[axis]))
        bands = min(
            turns[rows] * abs(layout.strides[rows]) * buffer.dtype.itemsize // _BAND_BYTES, turns[rows] // 8, 512
        )
        if bands > 1:
            nest.split_axis, nest.tasks = rows, bands // 2 * 2
    if not nest.has_partial_results:
        return [nest]

    joins = []
    for position, store in enumerate(kernel.stores):
        if store.combine:
            result = store.access.buffer
            partial = Buffer(nest.tasks * result.size, result.dtype)
            kernel.stores[position] = store._replace(access=Access(partial, store.access.layout))
            shape = (nest.tasks, result.size)
            load = Statement("load", result.dtype, (), Access(partial, Layout.dense(shape)))
            joins.append(Kernel(shape, [load], [Store(Access(result, Layout(shape, (0, 1))), 0, store.combine)], (0,)))
    return [nest, *(each for join in joins for each in arrange(join, vector_bytes, threaded=False))]
