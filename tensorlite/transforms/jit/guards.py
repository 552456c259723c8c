"""Facts about Python state that a trace relies on, checked in a few passes that run inside the interpreter's C."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from itertools import chain, repeat
from operator import contains, getitem, is_
from typing import Any

import numpy as np

Place = tuple[str, tuple[str, int]]
"""How the user's code names something, and the line where it does."""

MISSING = object()


def key_of(constant: Any) -> Any:
    """Return something that is equal only for constants that behave alike, unlike 1 and 1.0, or 0.0 and -0.0."""
    kind = type(constant)
    if kind in (float, complex, slice) or isinstance(constant, np.generic):
        return kind, repr(constant) if kind is not float else constant.hex()
    if kind is tuple:
        return tuple(map(key_of, constant))
    return (kind, constant) if kind in (int, bool, str, bytes, range) else id(constant)


class _Facts:
    """What one reading function gave for each pair of a holder and a key."""

    def __init__(self, read: Callable[..., Any], *more: Any) -> None:
        self.read = read
        self.more = [repeat(argument) for argument in more]
        self.holders: list[Any] = []
        self.keys: list[Any] = []
        self.expected: list[Any] = []
        self.places: list[Place] = []

    def add(self, holder: Any, key: Any, place: Place) -> Any:
        found = self.read(holder, key, *map(next, self.more))
        self.holders.append(holder)
        self.keys.append(key)
        self.expected.append(found)
        self.places.append(place)
        return found

    def current(self) -> Iterator[Any]:
        return map(self.read, self.holders, self.keys, *self.more)


class Guards:
    def __init__(self) -> None:
        self.items = _Facts(getitem)
        self.attributes = _Facts(getattr, MISSING)
        self.presence = _Facts(contains)
        self._sized: list[Collection[Any]] = []
        self._lengths: list[int] = []
        self._size_places: list[Place] = []
        self._collections: list[Collection[Any]] = []
        self._members: list[Any] = []
        self._member_places: list[Place] = []
        self.arrays: list[tuple[np.ndarray, Any, Place]] = []

    def length(self, collection: Collection[Any], place: Place) -> None:
        self._sized.append(collection)
        self._lengths.append(len(collection))
        self._size_places.append(place)

    def members(self, collection: Collection[Any], place: Place) -> None:
        """Guard all that a list, a set or a dict's view holds, in order."""
        self.length(collection, place)
        self._collections.append(collection)
        self._members += collection
        self._member_places += [place] * len(collection)

    def content(self, array: np.ndarray, place: Place) -> None:
        self.arrays.append((array, _content(array), place))

    def hold(self) -> bool:
        try:
            identical = (
                list(map(len, self._sized)) == self._lengths
                and all(map(is_, chain.from_iterable(self._collections), self._members))
                and all(map(is_, self.items.current(), self.items.expected))
                and all(map(is_, self.attributes.current(), self.attributes.expected))
                and not any(self.presence.current())
            )
        except (KeyError, ValueError):
            return False
        if not identical:
            return self.broken() is None
        return not self.arrays or all(_content(array) == content for array, content, _ in self.arrays)

    def broken(self) -> Place | None:
        """Return the place of something that has changed. An equal number or string in place of another has not."""
        comparisons = [
            (map(len, self._sized), self._lengths, self._size_places),
            (chain.from_iterable(self._collections), self._members, self._member_places),
            *(
                (facts.current(), facts.expected, facts.places)
                for facts in (self.items, self.attributes, self.presence)
            ),
        ]
        for current, expected, places in comparisons:
            for then, place in zip(expected, places, strict=True):
                try:
                    now = next(current)
                except (KeyError, ValueError):  # A deleted variable.
                    return place
                if now is not then and key_of(now) != key_of(then):
                    return place
        return next((place for array, content, place in self.arrays if _content(array) != content), None)


def _content(array: np.ndarray) -> Any:
    return array.shape, array.strides, array.dtype, array.tobytes("A")
