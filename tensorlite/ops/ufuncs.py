"""Elementwise functions, with the keywords and methods of NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.apply import apply
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.primitive import Primitive
from tensorlite.core.shortcuts import apply_binary, apply_unary
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle import indexing
from tensorlite.handle.convert import as_dtype, as_value, device_of, leading, operands
from tensorlite.handle.inplace import deliver
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import FUNCTIONS
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.creation import as_tensor
from tensorlite.primitives import pointwise
from tensorlite.primitives.indexing import accumulate


def into(out: Any, result: Value, name: str, casting: str = "same_kind", broadcasts: bool = False) -> Any:
    """Return a result as a new Tensor, or written into `out` if there is one."""
    if type(out) is tuple:
        (out,) = out
    if out is None:
        return wrap(result)
    if not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"{name} needs a Tensor or an ndarray as out, not {type(out).__name__}")
    if not broadcasts and not same(out.shape, result.shape):
        raise ValueError(f"{name} cannot put its result of shape {result.shape} into an output of shape {out.shape}")
    deliver(as_tensor(out), result, name, casting)
    return out


class Ufunc(Protocol):
    """One of NumPy's ufuncs, for Tensors. It is a function with attributes, since calling an object is slower."""

    def __call__(self, *args: ArrayLike, **options: Any) -> Tensor: ...

    nin: int
    nout: int
    identity: Any
    reduce: Callable[..., Tensor]
    accumulate: Callable[..., Tensor]
    outer: Callable[..., Tensor]
    at: Callable[..., None]


def _define(original: np.ufunc, primitive: Primitive) -> Ufunc:
    methods = _Methods(original, primitive)

    def unary(x: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
        if out is not None or options:
            return methods.call((x,), out, **options)
        return wrap(apply_unary(primitive, (x._value or x._refresh()) if isinstance(x, Tensor) else as_value(x)))

    def binary(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
        if out is not None or options:
            return methods.call((x1, x2), out, **options)
        x, y = operands(x1, x2)
        return wrap(apply_binary(primitive, leading(x, y), y))

    function: Any = unary if original.nin == 1 else binary
    function.__name__ = function.__qualname__ = original.__name__
    function.__module__ = "tensorlite"
    function.__doc__ = f"As `numpy.{original.__name__}`, element by element, with gradients."
    function.nin, function.nout, function.identity = original.nin, original.nout, original.identity
    function.reduce, function.accumulate = methods.reduce, methods.accumulate
    function.outer, function.at = methods.outer, methods.at
    FUNCTIONS[original] = function
    return function


class _Methods:
    """All that a ufunc does beyond a plain call."""

    def __init__(self, original: np.ufunc, primitive: Primitive) -> None:
        self.name = original.__name__
        self._original = original
        self._primitive = primitive

    def call(
        self,
        args: tuple[Any, ...],
        out: Any = None,
        *,
        where: ArrayLike = True,
        casting: Any = "same_kind",
        order: str = "K",
        dtype: Any = None,
        subok: bool = True,
    ) -> Tensor:
        out = out[0] if type(out) is tuple else out
        result = self._computed(args, None if dtype is None else dtypes.checked(dtype), casting)
        if where is not True:
            mask = as_value(where, None, result.device)
            if mask.dtype.kind != "b":
                raise TypeError(f"{self.name} needs a boolean array as where, not {mask.dtype}")
            if out is not None and np.can_cast(result.dtype, out.dtype, casting):
                result = pointwise.where(mask, as_dtype(result, out.dtype), as_value(out, None, result.device))
            else:
                result = pointwise.where(mask, result, as_value(0, result.dtype, result.device))
        return into(out, result, self.name, casting, broadcasts=True)

    def _computed(self, args: tuple[Any, ...], dtype: Any, casting: Any) -> Value:
        values = operands(*args)
        values[0] = leading(values[0], values[-1])
        if dtype is not None:
            signature = (*(None,) * len(args), dtype)
            kinds = (*map(dtypes.dtype_of, values), None)
            loop = self._original.resolve_dtypes(kinds, signature=signature, casting=casting)
            device = device_of(args)
            values = [
                as_value(value, kind, device) if type(value) in NUMBERS else as_dtype(value, kind)
                for value, kind in zip(values, loop, strict=False)
            ]
        return apply(self._primitive, *values)

    def outer(self, a: ArrayLike, b: ArrayLike, /, **options: Any) -> Tensor:
        """Apply this to every pair of an element of `a` and an element of `b`."""
        a, b = as_tensor(a), as_tensor(b)
        return self.call((a.reshape(a.shape + (1,) * b.ndim), b), **options)

    def reduce(self, array: ArrayLike, axis: Any = 0, dtype: Any = None, out: Any = None, **options: Any) -> Tensor:
        """Combine the elements along `axis`."""
        if self._original not in _REDUCTIONS:
            return FUNCTIONS[None](self._original.reduce, (array, axis, dtype), {"out": out, **options})
        array = array if dtype is None else as_tensor(array).astype(dtype, copy=False)
        if self._original in _RUNNING:
            options["dtype"] = dtype
        return FUNCTIONS[_REDUCTIONS[self._original]](array, axis, out=out, **options)

    def accumulate(self, array: ArrayLike, axis: int = 0, dtype: Any = None, out: Any = None) -> Tensor:
        """Combine the elements along `axis`, keeping every step."""
        if self._original not in _RUNNING:
            return FUNCTIONS[None](self._original.accumulate, (array, axis, dtype), {"out": out})
        return FUNCTIONS[_RUNNING[self._original]](array, axis, dtype, out)

    def at(self, a: Tensor, indices: Any, b: ArrayLike = None, /) -> None:
        """Add to or subtract from `a[indices]` in place, once for each time that an index appears."""
        if self._original not in (np.add, np.subtract):
            raise NotImplementedError(f"{self.name}.at is not available for Tensors; add.at and subtract.at are")
        target = as_tensor(a)
        change = as_tensor(b) if self._original is np.add else -as_tensor(b)
        indexing.store(target, indices, wrap(as_dtype(value_of(change.to(target.device)), target.dtype)), accumulate)


_RUNNING = {np.add: np.cumsum, np.multiply: np.cumprod}
_REDUCTIONS = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}

UFUNCS = {original.__name__: _define(original, primitive) for original, primitive in pointwise.UFUNCS.items()}
