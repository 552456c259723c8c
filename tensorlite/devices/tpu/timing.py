"""Streams of TPU v1's instructions, and the cycles in which a chip gets through them.

Instructions issue in order, and each starts once its unit, its operands and its room in a buffer are free.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorlite.core.lazy import lazy

if TYPE_CHECKING:
    from tensorlite.devices.tpu.chip import Chip

CAUSES = COMPUTE, WEIGHT_LOAD, MEMORY_STALL, VECTOR, HOST = "compute", "weight_load", "memory_stall", "vector", "host"


class Instruction(NamedTuple):
    """`name` is Read_Host_Memory, Read_Weights, MatrixMultiply, Convolve, Activate or Write_Host_Memory."""

    name: str
    unit: str
    """What it occupies: "link", "memory", "array", "accumulators" or "vector"."""
    cycles: int
    note: str

    def __str__(self) -> str:
        return f"{self.name:<18}{self.note}"


class Repeat(NamedTuple):
    times: int
    body: Sequence[Instruction | Repeat]


class Timed(NamedTuple):
    instruction: Instruction
    start: int
    end: int

    def __str__(self) -> str:
        return f"{self.start:>9,} {self.end:>9,}  {self.instruction}"


class Stream:
    """The instructions of one operation. It prints with its loops rolled up, and iterates over each with its cycles."""

    def __init__(self, chip: Chip, body: Sequence[Instruction | Repeat]) -> None:
        self.chip = chip
        self.body = body

    @lazy
    def causes(self) -> dict[str, int]:
        """Its cycles, by what the chip was doing or waiting for."""
        machine = Machine(self.chip)
        machine.run(self.body)
        machine.settle()
        return machine.causes

    @property
    def cycles(self) -> int:
        return sum(self.causes.values())

    def __iter__(self) -> Iterator[Timed]:
        machine = Machine(self.chip)
        return (Timed(instruction, *machine.issue(instruction)) for instruction in _unrolled(self.body))

    def __repr__(self) -> str:
        return "\n".join(_lines(self.body))


def _unrolled(body: Sequence[Instruction | Repeat]) -> Iterator[Instruction]:
    for item in body:
        if isinstance(item, Instruction):
            yield item
        else:
            for _ in range(item.times):
                yield from _unrolled(item.body)


def _lines(body: Sequence[Instruction | Repeat]) -> Iterator[str]:
    for item in body:
        if isinstance(item, Instruction):
            yield str(item)
        elif item.times == 1:
            yield from _lines(item.body)
        elif item.times:
            yield f"repeat {item.times:,}:"
            yield from (f"    {line}" for line in _lines(item.body))


class Machine:
    """The state of a chip part of the way through a stream. Each attribute but `causes` holds cycle numbers."""

    def __init__(self, chip: Chip) -> None:
        self.chip = chip
        self.causes = dict.fromkeys(CAUSES, 0)
        self.counted = 0  # Every cycle before this one has been given a cause.
        self.memory = 0  # When memory is free.
        self.fetched = 0  # When all that has been read has arrived.
        self.shadow = 0  # When the cells' second registers can take another tile.
        self.array = 0  # When the array can take another tile's rows.
        self.started = 0  # When the latest result began to appear,
        self.finished = 0  # and when it was complete.
        self.fifo = [0] * chip.fifo_tiles  # When each slot is free, the oldest first.
        self.halves = [0, 0]  # Likewise for the part of the unified buffer that activations stream through.

    def issue(self, instruction: Instruction) -> tuple[int, int]:
        """Return the cycle in which an instruction starts, and the one after its last."""
        name, unit, cycles, _ = instruction
        if unit == "link" or (not self.chip.overlap and unit != "accumulators"):
            self.settle()
        earliest = 0 if self.chip.overlap else self.counted
        if unit == "array":
            return self._multiply(cycles, earliest)
        if unit == "accumulators":  # Rows pass through the activation pipeline as their last sums arrive.
            return min(self.started + self.chip.rows, self.finished - 1), self.finished
        if unit == "link":
            self._count(HOST, self.counted + cycles)
            return self.counted - cycles, self.counted
        if unit == "vector":
            self.started = max(self.fetched, self.finished, earliest)
            self.finished = self.halves[-1] = self.started + cycles
            self._count(MEMORY_STALL, self.started)
            self._count(VECTOR, self.finished)
            return self.started, self.finished
        if name == "Write_Host_Memory":  # It takes its share of the bandwidth, and follows the rows as they appear.
            self.memory = max(self.memory, earliest) + cycles
            return max(self.memory - cycles, self.started), max(self.memory, self.finished)
        slots = self.fifo if name == "Read_Weights" else self.halves
        start = max(self.memory, slots.pop(0), earliest)
        self.memory = self.fetched = start + cycles
        slots.append(self.fetched)
        return start, self.fetched

    def _multiply(self, cycles: int, earliest: int) -> tuple[int, int]:
        rows, cols = self.chip.rows, self.chip.cols
        shift = 0 if self.chip.dataflow == "os" else rows
        shifted = max(self.fetched, self.shadow, earliest) + shift
        start = max(shifted, self.array if self.chip.overlap else 0)
        self._count(COMPUTE, min(self.array, start))
        self._count(MEMORY_STALL, start - shift)
        self._count(WEIGHT_LOAD, start)
        self._count(COMPUTE, start + cycles)
        self.started = self.shadow = start
        # Where sums stay in the cells, a column needs a cycle for each to let it out.
        self.array = start + (cycles if shift else max(cycles, rows))
        self.finished = start + cycles + rows + cols - 2
        self.halves[-1] = start + cycles
        self.fifo[-1] = shifted if shift else start + cycles
        return start - shift, self.finished

    def settle(self) -> None:
        """Wait until all that has been issued is done."""
        self._count(COMPUTE, self.finished)
        self._count(MEMORY_STALL, self.memory)

    def _count(self, cause: str, until: int) -> None:
        if until > self.counted:
            self.causes[cause] += until - self.counted
            self.counted = until

    def run(self, body: Sequence[Instruction | Repeat]) -> None:
        for item in body:
            if isinstance(item, Instruction):
                self.issue(item)
            else:
                self._repeat(item)

    def _repeat(self, loop: Repeat) -> None:
        """Run turns until the machine is as it was some turns ago, only later. Then skip all the like periods."""
        seen: dict[Any, tuple[int, list[int], dict[str, int]]] = {}
        left, clocks = loop.times, self._clocks()
        while left:
            self.run(loop.body)
            left, before, clocks = left - 1, clocks, self._clocks()
            # A clock that the body leaves alone can hold back only its first turn.
            pattern = tuple(
                [None if now == then else now - clocks[0] for now, then in zip(clocks, before, strict=True)]
            )
            if pattern in seen:
                earlier, old_clocks, old_causes = seen[pattern]
                periods, left = divmod(left, earlier - left)
                clocks = [now + periods * (now - then) for now, then in zip(clocks, old_clocks, strict=True)]
                self._set_clocks(clocks)
                self.causes = {name: now + periods * (now - old_causes[name]) for name, now in self.causes.items()}
                seen.clear()
            seen[pattern] = left, clocks, dict(self.causes)

    def _clocks(self) -> list[int]:
        units = [self.counted, self.memory, self.fetched, self.shadow, self.array, self.started, self.finished]
        return units + self.halves + self.fifo

    def _set_clocks(self, clocks: list[int]) -> None:
        self.counted, self.memory, self.fetched, self.shadow, self.array, self.started, self.finished = clocks[:7]
        self.halves, self.fifo = clocks[7:9], clocks[9:]
