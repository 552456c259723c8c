"""Lowering triangular solves and Cholesky's factorization: recursive blocking makes them mostly products."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.compiler.builder import Builder, Unsupported, broadcast
from tensorlite.compiler.operations import Array, Operation, Ref, Triangular
from tensorlite.compiler.steps import Buffer
from tensorlite.core.dtypes import DType
from tensorlite.core.layout import Layout

_LEAF = 32
_MAX_SIZE = 2048  # From here on, the code would take longer to compile than LAPACK takes to run.
_FLAG = np.dtype(bool)
_ALL, _REVERSED = slice(None), slice(None, None, -1)


def _part(x: Any, rows: slice, columns: slice) -> Any:
    """Return a block of a Layout or an Array."""
    return x.subscript((..., rows, columns)) if type(x) is Layout else x._replace(layout=_part(x.layout, rows, columns))


def _transposed(x: Any) -> Any:
    rank = len(x.layout.shape)
    return x._replace(layout=x.layout.permute((*range(rank - 2), rank - 1, rank - 2)))


def _halves(size: int) -> tuple[slice, slice]:
    middle = -(-size // (2 * _LEAF)) * _LEAF
    return slice(middle), slice(middle, size)


class _Blocks:
    """Fills a stack of matrices block by block. A block is written once, and read only after that."""

    def __init__(self, build: Builder, shape: tuple[int, ...], dtype: DType) -> None:
        if not build.supports("matmul", [dtype] * 3) or 0 in shape or shape[-2] > _MAX_SIZE:
            raise Unsupported
        self.build = build
        self.whole = Layout.dense(shape)
        self.latest = Operation(Buffer(self.whole.size, dtype))

    def read(self, block: Layout) -> Ref:
        return Ref(self.latest, block)

    def row_major(self, x: Array) -> Ref:
        return x if type(x) is Ref and x.layout.strides[-1] == 1 else self.build.copy(x)

    def substitute(self, block: Layout, operands: list[Ref], unit: bool = False) -> None:
        self.latest = Triangular(self.latest.buffer, [self.read(block), *operands], target=block, unit=unit)
        self.build.operations.append(self.latest)

    def minus_product(self, x: Ref, left: Ref, right: Ref) -> Ref:
        product = self.build.matmul(left, right, x.layout.shape)
        return self.build.map("subtract", [x, product], x.dtype, order=range(len(x.layout.shape)))

    def solve(self, block: Layout, triangle: Ref, right: Ref, lower: bool, unit: bool) -> None:
        *stack, size, _ = block.shape
        if size <= _LEAF:
            way = _ALL if lower else _REVERSED
            corner = _part(Ref(triangle.source, triangle.layout.broadcast((*stack, size, size))), way, way)
            return self.substitute(_part(block, way, _ALL), [_part(right, way, _ALL), corner], unit)
        first, second = _halves(size)[:: 1 if lower else -1]
        done = _part(block, first, _ALL)
        self.solve(done, _part(triangle, first, first), _part(right, first, _ALL), lower, unit)
        rest = self.minus_product(_part(right, second, _ALL), _part(triangle, second, first), self.read(done))
        return self.solve(_part(block, second, _ALL), _part(triangle, second, second), rest, lower, unit)

    def factor(self, block: Layout, a: Ref) -> None:
        """Write the upper factor of `a`, from its upper triangle."""
        if block.shape[-1] <= _LEAF:
            return self.substitute(block, [a])
        first, second = _halves(block.shape[-1])
        corner, side = _part(block, first, first), _part(block, first, second)
        self.factor(corner, _part(a, first, first))
        self.solve(side, _transposed(self.read(corner)), _part(a, first, second), True, False)
        rest = self.minus_product(_part(a, second, second), _transposed(self.read(side)), self.read(side))
        return self.factor(_part(block, second, second), rest)


def _refuse_singular(build: Builder, a: Ref) -> None:
    (*stack, size, _), (*strides, down, across), offset = a.layout
    diagonal = Ref(a.source, Layout((*stack, size), (*strides, down + across), offset))
    zeros = build.cast(build.map("equal", [diagonal, build.cast(0, a.dtype)], _FLAG), np.dtype(np.int32))
    build.map("bounded", [zeros], zeros.dtype, (0, 0, True))


def solve_triangular(build: Builder, a: Array, b: Array, *, lower: bool, unit: bool) -> list[Array]:
    shape = (*np.broadcast_shapes(a.layout.shape[:-2], b.layout.shape[:-2]), *b.layout.shape[-2:])
    work, triangle = _Blocks(build, shape, a.dtype), build.stored(a)
    if not unit:
        _refuse_singular(build, triangle)
    work.solve(work.whole, triangle, work.row_major(broadcast(b, shape)), lower, unit)
    return [work.read(work.whole)]


def cholesky(build: Builder, a: Array, *, upper: bool) -> list[Array]:
    work, size = _Blocks(build, a.layout.shape, a.dtype), a.layout.shape[-1]
    work.factor(work.whole, work.row_major(a if upper else _transposed(a)))
    _refuse_singular(build, work.read(work.whole))
    counts = np.arange(size, dtype=np.int32)
    inside = build.map("less_equal", [build.constant(counts[:, None]), build.constant(counts)], _FLAG)
    factor = build.map("where", [inside, work.read(work.whole), build.cast(0, a.dtype)], a.dtype)
    return [factor if upper else _transposed(factor)]


LOWERINGS = {each.__name__: each for each in (solve_triangular, cholesky)}
