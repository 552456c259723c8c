"""Kernels for any library with NumPy's interface."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tensorlite.core.cotangents import Path
from tensorlite.core.device import Kernel
from tensorlite.core.sizes import Shape
from tensorlite.primitives.shapes import permute, subscript


def array_kernels(xp: Any, to_host: Callable[[Any], Any]) -> dict[str, Kernel]:
    """Return the kernels of the basic primitives, by name, made from the functions of the module `xp`."""
    kernels: dict[str, Kernel] = {}

    def cast(x: Any, dtype: Any) -> Any:
        return x.astype(dtype) if hasattr(x, "astype") else xp.asarray(x, dtype)

    def where(condition: Any, x: Any, y: Any) -> Any:
        if type(y) is int and type(x) is xp.ndarray and x.size > 4096 and not y and x.dtype.char in "fd":
            # Each selection's rule ends so. On the bits it takes no branch, which a random mask would mispredict.
            return (x.view(f"i{x.itemsize}") * condition).view(x.dtype)
        return xp.where(condition, x, y)

    def make_complex(x: Any, y: Any) -> Any:
        result = xp.empty(xp.broadcast_shapes(x.shape, y.shape), xp.result_type(x.dtype, 1j))
        result.real, result.imag = x, y
        return result

    def bounded(x: Any, low: int, high: int, what: str) -> Any:
        if x.size and not (low <= x.min() and x.max() <= high):
            outside = x.min() if x.min() < low else x.max()
            raise IndexError(f"{what} {outside} is outside the range {low} to {high}")
        return x.copy()

    def full(fill: Any, shape: Shape) -> Any:
        if fill.ndim == 0 and not any(fill.tobytes()):
            return xp.zeros(shape, fill.dtype)  # Pages that are never touched then cost nothing.
        return xp.full(shape, fill, fill.dtype)

    def last_writes(*indices: Any, sizes: Shape) -> Any:
        shape = xp.broadcast_shapes(*(index.shape for index in indices))
        turns, winners = xp.arange(math.prod(shape)).reshape(shape), xp.empty(sizes, xp.intp)
        winners[_in_order(xp, indices)] = turns
        return winners[indices] == turns

    def matmul(x: Any, y: Any) -> Any:
        if x.ndim > 2 and y.ndim == 2 and x.size:
            return matmul(x.reshape(-1, x.shape[-1]), y).reshape(*x.shape[:-1], y.shape[1])
        if x.shape[-1] == 1 and x.dtype.kind == "f":
            return x * y
        product = x.dot(y) if y.ndim == 2 == x.ndim and x.size < 4096 else x @ y  # `dot` has half the overhead.
        return product if product.dtype is x.dtype else product.astype(x.dtype, copy=False)

    kernels.update(
        # On scalars an operator is ten times as quick as its ufunc. `operands.leading` makes one operand an array.
        add=operator.add,
        subtract=operator.sub,
        multiply=operator.mul,
        divide=operator.truediv,
        where=where,
        cast=cast,
        real=lambda x: x.real.copy("K"),
        imag=lambda x: x.imag.copy("K"),
        make_complex=make_complex,
        bounded=bounded,
        reshape=lambda x, shape: x.reshape(shape),
        permute=lambda x, axes: x.transpose(axes),
        subscript=lambda x, index: x[index],
        broadcast=lambda x, shape: xp.broadcast_to(x, shape),
        detach=lambda x: x,
        copy=lambda x, order="K": x.copy(order),
        transfer=lambda x, device: device.from_host(to_host(x).copy("K")),
        full=full,
        iota=lambda like, size: xp.arange(size, dtype=like.dtype),
        concatenate=lambda *parts, axis, edges: xp.concatenate(parts, axis),
        # As arrays, since a scalar index would give a view.
        gather=lambda x, *indices: x[*map(xp.asarray, indices)],
        last_writes=last_writes,
        matmul=matmul,
        call=lambda *inputs, routine: routine.run(*inputs),
    )
    kernels.update(_reductions(xp))
    kernels.update(_writes(xp, kernels))
    return kernels


def _in_order(xp: Any, indices: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lay indices out in C order, since NumPy follows their memory, and that decides which repeat is the last."""
    return tuple([xp.asarray(index, order="C") for index in indices])


def _reductions(xp: Any) -> dict[str, Kernel]:
    def reduction(ufunc: Any) -> Kernel:
        def kernel(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
            dtype = x.dtype
            if dtype.kind == "V":  # In bfloat16 itself, a thousand ones add up to 256.
                return ufunc.reduce(x.astype(xp.float32), axes, None, None, keepdims).astype(dtype)
            return ufunc.reduce(x, axes, None if dtype.kind in "fc" else dtype.type, None, keepdims)

        return kernel

    def running(function: Any) -> Kernel:
        def kernel(x: Any, axis: int) -> Any:
            return function(x, axis, xp.float32 if x.dtype.kind == "V" else x.dtype).astype(x.dtype, copy=False)

        return kernel

    return {
        "sum": reduction(xp.add),
        "prod": reduction(xp.multiply),
        "max": reduction(xp.maximum),
        "min": reduction(xp.minimum),
        "argmax": lambda x, axes, keepdims: x.argmax(*axes, keepdims=keepdims),
        "argmin": lambda x, axes, keepdims: x.argmin(*axes, keepdims=keepdims),
        "cumsum": running(xp.cumsum),
        "cumprod": running(xp.cumprod),
    }


def _writes(xp: Any, views: dict[str, Kernel]) -> dict[str, Kernel]:
    def put(target: Any, index: Any, values: Any) -> None:
        target[index] = values

    def add(target: Any, index: Any, values: Any) -> None:
        target[index] += values

    def add_at(target: Any, indices: tuple[Any, ...], values: Any) -> None:
        row = math.prod(target.shape[1:])
        if len(indices) > 1 or row < 2 or not target.flags.c_contiguous or indices[0].size * row < 256:
            return xp.add.at(target, indices, values)
        # Element by element, which NumPy does ten times as fast as row by row.
        target[indices[0], :0]  # Raises for an index that is out of range.
        starts = indices[0] % len(target)
        flat = starts[..., None] * row + xp.arange(row)
        values = xp.broadcast_to(values, (*starts.shape, *target.shape[1:]))
        return xp.add.at(target.reshape(-1), flat.ravel(), values.ravel())

    def write(at_basic: Kernel, at_arrays: Kernel) -> Kernel:
        def kernel(base: Any, values: Any, *indices: Any, path: Path, donate: bool = False) -> Any:
            if not donate:
                base = xp.array(base, order="K")
            if len(path) == 1 and not indices and path[0][0] is subscript:
                at_basic(base, path[0][1]["index"], values)
                return base
            index: Any = ...
            if path and not indices and path[-1][0] is subscript:
                path, index = path[:-1], path[-1][1]["index"]
            part, detours = base, []
            for view, params in path:
                parent, part = part, views[view.name](part, **params)
                if view is not permute and not xp.may_share_memory(parent, part):
                    # A scalar, or a reshape that this layout cannot alias: write there, then carry it back.
                    part = xp.array(part)
                    detours.append((parent, params.get("index", ...), part))
            if indices:
                at_arrays(part, _in_order(xp, indices), values)
            else:
                at_basic(part, index, values)
            for parent, index, part in reversed(detours):
                parent[index] = part.reshape(parent[index].shape)
            return base

        return kernel

    return {"assign": write(put, put), "accumulate": write(add, add_at)}
