"""Turning the Values that primitives return into what a public function returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.primitive import Primitive
from tensorlite.core.sizes import same
from tensorlite.core.value import Value
from tensorlite.handle.inplace import write_result
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.ops.conversion import as_target


def run(primitive: Primitive, *tensors: Tensor, **params: Any) -> Any:
    """Apply a primitive to Tensors."""
    result = primitive(*map(value_of, tensors), **params)
    return tuple(map(wrap, result)) if primitive.multiple else wrap(result)


def as_result(x: Tensor) -> Tensor:
    """Return a temporary in the form that NumPy gives a result: no view of another, and a scalar if it is 0-d."""
    return wrap(value_of(x))


def into(out: Any, result: Value, name: str, casting: str = "same_kind", broadcasts: bool = False) -> Any:
    """Return a result as a new Tensor, or written into `out` if there is one."""
    if type(out) is tuple:
        (out,) = out
    if out is None:
        return wrap(result)
    if out is ...:
        return wrap_array(result)
    if not isinstance(out, Tensor | np.ndarray) or (isinstance(out, Tensor) and is_scalar(out)):
        raise TypeError(f"{name} needs an array to write into as out, not {out!r:.40}")
    if not broadcasts and not same(out.shape, result.shape):
        raise ValueError(f"{name} cannot put its result of shape {result.shape} into an output of shape {out.shape}")
    if not isinstance(out, Tensor):
        result = value_of(wrap(result).to("cpu"))
    write_result(as_target(out), result, name, casting)
    return out
