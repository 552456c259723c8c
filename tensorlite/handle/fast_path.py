"""Letting NumPy work on a Tensor's own memory, where nothing needs to see the primitives that would do the same.

That is so on the CPU, with no gradient to follow and nobody recording or profiling. Whatever NumPy refuses is left
to the primitives as well, so errors keep their wording.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core.modes import Mode, current
from tensorlite.core.value import SHARED, Spec, Value
from tensorlite.handle.memory import Handle, View, drop_views, is_exclusive, is_leaf, replace
from tensorlite.handle.operands import holds_tensors
from tensorlite.primitives.indexing import gather
from tensorlite.primitives.pointwise import imag, real
from tensorlite.primitives.shapes import reshape

HOST = "cpu"
"""The device whose arrays are NumPy's. Tests change this name to reach the primitives."""

_INERT = frozenset({bool, int, float, complex, str, slice, range, type, type(None), type(...)})
_REFUSALS = (TypeError, ValueError, LookupError, OverflowError, AttributeError)


class _Needed(TypeError):
    """Only the primitives can do this."""


def is_unobserved(mode: Mode) -> bool:
    return mode.recorder is None and mode.scope is None and (mode.device.name if mode.device else "cpu") == HOST


def _plain(x: Any, taping: bool) -> Any:
    """Return an argument as NumPy takes it. Arrays are read-only, so that none changes and their views stand out."""
    kind = type(x)
    if kind in _INERT:
        return x
    if isinstance(x, Handle):
        value = x._value or x._refresh()
        data = value.data
        if (taping and value.node is not None) or value.device.name != HOST or type(data) is Spec:
            raise _Needed
        x = np.asarray(data) if data.ndim or x._memory is not None else data[()]
    elif kind is list or kind is tuple:
        return kind([_plain(item, taping) for item in x]) if len(x) < 8 or holds_tensors(x) else x
    if isinstance(x, np.dtype) or (isinstance(x, np.generic) and x.dtype.kind in "biufc"):
        return x
    if type(x) is not np.ndarray or x.dtype.kind not in "biufc":
        raise _Needed
    x = x.view()
    x.setflags(False)
    return x


def attempt(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """Return what a function of NumPy's makes of these arguments, or NotImplemented."""
    mode = current()
    if not is_unobserved(mode):
        return NotImplemented
    try:
        arrays = [_plain(x, mode.taping) for x in args]
        if not kwargs:
            return function(*arrays)
        return function(*arrays, **{name: _plain(x, mode.taping) for name, x in kwargs.items()})
    except _REFUSALS:
        return NotImplemented


def is_fresh(result: Any) -> bool:
    """Say whether a result of `attempt` can be a Tensor's memory: numbers, and no view of an argument."""
    is_new = result.flags.writeable if type(result) is np.ndarray else isinstance(result, np.generic)
    return is_new and result.dtype.kind in "biufc" and result.dtype.isnative


def attempt_write(target: Handle, function: Callable[..., Any], args: Sequence[Any]) -> bool:
    """Call `function(memory, *args)`, which writes into the memory of `target`. Say whether that was possible."""
    view = target._memory if type(target._memory) is View else None
    root, mode = view.root if view else target, current()
    if root._value.node is not None and ((mode.taping and not (view and view.cut)) or not is_leaf(root)):
        return False
    if not root._value.data.ndim or root._value.device.name != HOST or not is_unobserved(mode):
        return False
    drop_views(root)
    if (view and not view.writeable) or (root._value.memory != SHARED and not is_exclusive(root)):
        return False
    old = root._value
    memory = old.data
    if memory.dtype.kind not in "biufc":
        return False
    try:
        for primitive, params in view.steps if view else ():
            if primitive is gather:
                return False
            if primitive is real or primitive is imag:
                memory = getattr(memory, primitive.name)
            elif primitive is reshape:
                memory = memory.reshape(params["shape"], copy=False)
            else:
                memory = old.device.kernels[primitive](memory, **params)
        if type(memory) is not np.ndarray or not memory.flags.writeable:
            return False
        function(memory, *[_plain(x, mode.taping) for x in args])
    except _REFUSALS:
        return False
    replace(root, Value(old.data, old.device, old.node, None, old.memory))
    return True
