"""Generating LLVM IR for a loop nest."""

from __future__ import annotations

import functools
import operator
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from tensorlite.compiler.steps import Access, Statement, Store, identity
from tensorlite.devices.cpu import scalars
from tensorlite.devices.cpu.ir import BOOL, Function, Index, Lanes, Pointer, Variable, assemble
from tensorlite.devices.cpu.llvm import Target
from tensorlite.devices.cpu.loop_schedule import LoopNest


class Point(NamedTuple):
    """The addresses and the vector width inside the loops that have been opened so far."""

    pointers: dict[Access, Pointer]
    lanes: int = 1
    corner: tuple[int, ...] = ()
    """Along each of those loops, the start of the region that it is in."""


def emit_loops(
    function: Function, nest: LoopNest, pointers: dict[Access, Pointer], target: Target, threads: int
) -> int:
    """Write the code of one task, and return the number of tasks."""
    for store in nest.stores:
        if nest.split_axis in store.reduced:
            pointers[store.access] += function.task * function.number(store.access.buffer.size // nest.tasks)
    writer = LoopWriter(function, nest, pointers)
    writer.axis(Point(pointers))
    if nest.fallible:
        with function.when(writer.failed.get()):
            function.pointer(0, 0, BOOL).store(function.constant(True, BOOL))
    return nest.tasks


def _reduce_lanes(value: Lanes, combine: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """Reduce a vector's lanes to one."""
    if value.lanes == 1:
        return value
    half = value.lanes // 2
    total = _reduce_lanes(combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half))), combine)
    return combine(total, value.lane(2 * half)) if value.lanes % 2 else total


def _combiner(store: Store) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: scalars.emit(str(store.combine), [a, b], a.dtype)


