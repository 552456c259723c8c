"""Handing Tensors to code that knows only ndarrays, and taking its results back."""

from __future__ import annotations

from typing import Any

import numpy as np

from tensorlite.core import dtypes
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


def on_host(x: Any) -> Any:
    """Return the values of a Tensor that decides a result's shape, and anything else as it is."""
    return peek(value_of(x), "a result whose shape depends on them")[()] if isinstance(x, Tensor) else x


def needs_gradient(nest: Any) -> bool:
    """Say whether handing a nest to NumPy would cut off a gradient."""
    return current().taping and can_flow(*(value_of(x).node for x in flatten(nest)[0] if isinstance(x, Tensor)))


def from_numpy(made: np.ndarray | np.generic, device: Any = None) -> Tensor:
    """Return a Tensor that takes over an array or a scalar which nothing else holds."""
    device = find_device(device)
    value = Value(device.from_host(np.asarray(made, dtypes.checked(made.dtype))), device)
    return wrap_array(value) if type(made) is np.ndarray else wrap(value)


def from_numpy_if_numeric(made: Any, device: Any = None) -> Any:
    """As `from_numpy`, but return strings, records, masked arrays and other objects as they are."""
    is_numeric = (type(made) is np.ndarray or isinstance(made, np.generic)) and made.dtype.kind in "biufc"
    return from_numpy(made, device) if is_numeric else made
