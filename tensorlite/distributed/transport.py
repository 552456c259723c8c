"""MPI's requests and buffers: waiting for one, keeping them moving meanwhile, and what memory they may be given."""

from __future__ import annotations

import ctypes
import os
import threading
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.errors import missing_extra

_SPIN_S = 0.005
_LONGEST_NAP_S = 0.005
_POLL_S = 0.001


@cache
def mpi() -> Any:
    """Return mpi4py's module, having started MPI."""
    try:
        from mpi4py import MPI
    except ImportError as error:
        raise missing_extra("tl.distributed needs MPI", "distributed", "mpi4py mpich threadpoolctl") from error
    return MPI


def wait(done: Callable[[], Any], *, idle: bool) -> None:
    """Poll until `done()`. MPI's own waiting would spin, and not hear Ctrl-C. Only an `idle` wait moves no data."""
    start = time.monotonic()
    while not done():
        waited = time.monotonic() - start
        if idle and waited > _SPIN_S:
            time.sleep(min(waited / 50, _LONGEST_NAP_S))
        else:
            os.sched_yield()


class Traffic:
    """The transfers that go on while this rank computes. MPI moves data only within its calls, so a thread polls."""

    def __init__(self) -> None:
        self._open: list[tuple[Any, Any]] = []
        self._lock = threading.Lock()
        self._busy = threading.Event()
        if mpi().Query_thread() == mpi().THREAD_MULTIPLE:
            threading.Thread(target=self._keep_moving, name="tensorlite traffic", daemon=True).start()

    def add(self, request: Any, buffer: Any = None, polled: bool = True) -> None:
        """Take charge of a request, which turns false once it is complete, and hold its buffer until then."""
        with self._lock:
            self._open.append((request, buffer))
            if polled:
                self._busy.set()

    def poll(self) -> bool:
        """Move data, and say whether all transfers are complete."""
        with self._lock:
            if self._open:
                mpi().Request.Testsome([request for request, _ in self._open])
                self._open = [pair for pair in self._open if pair[0]]
            if not self._open:
                self._busy.clear()
            return not self._open

    def finish(self, request: Any) -> None:
        wait(lambda: self.poll() or not request, idle=False)

    def _keep_moving(self) -> None:
        while self._busy.wait():
            time.sleep(_POLL_S)
            self.poll()


@cache
def is_cuda_aware() -> bool:
    """Ask the function that MPICH and Open MPI both have for this, and that mpi4py does not wrap."""
    query = getattr(ctypes.CDLL(mpi().__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


class Buffer:
    """Memory in C order for MPI to read and write: the GPU's if MPI can reach that, and else the host's."""

    def __init__(self, device: Device, shape: tuple[int, ...], dtype: Any, *parts: Any) -> None:
        """`parts` fill it end to end."""
        self._device = device
        self._direct = device.name.startswith("cuda") and is_cuda_aware()
        self.array = (device.empty if self._direct else np.empty)(shape, dtype)
        self.flat = self.array.reshape(-1)
        start = 0
        for part in parts:
            self.flat[start : start + part.size].reshape(part.shape)[...] = (
                part if self._direct else device.to_host(part)
            )
            start += part.size
        if self._direct:
            device.to_host(self.flat[:1])  # MPI knows nothing of streams, and this waits for ours.

    @classmethod
    def copy_of(cls, device: Device, values: Any) -> Buffer:
        return cls(device, values.shape, values.dtype, values)

    @property
    def raw(self) -> Any:
        """The bytes, since MPI knows only some dtypes."""
        return self.flat.view(np.uint8)

    def result(self, device: Device | None = None) -> Any:
        """Return the contents as an array of the buffer's device, or of another."""
        device = device or self._device
        if not self._direct:
            return device.from_host(self.array)
        return self.array if device is self._device else device.from_host(self._device.to_host(self.array))
