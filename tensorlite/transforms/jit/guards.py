"""Facts about Python state that a trace relies on."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from tensorlite.transforms.jit.source import Source

Place = tuple[str, tuple[str, int]]
"""How the user's code names something, and the line where it does."""

MISSING = object()
_FIXED = ("__class__", "__code__", "__defaults__", "__dict__", "__kwdefaults__", "_memory", "cell_contents")
"""The attributes that are ours to spell out in code, which is quicker than `getattr`."""


def key_of(constant: Any) -> Any:
    """Return something that is equal only for constants that behave alike, unlike 1 and 1.0, or 0.0 and -0.0."""
    kind = type(constant)
    if kind in (float, complex, slice) or isinstance(constant, np.generic):
        return kind, repr(constant) if kind is not float else constant.hex()
    if kind is tuple:
        return tuple([key_of(part) for part in constant])
    return (kind, constant) if kind in (int, bool, str, bytes, range) else id(constant)


def _alike(now: Any, then: Any) -> bool:
    return bool(key_of(now) == key_of(then))


def _content(array: np.ndarray) -> Any:
    return array.shape, array.strides, array.dtype, array.tobytes("A")


class Guards:
    """Each method notes how something is now. An equal number or string in place of another counts as no change."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self._source = Source(alike=_alike, content=_content)
        self._places: list[Place] = []

    def _fact(self, place: Place, *conditions: str, first: str = "") -> None:
        """Add code that returns this fact's number unless the conditions hold."""
        number = len(self._places)
        self._places.append(place)
        code = [first] * bool(first) + [f"if not ({condition}): return {number}" for condition in conditions]
        # A deleted variable, or a collection of another length, raises.
        self._source.lines += [
            "try:",
            *(f"    {line}" for line in code),
            f"except (KeyError, ValueError): return {number}",
        ]

    def _is(self, expression: str, then: Any) -> str:
        return f"{expression} is {self._source(then)} or alike({expression}, {self._source(then)})"

    def entry(self, entries: Mapping[str, Any], name: str, place: Place) -> None:
        """Guard one entry of a namespace, or its absence."""
        holder, key = self._source(entries), self._source(name)
        self._fact(place, self._is(f"{holder}[{key}]", entries[name]) if name in entries else f"{key} not in {holder}")

    def attribute(self, holder: Any, name: str, place: Place) -> Any:
        """Guard an attribute that runs no code when it is read, and return it."""
        then, known = getattr(holder, name, MISSING), self._source
        read = (
            f"{known(holder)}.{name}"
            if name in _FIXED
            else f"getattr({known(holder)}, {known(name)}, {known(MISSING)})"
        )
        self._fact(place, self._is(read, then))
        return then

    def length(self, collection: Collection[Any], place: Place) -> None:
        self._fact(place, f"len({self._source(collection)}) == {len(collection)}")

    def members(self, collection: Collection[Any], place: Place) -> None:
        """Guard all that a list, a set or a dict's view holds, in order."""
        names = [f"m{position}" for position in range(len(collection))]
        unpack = f"[{', '.join(names)}] = {self._source(collection)}"
        self._fact(place, *map(self._is, names, collection), first=unpack)

    def keys(self, entries: Mapping[Any, Any], place: Place) -> None:
        if all(type(key) is str for key in entries):
            self._fact(place, f"[*{self._source(entries)}] == {self._source([*entries])}")
        else:
            self.members(entries.keys(), place)

    def mapping(self, entries: Mapping[Any, Any], place: Place) -> None:
        """Guard a mapping's keys, their order and their values."""
        self.keys(entries, place)
        if type(entries) is dict and all(type(key) is str for key in entries):
            for name in entries:
                self.entry(entries, name, place)
        else:
            self.members(entries.values(), place)

    def content(self, array: np.ndarray, place: Place) -> None:
        self.arrays.append(array)
        self._fact(place, f"content({self._source(array)}) == {self._source(_content(array))}")

    def compile(self) -> Callable[[], int | None]:
        """Return a function that gives None while every fact holds, and else a number for `place`."""
        self._source.lines.append("return None")
        return self._source.function("")

    def place(self, number: int) -> Place:
        return self._places[number]
