"""The code of a matrix product.

A tile of the result, a few rows by a few vectors, stays in registers while the inner axis runs. The right
operand's columns for that tile are first packed into a panel that fits the L1 cache, and every row of a block
of the left operand then passes over it. The left operand is read where it lies, whatever its strides.
"""

from __future__ import annotations

import math

from tensorlite.compiler.steps import Access, Product
from tensorlite.devices.cpu.ir import I64, Function, Lanes, Pointer
from tensorlite.devices.cpu.llvm import Target

_PANEL_BYTES = 16 * 1024
_BLOCK_BYTES = 192 * 1024  # Of the left operand, to stay in the L2 cache.
_PRODUCTS_PER_TASK = 400_000


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


def _even(total: int, most: int, multiple: int) -> int:
    """Return the size of the fewest equal pieces of about `most` or less that cover `total`."""
    return _ceil(_ceil(total, _ceil(total, most)), multiple) * multiple


def _least(a: Lanes, b: int) -> Lanes:
    return (a < b).select(a, b)


def emit_product(product: Product, target: Target) -> tuple[Function, list[Access], int]:
    """Return the function for a product, its arguments, and its number of tasks."""
    writer = _Writer(product, target)
    return writer.function, [*product.reads[:2], *product.writes, *product.reads[2:]], writer.tasks


