"""The memory plan: intermediate buffers share one arena, each holding its bytes only while it is in use."""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence

from tensorlite.compiler.steps import Buffer, Step

ALIGNMENT = 64


def plan(steps: Sequence[Step], reserved: int) -> int:
    """Set each arena buffer's `start`, past `reserved` bytes, and return the arena's size."""
    touched = [[access.buffer for access in (*step.reads, *step.writes) if access.buffer.in_arena] for step in steps]
    last_use = {buffer: position for position, buffers in enumerate(touched) for buffer in buffers}
    ending: dict[int, list[Buffer]] = defaultdict(list)
    holes: list[tuple[int, int]] = []  # Start and end, in order.
    size = reserved
    for position, buffers in enumerate(touched):
        for buffer in buffers:
            if buffer in last_use:
                ending[last_use.pop(buffer)].append(buffer)
                size = _take(holes, buffer, size)
        for buffer in ending.pop(position, ()):
            _give_back(holes, buffer.start, buffer.start + _length(buffer))
    return size


def _length(buffer: Buffer) -> int:
    return max(1, -(-buffer.size * buffer.dtype.itemsize // ALIGNMENT)) * ALIGNMENT


def _take(holes: list[tuple[int, int]], buffer: Buffer, size: int) -> int:
    """Put a buffer in the smallest hole that fits, or at the end. Return the arena's new size."""
    length = _length(buffer)
    fitting = [hole for hole in holes if hole[1] - hole[0] >= length]
    if not fitting:
        buffer.start = holes.pop()[0] if holes and holes[-1][1] == size else size
        return buffer.start + length
    buffer.start, end = hole = min(fitting, key=lambda hole: hole[1] - hole[0])
    holes.remove(hole)
    if buffer.start + length < end:
        insort(holes, (buffer.start + length, end))
    return size


def _give_back(holes: list[tuple[int, int]], start: int, end: int) -> None:
    for hole in [hole for hole in holes if hole[1] == start or hole[0] == end]:
        holes.remove(hole)
        start, end = min(start, hole[0]), max(end, hole[1])
    insort(holes, (start, end))
