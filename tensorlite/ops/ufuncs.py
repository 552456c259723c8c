"""Elementwise functions, with the keywords and methods of NumPy's ufuncs."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module
from typing import Any, Protocol

import numpy as np

from tensorlite.core import dtypes
from tensorlite.core.apply import apply
from tensorlite.core.dtypes import NUMBERS
from tensorlite.core.fast_apply import apply_binary, apply_unary
from tensorlite.core.primitive import Primitive
from tensorlite.core.value import Value
from tensorlite.handle.dispatch import FUNCTIONS
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import as_dtype, as_value, device_of, leading, operand, operands
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.ops.conversion import as_target, asarray
from tensorlite.ops.delegation import try_numpy, try_numpy_in_place
from tensorlite.ops.results import into
from tensorlite.primitives import pointwise


class Ufunc(Protocol):
    """One of NumPy's ufuncs, for Tensors. It is a function with attributes, since calling an object is slower."""

    def __call__(self, *args: ArrayLike, **options: Any) -> Any: ...

    nin: int
    nout: int
    identity: Any
    reduce: Callable[..., Tensor]
    accumulate: Callable[..., Tensor]
    reduceat: Callable[..., Tensor]
    outer: Callable[..., Tensor]
    at: Callable[..., None]


_new = object.__new__
_FOLDS = ("reduce", "accumulate", "reduceat")
_METHODS = {
    "reduce": "reduce(array, axis=0, dtype=None, out=None, keepdims=False, initial=None, where=True): fold `axis`.",
    "accumulate": "accumulate(array, axis=0, dtype=None, out=None): fold `axis`, keeping every step.",
    "reduceat": "reduceat(array, indices, axis=0, dtype=None, out=None): fold from each index up to the next.",
    "outer": "outer(a, b, **options): apply the ufunc to every pair of an element of `a` and one of `b`.",
    "at": "at(a, indices, b=None): apply the ufunc to `a[indices]` in place, once each time that an index appears.",
}
_ATTRIBUTES = ("nin", "nout", "nargs", "identity", "ntypes", "types", "signature", "resolve_dtypes")


