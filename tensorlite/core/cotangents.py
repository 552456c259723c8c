"""The forms of cotangent that are not plain arrays. Backward knows them by their `shape`, which is None.

`Patch` and `Owned` keep the backward pass of a loop of small reads and writes linear in its length.
"""

from __future__ import annotations

from typing import Any

Path = tuple[tuple[Any, dict[str, Any]], ...]
"""View primitives with their params, which lead from an array to a part of it."""


class Patch:
    """A cotangent that is zero except for `values`, at the end of `path` and then at `indices`."""

    __slots__ = ("indices", "path", "values")
    shape, size = None, 0

    def __init__(self, values: Any, path: Path, indices: tuple[Any, ...] = ()) -> None:
        self.values = values
        self.path = path
        self.indices = indices


class Owned:
    """A cotangent that nothing else can see, so that the engine may change it in place."""

    __slots__ = ("array",)
    shape, size = None, 0

    def __init__(self, array: Any) -> None:
        self.array = array


class PendingSum(list[Any]):
    """Small arrays that are still to be added up, which one call does faster than a call for each."""

    shape, size = None, 0


class PerResult(dict[int, Any]):
    """The cotangents of those results of an operation that have one, by position."""

    shape = None

    @property
    def size(self) -> int:
        return sum(part.size for part in self.values())


def parts_of(thing: Any) -> list[Any]:
    """Return the arrays, numbers and Nones in a cotangent of any form, or in nested tuples and lists."""
    if type(thing) is Patch:
        return [thing.values]
    if type(thing) is Owned:
        return [thing.array]
    if isinstance(thing, tuple | list | PerResult):
        return [part for each in (thing.values() if type(thing) is PerResult else thing) for part in parts_of(each)]
    return [thing]
