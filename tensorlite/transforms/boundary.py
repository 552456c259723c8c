"""What every transform does with the values that go in and come out."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from tensorlite.core.modes import current
from tensorlite.core.nests import Structure, flatten, map_leaves
from tensorlite.core.tape import can_flow
from tensorlite.core.value import Value
from tensorlite.handle.host_access import share
from tensorlite.handle.memory import is_scalar, value_of
from tensorlite.handle.operands import as_value
from tensorlite.handle.tensor import Tensor, wrap, wrap_array
from tensorlite.primitives.shapes import snapshot

_NUMERIC = Tensor | np.ndarray | np.generic | int | float | complex
_ATOMS = frozenset({bool, int, float, str, type(None)})


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, _NUMERIC)


def is_mutable(leaf: Any) -> bool:
    """Say whether a numeric leaf is an array, as opposed to a scalar or a number."""
    return isinstance(leaf, np.ndarray) or (isinstance(leaf, Tensor) and not is_scalar(leaf))


def wrap_like(value: Value, leaf: Any) -> Tensor:
    """Wrap `value` as a scalar or an array, whichever `leaf` is."""
    return wrap_array(value) if is_mutable(leaf) else wrap(value)


def is_module(thing: Any) -> bool:
    return type(thing) is not Tensor and hasattr(type(thing), "named_parameters")


def open_module(thing: Any) -> tuple[Callable[[list[Any]], Any], list[Any]] | None:
    """Take a Module for a nest of its parameters. One with other parameters shares its buffers."""
    if not is_module(thing):
        return None
    parameters = [parameter for _, parameter in thing.named_parameters()]

    def rebuild(leaves: list[Any]) -> Any:
        if all(map(operator.is_, leaves, parameters)):
            return thing
        pairs = zip(parameters, leaves, strict=True)
        return _copied(thing, {id(old): wrap_array(snapshot(as_value(new)), type(old)) for old, new in pairs})

    return rebuild, parameters


@functools.lru_cache(maxsize=256)
def _copies_plainly(kind: Any) -> bool:
    special = {"__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__slots__", "__new__"}
    return all(special.isdisjoint(vars(base)) for base in kind.__mro__[:-1])


def _copied(module: Any, replacements: dict[int, Any]) -> Any:
    """Return a deep copy with the same buffers, and with `replacements` by identity. Most modules need no protocol."""
    members = list(module.modules())
    plain = [member for member in members if _copies_plainly(member.__class__)]
    memo = {id(buffer): buffer for member in members if member._buffers for buffer in member.buffers(recurse=False)}
    memo |= replacements | {id(member): object.__new__(type(member)) for member in plain}
    for member in plain:
        state = vars(memo[id(member)])
        for name, value in vars(member).items():
            state[name] = value if type(value) in _ATOMS else copy.deepcopy(value, memo)
    return copy.deepcopy(module, memo)


def flatten_modules(nest: Any) -> tuple[list[Any], Structure]:
    return flatten(nest, open_module)


def has_tensor(leaves: Iterable[Any]) -> bool:
    return any(isinstance(leaf, Tensor) or is_module(leaf) for leaf in leaves)


def numpy_if_no_tensor(results: Any, *given: Any) -> Any:
    """Return a transform's results as NumPy values if it was given no Tensor."""
    return results if has_tensor(flatten(given)[0]) else to_numpy(results)


def to_numpy(nest: Any) -> Any:
    """Return the results of a call that was given no Tensor: NumPy values, unless something must flow on."""

    def convert(leaf: Any) -> Any:
        if not isinstance(leaf, Tensor) or can_flow(value_of(leaf).node):
            return leaf
        array = share(leaf, "returning an ndarray")
        return array[()] if is_scalar(leaf) else array

    recorder = current().recorder
    return nest if recorder is not None and recorder.keeps_program else map_leaves(convert, nest)


def name_of(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def named_after(function: Any) -> Any:
    """Return a decorator that passes on a function's name and signature, but not an object's attributes."""
    if not callable(function):
        hint = "; tl.autograd.grad takes Tensors" if isinstance(function, Tensor) else ""
        raise TypeError(f"a transform takes a function, not {type(function).__name__}{hint}")
    return functools.wraps(function, updated=())
