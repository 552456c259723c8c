"""Turning instructions into loops. Views cost nothing here: they only change the layout that a loop reads through."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.compiler.operations import Array, Call, Literal, Loop, Matmul, Operation, Ref
from tensorlite.compiler.steps import Access, Buffer
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.core.program import Instruction, Program, Var
from tensorlite.core.value import layout_of
from tensorlite.primitives import indexing, pointwise, products, reductions, shapes

Supports = Callable[[str, Sequence[DType]], bool]
"""Says whether the device can generate code for a scalar operation, from its operands' and result's dtypes."""

_INDEX = np.dtype(np.int64)
_COMBINE = {reductions.sum: "add", reductions.prod: "multiply", reductions.max: "maximum", reductions.min: "minimum"}
_SMALLEST_TILED_PRODUCT = 512


class Unsupported(Exception):
    """An instruction needs the library."""


class Lowering:
    def __init__(self, program: Program, supports: Supports) -> None:
        self.supports = supports
        self.operations: list[Operation] = []
        self.inputs = [Buffer(var.size, var.dtype, slot) for slot, var in enumerate(program.inputs)]
        self.arrays: dict[Var, Array] = {
            var: Ref(Operation(buffer), layout_of(var)) for var, buffer in zip(program.inputs, self.inputs, strict=True)
        }
        self._checked: dict[tuple[Any, int], Array] = {}
        for var, value in program.constants.items():
            self.arrays[var] = self.constant(value.device.to_host(value.data))
        for instruction in program.instructions:
            operands = [self.arrays[x] if type(x) is Var else x for x in instruction.operands]
            try:
                results = [self.lower(instruction, operands)]
            except Unsupported:
                results = self.call(instruction, operands)
            self.arrays.update(zip(instruction.results, results, strict=True))

    # Building blocks

    def constant(self, data: Any) -> Array:
        data = np.array(data, order="C")
        if data.size == 1:
            return _literal(data.reshape(())[()], data.shape)
        return Ref(Operation(Buffer(data.size, data.dtype, constant=data)), Layout.dense(data.shape))

    def loop(self, name: str, operands: Sequence[Array], target: Layout, buffer: Buffer, **fields: Any) -> Loop:
        """Add a loop over `target.shape`, without its axes of length 1."""
        spread = [x._replace(layout=x.layout.broadcast(target.shape).squeeze()) for x in operands]
        operation = Loop(buffer, spread, name=name, target=target.squeeze(), **fields)
        self.operations.append(operation)
        return operation

    def map(self, name: str, operands: Sequence[Array], dtype: DType, detail: Any = None) -> Ref:
        if name not in ("copy", "gather") and not self.supports(name, [*(x.dtype for x in operands), dtype]):
            raise Unsupported
        layout = Layout.dense(np.broadcast_shapes(*(x.layout.shape for x in operands)))
        return Ref(self.loop(name, operands, layout, Buffer(layout.size, dtype), detail=detail), layout)

    def copy(self, x: Array) -> Ref:
        return self.map("copy", [x], x.dtype)

    def stored(self, x: Array) -> Ref:
        return x if type(x) is Ref else self.copy(x)

    def cast(self, x: Any, dtype: DType) -> Array:
        """Return an array or a Python number in `dtype`."""
        if type(x) is Ref:
            return x if x.dtype == dtype else self.map("cast", [x], dtype)
        try:
            with np.errstate(all="ignore"):
                if type(x) is Literal:
                    return Literal(x.number.astype(dtype), x.layout)
                return _literal(np.array(x, dtype)[()], ())
        except OverflowError:
            raise Unsupported from None

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        layout = x.layout.reshape(shape)
        return x._replace(layout=layout) if layout else Ref(self.copy(x).source, Layout.dense(shape))

    def reduce(self, combine: str, x: Array, axes: Sequence[int], shape: tuple[int, ...]) -> Array:
        if not self.supports(combine, [x.dtype] * 3):
            raise Unsupported
        domain = x.layout.shape
        kept = Layout.dense(reductions.reduced_shape(domain, tuple(axes), True))
        long = [axis for axis, size in enumerate(domain) if size != 1]
        reduced = tuple(long.index(axis) for axis in axes if axis in long)
        target, buffer = kept.broadcast(domain), Buffer(kept.size, x.dtype)
        operation = self.loop("copy", [x], target, buffer, combine=combine if reduced else None, reduced=reduced)
        return Ref(operation, Layout.dense(shape))

    def update(self, base: Ref, values: Array, target: Layout, combine: str | None = None, shift: Any = None) -> Ref:
        """Write into a whole array. `fusion` gives the result the base's buffer if nothing reads that later."""
        operands = [values] if shift is None else [values, shift]
        buffer = Buffer(base.layout.size, base.dtype)
        operation = self.loop("copy", operands, target, buffer, combine=combine, base=base.source)
        operation.scattered = shift is not None
        return Ref(operation, Layout.dense(base.layout.shape))

    def locate(self, layout: Layout, indices: Sequence[Array]) -> tuple[Layout, Array]:
        """Return the layout of `x[indices]` with the indices left out, and the offsets that they add."""
        count = len(indices)
        if 0 in layout.shape[:count]:
            raise Unsupported
        total: Any = None
        for index, size, stride in zip(indices, layout.shape, layout.strides, strict=False):
            if (index, size) not in self._checked:
                inside = self.map("bounded", [self.cast(index, _INDEX)], _INDEX, (-size, size - 1, True))
                self._checked[index, size] = self.map("wrap", [inside], _INDEX, size)
            part = self.map("multiply", [self._checked[index, size], self.cast(stride, _INDEX)], _INDEX)
            total = part if total is None else self.map("add", [total, part], _INDEX)
        front, rest = total.layout.shape, layout.shape[count:]
        located = Layout(front + rest, (0,) * len(front) + layout.strides[count:], layout.offset)
        return located, Ref(total.source, Layout.dense(front + (1,) * len(rest)))

    # Instructions

    def lower(self, instruction: Instruction, operands: list[Any]) -> Array:
        primitive, params = instruction.primitive, instruction.params
        if primitive.multiple:
            raise Unsupported
        shape, dtype, x = instruction.results[0].shape, instruction.results[0].dtype, operands[0]
        if primitive is shapes.reshape:
            return self.reshape(x, shape)
        if primitive.view:
            return x._replace(layout=primitive.view(x.layout, **params))
        if primitive is shapes.copy:
            return x  # Values never change, and outputs get memory of their own later.
        if primitive is shapes.full:
            return x._replace(layout=x.layout.broadcast(shape))
        if primitive is shapes.iota:
            return self.constant(np.arange(params["size"], dtype=dtype))
        if primitive.pointwise:
            return self.pointwise(instruction, operands)
        if primitive in _COMBINE:
            return self.reduce(_COMBINE[primitive], x, params["axes"], shape)
        if primitive is products.matmul:
            return self.matmul(x, operands[1], shape)
        if primitive is shapes.concatenate:
            return self.concatenate(operands, shape, **params)
        if primitive is indexing.gather:
            source = self.stored(x)
            layout, offsets = self.locate(source.layout, operands[1:])
            return self.map("gather", [Ref(source.source, layout), offsets], dtype)
        if primitive is indexing.assign or primitive is indexing.accumulate:
            combine = "add" if primitive is indexing.accumulate else None
            return self.write(x, self.cast(operands[1], dtype), operands[2:], params["path"], combine)
        raise Unsupported

    def pointwise(self, instruction: Instruction, operands: list[Any]) -> Array:
        primitive, params = instruction.primitive, instruction.params
        if primitive is pointwise.cast:
            return self.cast(operands[0], params["dtype"])
        *dtypes, result = pointwise.LOOPS[primitive](*instruction.operands, **params)
        operands = [self.cast(x, dtype) for x, dtype in zip(operands, dtypes, strict=True)]
        if primitive is pointwise.power and type(operands[1]) is Literal and not operands[1].layout.shape:
            if operands[1].number == 0.5 and result.kind == "f":
                return self.map("sqrt", operands[:1], result)
            if operands[1].number in (2, 3, 4) and result.kind != "c":
                power = operands[0]
                for _ in range(int(operands[1].number) - 1):
                    power = self.map("multiply", [power, operands[0]], result)
                return power
        detail = (params["low"], params["high"], params["what"] is not None) if primitive is pointwise.bounded else None
        return self.map(primitive.name, operands, result, detail)

    def matmul(self, x: Array, y: Array, shape: tuple[int, ...]) -> Array:
        *stack, rows, columns = shape
        inner = x.layout.shape[-1]
        if stack and math.prod(y.layout.shape[:-2]) == 1:  # One tall product in place of many short ones.
            tall = self.reshape(x, (math.prod(stack) * rows, inner))
            return self.reshape(
                self.matmul(tall, self.reshape(y, (inner, columns)), (tall.layout.shape[0], columns)), shape
            )
        tiled = min(inner, columns) > 1 and rows * inner * columns >= _SMALLEST_TILED_PRODUCT
        if tiled and self.supports("matmul", [x.dtype] * 3):
            operands = [self.stored(each) for each in (x, y)]
            operands = [Ref(each.source, each.layout.broadcast((*stack, *each.layout.shape[-2:]))) for each in operands]
            operation = Matmul(Buffer(math.prod(shape), x.dtype), operands, target=Layout.dense(shape))
            self.operations.append(operation)
            return Ref(operation, operation.target)
        left = x._replace(layout=x.layout.subscript((..., None)))
        right = y._replace(layout=y.layout.subscript((..., None, slice(None), slice(None))))
        return self.reduce("add", self.map("multiply", [left, right], x.dtype), [len(shape) - 1], shape)

    def concatenate(self, parts: list[Array], shape: tuple[int, ...], axis: int, edges: tuple[int, ...]) -> Array:
        whole = Layout.dense(shape)
        result = Ref(Operation(Buffer(whole.size, parts[0].dtype)), whole)
        for part, start, stop in zip(parts, edges, edges[1:], strict=False):
            result = self.update(result, part, whole.subscript((*(slice(None),) * axis, slice(start, stop))))
        return result

    def write(self, base: Array, values: Array, indices: list[Array], path: Any, combine: str | None) -> Array:
        if combine and not self.supports(combine, [base.dtype] * 3):
            raise Unsupported
        target = Layout.dense(base.layout.shape)
        if not path and not indices and not combine:
            return values._replace(layout=values.layout.broadcast(target.shape))
        for position, (view, params) in enumerate(path):
            if (layout := view.view(target, **params)) is None:
                # A reshape that strides cannot express: write into a copy of that part, and put it back.
                whole = self.whole(base)
                part = Ref(self.copy(Ref(whole.source, target)).source, Layout.dense(params["shape"]))
                changed = self.whole(self.write(part, values, indices, path[position + 1 :], combine))
                return self.update(whole, Ref(changed.source, Layout.dense(target.shape)), target)
            target = layout
        target, shift = self.locate(target, indices) if indices else (target, None)
        return self.update(self.whole(base), values, target, combine, shift)

    def whole(self, x: Array) -> Ref:
        """Return `x` as all of an intermediate buffer."""
        return x if type(x) is Ref and x.is_whole and x.source.buffer.in_arena else self.copy(x)

    def call(self, instruction: Instruction, operands: list[Any]) -> list[Array]:
        for position, x in enumerate(operands):
            if type(x) is Literal or (type(x) is Ref and not x.source.buffer.in_arena):
                operands[position] = self.copy(x)
        results = [Access(Buffer(var.size, var.dtype), Layout.dense(var.shape)) for var in instruction.results]
        call = Call(
            results[0].buffer, operands, primitive=instruction.primitive, params=instruction.params, results=results
        )
        for access in [*results, *(ref.access for ref in call.refs)]:
            access.buffer.pinned = True
        parts = [Operation(access.buffer, [Ref(call, results[0].layout)]) for access in results]
        self.operations += [call, *parts]
        return [Ref(part, access.layout) for part, access in zip(parts, results, strict=True)]


def _literal(number: Any, shape: tuple[int, ...]) -> Literal:
    return Literal(number, Layout(shape, (0,) * len(shape)))
