"""Generating LLVM IR for forward substitution or Cholesky's factorization of small matrices, row by row."""

from __future__ import annotations

import math

from tensorlite.compiler.steps import Access, TriangularStep
from tensorlite.devices.cpu.ir import Function, Index, Pointer
from tensorlite.devices.cpu.llvm import Target

_PRODUCTS_PER_TASK = 50_000


def emit_triangular(
    function: Function, step: TriangularStep, starts: dict[Access, Pointer], target: Target, threads: int
) -> int:
    """Write the code of one task, and return the number of tasks."""
    arguments, dtype, layout = [*step.writes, *step.reads], step.writes[0].buffer.dtype, step.writes[0].layout
    *stack, rows, columns = layout.shape
    factors = len(step.reads) == 1
    width = columns if factors else min(columns, 8 * target.vector_bytes // dtype.itemsize)
    panels, last_width = -(-columns // width), columns % width
    units = math.prod(stack) * panels
    tasks = max(1, min(threads, units, layout.size * rows // (2 * _PRODUCTS_PER_TASK)))
    solved = function.scratch(dtype, rows * width)

    def solve(column: Index, lanes: int) -> None:
        result, right, *triangle = pointers
        with function.loop(0, rows) as row:
            strides = step.reads[0].layout.strides
            given = right + row * function.number(strides[-2]) + column * function.number(strides[-1])
            total = function.variable(given.load(lanes, strides[-1]).spread(lanes))
            # The lower triangle of a factorization is the transpose of the rows that are done.
            down, across = (1, width) if factors else map(function.number, step.reads[1].layout.strides[-2:])
            weights = (solved if factors else triangle[0]) + row * down
            with function.loop(0, row) as k:
                total.set(
                    (-(weights + k * across).load()).intrinsic("fmuladd", (solved + k * width).load(lanes), total.get())
                )
            if factors:
                (solved + row * width).store(total.get(), lanes)
            if not step.unit:
                pivot = (weights + row * across).load()
                total.set(total.get() / ((pivot <= 0).select(math.inf, pivot.intrinsic("sqrt")) if factors else pivot))
            for place in (solved + row * width, result + row * function.number(layout.strides[-2]) + column):
                place.store(total.get(), lanes)

    ends = [(function.task + end) * function.number(units) // function.number(tasks) for end in (0, 1)]
    with function.loop(*ends) as unit:
        pointers = [starts[access] for access in arguments]
        panel, matrix = unit % function.number(panels), unit // function.number(panels)
        for axis in reversed(range(len(stack))):
            index, matrix = matrix % function.number(stack[axis]), matrix // function.number(stack[axis])
            pointers = [
                each + index * function.number(at.layout.strides[axis])
                for each, at in zip(pointers, arguments, strict=True)
            ]
        with function.when(panel < function.number(columns // width)):
            solve(panel * width, width)
        if last_width:
            with function.when(panel.equals(function.number(panels - 1))):
                solve(panel * width, last_width)
    return tasks
