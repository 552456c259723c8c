"""Handing Tensors to code that knows only ndarrays, and taking its results back."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core.device import Device
from tensorlite.core.device import device as find_device
from tensorlite.core.modes import current
from tensorlite.core.nests import flatten, map_leaves
from tensorlite.core.tape import can_flow
from tensorlite.core.value import Value
from tensorlite.handle.host_access import peek
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.tensor import Tensor, wrap, wrap_array


def to_numpy(nest: Any, how: str) -> Any:
    """Return a nest with each Tensor's values in its place, off the tape, to be read at once and not kept."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        data = np.asarray(peek(value_of(leaf), how)).view()
        data.flags.writeable = False  # A write here would pass by the tape.
        return data[()] if is_scalar(leaf) else data

    return map_leaves(convert, nest)


def needs_gradient(nest: Any) -> bool:
    """Say whether handing a nest to NumPy would cut off a gradient."""
    return current().taping and can_flow(*(value_of(x).node for x in flatten(nest)[0] if isinstance(x, Tensor)))


def from_numpy(made: Any, device: Device | None = None) -> Any:
    """Return a Tensor that takes over a numeric array or scalar which nothing else holds. The rest stays as it is."""
    if type(made) is not np.ndarray and not isinstance(made, np.generic):
        return made
    if made.dtype.kind not in "biufc":
        return made
    device = find_device(device)
    value = Value(device.from_host(np.asarray(made, made.dtype.newbyteorder("="))), device)
    return wrap_array(value) if type(made) is np.ndarray else wrap(value)
