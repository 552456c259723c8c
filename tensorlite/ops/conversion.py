"""Making Tensors from existing data, in a given dtype, memory order and device."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import device as find_device
from tensorlite.core.value import SHARED, Value, layout_of
from tensorlite.handle.dispatch import implements
from tensorlite.handle.flat import Flat
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.operands import as_dtype, as_value, device_of, holds_tensors
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.ops.arguments import as_order
from tensorlite.ops.delegation import try_numpy
from tensorlite.ops.host import from_numpy
from tensorlite.primitives import shapes

__all__ = [
    "array", "asanyarray", "asarray", "asarray_chkfinite", "ascontiguousarray", "asfortranarray", "astype", "copy",
    "fromiter", "require", "tensor",
]  # fmt: skip


def as_tensor(a: ArrayLike, *others: ArrayLike) -> Tensor:
    """Return a Tensor as it is. Anything else follows a Tensor among the `others`, and on the CPU shares its memory."""
    return a if isinstance(a, Tensor) else asarray(a, device=device_of(others))


def as_target(a: ArrayLike) -> Tensor:
    """Return a Tensor whose writes reach `a`, which for an ndarray has to be on the CPU."""
    return a if isinstance(a, Tensor) else asarray(a, device="cpu")


def as_tensors(*arrays: ArrayLike) -> list[Tensor]:
    """Return Tensors. What is not one yet follows those that are to their device."""
    device = device_of(arrays)
    return [a if isinstance(a, Tensor) else asarray(a, device=device) for a in arrays]


def as_inexact(a: ArrayLike) -> Tensor:
    """Return a Tensor of floats or complex numbers. Integers and booleans become float64."""
    a = as_tensor(a)
    return a if dtypes.is_inexact(a.dtype) else a.astype(np.float64)


def requested_device(device: Any, like: Any) -> Any:
    """Return the device that a caller asked for by either keyword, if any."""
    if like is None:
        return device
    if not hasattr(like, "__array_function__"):
        raise TypeError(f"like must be a Tensor or an ndarray, not {type(like).__name__}")
    return device or like.device


def has_order(value: Value, order: str) -> bool:
    """Say whether a Value is contiguous in the order "C" or "F". Any other letter asks for nothing."""
    if order not in ("C", "F"):
        return True
    if type(value.data) is np.ndarray:
        return value.data.flags.c_contiguous if order == "C" else value.data.flags.f_contiguous
    layout = layout_of(value)
    return (layout if order == "C" else layout.permute(range(value.ndim)[::-1])).is_contiguous


def is_fortran_only(value: Value) -> bool:
    """Say whether a Value is contiguous in Fortran order, and not in C order too."""
    return has_order(value, "F") and not has_order(value, "C")


def _copy_in_order(value: Value, order: str) -> Value:
    if order == "F" or (order == "A" and is_fortran_only(value)):
        axes = tuple(range(value.ndim)[::-1])
        return shapes.permute(shapes.copy(shapes.permute(value, axes=axes), order="C"), axes=axes)
    return shapes.copy(value, order="C" if order in ("C", "A") else "K")


@implements(np.array)
def array(
    object: ArrayLike,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int = 0,
    like: Any = None,
    device: Any = None,
) -> Tensor:
    """Return a Tensor of these values: a copy, unless `copy` says otherwise. Gradients flow through it.

    To make a leaf, use `tensor(data, requires_grad=True)`.
    """
    if type(copy) is str:
        raise ValueError(f"copy is True, False or None, not {copy!r}")
    dtype = None if dtype is None else dtypes.checked(dtype)
    device = None if device is like is None else find_device(requested_device(device, like))
    order = "K" if order is None or order == "K" else as_order(order, "K")
    is_simple = type(object) is list and order == "K" and copy is not False and not (device or ndmin or ndmax)
    if is_simple and (made := try_numpy(np.array, (object, dtype))) is not NotImplemented:
        return made
    object = object.copy() if type(object) is Flat else object
    is_array = isinstance(object, np.ndarray) or (isinstance(object, Tensor) and not is_scalar(object))
    given = as_value(object, None if is_array else dtype, device)
    if ndmax and given.ndim > ndmax:
        raise ValueError(f"an array of shape {given.shape} has more axes than ndmax={ndmax}")
    value = given if dtype is None else as_dtype(given, dtype)
    if device is not None and value.device is not device:
        value = shapes.transfer(value, device=device)
    if (copy and value is given) or not has_order(value, order):
        value = _copy_in_order(value, order)
    if copy is False and (value is not given or not (is_array or value.memory == SHARED)):
        raise ValueError("unable to avoid a copy while creating an array as requested")
    if value is given and isinstance(object, Tensor):
        result = object if is_array else wrap_array(shapes.copy(value))
    else:
        if value.memory == SHARED:  # A view of our own, whose shape the ndarray's owner cannot change.
            value = Value(value.data.view(), value.device, memory=SHARED)
        result = wrap_array(value)
    return result[(None,) * (ndmin - result.ndim)] if result.ndim < ndmin else result


@implements(np.asarray, np.asanyarray)
def asarray(
    a: ArrayLike,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
) -> Tensor:
    """Return a Tensor of these values, which shares the memory of a Tensor or an ndarray where it can."""
    return array(a, dtype, copy=copy, order=order, device=device, like=like)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> Tensor:
    """Return the values in C order, with at least one axis."""
    return array(a, dtype, copy=None, order="C", ndmin=1, like=like)


asanyarray = asarray


@implements(np.asfortranarray)
def asfortranarray(a: ArrayLike, dtype: Any = None, *, like: Any = None) -> Tensor:
    """Return the values in Fortran order, with at least one axis."""
    return array(a, dtype, copy=None, order="F", ndmin=1, like=like)


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: ArrayLike, dtype: Any = None, order: str | None = None) -> Tensor:
    """As `asarray`, but raise if any element is infinite or NaN."""
    a = asarray(a, dtype, order)
    if not np.isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


_REQUIREMENTS = {
    "C_CONTIGUOUS": "C", "CONTIGUOUS": "C", "F_CONTIGUOUS": "F", "FORTRAN": "F", "ALIGNED": "A", "WRITEABLE": "W",
    "OWNDATA": "O", "ENSUREARRAY": "E",
}  # fmt: skip


@implements(np.require)
def require(a: ArrayLike, dtype: Any = None, requirements: Iterable[str] | None = None, *, like: Any = None) -> Tensor:
    """Return `a`, or a copy if it lacks the dtype or one of the flags that `requirements` names."""
    wanted = {_REQUIREMENTS.get(name.upper(), name.upper()) for name in requirements or ()}
    if unknown := wanted - set(_REQUIREMENTS.values()):
        raise KeyError(f"require knows no flag {unknown.pop()!r}")
    if {"C", "F"} <= wanted:
        raise ValueError("require cannot give both 'C' and 'F' order")
    order = "C" if "C" in wanted else "F" if "F" in wanted else "A"
    result = asarray(a, dtype, order, like=like)
    return result if all(result.flags[flag] for flag in wanted - {"E"}) else copy(result, order)


def tensor(data: ArrayLike, dtype: Any = None, *, device: Any = None, requires_grad: bool = False) -> Tensor:
    """Return a copy of `data`.

    With `requires_grad` the copy is a new leaf. Without, gradients flow through it to any Tensors in `data`.
    """
    result = array(data, dtype, device=device)
    if requires_grad and result.requires_grad:
        result = wrap_array(shapes.detach(value_of(result)))
    return result.requires_grad_() if requires_grad else result


@implements(np.copy)
def copy(a: ArrayLike, order: str = "K", subok: bool = False) -> Tensor:
    """Return a copy, through which gradients flow."""
    return wrap_array(_copy_in_order(as_value(a), as_order(order, "K")))


@implements(np.astype)
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Return the elements in another dtype."""
    result = as_tensor(x).astype(dtype, copy=copy)
    return result if device is None else result.to(find_device(device))


@implements(np.fromiter)
def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, *, like: Any = None) -> Tensor:
    """Return the first `count` items of an iterable, or all of them, as a vector."""
    items = list(iter if count < 0 else itertools.islice(iter, count))
    if not holds_tensors(items):
        return from_numpy(np.fromiter(items, dtype, count), requested_device(None, like))
    if len(items) < count:
        raise ValueError(f"fromiter expected {count} items, but the iterable had only {len(items)}")
    dtype = np.dtype(dtype)
    result = array(items, dtype.base, like=like)
    if result.shape[1:] != dtype.shape:
        raise ValueError(f"fromiter needs items of shape {dtype.shape}, not {result.shape[1:]}")
    return result
