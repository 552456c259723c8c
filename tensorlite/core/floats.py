"""The stand-in for a Python float that `jit` takes for an input."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np


def _operators(function: Any, follows: bool = True) -> tuple[Any, Any]:
    def apply(self: Float, other: Any, operands: tuple[Any, Any]) -> Any:
        if type(other) in (Float, float, int, bool):
            return self.book.compute(function, operands, follows)
        if hasattr(other, "__array_ufunc__") or isinstance(other, np.generic):
            return NotImplemented
        return function(*(float(x) if x is self else x for x in operands))

    return lambda self, other: apply(self, other, (self, other)), lambda self, other: apply(self, other, (other, self))


def _method(function: Any, follows: bool = False) -> Any:
    return lambda self, *arguments: self.book.compute(function, (self, *arguments), follows)


class Float:
    """Acts as its number does, and reports every use to its `book`, the tracer's record of float arguments.

    It is no subclass of float, whose value native code could read unseen.
    """

    __slots__ = ("__weakref__", "book", "name", "number")
    kind = float

    def __init__(self, book: Any, name: str, number: float) -> None:
        self.book = book
        self.name = name
        self.number = number

    __class__: Any = property(lambda self: float)  # Which isinstance believes.

    __add__, __radd__ = _operators(operator.add)
    __sub__, __rsub__ = _operators(operator.sub)
    __mul__, __rmul__ = _operators(operator.mul)
    __truediv__, __rtruediv__ = _operators(operator.truediv)
    __floordiv__, __rfloordiv__ = _operators(operator.floordiv)
    __mod__, __rmod__ = _operators(operator.mod)
    __pow__, __rpow__ = _operators(operator.pow)
    __divmod__, __rdivmod__ = _operators(divmod)
    __lt__, __gt__ = _operators(operator.lt)
    __le__, __ge__ = _operators(operator.le)
    __eq__, __ne__ = _operators(operator.eq)[0], _operators(operator.ne)[0]
    __neg__, __pos__, __abs__, __round__ = (_method(f, True) for f in (operator.neg, operator.pos, abs, round))
    __float__, __int__, __bool__, __hash__ = map(_method, (float, int, bool, hash))
    __floor__, __ceil__, __trunc__ = map(_method, (math.floor, math.ceil, math.trunc))
    __repr__, __format__ = map(_method, (repr, format))

    def __getattr__(self, name: str) -> Any:
        getattr(self.number, name)  # A look for what no float has says nothing of the value.
        return getattr(float(self), name)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.array(float(self), dtype)

    def __array_ufunc__(self, *args: Any, **kwargs: Any) -> Any:
        return self.book.array_ufunc(self, *args, **kwargs)

    def __array_function__(self, *args: Any) -> Any:
        return self.book.array_function(self, *args)
