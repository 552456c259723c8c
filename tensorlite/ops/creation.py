"""Making Tensors from data, from a shape, or from a range."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import device as find_device
from tensorlite.core.modes import current
from tensorlite.core.sizes import Shape, Size, same, typical
from tensorlite.core.value import SHARED, Value, layout_of
from tensorlite.handle.convert import as_dtype, as_value, device_of, holds_tensors, operands
from tensorlite.handle.flat import Flat
from tensorlite.handle.leaving import peek
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array
from tensorlite.ops.delegation import by_numpy, delegates
from tensorlite.primitives import shapes

__all__ = [
    "arange", "array", "asarray", "ascontiguousarray", "astype", "copy", "empty", "empty_like", "eye", "full",
    "full_like", "identity", "linspace", "ones", "ones_like", "tensor", "zeros", "zeros_like",
]  # fmt: skip


def as_shape(shape: Any) -> Shape:
    """Return one size or a sequence of them as a tuple of ints and named sizes."""
    if type(shape) is int or type(shape) is Size or getattr(shape, "ndim", 1) == 0 or not hasattr(shape, "__iter__"):
        shape = (shape,)
    return tuple([size if type(size) is Size else operator.index(size) for size in shape])


def as_tensor(a: ArrayLike, *others: ArrayLike) -> Tensor:
    """Return a Tensor as it is. Anything else follows a Tensor among the `others`, and on the CPU shares its memory."""
    return a if isinstance(a, Tensor) else asarray(a, device=device_of(others))


def as_target(a: ArrayLike) -> Tensor:
    """Return a Tensor whose writes reach `a`, which for an ndarray has to be on the CPU."""
    return a if isinstance(a, Tensor) else asarray(a, device="cpu")


def as_tensors(arrays: Sequence[ArrayLike]) -> list[Tensor]:
    """Return Tensors. What is not one yet follows those that are to their device."""
    device = device_of(arrays)
    return [a if isinstance(a, Tensor) else asarray(a, device=device) for a in arrays]


def as_order(order: str | None, default: str, allowed: str = "CFAK") -> str:
    """Return the capital letter for a memory order."""
    if order is not None and not isinstance(order, str):
        raise TypeError(f"order must be a string, not {type(order).__name__}")
    letter = default if order is None else order.upper()
    if len(letter) != 1 or letter not in allowed:
        raise ValueError(f"order must be one of {', '.join(map(repr, allowed))}, not {order!r}")
    return letter


def _place(device: Any, like: Any) -> Any:
    """Return the device that a caller asked for by either keyword, if any."""
    if like is None:
        return device
    if not hasattr(like, "__array_function__"):
        raise TypeError(f"like must be a Tensor or an ndarray, not {type(like).__name__}")
    return device or like.device


def _has_order(value: Value, order: str) -> bool:
    if order not in ("C", "F"):
        return True
    layout = layout_of(value)
    return (layout if order == "C" else layout.permute(range(value.ndim)[::-1])).is_contiguous


def _is_fortran(value: Value) -> bool:
    return _has_order(value, "F") and not _has_order(value, "C")


def _copied(value: Value, order: str) -> Value:
    if order == "F" or (order == "A" and _is_fortran(value)):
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
    """Return a Tensor of these values: a copy, unless `copy` says otherwise. Gradients flow through it."""
    if type(copy) is str:
        raise ValueError(f"copy is True, False or None, not {copy!r}")
    dtype = None if dtype is None else dtypes.checked(dtype)
    device = None if device is like is None else find_device(_place(device, like))
    order = "K" if order is None or order == "K" else as_order(order, "K")
    is_simple = type(object) is list and order == "K" and copy is not False and not (device or ndmin or ndmax)
    if is_simple and (made := by_numpy(np.array, (object, dtype))) is not NotImplemented:
        return made
    object = object.copy() if type(object) is Flat else object
    is_array = isinstance(object, np.ndarray) or (isinstance(object, Tensor) and not is_scalar(object))
    given = as_value(object, None if is_array else dtype, device)
    if ndmax and given.ndim > ndmax:
        raise ValueError(f"an array of shape {given.shape} has more axes than ndmax={ndmax}")
    value = given if dtype is None else as_dtype(given, dtype)
    if device is not None and value.device is not device:
        value = shapes.transfer(value, device=device)
    if (copy and value is given) or not _has_order(value, order):
        value = _copied(value, order)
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
    return wrap_array(_copied(as_value(a), as_order(order, "K")))


@implements(np.astype)
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Return the elements in another dtype."""
    result = as_tensor(x).astype(dtype, copy=copy)
    return result if device is None else result.to(find_device(device))


