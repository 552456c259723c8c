"""Counting the bytes of the arrays that are alive."""

from __future__ import annotations

import threading
import weakref
from typing import Any

import numpy as np


class MemoryTracker:
    """Present and peak bytes. It holds only weak references, so that writes still happen in place."""

    def __init__(self) -> None:
        self.bytes = self.peak = 0
        self._held: dict[int, Any] = {}
        self._lock = threading.RLock()  # The collector may free an array while this thread holds it.

    def add(self, array: Any, size: int) -> None:
        """Count the memory behind an array as `size` bytes, for as long as it lives."""
        key = id(owner(array))

        def release(reference: Any) -> None:
            with self._lock:
                del self._held[key]
                self.bytes -= size

        with self._lock:
            self._held[key] = weakref.ref(owner(array), release)
            self.bytes += size
            self.peak = max(self.peak, self.bytes)

    def lacks(self, array: Any) -> bool:
        """Say whether there is memory behind an array that is not counted yet. A scalar has none."""
        return not isinstance(array, np.generic | int | float | complex) and id(owner(array)) not in self._held


def owner(array: Any) -> Any:
    """Return the array whose memory a view shows."""
    while type(base := getattr(array, "base", None)) is type(array):
        array = base
    return array


def in_units(size: float) -> str:
    """Return a number of bytes as people read it."""
    power = min(max(int(size).bit_length() - 1, 0) // 10, 4)
    return f"{size / 1024**power:.{1 if power else 0}f} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
