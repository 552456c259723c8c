"""Cutting work into instructions: a product for the array, elements for the vector unit, the rest for the host."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from tensorlite.core.memory_tracker import in_units
from tensorlite.devices.tpu.arithmetic import OPERAND_BYTES, PASSES
from tensorlite.devices.tpu.layout import LANES, SUBLANES, tiles
from tensorlite.devices.tpu.timing import Instruction, Repeat, Stream

if TYPE_CHECKING:
    from tensorlite.devices.tpu.chip import Chip

AXES = {"ws": ("k", "n", "m"), "is": ("k", "m", "n"), "os": ("m", "n", "k")}
"""For each dataflow, the axis that lies along the array's rows, the one along its columns, and the one that streams."""


class MatmulShape(NamedTuple):
    """`[m, k] @ [k, n]`, repeated `batch` times. A convolution adds up such a product for each of its `taps`."""

    m: int
    k: int
    n: int
    batch: int = 1
    taps: int = 1
    left: int | None = None
    """The elements of the left operand, if it is not stored as these matrices."""

    @property
    def macs(self) -> int:
        return self.batch * self.taps * self.m * self.k * self.n


class MappedAxis(NamedTuple):
    """An axis of a product, laid along a side of the array."""

    name: str
    size: int
    side: int

    @property
    def tiles(self) -> int:
        return tiles(self.size, self.side)

    @property
    def fill(self) -> float:
        return self.size / (self.tiles * self.side) if self.size else 1.0


def mapped_axes(chip: Chip, product: MatmulShape) -> tuple[MappedAxis, MappedAxis]:
    """Return the axes that lie along the array's rows and along its columns."""
    down, across, _ = AXES[chip.dataflow]
    return MappedAxis(down.upper(), getattr(product, down), chip.rows), MappedAxis(
        across.upper(), getattr(product, across), chip.cols
    )


class Work(NamedTuple):
    """A stream, with the bytes that it moves through memory."""

    stream: Stream
    traffic: int = 0


def _cycles(chip: Chip, size: float, bandwidth: float | None) -> int:
    return 0 if bandwidth is None or not size else max(round(size * chip.clock / bandwidth), 1)


def _move(chip: Chip, name: str, size: float, what: str) -> Instruction:
    return Instruction(name, "memory", _cycles(chip, size, chip.memory_bandwidth), f"{in_units(size)} of {what}")


def _even_parts(total: int, most: int) -> list[tuple[int, int]]:
    """Cut `total` into the fewest parts of at most `most`, as even as can be. Return how many have each size."""
    count = tiles(total, most)
    size, larger = divmod(total, count)
    return [(number, each) for number, each in ((larger, size + 1), (count - larger, size)) if number]


@lru_cache(maxsize=1024)
def on_array(chip: Chip, product: MatmulShape, precision: str) -> Work:
    """Tile a product. The right operand comes from memory, and the left one from the unified buffer if it fits.

    A strip is the tiles whose products add up to the same results. Each unit takes a strip, and units that are
    left over share the rows that stream past.
    """
    if not product.macs:
        return Work(Stream(chip, []))
    (down, across), length = mapped_axes(chip, product), getattr(product, AXES[chip.dataflow][2])
    in_cells = chip.dataflow == "os"
    strips = product.batch * across.tiles * (down.tiles if in_cells else 1)
    depth = 1 if in_cells else product.taps * down.tiles
    runs = []  # How many times this many units each take a strip, with this many rows streaming past.
    for rounds, busy in ((strips // chip.units, chip.units), (1, strips % chip.units)):
        if rounds and busy and in_cells:
            runs.append((rounds, busy, length * product.taps))
        elif rounds and busy:
            share = tiles(length, chip.units // busy)
            parts = _even_parts(share, chip.accumulator_rows // 2 if chip.accumulator_rows else share)
            runs += [(rounds * number, busy, rows) for number, rows in parts]

    size, passes = OPERAND_BYTES[precision], len(PASSES[precision])
    traffic = sum(spill := _spill(chip, product, size))
    turns = sum(rounds for rounds, _, _ in runs)
    reads = [_move(chip, "Read_Host_Memory", spill[0] / turns / depth, "activations")] * bool(traffic)
    writes = [_move(chip, "Write_Host_Memory", spill[1] / turns, "results")] * bool(traffic)
    name = "MatrixMultiply" if product.left is None else "Convolve"
    body = []
    for rounds, busy, rows in runs:
        block = {"ws": (chip.rows, chip.cols), "is": (chip.rows, rows), "os": (rows, chip.cols)}[chip.dataflow]
        fetched = busy * math.prod(block) * size
        traffic += rounds * depth * fetched
        fetch = _move(chip, "Read_Weights", fetched, f"weights, {busy} x {block[0]}x{block[1]}")
        notes = [f"{rows:,} rows" + f", pass {at + 1} of {passes}" * (passes > 1) for at in range(passes)]
        tile = [*reads, fetch, *(Instruction(name, "array", rows, note) for note in notes)]
        activate = Instruction("Activate", "accumulators", 0, f"{chip.rows if in_cells else rows:,} rows of sums")
        body.append(Repeat(rounds, [Repeat(depth, tile), activate, *writes]))
    return Work(Stream(chip, body), traffic)


def _spill(chip: Chip, product: MatmulShape, size: int) -> tuple[int, int]:
    """Return the bytes of activations to read from memory and of results to write there."""
    left = (product.left or product.batch * product.m * product.k) * size
    out = product.batch * product.m * product.n * size
    if chip.buffer_bytes is None or left + out <= chip.buffer_bytes:
        return 0, 0
    # Rows stay while every column of the weights meets them, if half the buffer holds an array's height of them.
    stay = min(product.m, chip.rows) * left // (product.batch * product.m) <= chip.buffer_bytes // 2
    return left * (1 if stay else tiles(product.n, chip.cols * chip.units)), out


def on_vector_unit(chip: Chip, steps: int, read: int, written: int) -> Work:
    """Take this many steps, each on one element, with operands and results of these padded bytes."""
    cycles = tiles(steps, SUBLANES * LANES * chip.vector_units)
    if not cycles:
        return Work(Stream(chip, []))
    if chip.buffer_bytes is None or read + written <= chip.buffer_bytes:
        return Work(Stream(chip, [Instruction("Activate", "vector", cycles, f"{steps:,} lane steps")]))
    body = []
    for number, share in _even_parts(cycles, max(cycles * (chip.buffer_bytes // 2) // (read + written), 1)):
        turn = [
            _move(chip, "Read_Host_Memory", read * share / cycles, "operands"),
            Instruction("Activate", "vector", share, f"{steps * share // cycles:,} lane steps"),
            _move(chip, "Write_Host_Memory", written * share / cycles, "results"),
        ]
        body.append(Repeat(number, turn))
    return Work(Stream(chip, body), read + written)


def on_host(chip: Chip, sent: int, operations: int, received: int) -> Work:
    """Send some bytes over the link, wait while the host computes, and receive some."""
    body = []
    if sent:
        cycles = _cycles(chip, sent, chip.host_bandwidth)
        body.append(Instruction("Write_Host_Memory", "link", cycles, f"{in_units(sent)} to the host"))
    if received:
        cycles = _cycles(chip, operations, chip.host_flops) + _cycles(chip, received, chip.host_bandwidth)
        note = f"{in_units(received)} from the host" + f", after its {operations:,} operations" * bool(operations)
        body.append(Instruction("Read_Host_Memory", "link", cycles, note))
    return Work(Stream(chip, body))
