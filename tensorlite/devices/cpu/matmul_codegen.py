"""Generating LLVM IR for a matrix product.

A tile of the result, a few rows by a few vectors, stays in registers while the inner axis runs. The right
operand's columns for that tile are first packed into a panel that fits the L1 cache, and every row of a block
of the left operand then passes over it. The epilogue follows, while the block's results are still in the cache.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorlite.compiler.steps import Access, MatmulStep
from tensorlite.devices.cpu.ir import Function, Index, Lanes, Pointer
from tensorlite.devices.cpu.llvm import Target
from tensorlite.devices.cpu.loop_codegen import LoopWriter, Point
from tensorlite.devices.cpu.loop_schedule import LoopNest, lanes_for
from tensorlite.devices.cpu.matmul_schedule import PANEL_BYTES, ceil_div, tiling


def emit_matmul(
    function: Function, product: MatmulStep, pointers: dict[Access, Pointer], target: Target, threads: int
) -> int:
    """Write the code of one task, and return the number of tasks."""
    return _Writer(function, product, pointers, target, threads).plan.tasks


def _minimum(a: Lanes, b: Index) -> Lanes:
    return (a < b).select(a, b)


def _power_of_two(count: int) -> int:
    """Round the size of a scratch array up, so that products of about the same size share their code."""
    return 1 << (count - 1).bit_length()


class _Writer:
    def __init__(
        self, function: Function, product: MatmulStep, pointers: dict[Access, Pointer], target: Target, threads: int
    ) -> None:
        self.plan = plan = tiling(product, target, threads)
        self.product = product
        self.target = target
        self.function = function
        self.pointers = pointers
        self.layouts = [product.left or product.operands[0].layout, product.operands[1].layout, product.result.layout]
        self.strides = [list(map(function.number, layout.strides)) for layout in self.layouts]
        self.tables = [self.pointers[access] for access in product.operands[2:]]
        self.dtype = product.result.buffer.dtype
        *self.stack, self.rows, self.inner = self.layouts[0].shape
        self.columns = self.layouts[2].shape[-1]
        self.panel = function.scratch(self.dtype, max(PANEL_BYTES // 4, _power_of_two(plan.depth * plan.width)))

        blocks = ceil_div(self.rows, plan.block)
        units, tasks = function.number(math.prod(self.stack) * blocks * plan.groups), function.number(plan.tasks)
        panels, groups = function.number(ceil_div(self.columns, plan.width)), function.number(plan.groups)
        with function.loop(function.task * units // tasks, (function.task + 1) * units // tasks) as unit:
            group, rest = unit % groups, unit // groups
            first_row = rest % function.number(blocks) * function.number(plan.block)
            rows = first_row, _minimum(first_row + function.number(plan.block), function.number(self.rows))
            matrix, indices = rest // function.number(blocks), list[Lanes]()
            for size in map(function.number, reversed(self.stack)):
                indices.insert(0, matrix % size)
                matrix //= size
            span = group * panels // groups, (group + 1) * panels // groups
            self.unit(indices, rows, span)
            if product.epilogue:
                self.epilogue(indices, rows, span)

    def unit(self, indices: list[Lanes], rows: tuple[Lanes, Lanes], span: tuple[Lanes, Lanes]) -> None:
        """Write one block of rows times some panels, of one matrix in the stack."""
        function, plan = self.function, self.plan
        pointers = [self.pointers[access] for access in (*self.product.operands[:2], self.product.result)]
        for axis, index in enumerate(indices):
            pointers = [each + index * self.strides[at][axis] for at, each in enumerate(pointers)]
        left, right, result = pointers
        whole_panels, last_width = divmod(self.columns, plan.width)

        with function.loop(0, function.number(self.inner), function.number(plan.depth)) as start:
            depth = _minimum(function.number(self.inner) - start, function.number(plan.depth))
            right += start * self.strides[1][-2]
            if not self.tables:
                left += start * self.strides[0][-1]
            if plan.packs_left:
                left = self.pack_left(left, rows, depth)

            def columns(panel: Index, width: int) -> None:
                column = panel * plan.width
                source: tuple[Pointer, Index]
                if self.product.packed and width == plan.width:
                    packed = self.pointers[self.product.packed]
                    source = packed + column * function.number(self.inner) + start * width, width
                else:
                    source = self.pack(right + column * self.strides[1][-1], depth, width)
                self.rows_by_panel(left, source, result + column, rows, start, depth, width)

            if whole_panels:
                with function.loop(span[0], _minimum(span[1], function.number(whole_panels))) as panel:
                    columns(panel, plan.width)
            if last_width:
                with function.when(span[1] > function.number(whole_panels)):
                    columns(function.number(whole_panels), last_width)

    def epilogue(self, indices: list[Lanes], rows: tuple[Lanes, Lanes], span: tuple[Lanes, Lanes]) -> None:
        function, kernel, width = self.function, self.product.epilogue, self.plan.width
        assert kernel is not None
        lanes = min(lanes_for(kernel, self.target.vector_bytes), width & -width)
        pointers = {access: self.pointers[access] for access in kernel.reads + kernel.writes}
        nest = LoopNest(kernel.extents, kernel.body, kernel.stores, len(indices) + 1, lanes)
        writer = LoopWriter(function, nest, pointers)
        point, tail = Point(pointers), self.columns % lanes
        for index in indices:
            point = writer.moved(point, index, 1, 0)
        whole = function.number(self.columns - tail)
        with function.loop(*rows) as row:
            point = writer.moved(point, row, 1, 0)
            with function.loop(span[0] * width, _minimum(span[1] * width, whole), lanes) as column:
                writer.body(writer.moved(point, column, lanes, 0))
            if tail:
                with function.when(span[1] * width > whole):
                    writer.body(writer.moved(point, whole, tail, 0))

    def padded(self, width: int) -> int:
        return ceil_div(width, self.plan.lanes) * self.plan.lanes

    def pack(self, right: Pointer, depth: Lanes, width: int) -> tuple[Pointer, Index]:
        """Return where these columns lie as whole vectors, row after row, and the distance between those rows."""
        down, across = self.layouts[1].strides[-2:]
        function, padded, lanes = self.function, self.padded(width), self.plan.lanes
        compact = abs(down) * self.plan.depth * self.dtype.itemsize <= 2 * PANEL_BYTES
        if across == 1 and width == padded and (compact or self.rows <= self.plan.height):
            return right, function.number(down)
        done: Index = 0
        if down == 1 and across != 1:
            done = depth // lanes * lanes
            with function.loop(0, done, lanes) as k:
                zeros = function.constant(0, self.dtype).spread(lanes)
                for first in range(0, padded, lanes):
                    span = range(first, first + lanes)
                    square = [
                        (right + k + at * self.strides[1][-1]).load(lanes) if at < width else zeros for at in span
                    ]
                    for row, vector in enumerate(_transposed(square)):
                        (self.panel + (k + row) * padded + first).store(vector, lanes)
        with function.loop(done, depth) as k:
            vector = (right + k * function.number(down)).load(width, across).spread(width)
            (self.panel + k * padded).store(vector.resize(padded), padded)
        return self.panel, padded

    def tiles(self, rows: tuple[Lanes, Lanes], write: Callable[[Index, int], None]) -> None:
        """Call `write` with the first row and the height of each tile in a block."""
        function, height = self.function, self.plan.height
        whole = rows[1] - (rows[1] - rows[0]) % height
        with function.loop(rows[0], whole, height) as row:
            write(row, height)
        rest = rows[1] - whole
        if function.general:  # Any number of rows is a sum of powers of two.
            for part in [1 << power for power in range((height - 1).bit_length())]:
                with function.when((rest & part).differs(0)):
                    write(whole + (rest & (part - 1)), part)
        elif last_height := (self.plan.block if self.rows % self.plan.block == 0 else self.rows) % height:
            with function.when(rest.differs(0)):
                write(whole, last_height)

    def pack_left(self, left: Pointer, rows: tuple[Lanes, Lanes], depth: Lanes) -> Pointer:
        """Copy a block of a transposed operand, so that each tile's elements follow each other as it uses them."""
        function, plan = self.function, self.plan
        packed = function.scratch(self.dtype, _power_of_two((plan.block + plan.height) * plan.depth))
        with function.loop(0, depth) as k:
            source = left + k * self.strides[0][-1]

            def copy(row: Index, height: int) -> None:
                (packed + (row - rows[0]) * depth + k * height).store((source + row).load(height), height)

            self.tiles(rows, copy)
        return packed

    def rows_by_panel(
        self,
        left: Pointer,
        panel: tuple[Pointer, Index],
        result: Pointer,
        rows: tuple[Lanes, Lanes],
        start: Lanes,
        depth: Lanes,
        width: int,
    ) -> None:
        function, padded = self.function, self.padded(width)

        def tile(row: Index, height: int) -> None:
            down, across = self.strides[0][-2:]
            if self.tables:
                sources = [left + (self.tables[0] + row + at).load() for at in range(height)]
            elif self.plan.packs_left:
                sources, across = [left + (row - rows[0]) * depth + at for at in range(height)], height
            else:
                sources = [left + row * down + at * down for at in range(height)]
            targets = [result + (row + at) * self.strides[2][-2] for at in range(height)]
            totals = [function.variable(function.constant(0, self.dtype).spread(padded)) for _ in targets]

            def multiply(count: Index, right: Pointer, column: Index) -> None:
                with function.loop(0, count) as k:
                    vector = (right + k * panel[1]).load(padded)
                    for source, total in zip(sources, totals, strict=True):
                        total.set(vector.intrinsic("fmuladd", (source + column + k * across).load(), total.get()))

            if self.tables:
                run = function.number(self.inner // self.product.operands[3].layout.size)
                with function.loop(0, depth, run) as k:
                    multiply(run, panel[0] + k * panel[1], (self.tables[1] + (start + k) // run).load())
            else:
                multiply(depth, panel[0], 0)
            if self.plan.depth < self.inner:
                with function.when(start > 0):
                    for target, total in zip(targets, totals, strict=True):
                        total.set(total.get() + target.load(width).resize(padded))
            for target, total in zip(targets, totals, strict=True):
                target.store(total.get().resize(width), width)

        self.tiles(rows, tile)


def _transposed(square: list[Lanes]) -> list[Lanes]:
    """Transpose a square of vectors by exchanging ever smaller blocks across its diagonal."""
    size = len(square)
    block = size // 2
    while block:
        low = [lane if not lane & block else size + lane - block for lane in range(size)]
        high = [lane + block for lane in low]
        for row in (row for row in range(size) if not row & block):
            a, b = square[row], square[row + block]
            square[row], square[row + block] = a.shuffle(low, b), a.shuffle(high, b)
        block //= 2
    return square
