"""What keeps other threads, a fork and Ctrl-C from finding the library's own state half changed."""

from __future__ import annotations

import functools
import os
import signal
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")

ACCUMULATORS = threading.RLock()
"""Held from reading a `.grad` or a random key until its next value is stored, so that no thread's part is lost."""
has_accumulators: Callable[[], bool] = ACCUMULATORS._is_owned  # type: ignore[attr-defined]

COMPILER = threading.RLock()
"""Held while LLVM runs. Its holder takes no other lock."""

if hasattr(os, "register_at_fork"):
    for _lock in (COMPILER, ACCUMULATORS):  # A fork takes them in the reverse order.
        os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def uninterrupted(function: Callable[P, R]) -> Callable[P, R]:
    """Put off a Ctrl-C until the function has ended."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        handler = signal.getsignal(signal.SIGINT)
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            return function(*args, **kwargs)
        postponed: list[Any] = []
        try:
            signal.signal(signal.SIGINT, lambda *details: postponed.append(details))
            return function(*args, **kwargs)
        finally:
            signal.signal(signal.SIGINT, handler)
            if postponed:
                handler(*postponed[0])

    return call
