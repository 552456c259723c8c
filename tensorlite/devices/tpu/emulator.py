"""The device: its kernels, its memory and its link to the host."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from tensorlite.core.device import Device, Executable, Kernel
from tensorlite.core.errors import describe
from tensorlite.core.memory_tracker import MemoryTracker, in_units
from tensorlite.core.primitive import Primitive
from tensorlite.core.profiler import CONTAINERS, Event, active_profiler
from tensorlite.core.program import Program
from tensorlite.core.value import Spec
from tensorlite.devices.tpu.arithmetic import PASSES, Arithmetic
from tensorlite.devices.tpu.chip import V3, Chip, choose, rate
from tensorlite.devices.tpu.costs import CostModel
from tensorlite.devices.tpu.executable import TPUProgram
from tensorlite.devices.tpu.kernels import ATTENTION, PRODUCTS, error_against_float32, parts_of
from tensorlite.devices.tpu.layout import padded_bytes
from tensorlite.devices.tpu.report import Cost
from tensorlite.primitives.kernels import array_kernels

DEVICES: list[Device] = []
_making = threading.Lock()

_ENLARGING = frozenset({"full", "iota", "uniform", "copy", *PRODUCTS})
"""A result that may dwarf its operands is refused before the host is asked for the memory."""


def checked_arithmetic(chip: Chip, precision: str, activation_range: float | None = None) -> Arithmetic:
    if not isinstance(chip, Chip):
        raise TypeError(f"chip must be a tl.tpu.Chip, such as tl.tpu.V1, not {chip!r}")
    choose("precision", precision, tuple(PASSES))
    if activation_range is None:
        return Arithmetic(precision)
    if precision != "int8":
        raise ValueError(f"activation_range is for the precision 'int8', not {precision!r}")
    return Arithmetic(precision, rate("activation_range", activation_range))


def device(chip: Chip = V3, precision: str = "float32", *, activation_range: float | None = None) -> TPU:
    """Return a new emulated TPU, with a memory of its own. From then on its name, "tpu:N", finds it too.

    Args:
        chip: What decides its cycles and the size of its memory.
        precision: How its matrix unit multiplies floats: "float32" in six bfloat16 passes, "bfloat16x3" in three,
            "bfloat16" in one, or quantised to "int8".
        activation_range: In int8, a fixed magnitude that becomes 127 in the left operand of each product, as in
            calibrated inference. What is larger is clipped. By default each row is scaled to fit.
    """
    arithmetic = checked_arithmetic(chip, precision, activation_range)
    with _making:
        DEVICES.append(made := TPU(f"tpu:{len(DEVICES)}", chip, arithmetic))
    return made


class TPU(Device):
    """Its arrays are ndarrays that the host never sees, and are counted at their padded size."""

    def __init__(self, name: str, chip: Chip, arithmetic: Arithmetic) -> None:
        self._chip = chip
        self._arithmetic = arithmetic
        self._cost_model = CostModel(chip, arithmetic)
        self._memory = MemoryTracker()
        super().__init__(name, array_kernels(np, self.to_host), np)

    @property
    def chip(self) -> Chip:
        return self._chip

    @property
    def precision(self) -> str:
        return self._arithmetic.precision

    @property
    def bytes_in_use(self) -> int:
        """The padded size of all the arrays that are alive here."""
        return self._memory.bytes

    def register(self, primitive: Primitive, kernel: Kernel) -> None:
        if primitive.name in PRODUCTS:
            kernel = partial(PRODUCTS[primitive.name], self._arithmetic, kernel)
        elif primitive.name in ATTENTION:
            kernel = partial(self._in_parts, primitive, kernel)
        if primitive.name == "reshape" or not (primitive.view or primitive.name in CONTAINERS):  # A reshape may copy.
            kernel = partial(self._allocating, primitive, kernel)
        super().register(primitive, kernel)

    def _in_parts(self, primitive: Primitive, whole: Kernel, /, *operands: Any, **params: Any) -> Any:
        parts = parts_of(primitive, operands)
        return parts(self.namespace, *operands, **params) if parts else whole(*operands, **params)

    def _allocating(self, primitive: Primitive, kernel: Kernel, /, *operands: Any, **params: Any) -> Any:
        if primitive.name in _ENLARGING:
            self._require_room(primitive.infer(*operands, **params))
        result = kernel(*operands, **params)
        for part in result if primitive.multiple else (result,):
            self._hold(part)
        return result

    def _hold(self, array: Any) -> Any:
        if self._memory.lacks(array):
            self._memory.add(array, self._require_room(array))
        return array

    def _require_room(self, like: Any) -> int:
        """Return the bytes that an array would take, if they are free."""
        size, used, limit = self.size_of(like), self._memory.bytes, self._chip.memory_bytes
        if limit is not None and used + size > limit:
            raise MemoryError(
                f"{self} is out of memory: {describe(like)} takes {in_units(size)} in padded tiles "
                f"({in_units(like.size * like.dtype.itemsize)} without), and {in_units(used)} of the chip's "
                f"{in_units(limit)} are in use; use a smaller model or batch, or a chip with more memory_bytes"
            )
        return size

    def from_host(self, array: np.ndarray) -> Any:
        self._require_room(array)
        return self._hold(self._carry("from_host", array))

    def to_host(self, data: Any) -> Any:
        return self._carry("to_host", data)

    def _carry(self, name: str, array: Any) -> Any:
        """Copy an array across the link. A profile leaves out single numbers, which ride with the instructions."""
        profiler = active_profiler()
        if profiler is None or not array.ndim:
            return np.array(array)

        def account(event: Event, result: Any) -> None:
            profiler.hold(event, [result] * (name == "from_host"))
            event.cost = Cost(self._chip, self._cost_model.crossing(array, name == "from_host"))

        return profiler.measure(name, self, [array], partial(np.array, array), account)

    def size_of(self, array: Any) -> int:
        return padded_bytes(array.shape, array.dtype)

    def account(self, event: Event, primitive: Primitive, operands: Any, params: Any, results: Any) -> Cost:
        pieces = self._cost_model.pieces(primitive, operands, params, results)
        on_array = any(piece.unit == "matrix" for piece in pieces)
        error = error_against_float32(primitive, operands, params, results) if on_array else None
        return Cost(self._chip, pieces, error, *map(int, event.notes.get("int8", ())))

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        self._require_room(Spec(shape, np.dtype(dtype)))
        return self._hold(np.empty(shape, dtype))

    def compile(self, program: Program, state: Mapping[int, int | None]) -> Executable:
        return TPUProgram(program, self)
