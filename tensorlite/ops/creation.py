"""Making Tensors from a shape or a range."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.modes import current
from tensorlite.core.sizes import Shape, Size, same, typical
from tensorlite.core.value import Value, layout_of
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_value, device_of, holds_tensors, operands
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap, wrap_array
from tensorlite.ops.arguments import as_new_shape, as_order, as_shape, on_axis
from tensorlite.ops.conversion import (
    as_tensors,
    asarray,
    from_numpy,
    has_order,
    is_fortran_only,
    requested_device,
    tensor,
)
from tensorlite.ops.delegation import delegates
from tensorlite.ops.host import on_host
from tensorlite.primitives import shapes

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "identity", "linspace", "ones", "ones_like", "zeros",
    "zeros_like",
]  # fmt: skip


def _full(shape: Any, fill: Value, axes: str | Sequence[int], requires_grad: bool) -> Tensor:
    """Return a filled array. `axes` is its memory order: "C", "F", or its axes from the outermost in."""
    shape = as_new_shape(shape)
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
    return _full(shape, fill, as_order(order, "C", "CF"), requires_grad)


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
    if axes == "K" and len(shape) == like.ndim > 1 and not has_order(like, "C"):
        axes = "F" if has_order(like, "F") else layout_of(like).order
    elif axes in ("K", "A"):
        axes = "F" if axes == "A" and is_fortran_only(like) else "C"
    fill = asarray(fill_value, like.dtype if dtype is None else dtype, device=device or like.device)
    return _full(shape, value_of(fill), axes, requires_grad)


def _define_constant(name: str, fill: int) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        dtype: Any = None,
        order: str = "C",
        *,
        device: Any = None,
        like: Any = None,
        requires_grad: bool = False,
    ) -> Tensor:
        value = as_value(fill, dtypes.checked(dtype), requested_device(device, like))
        return _full(shape, value, as_order(order, "C", "CF"), requires_grad)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return a Tensor of this shape, filled with {fill}."
    return implements(getattr(np, name))(function)


def _define_constant_like(name: str, fill: int) -> Callable[..., Tensor]:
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


zeros, zeros_like = _define_constant("zeros", 0), _define_constant_like("zeros_like", 0)
ones, ones_like = _define_constant("ones", 1), _define_constant_like("ones_like", 1)
# Zeroed, so that eager, compiled and exported code agree.
empty, empty_like = _define_constant("empty", 0), _define_constant_like("empty_like", 0)


def _as_requested(result: Tensor, device: Any, requires_grad: bool) -> Tensor:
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
    device = requested_device(device, like) or device_of((start, stop, step))
    if Size in (type(start), type(stop)) and all(getattr(x, "kind", type(x)) is int for x in (start, stop, step)):
        zero = as_value(0, dtypes.checked(np.intp if dtype is None else dtype), device)
        count = -((start - stop) // step)
        counted = wrap(shapes.iota(zero, size=count if typical(count) > 0 else 0))
        counted = counted if same(step, 1) else counted * step
        return counted if same(start, 0) else counted + start
    made = np.arange(on_host(start), on_host(stop), on_host(step), dtype=dtype)
    if current().taping and any(getattr(bound, "requires_grad", False) for bound in (start, step)):
        result = from_numpy(np.arange(made.size), device) * step + start
        return _as_requested(result.astype(made.dtype, copy=False), None, requires_grad)
    return from_numpy(made, device).requires_grad_(requires_grad)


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
        result = from_numpy(made, device).requires_grad_(requires_grad)
        return (result, asarray(step, device=device)[()]) if retstep else result
    if num < 0:
        raise ValueError(f"linspace needs a number of samples that is not negative, not {num}")
    working = dtypes.result_type(*operands(start, stop), 1.0)
    start, stop = (end.astype(working, copy=False) for end in as_tensors(start, stop))
    gaps = num - 1 if endpoint else num
    step = (stop - start) / max(gaps, 1)
    counts = from_numpy(np.arange(num, dtype=step.dtype).reshape(num, *(1,) * step.ndim), step.device)
    result = counts * step + start
    if endpoint and num > 1:
        result[-1] = stop
    if dtype is not None:
        result = (np.floor(result) if np.issubdtype(dtype, np.integer) else result).astype(dtype, copy=False)
    result = _as_requested(np.moveaxis(result, 0, axis) if axis else result, device, requires_grad)
    return (result, step if gaps > 0 else step.detach() * np.nan) if retstep else result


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
    made = np.eye(N, M, k, dtypes.checked(dtype), order)
    return from_numpy(made, requested_device(device, like)).requires_grad_(requires_grad)


@implements(np.identity)
def identity(n: int, dtype: Any = None, *, like: Any = None) -> Tensor:
    """Return the identity matrix."""
    return eye(n, dtype=dtype, like=like)


def sparse_indices(shape: Shape, device: Any, dtype: Any = None) -> list[Tensor]:
    """Return, for each axis, its positions, shaped to broadcast against the others."""
    return [on_axis(arange(size, dtype=dtype, device=device), axis, len(shape)) for axis, size in enumerate(shape)]
