"""How a matrix product is cut up: into tiles for the registers, panels and blocks for the caches, units for threads.

Only `depth` changes the order in which terms are added, and it does not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tensorlite.compiler.steps import Access, Buffer, MatmulStep, Step, copy_kernel
from tensorlite.core.layout import Layout
from tensorlite.devices.cpu.llvm import Target

PANEL_BYTES = 16 * 1024  # Of the right operand, to stay in the L1 cache.
BLOCK_BYTES = 128 * 1024  # Of the left operand, to stay in the L2 cache.
# With few rows, the time goes to reading a large right operand, of which the processor can fetch so many rows ahead.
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


def ceil(a: int, b: int) -> int:
    return -(-a // b)


def _even(total: int, most: int, multiple: int) -> int:
    """Return the size of the fewest equal pieces of about `most` or less that cover `total`."""
    return ceil(ceil(total, ceil(total, most)), multiple) * multiple


def tiling(product: MatmulStep, target: Target, threads: int) -> Tiling:
    left = product.left or product.operands[0].layout
    *stack, rows, inner = left.shape
    columns, itemsize = product.result.layout.shape[-1], product.result.buffer.dtype.itemsize
    lanes = target.vector_bytes // itemsize
    vectors = min(ceil(columns, lanes), target.registers // 8)
    width, height = vectors * lanes, min(rows, 12, (target.registers - vectors - 1) // vectors)
    depth = _even(inner, max(PANEL_BYTES // (width * itemsize), 128), lanes)
    right = product.operands[1].layout
    if rows <= 2 * height and right.strides[-1] == 1 and inner * columns * itemsize > _STREAMED_BYTES:
        depth = _even(inner, _STREAMS, lanes)
    if product.left:
        run = inner // product.operands[3].layout.size
        depth = run * _even(inner // run, max(1, depth // run), 1)

    panels, matrices = ceil(columns, width), math.prod(stack)
    threads = max(1, min(threads, matrices * rows * inner * columns // _PRODUCTS_PER_TASK))
    # Far apart in memory, a tile's columns would evict each other from the caches.
    scattered = (
        not product.left and left.strides[-2] == 1 and abs(left.strides[-1]) * itemsize * depth > 2 * BLOCK_BYTES
    )

    def time(choice: tuple[int, int]) -> float:
        """Count the multiplications of the busiest thread, and the elements that it fetches as so many more."""
        block, groups = choice
        span = ceil(panels, groups) * width
        # Neighbouring kernels share out rows, so a thread that takes columns gets and leaves data in other caches.
        fetched = (3 if product.packed else 12) * span + (20 if scattered else 6) * block
        crossing = (groups > 1) * 16 * block * span / inner
        return ceil(matrices * ceil(rows, block) * groups, threads) * (block * span + fetched + crossing)

    fewest = ceil(rows, max(height, BLOCK_BYTES // (depth * itemsize)))
    # Blocks are equal, or else all but the last are whole tiles.
    counts = range(fewest, fewest + threads)
    blocks = {_even(rows, ceil(rows, count), height) for count in counts}
    blocks |= {rows // count for count in counts if rows % count == 0 and rows // count % height * 2 > height}
    block, groups = min(
        ((block, groups) for block in sorted(blocks) for groups in range(1, min(panels, threads) + 1)), key=time
    )
    tasks = min(matrices * ceil(rows, block) * groups, _MOST_TASKS) if threads > 1 else 1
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
                packed[right] = Access(Buffer(panels.size, right.buffer.dtype), Layout.dense(panels.shape))
                yield copy_kernel(Access(right.buffer, panels), packed[right])
            step.packed = packed.get(right)
        yield step