def define_ufunc(original: np.ufunc, *primitives: Primitive) -> Ufunc:
    """Make and register our form of a ufunc, from a pointwise primitive for each of its results."""
    primitive = primitives[0]

    def unary(x: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
        if out is not None or options:
            return _call_with_keywords(original, primitives, (x,), out, options)
        result = _new(Tensor)
        result._value = apply_unary(primitive, (x._value or x._refresh()) if type(x) is Tensor else as_value(x))
        result._memory = result._grad = None
        return result

    def binary(x1: ArrayLike, x2: ArrayLike, /, out: Any = None, **options: Any) -> Tensor:
        if out is not None or options:
            return _call_with_keywords(original, primitives, (x1, x2), out, options)
        if type(x1) is Tensor and type(x2) is Tensor:
            x, y = x1._value or x1._refresh(), x2._value or x2._refresh()
        elif type(x1) is Tensor and type(x2) in NUMBERS:
            x, y = x1._value or x1._refresh(), x2
        elif {type(x1), type(x2)} <= NUMBERS and (made := try_numpy(original, (x1, x2))) is not NotImplemented:
            return made  # Python's integers may lie beyond any dtype, for which each ufunc has its own rules.
        else:
            x, y = operands(x1, x2)
            x = leading(x, y)
        result = _new(Tensor)
        result._value = apply_binary(primitive, x, y)
        result._memory = result._grad = None
        return result

    def general(*args: ArrayLike, out: Any = None, **options: Any) -> Any:
        inputs, outs = args[: original.nin], args[original.nin :]
        if not original.nin <= len(args) <= original.nargs or (outs and out is not None):
            raise TypeError(f"{original.__name__} takes {original.nin} inputs and at most {original.nout} outputs")
        if outs:
            out = outs + (None,) * (original.nargs - len(args))
        return _call_with_keywords(original, primitives, inputs, out, options)

    function: Any = general if original.nout > 1 or original.nin > 2 else unary if original.nin == 1 else binary
    function.__name__ = function.__qualname__ = original.__name__
    function.__module__ = "tensorlite"
    function.__doc__ = f"As the ufunc `numpy.{original.__name__}`, element by element, with its keywords and methods."
    vars(function).update({name: getattr(original, name) for name in _ATTRIBUTES})
    vars(function).update({name: _method(name, original) for name in _METHODS})
    FUNCTIONS[original] = function
    return function


def _method(name: str, original: np.ufunc) -> Callable[..., Any]:
    """Return a ufunc's method, whose code loads at its first call."""

    def method(*args: Any, **kwargs: Any) -> Any:
        if name in _FOLDS and (result := try_numpy(getattr(original, name), args, kwargs)) is not NotImplemented:
            return result
        return getattr(import_module("tensorlite.ops.ufunc_methods"), name)(original, *args, **kwargs)

    method.__name__, method.__doc__ = name, _METHODS[name]
    return method


def _call_with_keywords(
    original: np.ufunc, primitives: tuple[Primitive, ...], args: tuple[Any, ...], out: Any, options: dict[str, Any]
) -> Any:
    """Call a ufunc with keywords: NumPy's own if it can be, which writes into `out` without a temporary."""

    def write(memory: np.ndarray, *inputs: Any, **keywords: Any) -> None:
        original(*inputs, out=memory, **keywords)

    target = out[0] if type(out) is tuple and len(out) == 1 else out
    if out is None and "where" not in options:  # What `where` skips is 0 here, and uninitialised in NumPy.
        if (result := try_numpy(original, args, options)) is not NotImplemented:
            return result
    elif isinstance(target, Tensor | np.ndarray) and try_numpy_in_place(write, as_target(target), *args, **options):
        return target
    return _call_primitives(original, primitives, args, (None,) * original.nout if out is None else out, **options)


def _call_primitives(
    original: np.ufunc,
    primitives: tuple[Primitive, ...],
    args: tuple[Any, ...],
    out: Any,
    *,
    where: ArrayLike = True,
    casting: Any = "same_kind",
    order: str | None = "K",
    dtype: Any = None,
    subok: bool = True,
    signature: Any = None,
) -> Any:
    """Call a ufunc's primitives with its keywords."""
    name = original.__name__
    outs = out if type(out) is tuple else (out,) * (original.nout if out is ... else 1)
    if len(outs) != original.nout:
        raise (ValueError if type(out) is tuple else TypeError)(f"{name} needs a tuple of {original.nout} as out")
    device = device_of((*args, *outs, where))
    values = [operand(x, device) for x in args]
    if dtype is not None or signature is not None or casting != "same_kind":
        values = _cast_to_loop(original, values, dtype, signature, casting, device)
    values[0] = leading(values[0], values[-1])
    mask = None
    if where is not True:
        mask = as_value(where, None if hasattr(where, "dtype") else np.dtype(bool), device)
        if mask.dtype.kind != "b":
            raise TypeError(f"{name} needs a boolean array as where, not {mask.dtype}")
        # What is left out must cause no warning or error, so a number in the function's domain replaces it.
        harmless = original is not np.arctanh
        values = [x if type(x) in NUMBERS else pointwise.where(mask, x, harmless) for x in values]

    def finish(result: Value, out: Any) -> Any:
        given = isinstance(out, Tensor | np.ndarray)
        if mask is not None and given and np.can_cast(result.dtype, out.dtype, casting):
            result = pointwise.where(mask, as_dtype(result, out.dtype), as_value(out, None, result.device))
        elif mask is not None:
            result = pointwise.where(mask, result, False)
        if order != "K" and not given:
            result = value_of(asarray(wrap_array(result), order=order))
        return into(out, result, name, casting, broadcasts=True)

    results = [apply(primitive, *values) for primitive in primitives]
    return finish(results[0], outs[0]) if original.nout == 1 else tuple(map(finish, results, outs))


def _cast_to_loop(
    original: np.ufunc, values: list[Any], dtype: Any, signature: Any, casting: Any, device: Any
) -> list[Any]:
    """Cast operands to the loop that NumPy picks for these keywords."""
    if dtype is not None:
        if signature is not None:
            raise TypeError(f"{original.__name__} takes a dtype or a signature, not both")
        signature = (None,) * original.nin + (dtypes.checked(dtype),) * original.nout
    kinds = (*map(dtypes.dtype_of, values), *(None,) * original.nout)
    fixed = {} if signature is None else {"signature": signature}
    if casting in ("no", "equiv"):
        # With a Python number these can crash `resolve_dtypes`, so a call without elements checks them.
        original(*(np.empty(0, x.dtype) if type(x) is Value else x for x in values), casting=casting, **fixed)
        casting = "safe"
    loop = original.resolve_dtypes(kinds, casting=casting, **fixed)
    return [
        as_value(value, kind, device) if type(value) in NUMBERS else as_dtype(value, kind)
        for value, kind in zip(values, loop, strict=False)
    ]


UFUNCS = {original.__name__: define_ufunc(original, primitive) for original, primitive in pointwise.UFUNCS.items()}
"""The everyday ufuncs, by name."""
