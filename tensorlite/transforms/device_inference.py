"""Which device a transform puts NumPy arguments on, since it cannot wait to see which Tensor they meet."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from types import ModuleType
from typing import Any

from tensorlite.core.device import Device
from tensorlite.core.modes import current
from tensorlite.core.profiler import DEVICES
from tensorlite.handle.operands import device_of
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import is_module

_MOST_ITEMS = 16


def infer_device(function: Any, leaves: Sequence[Any]) -> Device | None:
    """Return the device of the Tensor arguments, or of the block, or else that of the weights which `function` names.

    None stands for the default device.
    """
    found = device_of(leaves) or current().device
    if found is not None or len(DEVICES) < 2:
        return found
    named = list(leaves)
    while function is not None:
        named += [function, getattr(function, "__self__", None)]
        with suppress(TypeError, ValueError):  # It is another kind of callable, or a variable has no value yet.
            enclosing, named_globals, *_ = inspect.getclosurevars(function)
            named += [*enclosing.values(), *named_globals.values()]
        function = getattr(function, "__wrapped__", None)
    tensors = list(_tensors(named, depth=2))
    devices = {each.device for each in tensors if each.requires_grad} or {each.device for each in tensors}
    return devices.pop() if len(devices) == 1 else None


def _tensors(things: Iterable[Any], depth: int) -> Iterator[Tensor]:
    """Yield the Tensors near the top of some containers and objects, and a parameter of each Module."""
    for thing in things:
        if isinstance(thing, Tensor):
            yield thing
        elif is_module(thing):
            yield from (parameter for _, parameter in islice(thing.named_parameters(), 1))
        elif depth and not callable(thing) and not isinstance(thing, ModuleType):
            inner = thing if isinstance(thing, list | tuple | dict) else getattr(thing, "__dict__", ())
            yield from _tensors(islice(inner.values() if isinstance(inner, dict) else inner, _MOST_ITEMS), depth - 1)
