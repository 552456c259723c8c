"""NumPy functions that have no definition here: NumPy runs them, as long as no gradient is lost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.nests import flatten, map_leaves
from tensorlite.handle.dispatch import FUNCTIONS
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import device_of
from tensorlite.handle.tensor import view_of
from tensorlite.ops.host import from_numpy, needs_gradient, to_numpy
from tensorlite.ops.results import into


def run_in_numpy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call a function that knows only ndarrays, and return its arrays as Tensors. Raise if a gradient would be lost."""
    name = f"np.{function.__name__}"
    out = kwargs.pop("out", None)
    device, tracked = device_of(flatten((args, kwargs))[0]), needs_gradient((args, kwargs))

    def convert(result: Any) -> Any:
        numeric = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "biufc"
        if tracked and (
            is_inexact(result.dtype) if numeric else isinstance(result, float | complex | np.ndarray | None)
        ):
            raise NotImplementedError(f"{name} has no gradient in tensorlite; pass x.detach() if none is needed")
        if not numeric:
            return result
        if isinstance(result, np.generic):
            return from_numpy(result, device)
        tensor = from_numpy(np.array(result), device)
        # What NumPy returned as a view is a copy here, so a write to it must not seem to work.
        return tensor if result.flags.writeable else view_of(tensor, writeable=False)

    result = map_leaves(convert, function(*to_numpy(args, name), **to_numpy(kwargs, name)))
    return result if out is None else into(out, value_of(result), function.__name__)


FUNCTIONS[None] = run_in_numpy
