"""Nests, which JAX calls pytrees: tuples, lists and dicts of anything, flattened to leaves and rebuilt."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

Structure = tuple[Any, tuple[Any, ...] | None, tuple["Structure", ...]] | None
"""A container's type, its keys if it has any, and its children's structures. None is a leaf."""


Opener = Callable[[Any], tuple[Callable[[list[Any]], Any], list[Any]] | None]
"""Makes other objects count as containers. Returns a function that rebuilds one, and its leaves; None for a leaf."""


def flatten(nest: Any, opener: Opener | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _flatten(nest, leaves, opener)


def _flatten(nest: Any, leaves: list[Any], opener: Opener | None) -> Structure:
    kind: Any = type(nest)
    if kind is tuple or kind is list or (isinstance(nest, tuple) and hasattr(kind, "_make")):
        return kind, None, tuple([_flatten(child, leaves, opener) for child in nest])
    if kind is dict or kind is OrderedDict:
        return kind, tuple(nest), tuple([_flatten(child, leaves, opener) for child in nest.values()])
    if opener is not None and (opened := opener(nest)) is not None:
        leaves += opened[1]
        return opened[0], None, (None,) * len(opened[1])
    leaves.append(nest)
    return None


def flatten_like(structure: Structure, nest: Any, opener: Opener | None = None) -> list[Any] | None:
    """Return the part of `nest` at each leaf of `structure`, or None if it is nested otherwise.

    Dicts are matched by key, in any order. None in place of a container stands for None at each of its leaves.
    """
    if structure is None:
        return [nest]
    _, keys, children = structure
    parts: Any = None
    if nest is None:
        parts = [None] * len(children)
    elif keys is not None:
        parts = [nest[key] for key in keys] if isinstance(nest, Mapping) and set(nest) == set(keys) else None
    elif isinstance(nest, tuple | list):
        parts = nest
    elif opener is not None and (opened := opener(nest)) is not None:
        parts = opened[1]
    if parts is None or len(parts) != len(children):
        return None
    found: list[Any] = [flatten_like(child, part, opener) for child, part in zip(children, parts, strict=True)]
    return None if None in found else [leaf for leaves in found for leaf in leaves]


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    return _unflatten(structure, iter(leaves))


def _unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, children = structure
    parts = [next(leaves) if child is None else _unflatten(child, leaves) for child in children]
    if keys is not None:
        return kind(zip(keys, parts, strict=True))
    return kind._make(parts) if kind is not tuple and kind is not list and hasattr(kind, "_make") else kind(parts)


def map_leaves(function: Callable[[Any], Any], nest: Any) -> Any:
    leaves, structure = flatten(nest)
    return unflatten(structure, [function(leaf) for leaf in leaves])


def spread(prefix: Any, structure: Structure) -> list[Any]:
    """Give each leaf of `structure` the leaf of `prefix`, a shallower nest, that stands above it."""
    if structure is None:
        if flatten(prefix)[1] is not None:
            raise ValueError(f"{prefix!r} is nested more deeply than the value that it describes")
        return [prefix]
    _, keys, children = structure
    if (prefix is None or type(prefix) is int) and not any(children):
        return [prefix] * len(children)
    if isinstance(prefix, dict):
        if set(prefix) != set(keys or ()):
            raise ValueError(f"{prefix!r} must have the keys of the value that it describes, {keys}")
        parts = [prefix[key] for key in keys or ()]
    else:
        parts = list(prefix) if isinstance(prefix, tuple | list) else [prefix] * len(children)
    if len(parts) != len(children):
        raise ValueError(f"{prefix!r} has {len(parts)} entries for a nest of {len(children)}")
    return [leaf for part, child in zip(parts, children, strict=True) for leaf in spread(part, child)]
