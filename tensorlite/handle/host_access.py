"""The ways out of a Tensor into Python or NumPy, past the tape and past any recorder."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.errors import BRANCH, TraceError, describe, user_line
from tensorlite.core.modes import current, using
from tensorlite.core.tape import can_flow
from tensorlite.core.value import SHARED, Spec, Value
from tensorlite.handle.memory import Handle, View, drop_views, follow, is_exclusive, is_scalar, root_of, value_of
from tensorlite.primitives.pointwise import bounded, cast, imag, not_equal, real
from tensorlite.primitives.shapes import copy


def _require_values(value: Value, how: str) -> None:
    if isinstance(value.data, Spec):
        file, line = user_line()
        raise TraceError(
            f"{file}:{line}: {how} needs the values of a {describe(value)} Tensor, which are not known under "
            "vmap or capture; compute with Tensor functions, and use tl.where for a branch"
        )


def _known(value: Value, how: str) -> Any:
    _require_values(value, how)
    return value.device.to_host(value.data)


def _note_reading(value: Value, how: str) -> None:
    recorder = current().recorder
    if recorder is not None and recorder.is_variable(value):
        recorder.reject(f"{how} reads a Tensor's values in Python")


def peek(value: Value, how: str) -> Any:
    """Return a Value's elements on the host, to be read at once and not kept."""
    data = _known(value, how)
    _note_reading(value, how)
    return data


def concretize(value: Value, kind: Any, how: str) -> Any:
    """Return a Value as `kind`, a bool or an int. A program being recorded checks that it gets the same."""
    recorder = current().recorder
    if recorder is None or not recorder.is_variable(value) or (kind is not bool and value.dtype.kind not in "bi"):
        return kind(peek(value, how))
    answer = kind(_known(value, how))
    number = cast(not_equal(value, 0) if kind is bool else value, dtype=np.dtype(np.int64))
    bounded(number, low=int(answer), high=int(answer), what=BRANCH)
    return answer


def refuse_dropping(value: Value, how: str, remedy: str) -> None:
    """Raise if a gradient could still flow through a Value that is about to become a plain number."""
    if value.node is not None and current().taping and can_flow(value.node, effort=math.inf):
        raise RuntimeError(f"{how} would drop this Tensor's gradient; use tl or np functions on it, or {remedy}")


def share(handle: Handle, how: str) -> np.ndarray:
    """Return an ndarray over a handle's memory. It is a copy for a scalar, another device, or a gradient's sake."""
    view = handle._memory if type(handle._memory) is View else None
    data = peek(value_of(handle), how)
    if value_of(handle).node is not None or is_scalar(handle) or data is not value_of(handle).data:
        return np.array(data)
    del data
    if (array := _pinned(handle, np.asarray)) is None:
        return np.array(value_of(handle).data)
    array = np.asarray(array).view()
    if view and not view.writeable:
        array.flags.writeable = False
    return array


def lend(handle: Handle, how: str) -> Any:
    """Return a GPU's array over a handle's memory, or None for a scalar, a read-only view or a gradient's sake."""
    _require_values(value_of(handle), how)
    _note_reading(value_of(handle), how)
    is_frozen = type(handle._memory) is View and not handle._memory.writeable
    if value_of(handle).node is not None or is_scalar(handle) or is_frozen:
        return None
    return _pinned(handle, value_of(handle).device.lend)


def _pinned(handle: Handle, as_shared: Callable[[Any], Any]) -> Any:
    """Return a handle's raw array in memory that will never move, or None if its root is within the tape."""
    root, view = root_of(handle), handle._memory if type(handle._memory) is View else None
    with using(recorder=None, taping=False):
        if root._value.memory != SHARED:
            if root._value.node is not None and root._value.node.parents != ():
                return None
            drop_views(root)
            memory = root._value.data if is_exclusive(root) else copy(root._value).data
            root._value = Value(as_shared(memory), root._value.device, root._value.node, None, SHARED)
        array = root._value.data
        for primitive, params in view.steps if view else ():
            if primitive is real or primitive is imag:
                array = getattr(array, primitive.name)
            else:
                array = follow(Value(array, root._value.device), [(primitive, params)]).data
    return array