def _filled(shape: Any, fill: Value, axes: str | Sequence[int], requires_grad: bool) -> Tensor:
    """Return a full array, whose `axes` lie in memory in an order that a letter names, or from the outermost in."""
    shape = as_shape(shape)
    if any(size < 0 for size in shape if type(size) is int):
        raise ValueError(f"negative dimensions are not allowed, as in shape {shape}")
    if axes == "C":
        value = shapes.full(fill, shape=shape)
    else:
        axes = tuple(range(len(shape))[::-1] if isinstance(axes, str) else axes)
        if fill.ndim:
            fill = shapes.permute(shapes.broadcast(fill, shape=shape), axes=axes)
        value = shapes.full(fill, shape=tuple([shape[axis] for axis in axes]))
        value = shapes.permute(value, axes=shapes.inverse(axes))
    result = wrap_array(value)
    return result.requires_grad_() if requires_grad else result


@implements(np.full)
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    like: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a Tensor of this shape, filled with `fill_value`."""
    fill = value_of(asarray(fill_value, dtype, device=device, like=like))
    return _filled(shape, fill, as_order(order, "C", "CF"), requires_grad)


@implements(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a Tensor with the shape, dtype and device of `a`, filled with `fill_value`."""
    like = as_value(a)
    shape = like.shape if shape is None else as_shape(shape)
    axes: str | Sequence[int] = as_order(order, "K")
    if axes == "K" and len(shape) == like.ndim > 1 and not _has_order(like, "C"):
        axes = "F" if _has_order(like, "F") else layout_of(like).order
    elif axes in ("K", "A"):
        axes = "F" if axes == "A" and _is_fortran(like) else "C"
    fill = asarray(fill_value, like.dtype if dtype is None else dtype, device=device or like.device)
    return _filled(shape, value_of(fill), axes, requires_grad)


def _constant(name: str, fill: int) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        dtype: Any = None,
        order: str = "C",
        *,
        device: Any = None,
        like: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        value = as_value(fill, dtypes.checked(dtype), _place(device, like))
        return _filled(shape, value, as_order(order, "C", "CF"), requires_grad)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return a Tensor of this shape, filled with {fill}."
    return implements(getattr(np, name))(function)


