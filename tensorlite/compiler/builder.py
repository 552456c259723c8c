"""The building blocks of lowering. Views cost nothing here: they only change the layout that a loop reads through."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.compiler.operations import Array, Literal, Loop, Matmul, Operation, Ref
from tensorlite.compiler.steps import Buffer
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.primitives.reductions import reduced_shape

Supports = Callable[[str, Sequence[DType]], bool]
"""Says whether the device can generate code for a scalar operation, from its operands' and result's dtypes."""

INDEX = np.dtype(np.int64)
_SMALLEST_TILED_PRODUCT = 512
_SHORT = 4


class Unsupported(Exception):
    """An instruction needs the library."""


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x._replace(layout=x.layout.permute(axes))


def _memory_order(shape: tuple[int, ...], operands: Sequence[Array]) -> list[int]:
    """Return the order of axes in which a loop reads its largest operands straight through.

    Images that a convolution left with their channels last stay so. Between matrices, C order wins. Where
    broadcasting alone makes the shape, axes too short to fill a vector go outermost.
    """
    whole = [x.layout for x in operands if x.layout.shape == shape and all(x.layout.squeeze().strides)]
    if not whole and max(shape, default=0) >= 4 * _SHORT:
        return sorted(range(len(shape)), key=lambda axis: shape[axis] > _SHORT)
    orders = [layout.order for layout in whole if layout.squeeze().order != sorted(layout.squeeze().order)]
    return orders[0] if orders and (len(shape) > 2 or len(orders) == len(whole)) else list(range(len(shape)))


class Builder:
    def __init__(self, supports: Supports) -> None:
        self.supports = supports
        self.operations: list[Operation] = []
        self._checked: dict[tuple[Any, int], Array] = {}

    def constant(self, data: Any) -> Array:
        data = np.array(data, order="C")
        if data.size == 1:
            return Literal(data.reshape(())[()], Layout(data.shape, (0,) * data.ndim))
        return self.table(data)

    @staticmethod
    def table(data: np.ndarray) -> Ref:
        return Ref(Operation(Buffer(data.size, data.dtype, constant=data)), Layout.dense(data.shape))

    def loop(
        self, name: str, operands: Sequence[Array], target: Layout, buffer: Buffer, order: Sequence[int], **fields: Any
    ) -> Loop:
        """Add a loop over the axes of `target` in this order, without those of length 1."""
        axes = [axis for axis in order if target.shape[axis] != 1]
        spread = [x._replace(layout=x.layout.broadcast(target.shape).permute(axes)) for x in operands]
        reduced = tuple(at for at, axis in enumerate(axes) if axis in fields.get("reduced", ()))
        operation = Loop(buffer, spread, name=name, target=target.permute(axes), **{**fields, "reduced": reduced})
        self.operations.append(operation)
        return operation

    def map(self, name: str, operands: Sequence[Array], dtype: DType, detail: Any = None) -> Ref:
        if name not in ("copy", "gather") and not self.supports(name, [*(x.dtype for x in operands), dtype]):
            raise Unsupported
        shape = np.broadcast_shapes(*(x.layout.shape for x in operands))
        order = range(len(shape)) if name in ("copy", "gather") else _memory_order(shape, operands)
        layout = Layout.dense(shape, order)
        return Ref(self.loop(name, operands, layout, Buffer(layout.size, dtype), order, detail=detail), layout)

    def copy(self, x: Array) -> Ref:
        """Return `x` in a buffer of its own, in C order."""
        return self.map("copy", [x], x.dtype)

    def stored(self, x: Array) -> Ref:
        return x if type(x) is Ref else self.copy(x)

    def whole(self, x: Array) -> Ref:
        """Return `x` as all of an intermediate buffer, in C order."""
        return x if type(x) is Ref and x.is_whole and x.source.buffer.in_arena else self.copy(x)

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        layout = x.layout.reshape(shape)
        return x._replace(layout=layout) if layout else Ref(self.copy(x).source, Layout.dense(shape))

    def cast(self, x: Any, dtype: DType) -> Array:
        """Return an array or a Python number in `dtype`."""
        if type(x) is Ref:
            return x if x.dtype == dtype else self.map("cast", [x], dtype)
        try:
            with np.errstate(all="ignore"):
                return (
                    Literal(x.number.astype(dtype), x.layout)
                    if type(x) is Literal
                    else self.constant(np.array(x, dtype))
                )
        except OverflowError:
            raise Unsupported from None

    def filled(self, number: Any, dtype: DType, shape: tuple[int, ...]) -> Ref:
        return self.copy(self.cast(number, dtype)._replace(layout=Layout(shape, (0,) * len(shape))))

    def reduce(self, combine: str, x: Array, axes: Sequence[int], shape: tuple[int, ...]) -> Array:
        if not self.supports(combine, [x.dtype] * 3):
            raise Unsupported
        domain = x.layout.shape
        if all(domain[axis] == 1 for axis in axes):
            return self.reshape(x, shape)
        kept = Layout.dense(reduced_shape(domain, tuple(axes), True))
        buffer, order = Buffer(kept.size, x.dtype), _memory_order(domain, [x])
        operation = self.loop("copy", [x], kept.broadcast(domain), buffer, order, combine=combine, reduced=axes)
        return Ref(operation, Layout.dense(shape))

    def update(self, base: Ref, values: Array, target: Layout, combine: str | None = None, shift: Any = None) -> Ref:
        """Write into a whole array. `updates` gives the result the base's buffer if nothing reads that later."""
        operands, order = ([values], target.order) if shift is None else ([values, shift], range(len(target.shape)))
        buffer = Buffer(base.layout.size, base.dtype)
        fields = {"combine": combine, "base": base.source, "scattered": shift is not None}
        return Ref(self.loop("copy", operands, target, buffer, order, **fields), Layout.dense(base.layout.shape))

    def locate(self, layout: Layout, indices: Sequence[Array]) -> tuple[Layout, Array]:
        """Return the layout of `x[indices]` with the indices left out, and the offsets that they add."""
        count = len(indices)
        if 0 in layout.shape[:count]:
            raise Unsupported
        total: Any = None
        for index, size, stride in zip(indices, layout.shape, layout.strides, strict=False):
            if (index, size) not in self._checked:
                inside = self.map("bounded", [self.cast(index, INDEX)], INDEX, (-size, size - 1, True))
                self._checked[index, size] = self.map("wrap", [inside], INDEX, size)
            part = self.map("multiply", [self._checked[index, size], self.cast(stride, INDEX)], INDEX)
            total = part if total is None else self.map("add", [total, part], INDEX)
        front, rest = total.layout.shape, layout.shape[count:]
        located = Layout(front + rest, (0,) * len(front) + layout.strides[count:], layout.offset)
        return located, self.reshape(total, front + (1,) * len(rest))

    def matmul(self, x: Array, y: Array, shape: tuple[int, ...]) -> Array:
        *stack, rows, columns = shape
        inner = x.layout.shape[-1]
        if stack and math.prod(y.layout.shape[:-2]) == 1:  # One tall product in place of many short ones.
            tall = self.reshape(x, (math.prod(stack) * rows, inner))
            product = self.matmul(tall, self.reshape(y, (inner, columns)), (tall.layout.shape[0], columns))
            return self.reshape(product, shape)
        tiled = min(inner, columns) > 1 and rows * inner * columns >= _SMALLEST_TILED_PRODUCT
        if tiled and self.supports("matmul", [x.dtype] * 3):
            pair = [self.stored(each) for each in (x, y)]
            return self.product([Ref(source, at.broadcast((*stack, *at.shape[-2:]))) for source, at in pair], shape)
        left = x._replace(layout=x.layout.subscript((..., None)))
        right = y._replace(layout=y.layout.subscript((..., None, slice(None), slice(None))))
        return self.reduce("add", self.map("multiply", [left, right], x.dtype), [len(shape) - 1], shape)

    def product(self, operands: list[Ref], shape: tuple[int, ...], left: Layout | None = None) -> Ref:
        """Add a tiled product. `Product` says what its operands and `left` are."""
        operation = Matmul(Buffer(math.prod(shape), operands[0].dtype), operands, target=Layout.dense(shape), left=left)
        self.operations.append(operation)
        return Ref(operation, operation.target)
