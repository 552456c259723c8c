"""NumPy functions that have no definition here: NumPy runs them, as long as no gradient is lost."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.modes import current
from tensorlite.core.nests import flatten, unflatten
from tensorlite.core.tape import can_flow
from tensorlite.core.value import Value
from tensorlite.handle.dispatch import FUNCTIONS
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import value_of
from tensorlite.handle.operands import device_of
from tensorlite.handle.tensor import Tensor, linked, wrap, wrap_array
from tensorlite.ops.conversion import as_tensor
from tensorlite.ops.results import into


def run_in_numpy(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = f"np.{function.__name__}"
    out = kwargs.pop("out", None)
    leaves, structure = flatten((args, kwargs))
    device = device_of(leaves) or as_tensor(0).device
    tracked = current().taping and can_flow(*(value_of(x).node for x in leaves if isinstance(x, Tensor)))
    arrays = [_read_only(value_of(x), name) if isinstance(x, Tensor) else x for x in leaves]
    args, kwargs = unflatten(structure, arrays)
    results, result_structure = flatten(function(*args, **kwargs))

    def convert(result: Any) -> Any:
        numeric = isinstance(result, np.ndarray | np.generic) and result.dtype.kind in "biufc"
        if tracked and (
            is_inexact(result.dtype) if numeric else isinstance(result, float | complex | np.ndarray | None)
        ):
            raise NotImplementedError(f"{name} has no gradient in tensorlite; pass x.detach() if none is needed")
        if not numeric:
            return result
        value = Value(device.from_host(np.array(result)), device)
        if isinstance(result, np.generic):
            return wrap(value)
        tensor = wrap_array(value)
        # What NumPy returned as a view is a copy here, so a write to it must not seem to work.
        return tensor if result.flags.writeable else linked(value.with_node(None), tensor, (), writeable=False)

    result = unflatten(result_structure, [convert(each) for each in results])
    return result if out is None else into(out, value_of(result), function.__name__)


def _read_only(value: Value, name: str) -> Any:
    data = peek(value, name)
    if isinstance(data, np.ndarray):
        data = data.view()
        data.flags.writeable = False
    return data


FUNCTIONS[None] = run_in_numpy
