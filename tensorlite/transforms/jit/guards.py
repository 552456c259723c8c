"""Guards: the checks that the Python state which a trace relies on is as it was.

A guard reads something off one object, such as an attribute, and at first must find the very object that it found
during the trace. Once that has been replaced by another of its type, as when a list is rebuilt at each step, it
is *loose*: any object will do there that passes the guards of the first.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import Context
from enum import Enum, auto
from functools import cache
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from tensorlite.handle.memory import View
from tensorlite.transforms.jit.codegen import FunctionBuilder, listed

Place = tuple[str, tuple[str, int]]
"""How the user's code names something, and the file and line where it does."""
Rejection = tuple[str, tuple[str, int]]
"""Why no trace can stand in for a call, and the user's file and line."""

MISSING = object()
_BY_VALUE = (float, complex, slice, np.generic, tuple, int, str, bytes, range)
_FEW = 64
"""More members than this are checked by a loop, since code for each would take long to compile."""
_GONE = (AttributeError, LookupError, TypeError, ValueError)
"""What a deleted variable, a collection of another length or a function without a closure raises."""


def key_of(constant: Any) -> Any:
    """Return something that is equal only for constants that behave alike, unlike 1 and 1.0, or 0.0 and -0.0."""
    kind = type(constant)
    if kind in (float, complex):
        return kind, repr(constant) if kind is complex else constant.hex()
    if isinstance(constant, np.generic):
        return constant.dtype, constant.tobytes()
    if kind in (slice, range):
        return kind, key_of((constant.start, constant.stop, constant.step))
    if kind is tuple:
        return tuple([key_of(part) for part in constant])
    return (kind, constant) if kind in (int, bool, str, bytes) else id(constant)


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


def error_handlers() -> dict[str, Any]:
    """Return the kinds of floating-point error on which `np.errstate` now has NumPy do more than warn."""
    return {kind: action for kind, action in np.geterr().items() if action not in ("ignore", "warn")}


def _variable_set_by(setter: Callable[[], Any]) -> Any:
    (context := Context()).run(setter)
    return next(iter(context))


_NUMPY_SETTINGS = {
    "np.errstate": (_variable_set_by(np.seterr), error_handlers),
    "np.printoptions": (_variable_set_by(np.set_printoptions), np.get_printoptions),
}
"""For each, the context variable in which NumPy keeps it, which is quick to compare, and what matters about it."""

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


class Guard(NamedTuple):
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


class Change(NamedTuple):
    """A guard finds another object than it did. Both are MISSING if it fails in another way."""

    place: Place
    old: Any
    new: Any

    @property
    def matters(self) -> bool:
        """Whether it is more than an equal number or string in the place of another."""
        return self.old is MISSING or not alike(self.old, self.new)


