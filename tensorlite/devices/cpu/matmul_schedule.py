"""Tiling a matrix product: tiles for the registers, panels and blocks for the caches, and units for the threads.

Only `depth` changes the order in which terms are added, and it does not depend on the number of threads.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tensorlite.compiler.steps import Access, MatmulStep, Step, copy_kernel
from tensorlite.core.layout import Layout
from tensorlite.devices.cpu.llvm import Target

PANEL_BYTES = 16 * 1024  # Of the right operand, to stay in the L1 cache.
BLOCK_BYTES = 128 * 1024  # Of the left operand, to stay in the L2 cache.
# With few rows, reading a right operand above this size takes the time, and the prefetcher follows this many rows.
_STREAMED_BYTES, _STREAMS = 1 << 21, 16
_PRODUCTS_PER_TASK = 200_000
_MOST_TASKS = 256
_FEWEST_USES = 3


class Tiling(NamedTuple):
    lanes: int
    height: int
    width: int
    depth: int
    """How much of the inner axis a panel holds."""
    block: int
    """The rows of a unit."""
    groups: int
    """How many units share the panels of a block."""
    packs_left: bool
    tasks: int


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _even(total: int, most: int, multiple: int) -> int:
    """Return the size of the fewest equal pieces of about `most` or less that cover `total`."""
    return ceil_div(ceil_div(total, ceil_div(total, most)), multiple) * multiple


def tiling(product: MatmulStep, target: Target, threads: int) -> Tiling:
    left = product.left or product.operands[0].layout
    *stack, rows, inner = left.shape
    columns, itemsize = product.result.layout.shape[-1], product.result.buffer.dtype.itemsize
    lanes = target.vector_bytes // itemsize
    vectors = min(ceil_div(columns, lanes), target.registers // 8)
    width, height = vectors * lanes, min(rows, 12, (target.registers - vectors - 1) // vectors)
    depth = _even(inner, max(PANEL_BYTES // (width * itemsize), 128), lanes)
    right = product.operands[1].layout
    if rows <= 2 * height and right.strides[-1] == 1 and inner * columns * itemsize > _STREAMED_BYTES:
        depth = _even(inner, _STREAMS, lanes)
    if product.left:
        run = inner // product.operands[3].layout.size
        depth = run * _even(inner // run, max(1, depth // run), 1)

    panels, matrices = ceil_div(columns, width), math.prod(stack)
    threads = max(1, min(threads, matrices * rows * inner * columns // _PRODUCTS_PER_TASK))
    # Far apart in memory, a tile's columns would evict each other from the caches.
    down, across = left.strides[-2:]
    scattered = not product.left and down == 1 and abs(across) * itemsize * depth > 2 * BLOCK_BYTES

    def time(choice: tuple[int, int]) -> float:
        """Estimate the busiest thread's time in multiplications, of which each fetched element costs several."""
        block, groups = choice
        span = ceil_div(panels, groups) * width
        # Neighbouring kernels share out rows, so a thread that takes columns gets and leaves data in other caches.
        fetched = (3 if product.packed else 12) * span + (20 if scattered else 6) * block
        crossing = (groups > 1) * 16 * block * span / inner
        return ceil_div(matrices * ceil_div(rows, block) * groups, threads) * (block * span + fetched + crossing)

    fewest = ceil_div(rows, max(height, BLOCK_BYTES // (depth * itemsize)))
    # Blocks are equal, or else all but the last are whole tiles.
    counts = range(fewest, fewest + threads)
    blocks = {_even(rows, ceil_div(rows, count), height) for count in counts}
    blocks |= {rows // count for count in counts if rows % count == 0 and rows // count % height * 2 > height}
    block, groups = min(itertools.product(sorted(blocks), range(1, min(panels, threads) + 1)), key=time)
    tasks = min(matrices * ceil_div(rows, block) * groups, _MOST_TASKS) if threads > 1 else 1
    return Tiling(lanes, height, width, depth, block, groups, scattered and panels >= 3 * groups, tasks)


def pack_shared(steps: list[Step], target: Target) -> Iterator[Step]:
    """Yield the steps, with a kernel that packs the panels of each right operand that several products share."""
    writes = Counter(buffer for step in steps for buffer in {access.buffer for access in step.writes})
    uses = Counter(step.operands[1] for step in steps if isinstance(step, MatmulStep))
    packed: dict[Access, Access] = {}
    for step in steps:
        if (
            isinstance(step, MatmulStep)
            and uses[right := step.operands[1]] >= _FEWEST_USES
            and writes[right.buffer] <= 1
        ):
            (*stack, inner, columns), (*_, down, across), offset = right.layout
            width = tiling(step, target, 1).width
            if not stack and columns > width and right not in packed:
                panels = Layout((columns // width, inner, width), (width * across, down, across), offset)
                packed[right] = Access.temporary(panels.shape, right.buffer.dtype)
                yield copy_kernel(Access(right.buffer, panels), packed[right])
            step.packed = packed.get(right)
        yield step
