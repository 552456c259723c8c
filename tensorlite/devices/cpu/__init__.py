"""The CPU: NumPy for single operations, and LLVM for whole programs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorlite.core.device import Device, Executable, Kernel
from tensorlite.core.primitive import Primitive
from tensorlite.core.profiler import active_profiler
from tensorlite.core.program import Program
from tensorlite.devices.cpu import eager
from tensorlite.primitives.kernels import array_kernels

# Freeing this block raises glibc's mmap threshold to its maximum. Otherwise each training step would return its large
# arrays to the system, and fault their pages in again.
np.empty(31 << 20, np.uint8)


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast, skipping the microseconds of `broadcast_to` for the scalar that starts every backward pass."""
    if isinstance(x, np.floating):
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


class CPU(Device):
    def __init__(self) -> None:
        super().__init__("cpu", {**array_kernels(np, np.asarray), "broadcast": _broadcast}, np)

    def register(self, primitive: Primitive, kernel: Kernel) -> None:
        super().register(primitive, eager.with_native_path(self, primitive, kernel))

    def shortcut(self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        return None if active_profiler() else eager.on_the_tape(self, primitive, operands, params)

    def from_host(self, array: np.ndarray) -> Any:
        return array

    def to_host(self, data: Any) -> Any:
        return data

    empty: Any = staticmethod(np.empty)

    def compile(self, program: Program, state: Mapping[int, int | None]) -> Executable:
        from tensorlite.devices.cpu.executable import whole_program  # LLVM loads only when it is needed.

        return whole_program(program, state, self)

    def fuse(self, program: Program, state: Mapping[int, int | None]) -> Executable | None:
        from tensorlite.devices.cpu.executable import small_program

        return small_program(program, state, self)


_DEVICES: list[Device] = [CPU()]


def devices() -> list[Device]:
    return _DEVICES
