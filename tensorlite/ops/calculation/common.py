"""Small steps that many calculations share."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.primitive import Primitive
from tensorlite.handle.convert import as_value, device_of
from tensorlite.handle.memory import value_of
from tensorlite.handle.tensor import ArrayLike, Axis, Tensor, wrap
from tensorlite.ops.creation import asarray
from tensorlite.ops.reductions import sorted_axes
from tensorlite.primitives.complaints import complain


def together(*items: ArrayLike) -> list[Tensor]:
    """Return Tensors. What is not one yet follows the others to their device."""
    device = device_of(items)
    return [item if isinstance(item, Tensor) else asarray(item, device=device) for item in items]


def run(primitive: Primitive, *tensors: Tensor, **params: Any) -> Tensor:
    return wrap(primitive(*map(value_of, tensors), **params))


def fresh(x: Tensor) -> Tensor:
    """Return a result that nothing else holds as NumPy would: owning its memory, and a scalar if it is 0-d."""
    return wrap(value_of(x))


def floating(x: Tensor) -> Tensor:
    return x if is_inexact(x.dtype) else x.astype(np.float64)


def refuse(faults: Any, message: str, kind: type[Exception] = ValueError, for_each: bool = False) -> None:
    """Raise, or warn if `kind` is a warning, if any of some booleans is true. It works in a recorded program too."""
    complain(as_value(faults), kind=kind, message=message, for_each=for_each)


def as_rows(a: Tensor, axis: Axis, keepdims: bool = False) -> tuple[Tensor, tuple[Any, ...]]:
    """Return `a` with the axes to be reduced merged into a last one, and the shape of the reduction's result."""
    axes = sorted_axes(axis, a.ndim)
    others = [each for each in range(a.ndim) if each not in axes]
    kept = tuple([a.shape[each] for each in others])
    rows = a.transpose([*others, *axes]).reshape((*kept, math.prod([a.shape[each] for each in axes])))
    return rows, tuple([1 if each in axes else size for each, size in enumerate(a.shape)]) if keepdims else kept
