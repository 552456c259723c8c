"""Scheduling a kernel for the CPU: the order of its loops, which is vectorised, and which is split among threads."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tensorlite.compiler.steps import Access, Buffer, Kernel, Statement, Store, breakpoints, copy_kernel, cost
from tensorlite.compiler.strides import coalesced_shape, reshaped, unbroadcast
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.core.lazy import lazy

_WORK_PER_TASK = 100_000  # Scalar operations. Less is quicker on one core than moved to another.
_MOST_TASKS = 32
_SHORT = 32  # Reductions up to this length go innermost, whatever their strides.
_LARGE = 1 << 14
_LINE_BYTES = 64
_WORTH_PACKING = 16  # Uses of each element.
_MOST_NARROW_TERMS = 64  # A longer float32 sum runs in float64, so it is at least as accurate as NumPy's pairwise one.


@dataclass
class LoopNest(Kernel):
    """A kernel whose axes are in loop order."""

    vector_axis: int | None = None
    lanes: int = 1
    split_axis: int | None = None
    tasks: int = 1
    """How many pieces the split axis is cut into. It never depends on the machine, so results do not either."""

    @lazy
    def regions(self) -> list[list[tuple[int, int]]]:
        """For each axis, the ranges within which every "piecewise" selects just one of its parts."""
        points = [{0, extent} for extent in self.extents]
        for each in self.body:
            if each.name == "piecewise":
                for axis, index in breakpoints(self.body[each.operands[0]].detail.layout, each.detail):
                    points[axis].add(index)
        return [list(pairwise(sorted(each))) for each in points]

    def trip_count(self, axis: int) -> int:
        """Return the length of the longest loop along an axis."""
        step = self.lanes if axis == self.vector_axis else 1
        return max(stop - start for start, stop in self.regions[axis]) // step

    def first_register_axis(self, store: Store) -> int:
        """Return the first of the innermost axes that a store reduces. Over those, its total stays in registers."""
        axis, reduced = len(self.extents), store.reduced
        while axis - 1 in reduced:
            axis -= 1
        return axis

    def summing_dtype(self, store: Store, axes: list[int]) -> DType:
        """Return the dtype in which to keep a store's total along these axes."""
        dtype = self.body[store.value].dtype
        terms = math.prod(self.extents[axis] for axis in axes) // (self.lanes if self.vector_axis in axes else 1)
        is_long = store.combine == "add" and terms > _MOST_NARROW_TERMS * (self.tasks if self.split_axis in axes else 1)
        return np.dtype(np.float64) if is_long and dtype == np.float32 else dtype


