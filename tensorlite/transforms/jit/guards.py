"""Facts about Python state that a trace relies on.

A fact is read off one object, and often leads to another. At first each must lead to the very object that it did.
Once another of the same kind has taken that place, the object is *loose*: any will do of which the same facts hold.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from enum import Enum, auto
from functools import cache
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from tensorlite.handle.memory import View
from tensorlite.transforms.jit.source import Source, listed

Place = tuple[str, tuple[str, int]]
"""How the user's code names something, and the line where it does."""

MISSING = object()
_BY_VALUE = (float, complex, slice, np.generic, tuple, int, str, bytes, range)
_FEW = 64
"""More members than this are checked by a loop, since code for each would take long to compile."""
_GONE = (AttributeError, LookupError, TypeError, ValueError)
"""What a deleted variable, a collection of another length or a function without a closure raises."""


def key_of(constant: Any) -> Any:
    """Return something that is equal only for constants that behave alike, unlike 1 and 1.0, or 0.0 and -0.0."""
    kind = type(constant)
    if kind in (float, complex, slice) or isinstance(constant, np.generic):
        return kind, repr(constant) if kind is not float else constant.hex()
    if kind is tuple:
        return tuple([key_of(part) for part in constant])
    return (kind, constant) if kind in (int, bool, str, bytes, range) else id(constant)


def alike(now: Any, then: Any) -> bool:
    return bool(key_of(now) == key_of(then))


def _all_alike(now: Collection[Any], then: list[Any]) -> bool:
    return len(now) == len(then) and (all(map(is_, now, then)) or all(map(alike, now, then)))


def form_of(tensor: Any) -> Any:
    """Return what a trace assumes of a Tensor, apart from its Value: how it is a view, or whether it is a scalar."""
    memory = tensor._memory
    return (memory.cut, memory.writeable) if type(memory) is View else memory is None and not tensor._value.data.shape


def _raw(array: np.ndarray) -> Any:
    return array.ravel("K").view(np.uint8)


def _holds(array: np.ndarray, then: Any) -> bool:
    # Unlike ==, startswith reads the array where it lies.
    return bool((array.shape, array.strides, array.dtype) == then[0] and then[1].startswith(_raw(array)))


HELPERS = {"alike": alike, "all_alike": _all_alike, "form_of": form_of, "holds": _holds, "MISSING": MISSING}


@cache
def _reader(read: str) -> Callable[[Any, Any], Any]:
    return eval(f"lambda holder, key: {read.format('holder', 'key')}", dict(HELPERS))


class Test(Enum):
    SAME = auto()
    """It is the same object, or an equal number or string."""
    MEMBERS = auto()
    """So is each thing that it holds, in order."""
    EQUAL = auto()


class Fact(NamedTuple):
    read: str
    """An expression of the holder `{0}` and the key `{1}`, which runs none of the user's code."""
    holder: Any
    key: Any
    then: Any
    test: Test
    place: Place
    lasting: bool
    """It cannot change, so it needs checking only where something is loose."""

    @property
    def targets(self) -> Any:
        return self.then if self.test is Test.MEMBERS else [self.then] * (self.test is Test.SAME)