class LoopWriter:
    def __init__(self, function: Function, nest: LoopNest, pointers: dict[Access, Pointer]) -> None:
        self.function = function
        self.nest = nest
        self.totals: dict[Store, dict[int, Variable]] = {}
        """The running totals of each reduction, by their number of lanes."""
        self.is_first: dict[int, Variable] = {}
        """Whether a reduced axis is at its first turn, where a total in memory has yet to start."""
        self.reductions_from: dict[int, list[Store]] = defaultdict(list)
        self.stores_after: dict[int, list[Store]] = defaultdict(list)
        # A store that may overwrite what the iteration loads has to wait for all its loads.
        starts = {access.buffer.start for access in nest.reads if access.buffer.in_arena}
        for store in nest.stores:
            buffer = store.access.buffer
            prompt = buffer.in_arena and buffer.start not in starts and store.shift is None
            self.stores_after[store.value if prompt else len(nest.body) - 1].append(store)
            if store.reduced:
                self.reductions_from[nest.first_register_axis(store)].append(store)
        self.lazy = nest.piecewise_parts | {at for at, each in enumerate(nest.body) if each.has_layout}
        """Statements that are written only where something uses them."""
        direct = nest.plain_loads.values()
        self.invariant = {access: pointers[access].load() for access in direct if not any(access.layout.strides)}
        self.failed = function.variable(function.constant(False, BOOL))

    def axis(self, point: Point) -> None:
        """Write the loops that are not yet open, with the reductions that span just those."""
        nest, axis = self.nest, len(point.corner)
        widths = [point.lanes]
        across = nest.vector_axis is not None and nest.vector_axis >= axis
        if nest.vector_axis is not None and across:
            pairs = [divmod(stop - start, nest.lanes) for start, stop in nest.regions[nest.vector_axis]]
            widths = sorted(
                {width for trip_count, tail in pairs for width in (nest.lanes * bool(trip_count), tail) if width}
            )
        for store in self.reductions_from.get(axis, ()):
            dtype = nest.summing_dtype(store, [*range(axis, len(nest.extents))])
            start = self.function.constant(identity(str(store.combine), dtype), dtype)
            self.totals[store] = {width: self.function.variable(start.spread(width)) for width in widths}
        if axis == len(nest.extents):
            self.body(point)
        else:
            self.loops(point)
        for store in self.reductions_from.get(axis, ()):
            totals, combine = [total.get() for total in self.totals[store].values()], _combiner(store)
            total = (
                _reduce_lanes(assemble([_reduce_lanes(each, combine) for each in totals]), combine)
                if across
                else totals[0]
            )
            total = scalars.cast(total, store.access.buffer.dtype)
            pointer, stride = point.pointers[store.access], self.stride(store.access)
            if outer := [self.is_first[at].get() for at in store.reduced if at < axis]:
                is_first = functools.reduce(operator.and_, outer)
                total = is_first.select(total, combine(pointer.load(point.lanes, stride), total))
            pointer.store(total, point.lanes, stride)

    def loops(self, point: Point) -> None:
        nest, function, axis = self.nest, self.function, len(point.corner)
        step = nest.lanes if axis == nest.vector_axis else 1
        shared = axis == nest.split_axis
        if counts := any(axis in store.reduced and axis < nest.first_register_axis(store) for store in nest.stores):
            self.is_first[axis] = function.variable(function.constant(True, BOOL))

        def inside(index: Index, lanes: int, start: int) -> None:
            self.axis(self.moved(point, index, lanes, start))
            if counts:
                self.is_first[axis].set(function.constant(False, BOOL))

        for start, stop in nest.regions[axis]:
            trip_count, tail = divmod(stop - start, step)
            if trip_count:
                count, first = function.number(trip_count), function.number(start)
                ends: list[Index] = [0, count]
                if shared:
                    ends = [(function.task + end) * count // function.number(nest.tasks) for end in (0, 1)]
                with function.loop(ends[0] * step + first, ends[1] * step + first, step) as index:
                    inside(index, step if axis == nest.vector_axis else point.lanes, start)
            if tail:
                # The rest is one narrower vector, which needs neither masks nor a scalar loop.
                is_mine = (
                    (function.task + 1).equals(function.number(nest.tasks)) if shared else function.constant(True, BOOL)
                )
                with function.when(is_mine):
                    inside(function.number(stop - tail), tail, start)

    def moved(self, point: Point, index: Index, lanes: int, start: int) -> Point:
        """Return the point within the next loop."""
        axis, pointers = len(point.corner), dict(point.pointers)
        offsets: dict[int, Index] = {1: index}
        for access in pointers:
            if stride := access.layout.strides[axis]:
                offsets[stride] = offsets.get(stride) or index * self.function.number(stride)
                pointers[access] += offsets[stride]
        return Point(pointers, lanes, (*point.corner, start))

    def stride(self, access: Access) -> int:
        return 0 if self.nest.vector_axis is None else access.layout.strides[self.nest.vector_axis]

    def body(self, point: Point) -> None:
        body, values = self.nest.body, dict[int, Lanes]()

        def value(at: int) -> Lanes:
            if at not in values:
                if body[at].name == "piecewise":
                    position, *parts = body[at].operands
                    layout = body[position].detail.layout
                    offset = layout.offset + sum(map(operator.mul, layout.strides, point.corner))
                    values[at] = value(parts[bisect_right(body[at].detail, offset)])
                else:
                    values[at] = self.statement(body[at], [value(each) for each in body[at].operands], point)
            return values[at]

        for position in range(len(body)):
            if position not in self.lazy:
                value(position)
            stores = [(store, value(store.value)) for store in self.stores_after.get(position, ())]
            for store, result in stores:
                self.store(store, result, None if store.shift is None else value(store.shift), point)

    def statement(self, statement: Statement, operands: list[Lanes], point: Point) -> Lanes:
        name, dtype, _, detail = statement
        if name == "literal":
            return self.function.constant(detail, dtype)
        if name == "bounded":
            low, high, _ = detail
            outside = (operands[0] < low) | (operands[0] > high)
            self.failed.set(self.failed.get() | outside.any())
            return outside.select(low, operands[0])  # What follows in this kernel must stay within its arrays.
        if name in ("sin", "cos") and self.nest.vector_axis is None:
            return scalars.libm(name)(*operands)  # For one number, branches are quicker than doing every case.
        if name != "load":
            return scalars.emit(name, operands, dtype, detail)
        pointer, stride = point.pointers[detail], self.stride(detail)
        if not operands:
            return self.invariant.get(detail) or pointer.load(point.lanes, stride)
        (shift,) = operands
        if shift.lanes == 1:
            return (pointer + shift).load(point.lanes, stride)
        return assemble([(pointer + shift.lane(lane) + lane * stride).load() for lane in range(point.lanes)])

    def store(self, store: Store, value: Lanes, shift: Lanes | None, point: Point) -> None:
        pointer, stride, lanes = point.pointers[store.access], self.stride(store.access), point.lanes
        if store.reduced:
            total = self.totals[store][lanes]
            total.set(_combiner(store)(total.get(), scalars.cast(value, total.like.dtype)))
            return
        if shift is None or shift.lanes == 1:
            parts = [(pointer if shift is None else pointer + shift, scalars.cast(value, pointer.dtype), lanes)]
        else:
            parts = [(pointer + shift.lane(lane) + lane * stride, value.lane(lane), 1) for lane in range(lanes)]
        for place, part, count in parts:
            place.store(_combiner(store)(place.load(count, stride), part) if store.combine else part, count, stride)
