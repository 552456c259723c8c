"""`jit` itself: finding the trace that fits a call, making one, or running eagerly."""

from __future__ import annotations

import functools
import sys
import threading
import types
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.errors import EagerFallbackWarning, TraceError, user_line
from tensorlite.core.modes import current
from tensorlite.core.nests import flatten, unflatten
from tensorlite.handle.convert import as_value
from tensorlite.handle.memory import View
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import has_tensor, name_of, to_numpy, wrap_like
from tensorlite.transforms.jit.guards import Place, key_of
from tensorlite.transforms.jit.trace import MISS
from tensorlite.transforms.jit.tracing import trace_call

MOST_TRACES = 64
MOST_MISSES = 16
_ONLY_TENSORS = frozenset({Tensor})

_tracing = threading.Lock()
"""One trace at a time, since each marks the Tensors that it captures."""


def jit(f: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """Return a function that does what `f` does, as one native call.

    The first call is recorded and compiled. That code serves for as long as everything that `f` can reach
    is as it was, apart from the values in Tensors. A function whose effects cannot be checked runs
    eagerly, with one `EagerFallbackWarning`, or with `strict` raises `TraceError`.
    """
    if f is not None and not callable(f):
        raise TypeError(f"jit needs a function, not {type(f).__name__}")
    return functools.partial(Compiled, strict=strict) if f is None else Compiled(f, strict)


def _is_array(leaf: Any) -> bool:
    return (type(leaf) is np.ndarray or isinstance(leaf, np.generic)) and leaf.dtype.kind in "biufcV"


def _key(leaf: Any) -> Any:
    if not isinstance(leaf, Tensor):
        return key_of(leaf)
    memory = leaf._memory
    shape = (leaf._value or leaf._refresh()).data.shape
    if type(memory) is View:
        return type(leaf), shape, memory.cut, memory.writeable
    return type(leaf), shape, memory is None and not shape


def _is_power_of_two(count: int) -> bool:
    return not count & (count - 1)


class Compiled:
    """A function under `jit`."""

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._strict = strict
        self._traces: dict[Any, list[Any]] = {}
        self._misses = 0
        """Calls since the last one that ran compiled."""
        self._refusals: Counter[Any] = Counter()
        self._warned = False

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Pickle and copy as the function does, without the native code."""
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(getattr(self, "__module__", ""))
        return name if getattr(module, name, None) is self else (Compiled, (self._function, self._strict))

    def _reachable(self) -> list[Any]:
        return [self._function]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        mode = current()
        if mode.recorder is not None:
            return self._function(*args, **kwargs)
        original = (args, kwargs) if kwargs else args
        leaves: Any = args
        tensors: Any = args
        given, structure, returns_numpy = leaves, None, False
        if kwargs or not _ONLY_TENSORS.issuperset(map(type, args)):  # The usual call needs no taking apart.
            given, structure = flatten(original)
            leaves = [wrap_like(as_value(leaf), leaf) if _is_array(leaf) else leaf for leaf in given]
            tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
            returns_numpy = bool(tensors) and not has_tensor(given)
        key = structure, bool(kwargs), mode.taping, mode.device, mode.autocast, *map(_key, leaves)

        for trace in self._traces.get(key, ()):
            if (result := trace(*tensors)) is not MISS:
                self._misses = 0
                break
        else:
            nest = unflatten(structure, leaves) if any(map(_is_array, given)) else original
            try:
                result = self._miss(key, nest if kwargs else (nest, {}), list(leaves))
            finally:
                _copy_changes(nest, original, dict(zip(map(id, leaves), given, strict=True)))
        return to_numpy(result) if returns_numpy else result

    def _miss(self, key: Any, call: tuple[Any, Any], leaves: list[Any]) -> Any:
        """Trace, or run eagerly. After setbacks, tracing is tried ever more rarely, in case their cause has gone."""
        if _tracing.locked():
            return self._function(*call[0], **call[1])
        self._misses += 1
        if key in self._refusals:
            self._refusals[key] += 1
            worthwhile = self._strict or _is_power_of_two(self._refusals[key])
        else:
            worthwhile = self._misses <= MOST_MISSES or _is_power_of_two(self._misses)
            if not worthwhile:
                self._fall_back((
                    f"{MOST_MISSES} calls in a row differed from all before in a shape, a Python value or an ndarray; "
                    "pass what changes as a Tensor",
                    user_line(),
                ))  # fmt: skip
        if worthwhile and sys.getprofile() is not None:
            self._fall_back(
                ("a profiler holds the hook that tracing needs; call it once before profiling", user_line())
            )
        elif worthwhile and _tracing.acquire(blocking=False):
            try:
                return self._trace(key, call, leaves)
            finally:
                _tracing.release()
        return self._function(*call[0], **call[1])

    def _trace(self, key: Any, call: tuple[Any, Any], leaves: list[Any]) -> Any:
        def refuse(objection: Place) -> None:
            if len(self._refusals) > MOST_TRACES:
                self._refusals.clear()
            self._refusals[key] = self._refusals[key] or 1
            self._fall_back(objection)

        result, trace = trace_call(self._function, call, leaves, refuse)
        if trace is not None:
            # The recorded call was undone and runs again compiled, so that no result depends on which call came first.
            if (result := trace(*(leaf for leaf in leaves if isinstance(leaf, Tensor)))) is MISS:
                result = self._function(*call[0], **call[1])  # Rounding has changed the outcome of a branch.
            self._refusals.pop(key, None)
            self._traces[key] = [trace, *self._traces.pop(key, ())]
            if sum(map(len, self._traces.values())) > MOST_TRACES:
                oldest = next(iter(self._traces))
                self._traces[oldest] = self._traces[oldest][:-1]
                if not self._traces[oldest]:
                    del self._traces[oldest]
        return result

    def _fall_back(self, objection: Place) -> None:
        reason, (file, line) = objection
        name = name_of(self._function)
        if self._strict:
            raise TraceError(f"{file}:{line}: jit cannot compile {name}: {reason}")
        if not self._warned:
            self._warned = True
            message = f"{file}:{line}: jit runs {name} eagerly: {reason}"
            warnings.warn_explicit(message, EagerFallbackWarning, file, line)


def _copy_changes(stand_in: Any, original: Any, originals: dict[int, Any]) -> None:
    """Repeat in the caller's lists and dicts what a function did to the copies that hold Tensors for ndarrays."""
    if stand_in is original:
        return
    if isinstance(stand_in, tuple):
        for copy, each in zip(stand_in, original, strict=True):
            _copy_changes(copy, each, originals)
    elif isinstance(stand_in, list | dict):
        leaves, structure = flatten(stand_in)
        restored = [originals.get(id(leaf), leaf) for leaf in leaves]
        before, old_structure = flatten(original)
        if structure != old_structure or any(a is not b for a, b in zip(restored, before, strict=True)):
            original.clear()
            (original.extend if isinstance(original, list) else original.update)(unflatten(structure, restored))
