"""Making Tensors from data, from a shape, or from a range."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.device import device as find_device
from tensorlite.core.sizes import Shape, Size
from tensorlite.core.value import SHARED, Value, layout_of
from tensorlite.handle.convert import as_dtype, as_value
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.table import implements
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array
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


def as_tensor(a: ArrayLike) -> Tensor:
    """Return a Tensor as it is, and anything else as one that shares its memory."""
    return a if isinstance(a, Tensor) else asarray(a)


def _has_order(value: Value, order: str | None) -> bool:
    if order not in ("C", "F"):
        return True
    layout = layout_of(value)
    return (layout if order == "C" else layout.permute(range(value.ndim)[::-1])).is_contiguous


def _copied(value: Value, order: str | None) -> Value:
    if order not in (None, "C", "F", "A", "K"):
        raise ValueError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
    if order == "F" or (order == "A" and _has_order(value, "F") and not _has_order(value, "C")):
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
    device: Any = None,
) -> Tensor:
    """Return a Tensor of these values: a copy, unless `copy` says otherwise. Gradients flow through it."""
    dtype = None if dtype is None else dtypes.checked(dtype)
    device = None if device is None else find_device(device)
    is_array = isinstance(object, np.ndarray) or (isinstance(object, Tensor) and not is_scalar(object))
    given = as_value(object, None if is_array else dtype, device)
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
    a: ArrayLike, dtype: Any = None, order: str | None = None, *, device: Any = None, copy: bool | None = None
) -> Tensor:
    """Return a Tensor of these values, which shares the memory of a Tensor or an ndarray where it can."""
    return array(a, dtype, copy=copy, order=order, device=device)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: ArrayLike, dtype: Any = None) -> Tensor:
    """Return the values in C order, with at least one axis."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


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
    return wrap_array(_copied(as_value(a), order))


@implements(np.astype)
def astype(x: Tensor, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """Return the elements in another dtype."""
    result = as_tensor(x).astype(dtype, copy=copy)
    return result if device is None else result.to(find_device(device))


def _filled(shape: Any, fill: Value, order: str, requires_grad: bool) -> Tensor:
    shape = as_shape(shape)
    if any(size < 0 for size in shape if type(size) is int):
        raise ValueError(f"negative dimensions are not allowed, as in shape {shape}")
    value = shapes.full(fill, shape=shape)
    result = wrap_array(value if order == "C" else _copied(value, order))
    return result.requires_grad_() if requires_grad else result


@implements(np.full)
def full(
    shape: Any,
    fill_value: ArrayLike,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a Tensor of this shape, filled with `fill_value`."""
    return _filled(shape, value_of(asarray(fill_value, dtype, device=device)), order, requires_grad)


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
    if order in ("K", "A"):
        order = "F" if shape is None and like.ndim > 1 and not _has_order(like, "C") and _has_order(like, "F") else "C"
    fill = asarray(fill_value, like.dtype if dtype is None else dtype, device=device or like.device)
    return _filled(like.shape if shape is None else shape, value_of(fill), order, requires_grad)


def _constant(name: str, fill: int) -> tuple[Callable[..., Tensor], Callable[..., Tensor]]:
    def of_shape(
        shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, requires_grad: bool = False
    ) -> Tensor:
        return _filled(shape, as_value(fill, dtypes.checked(dtype), device), order, requires_grad)

    def like(
        a: ArrayLike, dtype: Any = None, order: str = "K", subok: bool = True, shape: Any = None, **options: Any
    ) -> Tensor:
        return full_like(a, fill, dtype, order, subok, shape, **options)

    of_shape.__name__ = of_shape.__qualname__ = name
    like.__name__ = like.__qualname__ = f"{name}_like"
    of_shape.__doc__ = f"Return a Tensor of this shape, filled with {fill}."
    like.__doc__ = f"Return a Tensor with the shape, dtype and device of `a`, filled with {fill}."
    return implements(getattr(np, name))(of_shape), implements(getattr(np, like.__name__))(like)


zeros, zeros_like = _constant("zeros", 0)
ones, ones_like = _constant("ones", 1)
empty, empty_like = _constant("empty", 0)  # Zeroed, so that eager, compiled and exported code agree.


def _from_numpy(made: np.ndarray, device: Any, requires_grad: bool) -> Tensor:
    dtypes.checked(made.dtype)
    place = find_device(device)
    result = wrap_array(Value(place.from_host(made), place))
    return result.requires_grad_() if requires_grad else result


@implements(np.arange)
def arange(*bounds: Any, dtype: Any = None, device: Any = None, requires_grad: bool = False, **named: Any) -> Tensor:
    """Return evenly spaced values: `arange([start,] stop[, step])`."""
    if len(bounds) == 1 and type(bounds[0]) is Size:
        return wrap(
            shapes.iota(as_value(0, dtypes.checked(np.intp if dtype is None else dtype), device), size=bounds[0])
        )
    if len(bounds) == 4:
        bounds, dtype = bounds[:-1], bounds[-1]

    def plain(bound: Any) -> Any:
        return np.asarray(bound)[()] if isinstance(bound, Tensor) else bound

    made = np.arange(*map(plain, bounds), dtype=dtype, **{name: plain(bound) for name, bound in named.items()})
    return _from_numpy(made, device, requires_grad)


@implements(np.linspace)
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
    if not isinstance(start, Tensor) and not isinstance(stop, Tensor):
        made, step = np.linspace(start, stop, num, endpoint, retstep=True, dtype=dtype, axis=axis)
        result = _from_numpy(made, device, requires_grad)
        return (result, asarray(step, device=device)[()]) if retstep else result
    span = (stop - start) * 1.0
    fractions = np.linspace(0, 1, num, endpoint, dtype=span.dtype).reshape(-1, *(1,) * span.ndim)
    result = np.moveaxis(start * (1 - fractions) + stop * fractions, 0, axis)
    if dtype is not None:
        result = (np.floor(result) if np.issubdtype(dtype, np.integer) else result).astype(dtype)
    return (result, span / (num - endpoint if num > endpoint else np.nan)) if retstep else result


@implements(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    order: Any = "C",
    *,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """Return a matrix with ones on its `k`th diagonal and zeros elsewhere."""
    return _from_numpy(np.eye(N, M, k, dtypes.checked(dtype), order), device, requires_grad)


@implements(np.identity)
def identity(n: int, dtype: Any = None) -> Tensor:
    """Return the identity matrix."""
    return eye(n, dtype=dtype)
