"""`jit` itself: finding the trace that fits a call, making one, or running eagerly."""

from __future__ import annotations

import functools
import gc
import operator
import os
import sys
import threading
import types
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import count
from typing import Any

import numpy as np

from tensorlite.core.errors import EagerFallbackWarning, TraceError, user_line
from tensorlite.core.modes import current, restores_mode
from tensorlite.core.nests import flatten, unflatten
from tensorlite.handle.memory import View
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import has_tensor, name_of, to_numpy, wrap_like
from tensorlite.transforms.device_inference import infer_device
from tensorlite.transforms.jit.entry import Entry
from tensorlite.transforms.jit.first_call import trace_call
from tensorlite.transforms.jit.guards import Rejection, alike, form_of
from tensorlite.transforms.jit.history import History, reason_for_miss
from tensorlite.transforms.jit.runner import FAILED_CHECK, Miss

MOST_TRACES = 64
MOST_MISSES = 16
MOST_FLOATS = 32
_NO_TRACE = Miss("no trace had arguments of these kinds and shapes, in this mode")

_tracing = threading.Lock()
"""One trace at a time, since each marks the Tensors that it captures."""

_clock = count(1).__next__

if hasattr(os, "register_at_fork"):  # A thread that was tracing does not go on in the child.
    os.register_at_fork(after_in_child=lambda: globals().update(_tracing=threading.Lock()))


def jit(f: Callable[..., Any] | None = None, *, strict: bool = False) -> Any:
    """Return a function that does what `f` does, as one native call.

    The first call is recorded and compiled. That code serves for as long as everything that `f` can reach
    is as it was, apart from the values in Tensors and in float arguments. A function whose effects cannot be checked
    runs eagerly, with one `EagerFallbackWarning`, or with `strict` raises `TraceError`. The result's `explain()`
    tells what has happened so far.
    """
    if f is not None and not callable(f):
        raise TypeError(f"jit needs a function, not {type(f).__name__}")
    return functools.partial(Compiled, strict=strict) if f is None else Compiled(f, strict)


def _is_array(leaf: Any) -> bool:
    return (type(leaf) is np.ndarray or isinstance(leaf, np.generic)) and leaf.dtype.kind in "biufcV"


def _key(leaf: Any) -> Any:
    """Return enough of an argument to tell most traces apart. Each checks the rest itself."""
    if isinstance(leaf, Tensor):
        return type(leaf), (leaf._value or leaf._refresh()).data.shape, form_of(leaf)
    return (type(leaf), leaf) if type(leaf) in (int, bool, str) else type(leaf)


def _is_power_of_two(count: int) -> bool:
    return not count & (count - 1)


def _without_collector(function: Callable[[], None]) -> None:
    """Hold off the collector, which would spend a tenth of a compilation on objects that are all in use."""
    enabled = gc.isenabled()
    try:
        gc.disable()
        function()
    finally:
        if enabled:
            gc.enable()


def _no_trace(leaves: Sequence[Any]) -> Any:
    return _NO_TRACE