class _Writer:
    def __init__(self, product: Product, target: Target) -> None:
        self.function = Function()
        self.layouts = [product.left or product.reads[0].layout, product.reads[1].layout, product.writes[0].layout]
        self.tables = [self.function.argument(position, I64) for position in range(3, 1 + len(product.reads))]
        self.dtype = product.writes[0].buffer.dtype
        *self.stack, self.rows, self.inner = self.layouts[0].shape
        self.columns = self.layouts[2].shape[-1]
        itemsize = self.dtype.itemsize

        self.lanes = target.vector_bytes // itemsize
        vectors = min(_ceil(self.columns, self.lanes), target.registers // 8)
        self.width = vectors * self.lanes
        self.height = min(self.rows, 12, (target.registers - vectors - 1) // vectors)
        self.depth = _even(self.inner, max(_PANEL_BYTES // (self.width * itemsize), 128), self.lanes)
        if self.tables:
            self.run = self.inner // product.reads[3].layout.size
            self.depth = self.run * _even(self.inner // self.run, max(1, self.depth // self.run), 1)

        panels, matrices = _ceil(self.columns, self.width), math.prod(self.stack)
        wanted = max(1, min(8, matrices * self.rows * self.inner * self.columns // _PRODUCTS_PER_TASK) // 2 * 2)
        most_rows = min(_BLOCK_BYTES // (self.depth * itemsize), _ceil(self.rows, _ceil(wanted, matrices * panels)))
        self.block = _even(self.rows, most_rows, self.height)
        blocks = _ceil(self.rows, self.block)
        groups = min(panels, _ceil(wanted, matrices * blocks))
        if wanted > 1 and groups < panels and matrices * blocks * groups % 2:
            groups += 1
        units = matrices * blocks * groups
        self.tasks = min(units, 256) if wanted > 1 else 1

        task = self.function.task
        self.panel = self.function.scratch(self.dtype, self.depth * self.width)
        with self.function.loop(task * units // self.tasks, (task + 1) * units // self.tasks) as unit:
            group = unit % groups
            span = group * panels // groups, (group + 1) * panels // groups
            self.unit(unit // (groups * blocks), unit // groups % blocks * self.block, *span)

    def unit(self, matrix: Lanes, first_row: Lanes, first_panel: Lanes, end_panel: Lanes) -> None:
        """Write one block of rows times some panels, of one matrix in the stack."""
        function = self.function
        pointers = [function.argument(position, self.dtype) for position in range(3)]
        for axis in reversed(range(len(self.stack))):
            index, matrix = matrix % self.stack[axis], matrix // self.stack[axis]
            pointers = [
                each + index * layout.strides[axis] for each, layout in zip(pointers, self.layouts, strict=True)
            ]
        left, right, result = pointers
        whole_panels, last_width = divmod(self.columns, self.width)

        with function.loop(0, self.inner, self.depth) as start:
            depth = _least(self.inner - start, self.depth)
            right += start * self.layouts[1].strides[-2]

            def columns(panel: Lanes, width: int) -> None:
                column = panel * self.width
                source = self.pack(right + column * self.layouts[1].strides[-1], depth, width)
                self.rows_by_panel(left, source, result + column, first_row, start, depth, width)

            if whole_panels:
                with function.loop(first_panel, _least(end_panel, whole_panels)) as panel:
                    columns(panel, self.width)
            if last_width:
                with function.when(end_panel > whole_panels):
                    columns(function.constant(whole_panels), last_width)

    def padded(self, width: int) -> int:
        return _ceil(width, self.lanes) * self.lanes

    def pack(self, right: Pointer, depth: Lanes, width: int) -> tuple[Pointer, int]:
        """Return where these columns lie as whole vectors, row after row, and the distance between those rows."""
        down, across = self.layouts[1].strides[-2:]
        padded, lanes = self.padded(width), self.lanes
        compact = abs(down) * self.depth * self.dtype.itemsize <= _PANEL_BYTES
        if across == 1 and width == padded and (compact or self.rows <= self.height):
            return right, down
        done: int | Lanes = 0
        if down == 1 and across != 1:
            done = depth // lanes * lanes
            with self.function.loop(0, done, lanes) as k:
                zeros = self.function.constant(0, self.dtype).spread(lanes)
                for first in range(0, padded, lanes):
                    span = range(first, first + lanes)
                    square = [(right + k + at * across).load(lanes) if at < width else zeros for at in span]
                    for row, vector in enumerate(_transposed(square)):
                        (self.panel + (k + row) * padded + first).store(vector, lanes)
        with self.function.loop(done, depth) as k:
            vector = (right + k * down).load(width, across).spread(width)
            (self.panel + k * padded).store(vector.resize(padded), padded)
        return self.panel, padded

    def rows_by_panel(
        self,
        left: Pointer,
        panel: tuple[Pointer, int],
        result: Pointer,
        first_row: Lanes,
        start: Lanes,
        depth: Lanes,
        width: int,
    ) -> None:
        function, padded = self.function, self.padded(width)
        down, across = self.layouts[0].strides[-2:]

        def tile(row: Lanes, height: int) -> None:
            offsets = [(self.tables[0] + row + at).load() for at in range(height)] if self.tables else []
            sources = [left + offset for offset in offsets] or [left + row * down + at * down for at in range(height)]
            targets = [result + (row + at) * self.columns for at in range(height)]
            totals = [function.variable(function.constant(0, self.dtype).spread(padded)) for _ in targets]

            def multiply(count: int | Lanes, right: Pointer, column: Lanes) -> None:
                with function.loop(0, count) as k:
                    vector = (right + k * panel[1]).load(padded)
                    for source, total in zip(sources, totals, strict=True):
                        total.set(vector.intrinsic("fmuladd", (source + column + k * across).load(), total.get()))

            if self.tables:
                with function.loop(0, depth, self.run) as k:
                    multiply(self.run, panel[0] + k * panel[1], (self.tables[1] + (start + k) // self.run).load())
            else:
                multiply(depth, panel[0], start * across)
            if self.depth < self.inner:
                with function.when(start > 0):
                    for target, total in zip(targets, totals, strict=True):
                        total.set(total.get() + target.load(width).resize(padded))
            for target, total in zip(targets, totals, strict=True):
                target.store(total.get().resize(width), width)

        last_height = self.rows % self.height
        end = first_row + self.block
        with function.loop(first_row, _least(end, self.rows - last_height), self.height) as row:
            tile(row, self.height)
        if last_height:
            with function.when(end >= self.rows):
                tile(function.constant(self.rows - last_height), last_height)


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