def _constant_like(name: str, fill: int) -> Callable[..., Tensor]:
    def function(
        a: ArrayLike,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        return full_like(a, fill, dtype, order, subok, shape, device=device, requires_grad=requires_grad)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return a Tensor with the shape, dtype and device of `a`, filled with {fill}."
    return implements(getattr(np, name))(function)


zeros, zeros_like = _constant("zeros", 0), _constant_like("zeros_like", 0)
ones, ones_like = _constant("ones", 1), _constant_like("ones_like", 1)
# Zeroed, so that eager, compiled and exported code agree.
empty, empty_like = _constant("empty", 0), _constant_like("empty_like", 0)


def from_numpy(made: np.ndarray, device: Any = None, like: Any = None, requires_grad: bool = False) -> Tensor:
    """Return a Tensor that takes over a new ndarray."""
    place = find_device(_place(device, like))
    result = wrap_array(Value(place.from_host(made.astype(dtypes.checked(made.dtype), copy=False)), place))
    return result.requires_grad_() if requires_grad else result


def on_host(x: Any) -> Any:
    """Return the values of a Tensor that decides a result's shape, and anything else as it is."""
    return peek(value_of(x), "a result whose shape depends on them")[()] if isinstance(x, Tensor) else x


def _finished(result: Tensor, device: Any, requires_grad: bool) -> Tensor:
    return tensor(result, device=device, requires_grad=requires_grad) if device or requires_grad else result


@implements(np.arange)
def arange(
    start_or_stop: Any = None,
    /,
    stop: Any = None,
    step: Any = 1,
    dtype: Any = None,
    *,
    start: Any = None,
    device: Any = None,
    like: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return evenly spaced values: `arange([start,] stop[, step])`. They have gradients in `start` and `step`."""
    if start is None:
        start, stop = (None, start_or_stop) if stop is None else (start_or_stop, stop)
    elif start_or_stop is not None:
        raise TypeError("arange got its start both by position and by name")
    if stop is None:
        raise TypeError("arange needs a stop")
    start, step = 0 if start is None else start, 1 if step is None else step
    device = _place(device, like) or device_of((start, stop, step))
    if Size in (type(start), type(stop)) and all(getattr(x, "kind", type(x)) is int for x in (start, stop, step)):
        zero = as_value(0, dtypes.checked(np.intp if dtype is None else dtype), device)
        count = -((start - stop) // step)
        counted = wrap(shapes.iota(zero, size=count if typical(count) > 0 else 0))
        counted = counted if same(step, 1) else counted * step
        return counted if same(start, 0) else counted + start
    made = np.arange(on_host(start), on_host(stop), on_host(step), dtype=dtype)
    if current().taping and any(getattr(bound, "requires_grad", False) for bound in (start, step)):
        result = from_numpy(np.arange(made.size), device) * step + start
        return _finished(result.astype(made.dtype, copy=False), None, requires_grad)
    return from_numpy(made, device, requires_grad=requires_grad)


@delegates(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Any:
    """Return `num` evenly spaced values from `start` to `stop`."""
    num = operator.index(num)
    if not holds_tensors((start, stop)):
        made, step = np.linspace(start, stop, num, endpoint, retstep=True, dtype=dtype, axis=axis)
        result = from_numpy(made, device, requires_grad=requires_grad)
        return (result, asarray(step, device=device)[()]) if retstep else result
    if num < 0:
        raise ValueError(f"linspace needs a number of samples that is not negative, not {num}")
    start, stop = inexact_pair(start, stop)
    gaps = num - 1 if endpoint else num
    step = (stop - start) / max(gaps, 1)
    counts = from_numpy(np.arange(num, dtype=step.dtype).reshape(num, *(1,) * step.ndim), step.device)
    result = counts * step + start
    if endpoint and num > 1:
        result[-1] = stop
    if dtype is not None:
        result = (np.floor(result) if np.issubdtype(dtype, np.integer) else result).astype(dtype, copy=False)
    result = _finished(np.moveaxis(result, 0, axis) if axis else result, device, requires_grad)
    return (result, step if gaps > 0 else step.detach() * np.nan) if retstep else result


def inexact_pair(start: ArrayLike, stop: ArrayLike) -> list[Tensor]:
    """Return the ends of a range in the float or complex dtype that they promote to."""
    dtype = dtypes.result_type(*operands(start, stop), 1.0)
    return [asarray(end, dtype, device=device_of((start, stop))) for end in (start, stop)]


@implements(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a matrix with ones on its `k`th diagonal and zeros elsewhere."""
    if type(N) is Size or type(M) is Size:
        rows, columns = (arange(size, device=device, like=like) for size in (N, N if M is None else M))
        return (rows[:, None] + k == columns).astype(dtype, order)
    return from_numpy(np.eye(N, M, k, dtypes.checked(dtype), order), device, like, requires_grad)


@implements(np.identity)
def identity(n: int, dtype: Any = None, *, like: Any = None) -> Tensor:
    """Return the identity matrix."""
    return eye(n, dtype=dtype, like=like)
