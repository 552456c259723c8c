"""Turning whatever a user passes for an array into an operand of a primitive."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.core.dtypes import NUMBERS, DType
from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.floats import Float
from tensorlite.core.sizes import Size, same
from tensorlite.core.value import PRIVATE, SHARED, Value
from tensorlite.handle.memory import Handle, value_of
from tensorlite.primitives.pointwise import cast, real
from tensorlite.primitives.shapes import join, reshape


def operand(x: Any, device: Device | None = None) -> Any:
    """Return a Python number as it is, so that it stays weak, and anything else as a Value."""
    if isinstance(x, Handle):
        return x._value or x._refresh()
    return x if type(x) in NUMBERS else as_value(x, None, device)


def operands(*items: Any) -> list[Any]:
    """Return operands. Those that are not Tensors follow the Tensors to their device."""
    device = device_of(items)
    return [operand(item, device) for item in items]


def leading(x: Any, y: Any) -> Any:
    """Return the first of two operands, as a Value if Python's own arithmetic would take the pair for numbers."""
    if type(x) is not Value and (type(y) is not Value or type(x) is complex):
        return as_value(x, dtypes.result_type(x, y), getattr(y, "device", None))
    return x


def device_of(items: Sequence[Any]) -> Device | None:
    for item in items:
        if isinstance(item, Handle):
            return value_of(item).device
    return None


def as_value(x: Any, dtype: DType | None = None, device: Device | None = None) -> Value:
    """Return a Value, which shares memory with `x` where it can. `device` is for what has none yet."""
    if isinstance(x, Handle):
        value = x._value or x._refresh()
        return value if dtype is None else as_dtype(value, dtype)
    device = find_device(device)
    if type(x) is Size or type(x) is Float:
        with device:
            return cast(x, dtype=np.dtype(x.kind) if dtype is None else dtype)
    if holds_tensors(x):
        return _stack(x, dtype, device_of(x) or device)
    if type(x) is not np.ndarray and type(x).__name__ == "MaskedArray":
        raise TypeError("a Tensor cannot hold a masked array's mask; pass .filled(value), and the mask separately")
    array = np.asarray(x, dtype)
    if array.dtype.kind not in "biufc" or not array.dtype.isnative:
        array = array.astype(dtypes.checked(array.dtype), copy=False)
    data = device.from_host(array)
    fresh = data is not array or type(x) in (list, tuple, range, *NUMBERS) or isinstance(x, np.generic)
    return Value(data, device, None, None, PRIVATE if fresh else SHARED)


def as_dtype(value: Value, dtype: DType) -> Value:
    if value.data.dtype == dtype:
        return value
    if value.dtype.kind == "c" and dtype.kind not in "cb":
        np.zeros(1, value.dtype).astype(dtype)  # For NumPy's warning about the imaginary part.
        value = real(value)
    return cast(value, dtype=dtype)


def holds_tensors(x: Any) -> bool:
    """Say whether `x` is a list or tuple with a Tensor, a named size or a `Float` in it, at any depth."""
    if not isinstance(x, list | tuple):
        return False
    kinds = set(map(type, x))
    if any(issubclass(kind, Handle | Size | Float) for kind in kinds):
        return True
    return any(issubclass(kind, list | tuple) for kind in kinds) and any(map(holds_tensors, x))


def _stack(items: Sequence[Any], dtype: DType | None, device: Device) -> Value:
    parts = [as_value(item, dtype, device) for item in items]
    if not all(same(part.shape, parts[0].shape) for part in parts):
        shapes = ", ".join(dict.fromkeys(str(part.shape) for part in parts))
        raise ValueError(f"setting an array element with a sequence: the elements have different shapes, {shapes}")
    dtype = np.result_type(*{part.dtype for part in parts})
    params = {"shape": (1, *parts[0].shape)}
    return join([apply_unary(reshape, as_dtype(part, dtype), params) for part in parts], 0)
