"""The builder that lowering adds operations with. A view adds none: it changes the layout that a loop reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorlite.compiler.operations import Array, Body, Literal, Loop, Matmul, Operation, Ref
from tensorlite.compiler.steps import Access, Buffer, Statement
from tensorlite.compiler.strides import coalesced_shape, reshaped
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout
from tensorlite.primitives.reductions import reduced_shape

Supports = Callable[[str, Sequence[DType]], bool]
"""Says whether the device can generate code for a scalar operation, from its operands' and result's dtypes."""

INDEX = np.dtype(np.int64)
_SMALLEST_TILED_PRODUCT = 512
_SHORT = 4
_MOVES = ("copy", "gather", "piecewise")


class Unsupported(Exception):
    """An instruction has no lowering, and stays a library call."""


def permuted(x: Array, axes: Sequence[int]) -> Array:
    return x._replace(layout=x.layout.permute(axes))


def sliced(x: Array, *index: Any) -> Array:
    return x._replace(layout=x.layout.subscript(index))


def broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    return x._replace(layout=x.layout.broadcast(shape))


def split_k(rows: int, inner: int, columns: int) -> int:
    """Return into how many parts to split the long inner axis of a small product, so that threads can share it."""
    return min(16, 2 * (inner // (8 * max(rows, columns, 32))))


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
        self.pool_indices: dict[Array, Any] = {}
        """For the indices of a `max_pool` whose windows do not overlap, their narrow form, for `max_unpool`."""
        self._counter = Operation(Buffer(0, INDEX))
        """Stands for an array whose elements are their own offsets."""

    def constant(self, data: Any) -> Array:
        data = np.array(data, order="C")
        if data.size == 1:
            return Literal(data.reshape(())[()], Layout(data.shape, (0,) * data.ndim))
        return self.table(data)

    @staticmethod
    def table(data: np.ndarray) -> Ref:
        return Ref(Operation(Buffer(data.size, data.dtype, constant=data)), Layout.dense(data.shape))

    def loop(
        self,
        name: str,
        operands: Sequence[Array],
        target: Layout,
        buffer: Buffer,
        order: Sequence[int],
        detail: Any = None,
        **fields: Any,
    ) -> Operation:
        """Add a loop of one scalar operation over the axes of `target` in this order.

        "copy" passes its first operand on, and stores it at the offsets in the second if there is one. "gather"
        loads its first operand at the offsets in the second.
        """
        if not target.size:
            return fields.get("base") or Operation(buffer)
        axes = [axis for axis in order if target.shape[axis] != 1]
        refs: list[Ref] = []
        body = Body()

        def fetch(x: Array, *shift: int) -> int:
            if isinstance(x, Literal):
                return body.add(Statement("literal", x.dtype, (), x.number))
            if (ref := Ref(x.source, x.layout.broadcast(target.shape).permute(axes))) not in refs:
                refs.append(ref)
            kind = "position" if x.source is self._counter else "load"
            return body.add(Statement(kind, x.dtype, shift, refs.index(ref)))

        if name == "gather":
            value = fetch(operands[0], fetch(operands[1]))
        elif name == "copy":
            value, fields["shift"] = fetch(operands[0]), fetch(operands[1]) if operands[1:] else None
        elif name == "piecewise":
            parts = [fetch(x) for x in operands[len(detail) :]]
            for position, edges in zip(operands, detail, strict=False):
                value = body.add(Statement(name, buffer.dtype, (fetch(position), *parts), edges))
                parts = [parts[0], value, parts[0]]
        else:
            value = body.add(Statement(name, buffer.dtype, tuple(map(fetch, operands)), detail))
        loop = Loop(buffer, refs, body=body.statements, value=value, target=target.permute(axes), **fields)
        if len(axes) > 1:
            shape = coalesced_shape([loop.target, *(ref.layout for ref in refs)])
            loop = loop.with_layouts(lambda layout: reshaped(layout, shape))
        self.operations.append(loop)
        return loop

    def map(
        self, name: str, operands: Sequence[Array], dtype: DType, detail: Any = None, order: Sequence[int] | None = None
    ) -> Ref:
        if name not in _MOVES and not self.supports(name, [*(x.dtype for x in operands), dtype]):
            raise Unsupported
        shapes = {x.layout.shape for x in operands} - {()}
        shape = np.broadcast_shapes(*shapes) if len(shapes) != 1 else shapes.pop()
        if order is None:
            order = range(len(shape)) if name in _MOVES or len(shape) < 2 else _memory_order(shape, operands)
        layout = Layout.dense(shape, order)
        return Ref(self.loop(name, operands, layout, Buffer(layout.size, dtype), order, detail), layout)

    def piecewise(self, parts: Sequence[Array], edges: Mapping[int, tuple[int, ...]]) -> Ref:
        """Select among arrays of one shape by position: along the first axis in `edges`, an edge starts the next one.

        Any further axis has two edges, outside of which the first part is selected.
        """
        shape = parts[0].layout.shape
        counters = [Layout(shape, tuple([int(at == axis) for at in range(len(shape))])) for axis in edges]
        positions = [Ref(self._counter, layout) for layout in counters]
        return self.map("piecewise", [*positions, *parts], parts[0].dtype, list(edges.values()))

    @staticmethod
    def empty(shape: tuple[int, ...], dtype: DType) -> Ref:
        """Return an array for `update` to fill."""
        buffer, layout = Access.temporary(shape, dtype)
        return Ref(Operation(buffer), layout)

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
                if type(x) is Literal:
                    return Literal(x.number.astype(dtype), x.layout)
                return self.constant(np.array(x, dtype))
        except OverflowError:
            raise Unsupported from None

    def filled(self, number: Any, dtype: DType, shape: tuple[int, ...]) -> Ref:
        return self.copy(broadcast(self.cast(number, dtype), shape))

    def reduce(self, combine: str, x: Array, axes: Sequence[int], shape: tuple[int, ...]) -> Array:
        if not self.supports(combine, [x.dtype] * 3):
            raise Unsupported
        domain = x.layout.shape
        count = math.prod(domain[axis] for axis in axes)
        if not x.layout.size:
            return self.filled(combine == "multiply", x.dtype, shape)
        if count <= _SHORT:  # Unrolled, the reduction is pointwise and fuses with what follows.
            picks = itertools.product(*(range(size) if at in axes else [slice(None)] for at, size in enumerate(domain)))
            total, *terms = (sliced(x, *pick) for pick in picks)
            for term in terms:
                total = self.map(combine, [total, term], x.dtype)
            return self.reshape(total, shape)
        order = _memory_order(domain, [x])
        kept = Layout.dense(reduced_shape(domain, tuple(axes), True), order)
        loop = self.loop("copy", [x], kept.broadcast(domain), Buffer(kept.size, x.dtype), order, combine=combine)
        return self.reshape(Ref(loop, kept), shape)

    def update(self, base: Ref, values: Array, target: Layout, combine: str | None = None, shift: Any = None) -> Ref:
        """Return `base` with `values` written at `target`. The `inplace` pass later gives both one buffer."""
        operands, order = ([values], target.order) if shift is None else ([values, shift], range(len(target.shape)))
        buffer = Buffer(base.layout.size, base.dtype)
        loop = self.loop("copy", operands, target, buffer, order, combine=combine, base=base.source)
        return Ref(loop, Layout.dense(base.layout.shape))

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
        tiled = min(rows, inner, columns) > 1 and rows * inner * columns >= _SMALLEST_TILED_PRODUCT
        if tiled and not stack and x.dtype.itemsize >= 4 and (parts := split_k(rows, inner, columns)) > 1:
            return self._split_k_product(x, y, parts)
        if tiled and self.supports("matmul", [x.dtype] * 3):
            pair = [self.stored(each) for each in (x, y)]
            return self.product([Ref(source, at.broadcast((*stack, *at.shape[-2:]))) for source, at in pair], shape)
        left, right = sliced(x, ..., None), sliced(y, ..., None, slice(None), slice(None))
        return self.reduce("add", self.map("multiply", [left, right], x.dtype), [len(shape) - 1], shape)

    def _split_k_product(self, x: Array, y: Array, parts: int) -> Array:
        (rows, inner), columns = x.layout.shape, y.layout.shape[1]
        length, whole = inner // parts, inner // parts * parts
        left = permuted(self.reshape(sliced(x, ..., slice(whole)), (rows, parts, length)), (1, 0, 2))
        right = self.reshape(sliced(y, slice(whole)), (parts, length, columns))
        total = self.reduce("add", self.matmul(left, right, (parts, rows, columns)), [0], (rows, columns))
        if whole == inner:
            return total
        rest = self.matmul(sliced(x, ..., slice(whole, None)), sliced(y, slice(whole, None)), (rows, columns))
        return self.map("add", [total, rest], x.dtype)

    def product(self, operands: list[Ref], shape: tuple[int, ...], left: Layout | None = None) -> Ref:
        """Add a tiled product. `MatmulStep` says what its operands and `left` are."""
        operation = Matmul(Buffer(math.prod(shape), operands[0].dtype), operands, target=Layout.dense(shape), left=left)
        self.operations.append(operation)
        return Ref(operation, operation.target)