def lanes_for(kernel: Kernel, vector_bytes: int) -> int:
    lanes = max(2, vector_bytes // max(4, *(each.dtype.itemsize for each in kernel.body if each.name != "position")))
    # Two registers at a time hide latency, which for a long body is worth its compiling only on many points.
    return lanes * (2 if len(kernel.body) < 64 or math.prod(kernel.extents) >= _LARGE else 1)


def arrange(kernel: Kernel, vector_bytes: int, threaded: bool = True) -> list[LoopNest]:
    """Return the nest for a kernel, between those that pack its operands and those that combine its partial results."""
    if 0 in kernel.extents:
        return []
    if len(kernel.extents) > 1:
        accesses = [each.detail for each in kernel.body if each.has_layout] + kernel.writes
        shape = coalesced_shape([each.layout for each in accesses] or [Layout.dense(kernel.extents)])
        kernel = LoopNest(*kernel.with_layouts(lambda layout: reshaped(layout, shape)))
    lanes, axes = lanes_for(kernel, vector_bytes), range(len(kernel.extents))
    free = _free_axes(kernel)
    vector = min(reversed(free), key=lambda axis: _vector_cost(kernel, axis, lanes), default=None)

    reductions = [set(store.reduced) for store in kernel.stores if store.reduced]
    # The axes that every reduction has go innermost, so that totals stay in registers, unless that strides badly.
    inner = set.intersection(*reductions) if reductions else set()
    results = math.prod(kernel.extents[at] for at in axes if at not in inner)
    if vector is not None and vector not in inner and results > lanes:
        inner = inner if math.prod(kernel.extents[axis] for axis in inner) <= _SHORT or not threaded else set()
    if any(vector in each for each in reductions) and vector not in inner:
        inner = set()
    order = sorted(axes, key=lambda axis: (axis in inner, axis == vector))
    nest = LoopNest(*kernel.with_layouts(lambda layout: layout.permute(order)))
    nest.vector_axis, nest.lanes = None if vector is None else order.index(vector), lanes
    if len(free) == len(order) > 1 and order[-1] == vector:
        nest = _tiled(nest)
    if threaded:
        _split_into_tasks(nest)
    before, after = _packed(nest), _partial_results(nest)
    return [
        *(each for pack in before for each in arrange(pack, vector_bytes)),
        nest,
        *(each for join in after for each in arrange(join, vector_bytes, threaded=False)),
    ]


def _free_axes(kernel: Kernel) -> list[int]:
    """A scatter may hit one place twice, so only axes that its indices do not touch can run together."""
    scatters = [store.access.layout for store in kernel.stores if store.shift is not None]
    return [axis for axis in range(len(kernel.extents)) if all(layout.strides[axis] for layout in scatters)]


def _packable(kernel: Kernel) -> list[int]:
    """Return the loads that use each element so often that a rearranged copy costs nothing beside them."""
    points = math.prod(kernel.extents)
    return [at for at, load in kernel.plain_loads.items() if unbroadcast(load.layout).size * _WORTH_PACKING <= points]


def _vector_cost(kernel: Kernel, axis: int, lanes: int) -> float:
    """Return the cost of a point if vectors run along this axis."""
    extent, packable = kernel.extents[axis], _packable(kernel)
    total = (cost(kernel.body) + len(kernel.stores)) / min(lanes, extent)
    varies: list[bool] = []
    for at, each in enumerate(kernel.body):
        moved = any(varies[operand] for operand in each.operands)
        varies.append(moved or (each.has_layout and each.detail.layout.strides[axis] != 0))
        if each.name == "load" and at not in packable:
            total += moved or each.detail.layout.strides[axis] not in (0, 1)
    for store in kernel.stores:
        terms = math.prod(kernel.extents[each] for each in store.reduced)
        if axis in store.reduced:
            total += 8 / extent
        elif store.access.layout.strides[axis] != 1:
            total += 1 / terms if terms <= _SHORT else 2
    return total


def _tiled(nest: LoopNest) -> LoopNest:
    """Block a loop whose vectors stride across an array's rows, so that each cache line is used whole."""
    *outer, vector = range(len(nest.extents))
    large = [each for each in nest.reads + nest.writes if all(each.layout.strides) and each.layout.size >= _LARGE]
    crossed = [each for each in large if abs(each.layout.strides[vector]) * each.buffer.dtype.itemsize > _LINE_BYTES]
    for buffer, layout in crossed:
        axis = min(outer, key=lambda at: abs(layout.strides[at]))
        extent, line = nest.extents[axis], _LINE_BYTES // buffer.dtype.itemsize
        length = next((each for each in range(line, 3, -1) if extent % each == 0), None)
        keeps_totals = all(axis in store.reduced or vector not in store.reduced for store in nest.stores)
        if length and len(nest.regions[axis]) == 1 and keeps_totals:
            shape = (*nest.extents[:axis], extent // length, length, *nest.extents[axis + 1 :])
            order = sorted(range(len(shape)), key=lambda at: at == axis + 1)
            tiled = LoopNest(*nest.with_layouts(lambda old: reshaped(old, shape).permute(order)))
            tiled.vector_axis, tiled.lanes = vector, min(nest.lanes, 8)
            return tiled if extent > length else nest
    return nest


def _packed(nest: LoopNest) -> list[Kernel]:
    """Make small operands contiguous along the vector, and return the kernels that copy them."""
    copies, axis = [], nest.vector_axis
    for at in _packable(nest):
        buffer, layout = nest.body[at].detail
        if axis is not None and layout.strides[axis] not in (0, 1):
            part = unbroadcast(layout)
            dense = Layout.dense(part.shape, sorted(range(len(part.shape)), key=lambda each: each == axis))
            packed = Buffer(part.size, buffer.dtype)
            copies.append(copy_kernel(Access(buffer, part), Access(packed, dense)))
            nest.body[at] = nest.body[at]._replace(detail=Access(packed, dense.broadcast(layout.shape)))
    return copies


def _split_into_tasks(nest: LoopNest) -> None:
    """Cut a large nest into tasks, along the outermost axis that gives enough."""
    wanted = min(_MOST_TASKS, math.prod(nest.extents) * (cost(nest.body) + len(nest.stores)) // _WORK_PER_TASK)
    free = _free_axes(nest)
    if wanted < 2 or not free:
        return

    def most(axis: int) -> int:
        # Each task keeps a copy of a result that it reduces into, which must stay small beside its own work.
        terms = [math.prod(nest.extents[at] for at in store.reduced) for store in nest.stores if axis in store.reduced]
        # Tasks that scatter into neighbouring columns would take each other's cache lines.
        spans = [abs(s.access.layout.strides[axis]) * nest.extents[axis] for s in nest.stores if s.shift is not None]
        return min([wanted, nest.trip_count(axis), *(count // 16 for count in terms), *(span // 256 for span in spans)])

    axis = max(free, key=lambda axis: min(most(axis), 8))
    if most(axis) > 1:
        nest.split_axis, nest.tasks = axis, most(axis) // 2 * 2


def _partial_results(nest: LoopNest) -> list[Kernel]:
    """Give a buffer to each reduction that spans tasks or needs wider totals. Return the kernels that combine those."""
    joins = []
    for position, store in enumerate(nest.stores):
        result, copies = store.access.buffer, nest.tasks if nest.split_axis in store.reduced else 1
        in_memory = [axis for axis in store.reduced if axis < nest.first_register_axis(store)]
        dtype = nest.summing_dtype(store, store.reduced if copies > 1 else in_memory)
        if copies > 1 or (in_memory and dtype != result.dtype):
            partial = Buffer(copies * result.size, dtype)
            nest.stores[position] = store._replace(access=Access(partial, store.access.layout))
            shape = (copies, result.size)
            source, target = Layout.dense(shape).squeeze(), Layout(shape, (0, 1)).squeeze()
            join = Store(Access(result, target), 0, store.combine if copies > 1 else None)
            joins.append(Kernel(source.shape, [Statement("load", dtype, (), Access(partial, source))], [join]))
    return joins
