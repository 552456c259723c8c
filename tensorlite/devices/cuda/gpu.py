"""The device: its memory, its clock and its link to the host. All its work goes on CuPy's current stream."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping
from typing import Any

import cupy
import numpy as np

from tensorlite.core.device import Device, Executable, Kernel
from tensorlite.core.layout import Layout
from tensorlite.core.primitive import Primitive
from tensorlite.core.program import Program
from tensorlite.devices.cuda.kernels import Registry
from tensorlite.primitives.shapes import inverse

_DLPACK_CUDA = 2


def _in_same_order(array: Any, copy: Callable[[Any], Any]) -> Any:
    """Transfer an array with `copy`, which gives C order, and keep the order that its axes have in memory."""
    order = tuple(Layout.of(array).order)
    if array.flags.c_contiguous or not all(array.strides):
        return copy(array)
    return copy(array.transpose(order)).transpose(inverse(order))


class GPU(Device):
    def __init__(self, number: int) -> None:
        self.number = number
        self.dlpack = _DLPACK_CUDA, number
        self._registry = Registry(self)
        super().__init__(f"cuda:{number}", {}, cupy)

    def use(self) -> None:
        """Make this the thread's current GPU, which the only one always is."""

    def adopt(self, primitive: Primitive) -> None:
        if kernel := self._registry.kernel(primitive):
            self.register(primitive, kernel)
        else:
            super().adopt(primitive)

    def from_host(self, array: np.ndarray) -> Any:
        self.use()
        return _in_same_order(np.asarray(array), lambda x: cupy.array(x, order="C"))

    def to_host(self, data: Any) -> Any:
        self.use()
        return _in_same_order(data, lambda x: x.get())

    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        self.use()
        return cupy.empty(shape, dtype)

    def from_dlpack(self, x: Any) -> Any:
        self.use()
        return self.lend(cupy.from_dlpack(x))

    def lend(self, data: Any) -> Any:
        view = data.view()
        # Another library may hold a bare address. This further reference keeps the memory from counting as private.
        weakref.finalize(view, id, view.base)
        return view

    def synchronize(self) -> None:
        cupy.cuda.Device(self.number).synchronize()

    @property
    def bytes_in_use(self) -> int:
        """The size of the arrays that are alive here, CuPy's own among them."""
        self.use()
        return int(cupy.get_default_memory_pool().used_bytes())

    @property
    def bytes_reserved(self) -> int:
        """That, and the freed memory that CuPy keeps for reuse."""
        self.use()
        return int(cupy.get_default_memory_pool().total_bytes())

    def timed(self, run: Callable[[], Any]) -> tuple[Any, float]:
        self.use()
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        start.record()
        result = run()
        end.record()
        end.synchronize()
        return result, cupy.cuda.get_elapsed_time(start, end) / 1000

    def compile(self, program: Program, state: Mapping[int, int | None]) -> Executable:
        from tensorlite.devices.cuda.executable import whole_program  # The compiler loads only when it is needed.

        return whole_program(program, state, self)

    def fuse(self, program: Program, state: Mapping[int, int | None]) -> Executable | None:
        from tensorlite.devices.cuda.executable import small_program

        return small_program(program, state, self)


class SwitchingGPU(GPU):
    """One of several GPUs. CuPy computes on the current GPU, wherever the operands are. So each call selects it."""

    def use(self) -> None:
        cupy.cuda.runtime.setDevice(self.number)

    @property
    def namespace(self) -> Any:
        """A backward pass asks for this before each rule, whose `g * y` goes straight to CuPy."""
        self.use()
        return self._namespace

    @namespace.setter
    def namespace(self, namespace: Any) -> None:
        self._namespace = namespace

    def register(self, primitive: Primitive, kernel: Kernel) -> None:
        def here(*operands: Any, **params: Any) -> Any:
            self.use()
            return kernel(*operands, **params)

        self.kernels[primitive] = here
        setattr(self._namespace, primitive.name, here)
