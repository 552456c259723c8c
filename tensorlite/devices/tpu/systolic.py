"""The array at the level of its registers, one clock cycle at a time. It uses none of the fast path's timing."""

from __future__ import annotations

import itertools
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from tensorlite.devices.tpu.arithmetic import PASSES, in_accumulators, quantise, split
from tensorlite.devices.tpu.chip import Chip, choose
from tensorlite.devices.tpu.layout import tiles
from tensorlite.devices.tpu.visualization import Frame, animation

# What moves from left to right: a number, its tile (from 1), a flag, and where in the result its sums belong.
_VALUE, _TILE, _FLAG, _ROW, _COLUMN = range(5)


class _Tile(NamedTuple):
    number: int
    left: Any
    """A row for each cycle, with a number for each row of cells."""
    top: Any
    """Likewise for each column of cells: the weights to shift in, or the other operand where the sums stay."""
    row: int
    column: int


class _Skew:
    """The triangle of registers at an edge, which delays lane `i` by `i` cycles."""

    def __init__(self, fields: int, lanes: int) -> None:
        self.held = np.zeros((fields, lanes, lanes))

    def step(self, entering: Any) -> Any:
        self.held[:, 1:] = self.held[:, :-1]
        self.held[:, 0] = entering
        return self.held.diagonal(0, 1, 2)


