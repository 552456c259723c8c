"""Buffer allocation: temporaries share one arena, best fit first, and each holds its bytes only while it is live."""

from __future__ import annotations

from bisect import insort
from collections import defaultdict
from collections.abc import Sequence

from tensorlite.compiler.steps import Buffer, Kernel, Step

ALIGNMENT = 64
_MIN_REUSED_BYTES = 16 * 1024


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
                if old := _overwritable(steps[position], buffer, ending[position]):
                    ending[position].remove(old)
                    buffer.start = old.start
                else:
                    size = _allocate(holes, buffer, size)
        for buffer in ending.pop(position, ()):
            _free(holes, buffer.start, buffer.start + _length(buffer))
    return size


def _overwritable(step: Step, new: Buffer, ending: list[Buffer]) -> Buffer | None:
    """Return a buffer that a kernel reads for the last time, and over which it can write `new`."""
    if not isinstance(step, Kernel) or new.bytes < _MIN_REUSED_BYTES:
        return None
    written = {store.access.buffer: store for store in step.stores}
    alike = [old for old in ending if (old.size, old.bytes) == (new.size, new.bytes) and old not in written]
    return next((old for old in alike if new in written and step.can_overwrite(written[new], old)), None)


def _length(buffer: Buffer) -> int:
    return max(1, -(-buffer.bytes // ALIGNMENT)) * ALIGNMENT


def _allocate(holes: list[tuple[int, int]], buffer: Buffer, size: int) -> int:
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


def _free(holes: list[tuple[int, int]], start: int, end: int) -> None:
    for hole in [hole for hole in holes if hole[1] == start or hole[0] == end]:
        holes.remove(hole)
        start, end = min(start, hole[0]), max(end, hole[1])
    insort(holes, (start, end))
