"""What a device must provide, and how one is found by name."""

from __future__ import annotations

import importlib
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import groupby
from time import perf_counter
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from tensorlite.core import modes
from tensorlite.core.profiler import Event, register_device
from tensorlite.core.value import PRIMITIVES

if TYPE_CHECKING:
    from tensorlite.core.primitive import Primitive
    from tensorlite.core.program import Program

Kernel = Callable[..., Any]

LARGE = 1 << 12
"""With fewer elements than this, an operation is not worth asking for a `shortcut`."""


class Executable(Protocol):
    """A compiled program."""

    def __call__(self, arrays: tuple[Any, ...]) -> bool:
        """Read the inputs and fill the outputs, which follow them in `arrays`.

        Return False, with no output touched that was declared as state, if a check fails.
        """

    def repeat(self, arrays: tuple[Any, ...], stacked: Sequence[bool], turns: int) -> bool:
        """Run `turns` times, each time on the next row of the arrays that are `stacked`."""

    def listing(self) -> str:
        """Return what it runs as text, a line for each kernel."""


class Device(ABC):
    """A place where arrays live and kernels run. As a `with` block, it receives new Tensors.

    `kernels` holds functions of raw arrays by primitive name. A primitive that is not there gets the kernel that
    its own record makes from `library`, a module with NumPy's interface, or else runs as its decomposition.
    """

    dlpack: tuple[int, int] | None = None
    """DLPack's kind and number for it, if other libraries can use its memory and that is not the host's."""

    def __init__(self, name: str, kernels: Mapping[str, Kernel], library: Any = None) -> None:
        self.name = name
        self.kernels: dict[Primitive, Kernel] = {}
        self.namespace = SimpleNamespace()
        """The kernels by name, which is what rules get as `xp` when they run on raw arrays."""
        self._given = kernels
        self._library = library
        known = list(vars(PRIMITIVES).values())
        for primitive in known:
            self.adopt(primitive)
        register_device(self)  # From here on, each new primitive asks to be adopted.
        for primitive in list(vars(PRIMITIVES).values())[len(known) :]:  # Another thread defined these meanwhile.
            self.adopt(primitive)

    def adopt(self, primitive: Primitive) -> None:
        """Find a kernel for a primitive, if there is one."""
        if primitive.name in self._given:
            self.register(primitive, self._given[primitive.name])
        elif primitive.kernel and self._library:
            self.register(primitive, primitive.kernel(self._library))
        elif primitive.decompose:
            self.register(primitive, partial(primitive.decompose, self.namespace))

    def register(self, primitive: Primitive, kernel: Kernel) -> None:
        self.kernels[primitive] = kernel
        setattr(self.namespace, primitive.name, kernel)

    @abstractmethod
    def from_host(self, array: np.ndarray) -> Any:
        """Return this device's array with the values of `array`. It may be `array` itself."""

    @abstractmethod
    def to_host(self, data: Any) -> np.ndarray:
        """Return an ndarray with the values of `data`. It may be `data` itself."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: Any) -> Any:
        """Return an uninitialised array in C order."""

    def lend(self, data: Any) -> Any:
        """Return an array over the same memory, which another library may go on using. See `dlpack`."""
        raise NotImplementedError(f"{self} does not share its memory")

    def from_dlpack(self, x: Any) -> Any:
        """Return an array over the memory of another library's, which lies on this device."""
        raise NotImplementedError(f"{self} does not share its memory")

    def synchronize(self) -> None:  # noqa: B027
        """Wait for all the work that this device was given. Most devices have done it by the time a call returns."""

    def timed(self, run: Callable[[], Any]) -> tuple[Any, float]:
        """Return `run()`, and the seconds that this device spent on it."""
        start = perf_counter()
        return run(), perf_counter() - start

    def compile(self, program: Program, state: Mapping[int, int | None]) -> Executable:
        """Compile `program`.

        `state` lists the outputs whose memory holds something that must survive a failed check. It maps
        each to the input that shares that memory, if one does.
        """
        raise NotImplementedError(f"{self} cannot compile")

    def fuse(self, program: Program, state: Mapping[int, int | None]) -> Executable | None:
        """Compile a few operations for eager code, if that beats their own kernels, to hold no memory of its own."""
        return None

    def shortcut(self, primitive: Primitive, operands: Sequence[Any], params: dict[str, Any]) -> Any:
        """Return the result of a large operation on the tape by a quicker way than its kernel, or None."""
        return None

    def size_of(self, array: Any) -> int:
        """Return the bytes of this device's memory that an array takes."""
        return array.size * array.dtype.itemsize

    def account(self, event: Event, primitive: Primitive, operands: Any, params: Any, results: Any) -> Any:
        """Return the `cost` that a profile shows for a kernel which has just run, beside its time and memory."""
        return None

    def __enter__(self) -> Device:
        modes.using(device=self).__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        modes.using().__exit__()

    def __repr__(self) -> str:
        return self.name

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.name,)


def device(name: str | Device | None = None) -> Device:
    """Return the device with this name, or with no name the one that receives new Tensors."""
    if name is None:
        return modes.current().device or _load("cpu")
    if isinstance(name, Device):
        return name
    if not isinstance(name, str):
        raise TypeError(f"a device is named by a string such as 'cpu', not by {type(name).__name__}")
    return _load(name)


def device_and_dtype(target: Any, dtype: Any) -> tuple[Device | None, Any]:
    """Sort out the arguments of a `to` method, of which a dtype alone may come first."""
    is_device = isinstance(target, Device) or (
        isinstance(target, str) and target not in np.sctypeDict and target != "bfloat16"
    )
    if dtype is None and not is_device:
        return None, target
    return None if target is None else device(target), dtype


def _kinds() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(importlib.import_module("tensorlite.devices").__path__)]


@cache
def _load(name: str) -> Device:
    kind, _, number = name.partition(":")
    if kind in _kinds() and (number.isdecimal() or not number):
        module = importlib.import_module(f"tensorlite.devices.{kind}")
        found: list[Device] = getattr(module, "require", module.devices)()
        if int(number or 0) < len(found):
            return found[int(number or 0)]
    kinds = [list(each) for _, each in groupby(map(str, list_devices()), lambda each: each.partition(":")[0])]
    known = ", ".join(f"{each[0]} to {each[-1]}" if len(each) > 2 else ", ".join(each) for each in kinds)
    raise ValueError(f"there is no device {name!r}; this installation has {known}")


def list_devices() -> list[Device]:
    """Return every device that can be used here."""
    return [found for kind in _kinds() for found in importlib.import_module(f"tensorlite.devices.{kind}").devices()]
