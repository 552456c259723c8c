"""Reshaping, transposing, flipping and broadcasting: views of the same elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from tensorlite.core import sizes
from tensorlite.core.fast_apply import apply_unary
from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import Shape, Size, could_be_same, same, typical
from tensorlite.core.value import PRIVATE, Value, layout_of
from tensorlite.handle import fast_path
from tensorlite.handle.dispatch import implements
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, linked, view_of, wrap_array
from tensorlite.ops.arguments import as_axes, as_new_shape, as_order, as_shape
from tensorlite.ops.conversion import as_tensor, as_tensors
from tensorlite.ops.creation import zeros_like
from tensorlite.primitives import pointwise, shapes

__all__ = [
    "atleast_1d", "atleast_2d", "atleast_3d", "broadcast_arrays", "broadcast_shapes", "broadcast_to", "diagonal",
    "expand_dims", "flip", "fliplr", "flipud", "imag", "matrix_transpose", "moveaxis", "ndim", "permute_dims", "ravel",
    "real", "reshape", "rollaxis", "rot90", "shape", "size", "squeeze", "swapaxes", "transpose",
]  # fmt: skip


@implements(np.shape)
def shape(a: ArrayLike) -> Shape:
    """Return the length of each axis."""
    return as_tensor(a).shape


@implements(np.ndim)
def ndim(a: ArrayLike) -> int:
    """Return the number of axes."""
    return as_tensor(a).ndim


@implements(np.size)
def size(a: ArrayLike, axis: Axis = None) -> int:
    """Return the number of elements, in all or along `axis`."""
    a = as_tensor(a)
    return a.size if axis is None else math.prod(a.shape[each] for each in as_axes(axis, a.ndim))


def _infer_size(shape: Shape, old: Shape) -> Shape:
    """Work out the one size that was given as -1."""
    unknown = [axis for axis, size in enumerate(shape) if type(size) is not Size and size < 0]
    if not unknown:
        return shape
    if len(unknown) > 1:
        raise ValueError(f"reshape of {old} into {shape}: can only specify one unknown dimension")
    (axis,) = unknown
    known, total = math.prod(shape[:axis] + shape[axis + 1 :]), math.prod(old)
    if same(known, 0) or not could_be_same(total // known * known, total):
        raise ValueError(f"reshape of {old}: cannot reshape array of size {total} into shape {shape}")
    return (*shape[:axis], total // known, *shape[axis + 1 :])


@implements(np.reshape)
def reshape(a: ArrayLike, /, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    """Return the elements in another shape, as a view where their layout allows it."""
    a = as_tensor(a)
    value = value_of(a)
    if type(shape) is not tuple or set(map(type, shape)) != {int} or min(shape) < 0:
        shape = _infer_size(as_shape(shape), value.shape)
    if order != "C":
        order = as_order(order, "C", "CFA")
        if order == "F" or (order == "A" and a.flags.fnc):
            return reshape(a.T, shape[::-1], copy=copy).T
    params = {"shape": shape}
    result = apply_unary(shapes.reshape, value, params)
    flags = getattr(value.data, "flags", None)
    if (flags and flags.c_contiguous) or layout_of(value).reshape(typical(shape)) is not None:
        return wrap_array(shapes.copy(result)) if copy else linked(result, a, [(shapes.reshape, params)])
    if copy is False:
        raise ValueError(f"unable to avoid a copy while reshaping {value.shape} into {shape}")
    result.memory = PRIVATE
    return wrap_array(result)


@implements(np.ravel)
def ravel(a: ArrayLike, order: str = "C") -> Tensor:
    """Return the elements along one axis: a view if they lie in that order without gaps, else a copy."""
    a = as_tensor(a)
    if order == "C" and type(data := value_of(a).data) is np.ndarray and data.flags.c_contiguous:
        return reshape(a, (data.size,))
    order = as_order(order, "C")
    if order == "K":
        a = transpose(a, layout_of(value_of(a)).order)
    elif order == "F" or (order == "A" and a.flags.fnc):
        a = a.T
    return reshape(a, (a.size,), copy=None if layout_of(value_of(a)).is_contiguous else True)


def with_axis(a: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """Return a Tensor and one of its axes, counted from the front. An `axis` of None flattens it first."""
    a = ravel(a) if axis is None else as_tensor(a)
    return a, normalize_axis_index(axis or 0, a.ndim)


@implements(np.transpose)
def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """Return a view with the axes in this order, or reversed."""
    a = as_tensor(a)
    if axes is None:
        return a.T
    if len(axes := as_shape(axes)) != a.ndim:
        raise ValueError(f"transpose of {a.shape}: axes {axes} don't match the array; swapaxes exchanges two")
    return view_of(a, (shapes.permute, {"axes": normalize_axis_tuple(axes, a.ndim)}))


permute_dims = transpose


@implements(np.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Tensor:
    """Return a view with two axes exchanged."""
    a = as_tensor(a)
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return view_of(a, (shapes.permute, {"axes": tuple(axes)}))


@implements(np.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """Return a view with the last two axes exchanged."""
    if ndim(x) < 2:
        raise ValueError(f"matrix_transpose needs at least two axes, not shape {shape(x)}")
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Tensor:
    """Return a view with some axes in new places, and the others in their old order."""
    a = as_tensor(a)
    source, destination = normalize_axis_tuple(source, a.ndim), normalize_axis_tuple(destination, a.ndim)
    if len(source) != len(destination):
        raise ValueError(f"moveaxis got {len(source)} sources and {len(destination)} destinations")
    moved = dict(zip(destination, source, strict=True))
    others = (axis for axis in range(a.ndim) if axis not in source)
    return transpose(a, [moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@implements(np.rollaxis)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """Return a view with `axis` moved in front of the axis that was at `start`."""
    a = as_tensor(a)
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: Any) -> Tensor:
    """Return a view with new axes of length 1."""
    a = as_tensor(a)
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new = normalize_axis_tuple(axis, rank)
    return a[(*(None if each in new else slice(None) for each in range(rank)), ...)]


@implements(np.squeeze)
def squeeze(a: ArrayLike, axis: Axis = None) -> Tensor:
    """Return a view without axes of length 1."""
    a = as_tensor(a)
    if axis is None:
        axis = [each for each, size in enumerate(a.shape) if size == 1]
    elif not a.ndim and axis in (0, -1):
        axis = ()
    gone = normalize_axis_tuple(axis, a.ndim)
    if not all(same(a.shape[each], 1) for each in gone):
        raise ValueError(f"squeeze of {a.shape}: cannot select an axis to squeeze out which has size not equal to one")
    return a[(*(0 if each in gone else slice(None) for each in range(a.ndim)), ...)]


def _at_least(arrays: Sequence[ArrayLike], rank: int) -> Any:
    raised = [a if a.ndim >= rank else a[(None,) * (rank - a.ndim)] for a in as_tensors(*arrays)]
    return raised[0] if len(raised) == 1 else tuple(raised)


@implements(np.atleast_1d)
def atleast_1d(*arys: ArrayLike) -> Any:
    """Return each array with at least one axis."""
    return _at_least(arys, 1)


@implements(np.atleast_2d)
def atleast_2d(*arys: ArrayLike) -> Any:
    """Return each array with at least two axes."""
    return _at_least(arys, 2)


@implements(np.atleast_3d)
def atleast_3d(*arys: ArrayLike) -> Any:
    """Return each array with at least three axes: a vector as (1, n, 1), and a matrix as (m, n, 1)."""
    raised = [a if a.ndim > 2 else atleast_2d(a)[..., None] for a in as_tensors(*arys)]
    return raised[0] if len(raised) == 1 else tuple(raised)


@implements(np.flip)
def flip(m: ArrayLike, axis: Axis = None) -> Tensor:
    """Return a view with the elements along `axis`, or along every axis, in reverse."""
    m = as_tensor(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple([slice(None, None, -1 if each in axes else None) for each in range(m.ndim)])]


def _flip_axis(m: Tensor, axis: int, name: str) -> Tensor:
    if m.ndim <= axis:
        raise ValueError(f"{name} needs an array with at least {axis + 1} axes, not shape {m.shape}")
    return flip(m, axis)


@implements(np.flipud)
def flipud(m: ArrayLike) -> Tensor:
    """Return a view with the rows in reverse."""
    return _flip_axis(as_tensor(m), 0, "flipud")


@implements(np.fliplr)
def fliplr(m: ArrayLike) -> Tensor:
    """Return a view with the columns in reverse."""
    return _flip_axis(as_tensor(m), 1, "fliplr")


@implements(np.rot90)
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """Return a view turned by `k` quarters, from the first of `axes` towards the second."""
    m = as_tensor(m)
    if len(axes) != 2:
        raise ValueError(f"rot90 turns in the plane of two axes, not {axes}")
    first, second = normalize_axis_tuple(axes, m.ndim)
    quarters = operator.index(k) % 4
    turned = flip(m, [(), (second,), (first, second), (first,)][quarters])
    return swapaxes(turned, first, second) if quarters % 2 else turned


def broadcast_shapes(*args: Any) -> Shape:
    """Return the shape that these shapes broadcast to."""
    return sizes.broadcast_shapes(*map(as_new_shape, args))


@implements(np.broadcast_to)
def broadcast_to(array: ArrayLike, shape: Any, subok: bool = False) -> Tensor:
    """Return a read-only view that repeats the elements to fill `shape`."""
    array, shape = as_tensor(array), as_new_shape(shape)
    return view_of(
        array[None][0, ...] if not array.ndim else array, (shapes.broadcast, {"shape": shape}), writeable=False
    )


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: ArrayLike, subok: bool = False) -> tuple[Tensor, ...]:
    """Return the arrays, each as a view with the shape that they broadcast to."""
    arrays = as_tensors(*args)
    common = sizes.broadcast_shapes(*(a.shape for a in arrays))
    return tuple([a if same(a.shape, common) else broadcast_to(a, common) for a in arrays])


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """Return a read-only view of a diagonal, as the last axis."""
    a = as_tensor(a)
    if a.ndim < 2:
        raise ValueError(f"diagonal needs at least two axes, not shape {a.shape}")
    return diagonal_view(a, offset, axis1, axis2, writeable=False)


def diagonal_view(a: Tensor, offset: int, axis1: int, axis2: int, writeable: bool) -> Tensor:
    """Return a view of a diagonal, as the last axis."""
    if (axis1, axis2) not in ((-2, -1), (a.ndim - 2, a.ndim - 1)):
        a = moveaxis(a, (axis1, axis2), (-2, -1))
    if a.strides[-1] > a.strides[-2]:  # The mirror image flattens without a copy.
        a, offset = a.mT, -offset
    stack, (rows, columns) = a.shape[:-2], map(operator.index, a.shape[-2:])
    length = max(min(rows - max(-offset, 0), columns - max(offset, 0)), 0)
    start = offset if offset >= 0 else -offset * columns
    every = slice(start, start + length * (columns + 1), columns + 1)
    flat = shapes.reshape, {"shape": (*stack, rows * columns)}
    return view_of(a, flat, (shapes.subscript, {"index": (..., every)}), writeable=writeable)


def _complex_part(z: Tensor, primitive: Primitive) -> Tensor:
    """Return a view of the real or imaginary parts. The primitive copies them, which NumPy's own view spares."""
    part = fast_path.attempt(operator.attrgetter(primitive.name), (z,))
    if type(part) is not np.ndarray:
        return view_of(z, (primitive, {}))
    return linked(Value(part, z.device, memory=value_of(z).memory), z, [(primitive, {})])


@implements(np.real)
def real(val: ArrayLike) -> Any:
    """Return a view of the real parts. That of a Python number is a Python number."""
    if type(val) in (int, float, complex):
        return val.real
    val = as_tensor(val)
    return _complex_part(val, pointwise.real) if val.dtype.kind == "c" else val


@implements(np.imag)
def imag(val: ArrayLike) -> Any:
    """Return a view of the imaginary parts, or read-only zeros for real numbers."""
    if type(val) in (int, float, complex):
        return val.imag
    val = as_tensor(val)
    if val.dtype.kind == "c":
        return _complex_part(val, pointwise.imag)
    return broadcast_to(zeros_like(val, shape=()), val.shape)
