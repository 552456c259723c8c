"""The code of a loop nest."""

from __future__ import annotations

import operator
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from tensorlite.compiler.steps import Access, Statement, Store
from tensorlite.devices.cpu import scalars
from tensorlite.devices.cpu.ir import BOOL, Function, Lanes, Pointer, Variable, assemble
from tensorlite.devices.cpu.loops import Nest

Pointers = dict[Access, Pointer]


def emit_nest(nest: Nest) -> tuple[Function, list[Access]]:
    """Return the function for a nest, and its arguments."""
    writer = _Writer(nest)
    return writer.function, writer.arguments


def _fold(value: Lanes, join: Callable[[Lanes, Lanes], Lanes]) -> Lanes:
    """Join all lanes into one."""
    if value.lanes == 1:
        return value
    half = value.lanes // 2
    total = _fold(join(value.shuffle(range(half)), value.shuffle(range(half, 2 * half))), join)
    return join(total, value.lane(2 * half)) if value.lanes % 2 else total


class _Writer:
    def __init__(self, nest: Nest) -> None:
        self.nest = nest
        self.kernel = kernel = nest.kernel
        self.function = function = Function()
        self.arguments = list(dict.fromkeys(kernel.reads + kernel.writes))
        self.reductions = [store for store in kernel.stores if store.combine and kernel.reduced]
        self.totals: dict[tuple[Store, int], Variable] = {}
        # A store into one of the call's arrays may cover an input, so it waits for the iteration's loads.
        self.stores_after: dict[int, list[Store]] = defaultdict(list)
        for store in kernel.stores:
            prompt = store.access.buffer.in_arena and store.shift is None
            self.stores_after[store.value if prompt else len(kernel.body) - 1].append(store)

        pointers = {access: function.argument(at, access.buffer.dtype) for at, access in enumerate(self.arguments)}
        if nest.has_partial_results:
            for store in self.reductions:
                pointers[store.access] += function.task * (store.access.buffer.size // nest.tasks)
        direct = [each.detail for each in kernel.body if each.name == "load" and not each.operands]
        self.invariant = {access: pointers[access].load() for access in direct if not any(access.layout.strides)}
        self.failed = function.variable(function.constant(False, BOOL))
        self.axis(0, pointers, 1)
        if kernel.fallible:
            with function.when(self.failed.get()):
                Pointer(function, function.base("0"), BOOL).store(function.constant(True, BOOL))

    def axis(self, axis: int, pointers: Pointers, lanes: int) -> None:
        """Write the loops from `axis` inwards."""
        if axis == len(self.kernel.extents):
            self.body(pointers, lanes)
        elif self.kernel.reduced[:1] == (axis,):
            self.reduction(axis, pointers, lanes)
        else:
            self.loop(axis, pointers, lanes)

    def loop(self, axis: int, pointers: Pointers, lanes: int) -> None:
        nest, function, extent = self.nest, self.function, self.kernel.extents[axis]
        step = nest.lanes if axis == nest.vector_axis else 1
        turns, tail = divmod(extent, step)

        def inside(index: int | Lanes, lanes: int) -> None:
            strides = {access: access.layout.strides[axis] for access in pointers}
            moved = {access: pointers[access] + index * stride for access, stride in strides.items() if stride}
            self.axis(axis + 1, {**pointers, **moved}, lanes)

        shared = axis == nest.split_axis
        if turns:
            start, stop = (
                ((function.task + end) * turns // nest.tasks * step for end in (0, 1)) if shared else (0, turns * step)
            )
            with function.loop(start, stop, step) as index:
                inside(index, step if axis == nest.vector_axis else lanes)
        if tail:
            # The rest is one narrower vector, which needs neither masks nor a scalar loop.
            with function.when(function.task.equals(nest.tasks - 1) if shared else function.constant(True, BOOL)):
                inside(turns * step, tail)

    def reduction(self, axis: int, pointers: Pointers, lanes: int) -> None:
        nest = self.nest
        across = nest.vector_axis is not None and nest.vector_axis >= axis
        widths = [lanes]
        if nest.vector_axis is not None and across:
            turns, tail = divmod(self.kernel.extents[nest.vector_axis], nest.lanes)
            widths = [nest.lanes] * bool(turns) + [tail] * bool(tail) or [1]
        for store in self.reductions:
            dtype = store.access.buffer.dtype
            if dtype == np.float32 and store.combine == "add":
                dtype = np.dtype(np.float64)  # Long sums are then at least as accurate as NumPy's pairwise ones.
            start = self.function.constant(scalars.identity(str(store.combine), dtype), dtype)
            self.totals.update({(store, width): self.function.variable(start.spread(width)) for width in widths})

        self.loop(axis, pointers, lanes)

        for store in self.reductions:
            totals = [self.totals[store, width].get() for width in widths]
            total = totals[0]
            if across:
                total = _fold(assemble([_fold(each, _joiner(store)) for each in totals]), _joiner(store))
            total = scalars.cast(total, store.access.buffer.dtype)
            pointers[store.access].store(total, lanes, self.stride(store.access))

    def stride(self, access: Access) -> int:
        return 0 if self.nest.vector_axis is None else access.layout.strides[self.nest.vector_axis]

    def body(self, pointers: Pointers, lanes: int) -> None:
        values: list[Lanes] = []
        for position, statement in enumerate(self.kernel.body):
            values.append(self.statement(statement, [values[at] for at in statement.operands], pointers, lanes))
            for store in self.stores_after.get(position, ()):
                self.store(store, values, pointers[store.access], lanes)

    def statement(self, statement: Statement, operands: list[Lanes], pointers: Pointers, lanes: int) -> Lanes:
        name, dtype, _, detail = statement
        if name == "literal":
            return self.function.constant(detail, dtype)
        if name == "bounded":
            low, high, _ = detail
            outside = (operands[0] < low) | (operands[0] > high)
            self.failed.set(self.failed.get() | _fold(outside, operator.or_))
            return outside.select(low, operands[0])  # What follows in this kernel must stay within its arrays.
        if name != "load":
            return scalars.emit(name, operands, dtype, detail)
        pointer, stride = pointers[detail], self.stride(detail)
        if not operands:
            return self.invariant.get(detail) or pointer.load(lanes, stride)
        (shift,) = operands
        if shift.lanes == 1:
            return (pointer + shift).load(lanes, stride)
        return assemble([(pointer + shift.lane(lane) + lane * stride).load() for lane in range(lanes)])

    def store(self, store: Store, values: list[Lanes], pointer: Pointer, lanes: int) -> None:
        value, stride = values[store.value], self.stride(store.access)
        if store.combine and self.kernel.reduced:
            total = self.totals[store, lanes]
            total.set(_joiner(store)(total.get(), scalars.cast(value, total.like.dtype)))
            return
        if store.shift is not None:
            pointer += values[store.shift]
        pointer.store(_joiner(store)(pointer.load(lanes, stride), value) if store.combine else value, lanes, stride)


def _joiner(store: Store) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda a, b: scalars.emit(str(store.combine), [a, b], a.dtype)