class Guards:
    """Each method that takes a place notes how something is now."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.facts: list[Fact] = []
        self.described: set[int] = set()
        """The objects that matter only through the facts about them."""
        self.fixed: set[int] = set()
        """Those that are also used in some way that no fact follows, and so can never be loose."""
        self.loose: set[int] = set()

    def note(
        self, read: str, holder: Any, place: Place, key: Any = None, test: Test = Test.SAME, lasting: bool = False
    ) -> Any:
        """Add a fact, and return what it finds."""
        then = _reader(read)(holder, key)
        self.facts.append(Fact(read, holder, key, list(then) if test is Test.MEMBERS else then, test, place, lasting))
        return then

    def entry(self, entries: Mapping[Any, Any], name: Any, place: Place) -> None:
        """Guard one entry of a namespace, or its absence."""
        self.note("{0}[{1}]" if name in entries else "({1} in {0})", entries, place, name)

    def length(self, collection: Collection[Any], place: Place) -> None:
        self.note("len({0})", collection, place, test=Test.EQUAL)

    def members(self, collection: Collection[Any], place: Place) -> None:
        self.note("{0}", collection, place, test=Test.MEMBERS, lasting=isinstance(collection, tuple | frozenset))

    def keys(self, entries: Mapping[Any, Any], place: Place) -> None:
        if all(type(key) is str for key in entries):
            self.note("[*{0}]", entries, place, test=Test.EQUAL)
        else:
            self.members(entries, place)

    def mapping(self, entries: Mapping[Any, Any], place: Place) -> None:
        """Guard a mapping's keys, their order and their values."""
        self.keys(entries, place)
        if type(entries) is dict and len(entries) <= _FEW and all(type(key) is str for key in entries):
            for name in entries:
                self.entry(entries, name, place)
        else:
            self.note("{0}.values()", entries, place, test=Test.MEMBERS)

    def content(self, array: np.ndarray, place: Place) -> None:
        self.arrays.append(array)
        self.note("holds({0}, {1})", array, place, ((array.shape, array.strides, array.dtype), _raw(array).tobytes()))

    def changes(self, successors: dict[int, Any]) -> Iterator[tuple[Place, Any, Any]]:
        """Yield the place, the old object and the new wherever a fact finds another, or MISSING where it fails.

        `successors` holds, by identity, the objects that stand for others. Those that are found join it.
        """
        for fact in self.facts:
            try:
                now = _reader(fact.read)(successors.get(id(fact.holder), fact.holder), fact.key)
                found = list(now) if fact.test is Test.MEMBERS else [now] * (fact.test is Test.SAME)
                holds = now == fact.then if fact.test is Test.EQUAL else len(found) == len(fact.targets)
            except _GONE:
                holds = False
            if not holds:
                yield fact.place, MISSING, MISSING
                continue
            for old, new in zip(fact.targets, found, strict=True):
                if new is not old:
                    if self.can_loosen(old, new):
                        successors.setdefault(id(old), new)
                    yield fact.place, old, new

    def can_loosen(self, old: Any, new: Any) -> bool:
        return type(new) is type(old) and id(old) in self.described and id(old) not in self.fixed

    def write(self, source: Source, otherwise: Any) -> None:
        """Add code that returns `otherwise` unless every fact holds. Each loose object gets a variable."""
        with source.catching(_GONE, otherwise):
            for fact in self.facts:
                if fact.lasting and self.loose.isdisjoint(map(id, (fact.holder, *fact.targets))):
                    continue
                found = [fact.read.format(source(fact.holder), source(fact.key))]
                if fact.test is Test.EQUAL:
                    source.require(f"{found[0]} == {source(fact.then)}", otherwise)
                    continue
                if len(fact.targets) > _FEW and self.loose.isdisjoint(map(id, fact.then)):
                    source.require(f"all_alike({found[0]}, {source(fact.then)})", otherwise)
                    continue
                if fact.test is Test.MEMBERS:
                    collection, found = found[0], [f"m{position}" for position in range(len(fact.then))]
                    source.add(f"{listed(found)} = {collection}")
                for now, then in zip(found, fact.targets, strict=True):
                    source.require(self._is(source, now, then), otherwise)

    def _is(self, source: Source, now: str, then: Any) -> str:
        if id(then) not in self.loose:
            by_value = isinstance(then, _BY_VALUE) and type(then) is not bool
            return f"{now} is {source(then)}" + f" or alike({now}, {source(then)})" * by_value
        if id(then) in source.variables:
            return f"{now} is {source(then)}"
        source.variables[id(then)] = name = f"x{len(source.variables)}"
        return f"type({name} := {now}) is {source(type(then))}"
