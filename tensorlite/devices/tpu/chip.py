"""The figures that describe a chip, and those of the published TPUs."""

from __future__ import annotations

import math
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

from tensorlite.devices.tpu.arithmetic import PASSES
from tensorlite.devices.tpu.tiling import MatmulShape, on_array
from tensorlite.devices.tpu.timing import Stream

MiB, GiB = 2**20, 2**30

DATAFLOWS = ("ws", "os", "is")
_MOST_FIFO_TILES = 64
_COUNTS = ("rows", "cols", "units", "vector_units", "fifo_tiles", "accumulator_rows", "buffer_bytes", "memory_bytes")
_RATES = ("clock", "memory_bandwidth", "host_bandwidth", "host_flops")


@dataclass(frozen=True)
class Chip:
    """A systolic array and the machine around it. A capacity or a bandwidth that is None has no limit.

    Args:
        rows: Cells down the array.
        cols: Cells across it.
        dataflow: What stays in the cells: the weights ("ws"), the outputs ("os") or the inputs ("is").
        overlap: Whether a tile is fetched and shifted in while the one before it computes.
        clock: Cycles in a second.
        units: How many such arrays share each product.
        vector_units: How many 8 x 128 vector units share each pointwise operation.
        native: The precision that `matmul_cycles` and `ridge` assume, "bfloat16" or "int8".
        fifo_tiles: Tiles of weights that can wait between memory and the array.
        accumulator_rows: Rows of partial sums, in two halves. A product with more rows than a half is cut up.
        buffer_bytes: The unified buffer. Activations that do not fit stream through memory.
        memory_bytes: The memory that holds Tensors.
        memory_bandwidth: Its bytes in a second.
        host_bandwidth: The host link's bytes in a second.
        host_flops: Operations in a second on the host, for what the chip cannot do.
        name: What a profile calls it.
    """

    rows: int = 128
    cols: int = 128
    dataflow: str = "ws"
    overlap: bool = True
    _: KW_ONLY
    clock: float = 700e6
    units: int = 1
    vector_units: int = 1
    native: str = "bfloat16"
    fifo_tiles: int = 4
    accumulator_rows: int | None = None
    buffer_bytes: int | None = None
    memory_bytes: int | None = None
    memory_bandwidth: float | None = None
    host_bandwidth: float | None = None
    host_flops: float = 50e9
    name: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        for name in _COUNTS + _RATES:
            value = getattr(self, name)
            if value is not None or getattr(Chip, name) is not None:
                object.__setattr__(self, name, whole(name, value, 1) if name in _COUNTS else rate(name, value))
        choose("dataflow", self.dataflow, DATAFLOWS)
        choose("overlap", self.overlap, (True, False))
        choose("native", self.native, ("bfloat16", "int8"))
        if self.fifo_tiles > _MOST_FIFO_TILES:
            raise ValueError(f"fifo_tiles must be at most {_MOST_FIFO_TILES}, not {self.fifo_tiles}")
        if self.accumulator_rows == 1:
            raise ValueError("accumulator_rows must be at least 2, since the accumulators work in two halves")
        if self.buffer_bytes is not None and self.buffer_bytes < (least := 4 * (self.rows + self.cols)):
            raise ValueError(
                f"buffer_bytes must be at least {least}, to hold a row that enters the array and one that leaves it, "
                f"not {self.buffer_bytes}"
            )

    @property
    def peak(self) -> float:
        """Operations in a second, at two for each multiply-accumulate."""
        return 2 * self.units * self.rows * self.cols * self.clock

    @property
    def ridge(self) -> float:
        """The multiply-accumulates for each byte from memory at which the arrays just stop waiting for it."""
        return self.peak / 2 / (self.memory_bandwidth or math.inf)

    def matmul_cycles(self, *, m: int, k: int, n: int, precision: str | None = None) -> int:
        """Return the cycles that `[m, k] @ [k, n]` takes, by default in one pass of the native precision."""
        return self.matmul_instructions(m=m, k=k, n=n, precision=precision).cycles

    def matmul_instructions(self, *, m: int, k: int, n: int, precision: str | None = None) -> Stream:
        """Return the instructions for that product."""
        precision = self.native if precision is None else precision
        choose("precision", precision, tuple(PASSES))
        return on_array(self, MatmulShape(whole("m", m, 0), whole("k", k, 0), whole("n", n, 0)), precision).stream

    def __str__(self) -> str:
        arrays = f"{self.units} x " * (self.units > 1) + f"{self.rows}x{self.cols} {self.dataflow}"
        return f"{self.name} ({arrays})" if self.name else arrays


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def whole(name: str, value: Any, least: int) -> int:
    """Return a count as an int, or refuse it by name."""
    if not _is_number(value):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if not least <= value < math.inf or value % 1:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def rate(name: str, value: Any) -> float:
    if not _is_number(value):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 < value < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}")
    return float(value)


def choose(name: str, value: Any, choices: tuple[Any, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


_PCIE = 15.75e9  # PCIe 3 x 16, which is v1's link. The later chips are given the same.

V1 = Chip(
    256,
    256,
    native="int8",
    accumulator_rows=4096,
    buffer_bytes=24 * MiB,
    memory_bytes=8 * GiB,
    memory_bandwidth=34e9,
    host_bandwidth=_PCIE,
    name="TPU v1",
)
"""From Jouppi et al., "In-Datacenter Performance Analysis of a Tensor Processing Unit", ISCA 2017."""


def _later(name: str, units: int, side: int, mhz: int, cores: int, mib: int, gib: int, gb_per_second: int) -> Chip:
    return Chip(
        side,
        side,
        clock=mhz * 1e6,
        units=units,
        vector_units=cores,
        buffer_bytes=cores * mib * MiB,
        memory_bytes=gib * GiB,
        memory_bandwidth=gb_per_second * 1e9,
        host_bandwidth=_PCIE,
        name=f"TPU {name}",
    )


# From the Cloud TPU documentation and JAX's `tpu_info.py`. Most clocks are second-hand, and v6e's is unpublished:
# this is the one that gives its published peak.
V2 = _later("v2", 2, 128, 700, 2, 16, 16, 716)
V3 = _later("v3", 4, 128, 940, 2, 16, 32, 900)
V4 = _later("v4", 8, 128, 1050, 2, 16, 32, 1200)
V5E = _later("v5e", 4, 128, 1500, 1, 128, 16, 819)
V5P = _later("v5p", 8, 128, 1750, 2, 64, 95, 2765)
V6E = _later("v6e", 2, 256, 3500, 1, 128, 32, 1638)