class Compiled:
    """A function under `jit`."""

    def __init__(self, function: Callable[..., Any], strict: bool) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function
        self._strict = strict
        self._entries: dict[Any, list[Entry]] = {}
        self._latest: Callable[[Sequence[Any]], Any] = _no_trace
        """The way into the trace that the last call used, if that call had plain positional arguments."""
        self._misses = 0
        """Recordings since the last call that fitted a trace. Those that raised do not count."""
        self._refusals: Counter[Any] = Counter()
        self._history = History()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Pickle and copy as the function does, without the native code."""
        name = getattr(self, "__qualname__", "")
        module = sys.modules.get(getattr(self, "__module__", ""))
        return name if getattr(module, name, None) is self else (Compiled, (self._function, self._strict))

    def _reachable(self) -> list[Any]:
        return [self._function]

    def __repr__(self) -> str:
        return f"<jit of {name_of(self._function)}; explain() shows its traces>"

    def explain(self) -> str:
        """Return a text on the traces that are kept, their kernels, and the reason for each trace and eager call."""
        return self._history.text(name_of(self._function), self._all_entries())

    def _all_entries(self) -> list[Entry]:
        return [entry for entries in list(self._entries.values()) for entry in entries]

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return self._dispatch(args, kwargs, None, _NO_TRACE)
        run = self._latest
        result = run(args)
        return result if type(result) is not Miss else self._dispatch(args, kwargs, run, result)

    def _dispatch(self, args: tuple[Any, ...], kwargs: dict[str, Any], tried: Any, outcome: Miss) -> Any:
        mode = current()
        if mode.recorder is not None:
            return self._function(*args, **kwargs)
        original = (args, kwargs) if kwargs else args
        given, structure = flatten(original)
        converted = any(map(_is_array, given))
        device = infer_device(self._function, given) if converted else None
        leaves = [wrap_like(as_value(leaf, None, device), leaf) if _is_array(leaf) else leaf for leaf in given]
        # Another device has copies of the ndarrays. While their Values are held here, any write makes new ones.
        pairs = zip(given, leaves, strict=True) if device is not None and device != "cpu" else ()
        copies = [(array, copy, copy._value) for array, copy in pairs if type(array) is np.ndarray]
        plain = not converted and len(leaves) == len(args) and all(map(operator.is_, leaves, args)) and not kwargs
        key = structure, bool(kwargs), mode.taping, mode.device, mode.autocast, *map(_key, leaves)

        misses = []
        for entry in self._entries.get(key, ()):
            result = outcome if plain and entry.run is tried else entry.run(leaves)
            if type(result) is not Miss:
                self._misses, entry.last_used = 0, _clock()
                self._latest = entry.run if plain else _no_trace
                break
            misses.append((entry, result))
        else:
            self._latest = _no_trace
            nest = unflatten(structure, leaves) if converted else original
            try:
                result = self._trace_or_run(key, nest if kwargs else (nest, {}), leaves, misses)
            finally:
                _copy_changes(nest, original, dict(zip(map(id, leaves), given, strict=True)))
        for array, copy, before in copies:
            if copy._value is not before:
                array[...] = copy.numpy()
        return to_numpy(result) if converted and not has_tensor(given) else result

    def _trace_or_run(
        self, key: Any, call: tuple[Any, Any], leaves: list[Any], misses: list[tuple[Entry, Miss]]
    ) -> Any:
        # Finding out whether it is worthwhile takes time, in which another thread may begin to trace.
        if _tracing.locked() or not self._is_worth_tracing(key) or _tracing.locked():
            self._history.eager_calls += 1
            return self._function(*call[0], **call[1])
        with _tracing:
            return self._trace(key, call, leaves, misses)

    def _is_worth_tracing(self, key: Any) -> bool:
        """After setbacks, tracing is tried ever more rarely, in case their cause has gone."""
        history = self._history
        if key in self._refusals:
            self._refusals[key] += 1
            worthwhile = self._strict or _is_power_of_two(self._refusals[key])
        else:
            worthwhile = self._misses < MOST_MISSES and history.unpaid(self._all_entries()) < MOST_TRACES
            if not worthwhile:
                remedy = "pass what changes as a Tensor, and pad what grows to a few fixed sizes"
                self._fall_back(
                    (f"it keeps needing new traces, lately because {history.reason}; {remedy}", user_line())
                )
                history.calls_past_limit += 1
                worthwhile = history.calls_past_limit >= MOST_MISSES and _is_power_of_two(history.calls_past_limit)
        if worthwhile and sys.getprofile() is not None:
            self._fall_back(
                ("a profiler holds the hook that tracing needs; call it once before profiling", user_line())
            )
            return False
        return worthwhile

    @restores_mode
    def _trace(self, key: Any, call: tuple[Any, Any], leaves: list[Any], misses: list[tuple[Entry, Miss]]) -> Any:
        def refuse(rejection: Rejection) -> None:
            if len(self._refusals) > MOST_TRACES:
                self._refusals.clear()
            self._refusals[key] = self._refusals[key] or 1
            self._fall_back(rejection)
            self._history.eager_calls += 1

        reasons, views = [], set()
        for entry, miss in sorted(misses, key=lambda pair: (pair[1] is not FAILED_CHECK, -pair[0].last_used)):
            changes = entry.changes(leaves)
            result = entry.run(leaves) if entry.loosen(changes) else miss
            if type(result) is not Miss:
                self._misses = 0
                return result
            reasons.append(reason_for_miss(entry, result, changes))
            views |= {id(new) for _, _, new in changes if isinstance(new, Tensor) and type(new._memory) is View}

        result, made = trace_call(self._function, call, leaves, refuse, views, self._changing_floats(leaves))
        self._misses += 1
        if made is None:
            return result
        _without_collector(made.runner.compile)
        made.generate()
        self._refusals.pop(key, None)
        self._keep(key, made)
        self._history.note_trace(made, reasons[0] if reasons else _NO_TRACE.reason, leaves)
        # The recorded call was undone and runs again compiled, so that no result depends on which call came first.
        if type(result := made.run(leaves)) is Miss:
            self._history.eager_calls += 1
            return self._function(*call[0], **call[1])  # Rounding has changed the outcome of a branch.
        return result

    def _changing_floats(self, leaves: list[Any]) -> list[int]:
        """Return the positions of the float arguments that have had other values before."""
        floats = [at for at, leaf in enumerate(leaves) if type(leaf) is float]
        changing: set[int] = set()
        for entry in self._all_entries():
            known = [at for at in floats if type(entry.constants.get(at)) is float]
            changing.update(entry.floats.arguments, (at for at in known if not alike(entry.constants[at], leaves[at])))
        return [at for at in floats if at in changing] if len(changing) <= MOST_FLOATS else []

    def _keep(self, key: Any, made: Entry) -> None:
        made.last_used = _clock()
        self._entries[key] = [made, *self._entries.get(key, ())]
        if len(kept := self._all_entries()) > MOST_TRACES:
            oldest = min(kept, key=lambda entry: entry.last_used)
            self._history.note_dropped(oldest)
            rest = {key: [entry for entry in each if entry is not oldest] for key, each in self._entries.items()}
            self._entries = {key: each for key, each in rest.items() if each}

    def _fall_back(self, rejection: Rejection) -> None:
        reason, (file, line) = rejection
        name, first = name_of(self._function), not self._history.fallbacks
        self._history.note_fallback(f"{file}:{line}: {reason}")
        if self._strict:
            raise TraceError(f"{file}:{line}: jit cannot compile {name}: {reason}")
        if first:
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