class Guards:
    """Each method that takes a place adds guards for how something is now."""

    def __init__(self) -> None:
        self.arrays: list[np.ndarray] = []
        self.all: list[Guard] = []
        self.described: set[int] = set()
        """The objects that matter only through the guards about them."""
        self.fixed: set[int] = set()
        """Those that are also used in some way that no guard follows, and so can never be loose."""
        self.loose: set[int] = set()

    def add(
        self, read: str, holder: Any, place: Place, key: Any = None, test: Test = Test.SAME, lasting: bool = False
    ) -> Any:
        """Add a guard, and return what it finds."""
        then = _reader(read)(holder, key)
        self.all.append(Guard(read, holder, key, list(then) if test is Test.MEMBERS else then, test, place, lasting))
        return then

    def entry(self, entries: Mapping[Any, Any], name: Any, place: Place) -> None:
        """Guard one entry of a namespace, or its absence."""
        self.add("{0}[{1}]" if name in entries else "({1} in {0})", entries, place, name)

    def length(self, collection: Collection[Any], place: Place) -> None:
        self.add("len({0})", collection, place, test=Test.EQUAL)

    def members(self, collection: Collection[Any], place: Place) -> None:
        self.add("{0}", collection, place, test=Test.MEMBERS, lasting=isinstance(collection, tuple | frozenset))

    def keys(self, entries: Mapping[Any, Any], place: Place) -> None:
        if all(type(key) is str for key in entries):
            self.add("[*{0}]", entries, place, test=Test.EQUAL)
        else:
            self.members(entries, place)

    def mapping(self, entries: Mapping[Any, Any], place: Place) -> None:
        """Guard a mapping's keys, their order and their values."""
        self.keys(entries, place)
        if type(entries) is dict and len(entries) <= _FEW and all(type(key) is str for key in entries):
            for name in entries:
                self.entry(entries, name, place)
        else:
            self.add("{0}.values()", entries, place, test=Test.MEMBERS)

    def content(self, array: np.ndarray, place: Place) -> None:
        self.arrays.append(array)
        self.add("holds({0}, {1})", array, place, ((array.shape, array.strides, array.dtype), _raw(array).tobytes()))

    def numpy_settings(self, where: tuple[str, int]) -> None:
        for name, (variable, read) in _NUMPY_SETTINGS.items():
            unchanged = "({0}.get() is {1}[0] or {1}[1]() == {1}[2])"
            self.add(unchanged, variable, (name, where), (variable.get(), read, read()), Test.EQUAL)

    def changes(self, successors: dict[int, Any]) -> Iterator[Change]:
        """Yield all that the guards now find changed.

        `successors` holds, by identity, the objects that stand for others. Those that are found join it.
        """
        for guard in self.all:
            try:
                now = _reader(guard.read)(successors.get(id(guard.holder), guard.holder), guard.key)
                found = list(now) if guard.test is Test.MEMBERS else [now] * (guard.test is Test.SAME)
                holds = now == guard.then if guard.test is Test.EQUAL else len(found) == len(guard.targets)
            except _GONE:
                holds = False
            if not holds:
                yield Change(guard.place, MISSING, MISSING)
                continue
            for old, new in zip(guard.targets, found, strict=True):
                if new is not old:
                    if self.can_loosen(old, new):
                        successors.setdefault(id(old), new)
                    yield Change(guard.place, old, new)

    def can_loosen(self, old: Any, new: Any) -> bool:
        return type(new) is type(old) and id(old) in self.described and id(old) not in self.fixed

    def emit(self, code: FunctionBuilder, otherwise: Any) -> None:
        """Add code that returns `otherwise` unless every guard holds. Each loose object gets a variable."""
        with code.catching(_GONE, otherwise):
            for guard in self.all:
                if guard.lasting and self.loose.isdisjoint(map(id, (guard.holder, *guard.targets))):
                    continue
                found = [guard.read.format(code(guard.holder), code(guard.key))]
                if guard.test is Test.EQUAL:
                    code.require(f"{found[0]} == {code(guard.then)}", otherwise)
                    continue
                if len(guard.targets) > _FEW and self.loose.isdisjoint(map(id, guard.then)):
                    code.require(f"all_alike({found[0]}, {code(guard.then)})", otherwise)
                    continue
                if guard.test is Test.MEMBERS:
                    collection, found = found[0], [f"m{position}" for position in range(len(guard.then))]
                    code.add(f"{listed(found)} = {collection}")
                for now, then in zip(found, guard.targets, strict=True):
                    code.require(self._condition(code, now, then), otherwise)

    def _condition(self, code: FunctionBuilder, now: str, then: Any) -> str:
        """Return the test that the expression `now` can stand for the object `then`."""
        if id(then) not in self.loose:
            by_value = isinstance(then, _BY_VALUE) and type(then) is not bool
            return f"{now} is {code(then)}" + f" or alike({now}, {code(then)})" * by_value
        if id(then) in code.variables:
            return f"{now} is {code(then)}"
        code.variables[id(then)] = name = f"x{len(code.variables)}"
        return f"type({name} := {now}) is {code(type(then))}"
