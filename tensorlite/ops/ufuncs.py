"""Elementwise functions, with the keywords and methods of NumPy's ufuncs."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.apply import apply
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.primitive import Primitive
from tensorlite.core.value import Value
from tensorlite.handle import indexing
from tensorlite.handle.convert import as_dtype, as_value, device_of, operands
from tensorlite.handle.inplace import deliver
from tensorlite.handle.memory import value_of
from tensorlite.handle.table import FUNCTIONS
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap
from tensorlite.ops.creation import as_tensor
from tensorlite.primitives import pointwise
from tensorlite.primitives.indexing import accumulate


def into(out: Any, result: Value, name: str, casting: str = "same_kind") -> Any:
    """Return a result as a new Tensor, or written into `out` if there is one."""
    if type(out) is tuple:
        (out,) = out
    if out is None:
        return wrap(result)
    if not isinstance(out, Tensor | np.ndarray):
        raise TypeError(f"{name} needs a Tensor or an ndarray as out, not {type(out).__name__}")
    deliver(as_tensor(out), result, name, casting)
    return out


class Ufunc:
    """One of NumPy's ufuncs, for Tensors."""

    def __init__(self, original: np.ufunc, primitive: Primitive) -> None:
        self.__name__ = original.__name__
        self.__doc__ = f"As `numpy.{original.__name__}`, element by element, with gradients."
        self.nin, self.nout, self.identity = original.nin, original.nout, original.identity
        self._original = original
        self._primitive = primitive
        FUNCTIONS[original] = self

    def __call__(self, *args: ArrayLike, **options: Any) -> Tensor:
        if options or len(args) != self.nin:
            return self._with_options(args[: self.nin], *args[self.nin :], **options)
        if len(args) == 1 and type(x := args[0]) is Tensor:
            return wrap(apply(self._primitive, x._value or x._refresh()))
        return wrap(apply(self._primitive, *operands(*args)))

    def _with_options(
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
        if len(args) < self.nin:
            raise TypeError(f"{self.__name__}() takes {self.nin} arrays, but got {len(args)}")
        out = out[0] if type(out) is tuple else out
        result = self._computed(args, None if dtype is None else dtypes.checked(dtype), casting)
        if where is not True:
            mask = as_value(where, None, result.device)
            if mask.dtype.kind != "b":
                raise TypeError(f"{self.__name__} needs a boolean array as where, not {mask.dtype}")
            if out is not None and np.can_cast(result.dtype, out.dtype, casting):
                result = pointwise.where(mask, as_dtype(result, out.dtype), as_value(out, None, result.device))
            else:
                result = pointwise.where(mask, result, as_value(0, result.dtype, result.device))
        return into(out, result, self.__name__, casting)

    def _computed(self, args: tuple[Any, ...], dtype: Any, casting: Any) -> Value:
        values = operands(*args)
        if dtype is not None:
            signature = (*(None,) * self.nin, dtype)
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
        return self(a.reshape(a.shape + (1,) * b.ndim), b, **options)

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
            raise NotImplementedError(f"{self.__name__}.at is not available for Tensors; add.at and subtract.at are")
        target = as_tensor(a)
        change = as_tensor(b) if self._original is np.add else -as_tensor(b)
        indexing.store(target, indices, wrap(as_dtype(value_of(change.to(target.device)), target.dtype)), accumulate)

    def __repr__(self) -> str:
        return f"<ufunc '{self.__name__}'>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.__name__,)


def _named(name: str) -> Ufunc:
    return UFUNCS[name]


_RUNNING = {np.add: np.cumsum, np.multiply: np.cumprod}
_REDUCTIONS = {
    np.add: np.sum,
    np.multiply: np.prod,
    np.maximum: np.max,
    np.minimum: np.min,
    np.logical_or: np.any,
    np.logical_and: np.all,
}

UFUNCS = {original.__name__: Ufunc(original, primitive) for original, primitive in pointwise.UFUNCS.items()}
