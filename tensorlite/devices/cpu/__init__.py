"""The CPU: NumPy for single operations, and LLVM for whole programs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tensorlite.core.device import Device, Executable, Kernel
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Program
from tensorlite.primitives.kernels import array_kernels

_BLOCK = 1 << 14


def _broadcast(x: Any, shape: tuple[int, ...]) -> Any:
    """Broadcast, skipping the microseconds of `broadcast_to` for the scalar that starts every backward pass."""
    if isinstance(x, np.floating):
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    return np.broadcast_to(x, shape)


def _in_blocks(formula: Kernel) -> Kernel:
    """Run a formula of several steps on one block after another, so that its temporaries stay in the cache."""

    def kernel(x: Any, **params: Any) -> Any:
        if x.size <= 2 * _BLOCK or not x.flags.c_contiguous:
            return formula(x, **params)
        flat = x.reshape(-1)
        result = np.empty(x.size, formula(flat[:0], **params).dtype)
        for start in range(0, x.size, _BLOCK):
            result[start : start + _BLOCK] = formula(flat[start : start + _BLOCK], **params)
        return result.reshape(x.shape)

    return kernel


class CPU(Device):
    def __init__(self) -> None:
        super().__init__("cpu", {**array_kernels(np, np.asarray), "broadcast": _broadcast}, np)

    def register(self, primitive: Primitive, kernel: Kernel) -> None:
        composed = primitive.pointwise and primitive.decompose and not primitive.kernel and primitive.operands == ["x"]
        super().register(primitive, _in_blocks(kernel) if composed else kernel)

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
