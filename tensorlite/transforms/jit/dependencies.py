"""Finding all the Python state that a call could read, and guarding it before the call can change it.

The profiling hook tells which code is about to run. We then follow the globals and free variables that its bytecode
names. We cannot tell which object an attribute will be read from, so every attribute name met so far is followed on
every object met so far. An object whose state we cannot see rules the trace out.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import gc
import operator
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorlite.core.errors import package_of
from tensorlite.core.modes import using
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.boundary import is_module
from tensorlite.transforms.jit import bytecode, purity
from tensorlite.transforms.jit.guards import MISSING, Guards, Place, Test

_MOST_OBJECTS = 100_000
_MOST_ARRAY_BYTES = 64 << 20
_UNCHECKABLE = frozenset({"__globals__", "__closure__", "__subclasses__", "__builtins__", "f_back", "tofile", "dump"})
_REFLECTIVE_ATTRIBUTES = frozenset(
    {"__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__", "__replace__"}
)
_DOTTED_FIELD = re.compile(r"\{\w*(\[[^][{}]*\])*\.")
_PERCENT_FIELD = re.compile(r"%(\(\w*\))?[-+#.*\d]*[ars]")
_PYTHON_METHODS = (types.FunctionType, property, classmethod, staticmethod)
_PARTS = {
    types.MethodType: ("__func__", "__self__"),
    types.BuiltinMethodType: ("__self__",),
    types.MethodWrapperType: ("__self__",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset", "fdel"),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
}


class _Extent(enum.IntEnum):
    """Which attributes the code so far may read."""

    NAMED = 0
    MEMBERS = 1
    """Those too that a Module searches for its parameters and children."""
    ALL = 2


class Dependencies:
    """A `with` block around the call.

    `on_tensor` gets each Tensor, and `on_unguardable` each reason and line, before any code that they concern runs.
    """

    def __init__(self, on_tensor: Callable[[Tensor, Place], None], on_unguardable: Callable[..., None]) -> None:
        self.guards = Guards()
        self.saw_code = False
        self._on_tensor: Any = on_tensor
        self._on_unguardable: Any = on_unguardable
        self._queue: list[tuple[Any, Place]] = []
        self.seen: dict[int, Any] = {}
        self._functions: dict[int, list[tuple[types.FunctionType, Place]]] = collections.defaultdict(list)
        """By the identity of a code object, the functions that it is a part of."""
        self._ran: dict[int, types.CodeType] = {}
        self._names: dict[str, tuple[str, int] | None] = {}
        """The attribute names met so far, each with the user's line, or None if only our own code has it."""
        self._extent = _Extent.NAMED
        self._holders: list[tuple[Any, Place]] = []
        """The objects met so far that have attributes."""
        self._extra_holders: list[tuple[Any, Place]] = []
        self._guarded: set[tuple[int, str]] = set()
        self._namespaces: dict[frozenset[str], tuple[Any, Place]] = {}
        """The first SimpleNamespace with each set of names. Native code reads them all, to compare or to show one."""
        self._makes_text = False
        self._uncalled: dict[int, Place] = {}
        """Native functions with effects, such as `print`, that do no harm until the hook sees a call of one."""

    def __enter__(self) -> Dependencies:
        self._outer_hook = sys.getprofile()
        sys.setprofile(self._hook)
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        self._on_tensor = self._on_unguardable = None  # The owner of those methods holds us.

    def stop(self) -> None:
        sys.setprofile(self._outer_hook)

    def call_unhooked(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call a function that runs none of the user's code, without the cost of the hook."""
        if sys.version_info >= (3, 12):  # There, each change of the hook costs more than it saves.
            return function(*args)
        hook = sys.getprofile()
        sys.setprofile(None)
        try:
            return function(*args)
        finally:
            sys.setprofile(hook)

    def _hook(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and id(code := frame.f_code) not in self._ran:
            self.saw_code = True
            self._ran[id(code)] = code
            for function, place in self._functions.get(id(code), ()):
                self._read_code(code, function, place)
            self._visit_queued()
        elif event == "c_call" and id(argument) in self._uncalled:
            self._refuse_opaque(argument, self._uncalled[id(argument)])

    def add(self, thing: Any, place: Place) -> None:
        self._queue.append((thing, place))
        self._visit_queued()

    def has(self, thing: Any) -> bool:
        """Say whether `thing` was there before the call, and will be the same object in any that passes the guards."""
        return id(thing) in self.seen

    def describe_tensor(self, tensor: Tensor, place: Place) -> None:
        self.guards.described.add(id(tensor))
        self.guards.add("form_of({0})", tensor, place, test=Test.EQUAL, lasting=True)

    def _follow_part(self, read: str, holder: Any, place: Place, key: Any = None, lasting: bool = False) -> None:
        self._queue.append((self.guards.add(read, holder, place, key, lasting=lasting), place))

    def _follow_fixed(self, parts: Iterable[Any], place: Place) -> None:
        """Follow what an object holds where no guard can look."""
        for part in parts:
            self.guards.fixed.add(id(part))
            self._queue.append((part, place))

    def _refuse(self, reason: str, place: Place) -> None:
        self._on_unguardable(reason, place[1])

    def _visit_queued(self) -> None:
        while self._queue:
            thing, place = self._queue.pop()
            if id(thing) not in self.seen:
                self.seen[id(thing)] = thing
                if len(self.seen) > _MOST_OBJECTS:
                    self._refuse(f"it reaches over {_MOST_OBJECTS:,} objects; pass what it needs as arguments", place)
                    self._queue.clear()
                else:
                    self._visit(thing, place)

    # Code

    def _read_code(self, code: types.CodeType, function: types.FunctionType, reached: Place) -> None:
        names = bytecode.names_in(code, code.co_firstlineno)
        ours = package_of(function.__globals__.get("__name__")) == "tensorlite"
        if ours:
            plain = {name: None for name in names.attributes if not _is_special(name)}
            self._add_names(
                plain, _Extent.MEMBERS if any(each.name == "vars" for each in names.mentions) else _Extent.NAMED
            )
            return
        # In an installed package the line that matters is the user's, which led there.
        installed = code.co_filename.startswith((sys.base_prefix, sys.prefix, "<frozen", "<string>"))

        def where(line: int) -> tuple[str, int]:
            return reached[1] if installed else (code.co_filename, line)

        for name in _UNCHECKABLE & names.attributes.keys():
            self._refuse(f"it uses `{name}`, whose effects cannot be checked", (name, where(names.attributes[name])))
        if names.makes_text:
            self._note_text()
        self._queue += [(text, reached) for text in names.strings]
        every = names.matches_classes or not _REFLECTIVE_ATTRIBUTES.isdisjoint(names.attributes)
        self._add_names(
            {name: where(line) for name, line in names.attributes.items()}, _Extent.ALL if every else _Extent.NAMED
        )
        for mention, line in names.mentions.items():
            self._follow_mention(function, mention, (mention.name, where(line)))

    def _follow_mention(self, function: types.FunctionType, mention: bytecode.Mention, place: Place) -> None:
        name, free = mention.name, function.__code__.co_freevars
        if mention.kind == "import":
            thing = sys.modules.get(name, MISSING)
            if thing is MISSING:
                return self._refuse(f"it imports {name}; import that outside the function", place)
            self._queue.append((sys.modules[package_of(name)], place))
        elif mention.kind == "global":
            thing = self._guard_entry(function.__globals__, function.__globals__, name, place)
            thing = self._guard_entry(builtins, vars(builtins), name, place) if thing is MISSING else thing
        elif name in free and function.__closure__:
            try:
                cell = self.guards.add("{0}.__closure__[{1}]", function, place, free.index(name), lasting=True)
                self.guards.described.add(id(cell))
                thing = self.guards.add("{0}.cell_contents", cell, place)
            except ValueError:
                return self._refuse(f"`{name}` has no value yet", place)
        else:
            return None  # A variable of the call itself.
        for attribute in mention.attributes:
            if not isinstance(thing, types.ModuleType):
                return self._queue.append((thing, place))
            place = f"{place[0]}.{attribute}", place[1]
            thing = self._guard_module_entry(thing, attribute, place)
        if mention.spells_name and (thing is getattr or thing is hasattr):
            return None
        if mention.called and purity.is_native_with_effects(thing):
            self._uncalled.setdefault(id(thing), place)
            return None
        return self._queue.append((thing, place))

    def _guard_entry(self, holder: Any, entries: Mapping[str, Any], name: str, place: Place) -> Any:
        """Guard one entry of a namespace, or its absence, and return it."""
        if (id(holder), name) not in self._guarded:
            self._guarded.add((id(holder), name))
            self.guards.entry(entries, name, place)
        return entries.get(name, MISSING)

    def _guard_module_entry(self, module: types.ModuleType, name: str, place: Place) -> Any:
        if name not in vars(module) and "__getattr__" in vars(module):
            if package_of(module.__name__) not in ("numpy", "tensorlite"):
                self._follow_fixed([module.__getattr__], place)
            else:  # These load some names at first use, and keep them from then on.
                with warnings.catch_warnings(action="ignore"):
                    if not hasattr(module, name):
                        return MISSING
        self.guards.fixed.add(id(vars(module)))
        return self._guard_entry(module, vars(module), name, place)

    # Attributes

    def _add_names(self, names: Mapping[str, tuple[str, int] | None], extent: _Extent) -> None:
        new = [name for name, line in names.items() if name not in self._names or (line and not self._names[name])]
        self._names.update({name: names[name] for name in new})
        widened, self._extent = extent > self._extent, max(extent, self._extent)
        if new or widened:
            for holder, place in self._holders:
                self._read_attributes(holder, new, place)
            for holder, place in self._extra_holders:
                self._read_extra_attributes(holder, new, place)

    def _note_text(self) -> None:
        """Hear that some code may turn an object into text."""
        if not self._makes_text:
            self._makes_text = True
            self._queue += [(vars(namespace), place) for namespace, place in self._namespaces.values()]

    def _add_holder(self, holder: Any, place: Place) -> None:
        self._holders.append((holder, place))
        self._read_attributes(holder, list(self._names), place)

    def _read_attributes(self, holder: Any, names: Iterable[str], reached: Place) -> None:
        def place(name: str) -> Place:
            return f"{reached[0]}.{name}", self._names.get(name) or reached[1]

        if isinstance(holder, types.ModuleType):
            if self._extent is _Extent.ALL and package_of(holder.__name__) not in ("tensorlite", "math"):
                self._refuse(f"it may look up any attribute of the module `{reached[0]}`", reached)
            lazy = "__getattr__" in vars(holder)
            for name in (name for name in names if lazy or name in vars(holder) or self._names[name]):
                self._queue.append((self._guard_module_entry(holder, name, place(name)), place(name)))
            return
        entries = getattr(holder, "__dict__", {})
        slots = [] if isinstance(holder, type) else _slots(type(holder))
        slots += ["__name__", "__qualname__"] * isinstance(holder, type | types.FunctionType)
        if self._extent is _Extent.ALL or purity.is_opaque_to_names(type(holder), self._extent is _Extent.MEMBERS):
            names = [*names, *(name for name in (*entries, *slots) if not _is_special(name))]
        elif self._extent is _Extent.MEMBERS and is_module(holder):
            names = [*names, *(name for name, value in entries.items() if purity.has_members(value))]
            if (id(holder), "") not in self._guarded:
                self._guarded.add((id(holder), ""))
                self.guards.add("[*map({1}, {0}.values())]", entries, reached, purity.has_members, Test.EQUAL)
        for name in names:
            if name in entries:
                self._queue.append((self._guard_entry(holder, entries, name, place(name)), place(name)))
            elif name in slots and (id(holder), name) not in self._guarded:
                self._guarded.add((id(holder), name))
                self._follow_part("getattr({0}, {1}, MISSING)", holder, place(name), name)

    def _read_extra_attributes(self, holder: Any, names: Iterable[str], reached: Place) -> None:
        present = (*getattr(holder, "__dict__", ()), "base", "maxlen")
        for name in present:
            if name in names and (line := self._names[name]) and not name.startswith("_") and hasattr(holder, name):
                self._follow_part("getattr({0}, {1}, MISSING)", holder, (f"{reached[0]}.{name}", line), name)

    # Objects

    def _visit(self, thing: Any, place: Place) -> None:
        kind = type(thing)
        if _has_extra_attributes(thing):
            self._extra_holders.append((thing, place))
            self._read_extra_attributes(thing, self._names, place)
        if any(thing is each for each in purity.REFLECTIVE):
            self._add_names({}, _Extent.ALL)
        elif any(thing is each for each in purity.TEXT_MAKERS):
            self._note_text()
        elif kind is str:  # It may be a template for `format` or `%`.
            if _DOTTED_FIELD.search(thing):
                self._add_names({}, _Extent.ALL)
            if _PERCENT_FIELD.search(thing):
                self._note_text()
        elif isinstance(thing, Tensor):
            self.describe_tensor(thing, place)
            self._on_tensor(thing, place)
            if not purity.is_ours(kind):
                self._visit_instance(thing, place)
        elif hasattr(kind, "_reachable") and purity.is_ours(kind):
            self._follow_fixed(thing._reachable(), place)
        elif kind is slice or kind is operator.itemgetter:
            self._follow_fixed(gc.get_referents(thing), place)
        elif purity.is_pure(thing):
            pass
        elif kind is types.FunctionType:
            self._visit_function(thing, place)
        elif isinstance(thing, types.ModuleType):
            self._add_holder(thing, place)
        elif kind is np.ndarray and not thing.dtype.hasobject:
            if thing.nbytes > _MOST_ARRAY_BYTES:
                return self._refuse(f"the ndarray `{place[0]}` is too large to compare; make it a Tensor", place)
            self.guards.content(thing, place)
        elif kind in _PARTS and not isinstance(getattr(thing, "__self__", 0), types.ModuleType | None):
            if kind in (types.MethodType, functools.partial):
                self.guards.described.add(id(thing))
            for part in _PARTS[kind]:
                self._follow_part(f"{{0}}.{part}", thing, place, lasting=True)
        elif isinstance(thing, enum.Enum):
            self._follow_fixed([thing._value_, kind], place)
        elif isinstance(thing, enum.EnumType):  # Its members are fixed, but their values and methods may reach more.
            members = (member for base in thing.__mro__ for member in vars(base).values())
            methods = [member for member in members if isinstance(member, _PYTHON_METHODS)]
            parts = (*thing.__members__.values(), *methods)
            self._follow_fixed([part for part in parts if getattr(part, "__module__", "") != "enum"], place)
        elif isinstance(thing, type):
            self._visit_class(thing, place)
        else:
            self._visit_instance(thing, place)
        return None

    def _visit_function(self, function: types.FunctionType, place: Place) -> None:
        source = package_of(function.__globals__.get("__name__"))
        if source == "numpy":
            return self._refuse_opaque(function, place)
        if source == "tensorlite":  # What it holds is fixed, but may be the user's.
            self._follow_fixed([cell.cell_contents for cell in function.__closure__ or ()], place)
            if not function.__globals__["__name__"].startswith(purity.EXTENDED_BY_USERS):
                return None
        else:
            guards = self.guards
            guards.add("{0}.__code__", function, place)
            for part in ("__defaults__", "__kwdefaults__"):  # A call that needed none would ignore new ones.
                self._follow_part(f"{{0}}.{part}", function, place, lasting=getattr(function, part) is None)
            guards.fixed.add(id(guards.add("{0}.__globals__", function, place, lasting=True)))
            guards.described |= {id(function), id(guards.add("{0}.__dict__", function, place, lasting=True))}
            guards.length(vars(function), place)
            self._add_holder(function, place)
        for code in bytecode.nested(function.__code__):
            self._functions[id(code)].append((function, place))
            if id(code) in self._ran:
                self._read_code(code, function, place)
        return None

    def _visit_class(self, kind: type, place: Place) -> None:
        if not purity.is_transparent(kind):
            return self._refuse_opaque(kind, place)
        if purity.is_ours(kind):
            self.guards.length(vars(kind), place)
        else:
            self.guards.keys(vars(kind), place)
            self.guards.add("{0}.__bases__", kind, place)
        self._add_holder(kind, place)
        # Operators, calls and descriptors use these methods without naming them.
        implicit = [name for name, member in vars(kind).items() if _is_special(name) and _is_method(member)]
        self._queue += [(self._guard_entry(kind, vars(kind), name, place), place) for name in implicit]
        self._queue += [(base, place) for base in (*kind.__mro__[1:], type(kind)) if purity.needs_watching(base)]
        return None

    def _visit_instance(self, thing: Any, place: Place) -> None:
        kind = type(thing)
        if kind is not types.MappingProxyType and not all(map(purity.is_transparent, kind.__mro__)):
            return self._refuse_opaque(thing, place)
        if hasattr(kind, "_settle_for_jit"):
            with using(recorder=None, taping=False):
                thing._settle_for_jit()
        self.guards.described.add(id(thing))
        if isinstance(thing, types.SimpleNamespace):
            first, _ = self._namespaces.setdefault(frozenset(vars(thing)), (thing, place))
            if first is not thing or self._makes_text:
                self._queue += [(vars(thing), place), (vars(first), place)]
        if isinstance(thing, purity.MAPPINGS):
            self.guards.mapping(thing, place)
            self._queue += [(part, place) for pair in thing.items() for part in pair]
            if isinstance(thing, collections.defaultdict):
                self._follow_part("{0}.default_factory", thing, place)
        elif isinstance(thing, (*purity.SEQUENCES, tuple, frozenset)):
            self.guards.members(thing, place)
            self._queue += [(item, place) for item in thing]
        if purity.needs_watching(kind):
            self._follow_part("type({0})", thing, place)
        if hasattr(thing, "__dict__"):
            self.guards.described.add(id(self.guards.add("{0}.__dict__", thing, place)))
            self.guards.keys(thing.__dict__, place)
        if hasattr(thing, "__dict__") or _slots(kind):
            self._add_holder(thing, place)
        return None

    def _refuse_opaque(self, thing: Any, place: Place) -> None:
        remedy = "do that outside the function, and pass the result as an argument"
        kind = "native function" if isinstance(thing, types.BuiltinFunctionType) else type(thing).__name__
        self._refuse(f"it uses `{place[0]}`, a {kind} whose effects cannot be checked; {remedy}", place)


def _has_extra_attributes(thing: Any) -> bool:
    """Say whether we know an object's state by other means, but the user's code could read more off it by name."""
    if type(thing) is types.FunctionType:
        return package_of(thing.__globals__.get("__name__")) == "tensorlite" and bool(vars(thing))
    is_wrapper = callable(thing) and hasattr(type(thing), "_reachable")
    return (
        is_wrapper or type(thing) is np.ndarray or isinstance(thing, enum.Enum | functools.partial | collections.deque)
    )


def _is_special(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def _is_method(member: Any) -> bool:
    return callable(member) or isinstance(member, staticmethod | classmethod | property)


def _slots(kind: type) -> list[str]:
    watched = (vars(base) for base in kind.__mro__ if base is not object and not issubclass(Tensor, base))
    return [name for each in watched for name, member in each.items() if type(member) is types.MemberDescriptorType]
