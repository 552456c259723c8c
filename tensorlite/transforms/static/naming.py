"""The names of a graph's inputs, outputs and weights, and matching a call's arguments to them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from tensorlite.core.nests import Opener, Structure, flatten, flatten_like
from tensorlite.graph.named_program import unique
from tensorlite.handle.memory import root_of, value_of
from tensorlite.handle.tensor import Tensor
from tensorlite.ops.random import STATE
from tensorlite.transforms.boundary import is_module
from tensorlite.transforms.jit.purity import is_ours


def is_array(thing: Any) -> bool:
    return isinstance(thing, Tensor | np.ndarray | np.generic)


def _paths(structure: Structure, prefix: str) -> Iterator[str]:
    if structure is None:
        yield prefix
        return
    kind, keys, children = structure
    for key, child in zip(keys or getattr(kind, "_fields", None) or range(len(children)), children, strict=True):
        yield from _paths(child, f"{prefix}.{key}" if prefix else str(key))


def named_leaves(nest: Any, default: str, opener: Opener) -> list[tuple[str, Any]]:
    """Return a nest's leaves with their dotted paths, which start with `default` unless its entries have names."""
    leaves, structure = flatten(nest, opener)
    has_names = isinstance(nest, dict) or hasattr(nest, "_fields")
    return [
        (path or default, x) for path, x in zip(_paths(structure, "" if has_names else default), leaves, strict=True)
    ]


def gives_names(thing: Any) -> bool:
    """Say whether an object is a Module or an optimizer."""
    return _is_owner(type(thing))  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _is_owner(kind: type) -> bool:
    return any(is_ours(base) and base.__name__ in ("Module", "Optimizer") for base in kind.__mro__)


def names_of_weights(used: Container[int], owners: Iterable[Any], variables: Mapping[str, Any]) -> dict[int, str]:
    """Name Tensors, by their identity, after the outermost Module or the optimizer that holds each, or a variable.

    Where there are several such Modules, each name starts with that of the Module.
    """
    owners, called = list(filter(gives_names, owners)), {id(thing): name for name, thing in variables.items()}
    members = [
        (id(root_of(tensor)), module, path)
        for module in filter(is_module, owners)
        for path, tensor in (*module.named_parameters(), *module.named_buffers())
    ]
    holders = {key: rest for key, *rest in sorted(members, key=lambda each: each[2].count(".")) if key in used}
    several = len({id(module) for module, _ in holders.values()}) > 1
    names = called | {
        key: f"{called.get(id(module), type(module).__name__)}.{path}" if several else path
        for key, (module, path) in holders.items()
    }
    for optimizer in (each for each in owners if not is_module(each)):
        for at, (parameter, state) in enumerate(getattr(optimizer, "state", {}).items()):
            for key, held in state.items():
                if isinstance(held, Tensor):
                    is_own = root_of(held) is held
                    names[id(root_of(held))] = f"{names.get(id(parameter), at)}.{key}" if is_own else str(key)
        for group in getattr(optimizer, "param_groups", ()):
            names.update({id(dial): key for key, dial in group.for_rules().items() if isinstance(dial, Tensor)})
    return names | {id(STATE): "random_state"}


def variables_of(function: Callable[..., Any]) -> Mapping[str, Any]:
    """Return the global and the enclosing variables that a function names."""
    try:
        enclosing, named_globals, *_ = inspect.getclosurevars(function)
    except (TypeError, ValueError):  # It is another kind of callable, or one of them has no value yet.
        return {}
    return {**named_globals, **enclosing}


def parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """Return what a function, or a Module's `forward`, calls its first positional arguments."""
    try:
        parameters = inspect.signature(function.forward if is_module(function) else function).parameters  # type: ignore[attr-defined]
        names = [each.name for each in parameters.values() if each.kind <= each.POSITIONAL_OR_KEYWORD][:count]
    except ValueError:  # A built-in function may have no signature.
        names = []
    while len(names) < count:
        names.append(unique("input", names))
    return names


class Signature:
    """A graph's arguments. Each is a nest of inputs, and of Python values that are fixed."""

    def __init__(self, examples: Mapping[str, Any]) -> None:
        self.inputs: dict[str, Any] = {}
        """By name, the example of each input. A caller may clear them."""
        self._fixed: dict[str, Any] = {}
        self._arguments: list[tuple[str, Structure, list[str]]] = []
        for argument, example in examples.items():
            leaves, structure = flatten(example)
            names = []
            for path, leaf in zip(_paths(structure, argument), leaves, strict=True):
                chosen = getattr(value_of(leaf).data, "name", None) if isinstance(leaf, Tensor) else None
                if chosen in self.inputs:
                    raise ValueError(f"the graph already has an input named {chosen!r}")
                names.append(chosen or unique(path, self.inputs | self._fixed))
                (self.inputs if is_array(leaf) else self._fixed)[names[-1]] = leaf
            self._arguments.append((argument if structure else names[0], structure, names))

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
        """Return what a call gives for each input. A keyword names an argument, or one input within a nest."""
        takes = f"the graph takes {', '.join(name for name, *_ in self._arguments) or 'no input'}"
        if len(args) > len(self._arguments):
            raise TypeError(f"{takes}, but got {len(args)} arguments")
        given: dict[str, Any] = {}
        nests = {name: (structure, names) for name, structure, names in self._arguments}
        for name, argument in (*zip(nests, args, strict=False), *kwargs.items()):
            if name not in nests and name not in self.inputs:
                raise TypeError(f"{takes}, and has no input named {name!r}")
            structure, names = nests.get(name, (None, [name]))
            if (leaves := flatten_like(structure, argument)) is None:
                paths = ", ".join(_paths(structure, name))
                raise TypeError(f"the graph needs {name} nested as its example was, with {paths}")
            for each, leaf in zip(names, leaves, strict=True):
                if each in given:
                    raise TypeError(f"the graph got {each} twice")
                given[each] = leaf
        if missing := [name for name in self.inputs if name not in given]:
            raise TypeError(f"{takes}, and got nothing for {', '.join(missing)}")
        for name, fixed in self._fixed.items():
            if (leaf := given.get(name, fixed)) is not fixed and (is_array(leaf) or leaf != fixed):
                raise ValueError(f"the graph was captured with {fixed!r} for {name}, which is now {leaf!r}")
        return [given[name] for name in self.inputs]
