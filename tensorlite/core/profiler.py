"""The profiler, which collects an event for each kernel that runs. `tl.profile` reports on them.

While one runs, every device's table of kernels is swapped for one that reports. So it costs nothing otherwise.
"""

from __future__ import annotations

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from tensorlite.core.memory_tracker import MemoryTracker, owner
from tensorlite.core.modes import current, using
from tensorlite.core.program import Origin, Origins
from tensorlite.core.tape import Node, next_rank

if TYPE_CHECKING:
    from tensorlite.core.device import Device, Kernel
    from tensorlite.core.primitive import Primitive

DEVICES: list[Device] = []
"""Every device that has been made."""

CONTAINERS = frozenset({"call", "scan", "transfer"})
"""These primitives only set other work going, which reports for itself."""

_PROFILER: ContextVar[Profiler | None] = ContextVar("tensorlite.watcher", default=None)
active_profiler = _PROFILER.get

_running_profilers: list[Profiler] = []
_swap_lock = threading.Lock()


class Event:
    """One run of a kernel."""

    start = seconds = 0.0
    """`start` is counted from when the profile began."""
    bytes = 0
    """The new memory that its results take."""
    cost: Any = None
    """What the device's `account` has to add."""

    def __init__(self, name: str, device: Device, origin: Origin, operands: Sequence[Any]) -> None:
        self.name = name
        self.device = device
        self.scope, self.backward = origin.scope, origin.backward
        self.operands = [(x.shape, x.dtype) for x in operands if hasattr(x, "shape")]
        self.notes: dict[str, Any] = {}
        """What the kernel has left for `account`."""

    def __repr__(self) -> str:
        return f"<{'/'.join([*self.scope, self.name])}{' backward' * self.backward} on {self.device}>"


class Profiler(Origins):
    """A `with` block that collects the events of its own thread or task."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.memory = MemoryTracker()
        self.running: Event | None = None
        """The event of the kernel that is running. The kernels that it calls get none of their own."""
        self._began = perf_counter()
        self._ranks: list[int] = []
        self._scopes: list[tuple[str, ...]] = [()]
        """Each scope in turn, with in `_ranks` the tape's position where it began. These give a node its scope."""

    def __enter__(self) -> Self:
        if active_profiler() is not None:
            raise RuntimeError("a profile is already running; use one profile, and tl.name_scope to tell parts apart")
        self._token = _PROFILER.set(self)
        using(scope=current().scope or ()).__enter__()
        with _swap_lock:
            _running_profilers.append(self)
            _swap_tables()
        return self

    def __exit__(self, *error: object) -> None:
        with _swap_lock:
            _running_profilers.remove(self)
            _swap_tables()
        using().__exit__()
        _PROFILER.reset(self._token)

    def note_derivative(self, node: Node) -> None:
        """Attribute the operations that follow to the derivative of a node."""
        self.differentiating(Origin(self._scopes[bisect_right(self._ranks, -node.rank)]), current().scope or ())

    def measure(self, name: str, device: Device, operands: Sequence[Any], run: Callable[[], Any], account: Any) -> Any:
        """Return `run()`, and note an event, which `account(event, result)` completes."""
        if self.running is not None:
            return run()
        mode = current()
        replayed = (mode.recorder or self).replayed
        scope = (mode.scope or ()) + (replayed.scope if replayed else ())
        if scope != self._scopes[-1]:
            self._ranks.append(-next_rank())
            self._scopes.append(scope)
        origin = Origin(scope, backward=bool(replayed and replayed.backward))
        self.running = event = Event(name, device, origin, operands)
        try:
            event.start = perf_counter() - self._began
            result, event.seconds = device.timed(run)
            account(event, result)
        finally:
            self.running = None
        self.events.append(event)
        return result

    def hold(self, event: Event, results: Sequence[Any], operands: Sequence[Any] = ()) -> None:
        """Count the memory that an event's results do not share with its operands."""
        for array in filter(self.memory.lacks, results):
            if not any(owner(array) is owner(x) for x in operands):
                self.memory.add(array, size := event.device.size_of(array))
                event.bytes += size

    def mark(self) -> Callable[[], None]:
        """Return a function that forgets all that happens from now until it is called."""
        count, peak = len(self.events), self.memory.peak

        def forget() -> None:
            del self.events[count:]
            self.memory.peak = peak

        return forget


@contextmanager
def unprofiled() -> Iterator[None]:
    """Return a block that a profile leaves out, for the kernels that run while a program is being prepared."""
    token = _PROFILER.set(None)
    try:
        yield
    finally:
        _PROFILER.reset(token)


def _reporting(device: Device, primitive: Primitive, kernel: Kernel, /, *operands: Any, **params: Any) -> Any:
    profiler = active_profiler()
    if profiler is None or profiler not in _running_profilers:  # A task can outlive the block that it was started in.
        return kernel(*operands, **params)

    def account(event: Event, result: Any) -> None:
        results = result if primitive.multiple else (result,)
        profiler.hold(event, results, operands)
        event.cost = device.account(event, primitive, operands, params, results)

    return profiler.measure(primitive.name, device, operands, partial(kernel, *operands, **params), account)


class _Reporting:
    """A device's table of kernels, each wrapped so that it reports."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.plain = device.kernels

    def __getitem__(self, primitive: Primitive) -> Kernel:
        kernel = self.plain[primitive]
        return kernel if primitive.name in CONTAINERS else partial(_reporting, self.device, primitive, kernel)

    def __setitem__(self, primitive: Primitive, kernel: Kernel) -> None:
        self.plain[primitive] = kernel

    def __contains__(self, primitive: Primitive) -> bool:
        return primitive in self.plain


def register_device(device: Device) -> None:
    """Add a new device, which may have been made during a profile."""
    with _swap_lock:
        DEVICES.append(device)
        if _running_profilers:
            _swap_tables()


def _swap_tables() -> None:
    for device in DEVICES:
        table: Any = device.kernels
        if isinstance(table, _Reporting) != bool(_running_profilers):
            table = _Reporting(device) if _running_profilers else table.plain
            device.kernels = table