class SystolicArray:
    """`x @ y` on one array of a chip, with operands that are always at hand. Iterating yields a `Frame` a cycle.

    `precision` is by default int8 for integers, and otherwise the chip's native one.
    """

    def __init__(self, x: Any, y: Any, chip: Chip, precision: str | None = None) -> None:
        x, y = np.asarray(x), np.asarray(y)
        if not isinstance(chip, Chip):
            raise TypeError(f"chip must be a tl.tpu.Chip, such as Chip(4, 4), not {chip!r}")
        if x.ndim != 2 or y.ndim != 2 or x.shape[1] != y.shape[0] or not x.size or not y.size:
            raise ValueError(f"the array multiplies [M, K] by [K, N], none of them 0, not {x.shape} by {y.shape}")
        if any(each.dtype.kind not in "biufV" or not np.isfinite(each).all() for each in (x, y)):
            raise ValueError("the stepped array takes finite real numbers")
        whole = all(each.dtype.kind in "biu" and each.min() >= -128 and each.max() <= 127 for each in (x, y))
        self.chip, self.precision = chip, precision or ("int8" if whole else chip.native)
        choose("precision", self.precision, tuple(PASSES))
        self.cycles = 0
        """How many cycles have run."""

        self._shape, self._scale = (len(x), y.shape[1]), None
        x, y = x.astype(np.float32), y.astype(np.float32)
        if self.precision != "int8":
            parts = split(x, 3), split(y, 3)
        elif whole:
            parts = [x], [y]
        else:
            (x, left_step), (y, right_step) = quantise(x, (1,)), quantise(y, (0,))
            parts, self._scale = ([x], [y]), left_step * right_step
        pairs = [(parts[0][i], parts[1][j]) for i, j in PASSES[self.precision]]
        if chip.dataflow == "is":  # The same machine, on the transposed product.
            pairs = [(right.T, left.T) for left, right in pairs]

        rows, cols, dtype = chip.rows, chip.cols, np.int64 if self.precision == "int8" else np.float32
        self._sums_stay = chip.dataflow == "os"
        self._waiting = deque(self._cut(pairs))
        height, width = len(pairs[0][0]), pairs[0][1].shape[1]
        self._accumulators = np.zeros((tiles(height, rows) * rows, tiles(width, cols) * cols), dtype)
        self._left_edge, self._top_edge = _Skew(5, rows), _Skew(2, cols)
        self._moving = np.zeros((5, rows, cols))
        self._factors = np.zeros((rows, cols))  # What each cell multiplies by.
        self._shadows = np.zeros((2, rows, cols))  # The next weights, and the rows that each has yet to enter.
        self._sums = np.zeros((rows, cols), dtype)
        self._feeding: deque[tuple[Any, Any]] = deque()
        self._shifting: deque[Any] = deque()
        self._next: _Tile | None = None
        self._owed = self._pause = 0

    def __repr__(self) -> str:
        state = "done after" if self.done else "at"
        return (
            f"<SystolicArray of {self.chip.rows} x {self.chip.cols} in {self.precision}, {state} cycle {self.cycles}>"
        )

    def _cut(self, pairs: list[tuple[Any, Any]]) -> Iterator[_Tile]:
        """Yield the tiles, padded with zeros, in the order in which they run."""
        rows, cols = self.chip.rows, self.chip.cols
        (m, k), n = pairs[0][0].shape, pairs[0][1].shape[1]
        order = itertools.product(range(0, n, cols), range(0, m if self._sums_stay else k, rows), pairs)
        for number, (column, at, (left, right)) in enumerate(order, 1):
            down, across = slice(at, at + rows), slice(column, column + cols)
            if self._sums_stay:
                yield _Tile(number, _padded(left[down].T, k, rows), _padded(right[:, across], k, cols), at, column)
            else:
                yield _Tile(
                    number, _padded(left[:, down], m, rows), _padded(right[down, across], rows, cols), 0, column
                )

    @property
    def done(self) -> bool:
        return not (self._waiting or self._next or self._owed)

    def step(self) -> None:
        """Run one cycle."""
        if self.done:
            raise RuntimeError(f"the product was finished after {self.cycles} cycles")
        left, top = self._control()
        moving, sums = self._moving, self._sums
        cleared = moving[_FLAG] > 0
        moving[:, :, 1:] = moving[:, :, :-1]
        moving[:, :, 0] = self._left_edge.step(left)
        top, flagged = self._top_edge.step(top), moving[_FLAG] > 0
        if self._sums_stay:  # The flag marks a tile's last term. The sum leaves, and the cell starts again from 0.
            self._factors[1:] = self._factors[:-1]
            self._factors[0] = top[0]
            sums[cleared] = 0
            sums += (moving[_VALUE] * self._factors).astype(sums.dtype)
            rows, columns = flagged.nonzero()
            self._deliver(rows, columns, rows)
        else:  # The flag marks a tile's first row, for which each cell takes up the weight that is waiting there.
            shadows = self._shadows
            self._factors[flagged] = shadows[0][flagged]
            above = np.concatenate([top[:, None], shadows[:, :-1]], 1)
            shadows[0], shadows[1] = np.where(above[1] > 0, above[0], shadows[0]), np.maximum(above[1] - 1, 0)
            sums[1:] = sums[:-1]
            sums[0] = 0
            sums += (moving[_VALUE] * self._factors).astype(sums.dtype)
            self._deliver(-1, moving[_TILE, -1].nonzero()[0], 0)
        self.cycles += 1

    def _deliver(self, rows: Any, columns: Any, offsets: Any) -> None:
        """Add the sums in some cells to the accumulators."""
        if len(columns):
            row, column = self._moving[_ROW:, rows, columns].astype(np.intp)
            self._accumulators[row + offsets, column + columns] += self._sums[rows, columns]
            self._owed -= len(columns)

    def _control(self) -> tuple[Any, Any]:
        """Return what enters at the left edge in this cycle, and at the top."""
        rows, cols = self.chip.rows, self.chip.cols
        may_start = bool(self._waiting) and (self.chip.overlap or not self._owed)
        self._pause -= 1
        if self._sums_stay:
            if may_start and not self._feeding and self._pause <= 0:
                self._feed(self._waiting.popleft())
                self._owed += rows * cols
                self._pause = rows  # The sums of a column share one way out.
            return self._feeding.popleft() if self._feeding else (0, 0)
        if self._next and not self._shifting and not self._feeding:
            self._feed(self._next)
            self._owed += len(self._next.left) * cols
            self._next, may_start = None, may_start and self.chip.overlap
        if may_start and not self._next:
            self._next = self._waiting.popleft()
            self._shifting.extend([(self._next.top[row], np.full(cols, row + 1)) for row in reversed(range(rows))])
        return self._feeding.popleft()[0] if self._feeding else 0, self._shifting.popleft() if self._shifting else 0

    def _feed(self, tile: _Tile) -> None:
        count = len(tile.left)
        entries = np.zeros((count, 5, self.chip.rows))
        entries[:, _VALUE], entries[:, _TILE], entries[:, _COLUMN] = tile.left, tile.number, tile.column
        entries[-1 if self._sums_stay else 0, _FLAG] = 1
        entries[:, _ROW] = tile.row if self._sums_stay else np.arange(count)[:, None]
        self._feeding.extend(zip(entries, tile.top if self._sums_stay else [0] * count, strict=True))

    def _so_far(self) -> Any:
        sums = self._accumulators.T if self.chip.dataflow == "is" else self._accumulators
        return sums[: self._shape[0], : self._shape[1]].copy()

    def run(self) -> np.ndarray:
        """Run the cycles that are left, and return the product: int32 for integers in int8, and else float32."""
        while not self.done:
            self.step()
        if self.precision != "int8":
            return self._so_far()
        sums = in_accumulators(self._so_far())
        return sums if self._scale is None else (sums * self._scale).astype(np.float32)

    def frame(self) -> Frame:
        """Return a copy of the registers as they are now."""
        registers = (self._moving[_TILE].astype(int), self._moving[_VALUE].copy(), self._factors.copy())
        shadows = None if self._sums_stay else self._shadows[0].copy()
        return Frame(self.cycles, self.chip.dataflow, *registers, self._sums.copy(), shadows, self._so_far())

    def __iter__(self) -> Iterator[Frame]:
        while not self.done:
            self.step()
            yield self.frame()

    def show(self, delay: float = 0.0) -> None:
        """Print each of the cycles that are left, `delay` seconds apart."""
        for frame in self:
            print(frame, end="\n\n", flush=True)
            time.sleep(delay)

    def animate(self, most: int = 300) -> Any:
        """Return a Matplotlib animation of the next `most` cycles. It plays in a notebook, and has `save`."""
        if self.done:
            raise RuntimeError(f"the product was finished after {self.cycles} cycles; animate a new SystolicArray")
        return animation(list(itertools.islice(self, most)))


def _padded(block: Any, rows: int, columns: int) -> Any:
    padded = np.zeros((rows, columns))
    padded[: block.shape[0], : block.shape[1]] = block
    return padded
