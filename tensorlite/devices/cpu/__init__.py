"""The CPU: NumPy for single operations, and LLVM for whole programs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite.core.device import Device, Executable
from tensorlite.core.program import Program
from tensorlite.primitives.kernels import array_kernels


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast, skipping the microseconds of `broadcast_to` for the scalar that starts every backward pass."""
    if isinstance(x, np.floating):
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


class CPU(Device):
    def __init__(self) -> None:
        super().__init__("cpu", {**array_kernels(np, np.asarray), "broadcast": _broadcast}, np)

    def from_host(self, array: np.ndarray) -> Any:
        return array

    def to_host(self, data: Any) -> Any:
        return data

    empty: Any = staticmethod(np.empty)

    def compile(self, program: Program, state: Mapping[int, int | None]) -> Executable:
        from tensorlite.devices.cpu.executable import NativeProgram  # LLVM loads only when it is needed.

        return NativeProgram(program, state, self)


_DEVICES: list[Device] = [CPU()]


def devices() -> list[Device]:
    return _DEVICES
