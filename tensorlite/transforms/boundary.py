"""What every transform does with the values that go in and come out."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from tensorlite.core.modes import current
from tensorlite.core.nests import map_leaves
from tensorlite.core.tape import can_flow
from tensorlite.core.value import Value
from tensorlite.handle.leaving import share
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.tensor import Tensor, wrap, wrap_array


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | np.ndarray | np.generic | int | float | complex)


def is_mutable(leaf: Any) -> bool:
    """Say whether a numeric leaf is an array, as opposed to a scalar or a number."""
    return isinstance(leaf, np.ndarray) or (isinstance(leaf, Tensor) and not is_scalar(leaf))


def wrap_like(value: Value, leaf: Any) -> Tensor:
    """Wrap `value` as a scalar or an array, whichever `leaf` is."""
    return wrap_array(value) if is_mutable(leaf) else wrap(value)


def has_tensor(leaves: Iterable[Any]) -> bool:
    return any(isinstance(leaf, Tensor) for leaf in leaves)


def to_numpy(nest: Any) -> Any:
    """Return the results of a call that was given no Tensor: NumPy values, unless something must flow on."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or can_flow(value_of(leaf).node):
            return leaf
        array = share(leaf, "returning an ndarray")
        return array[()] if is_scalar(leaf) else array

    return nest if current().recorder is not None else map_leaves(convert, nest)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def named_after(function: Any) -> Any:
    """Return a decorator that passes on a function's name and signature, but not an object's attributes."""
    return functools.wraps(function, updated=())
