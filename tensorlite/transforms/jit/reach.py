"""Everything that a function can reach, found while it runs and guarded before it can be changed.

The profiling hook tells which code starts to run. Just before it does, we follow the variables that it names,
and every attribute that any code so far has named on any object so far. What we cannot see into ends the trace.
"""

from __future__ import annotations

import builtins
import collections
import enum
import functools
import sys
import types
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from tensorlite.core.errors import package_of
from tensorlite.handle.tensor import Tensor
from tensorlite.transforms.jit import bytecode, purity
from tensorlite.transforms.jit.guards import MISSING, Guards, Place

_MOST_OBJECTS = 100_000
_MOST_ARRAY_BYTES = 64 << 20
_BACK_DOORS = frozenset({"__globals__", "__closure__", "__subclasses__", "__builtins__", "f_back", "tofile", "dump"})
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


class Reach:
    """A `with` block around the call. `found` gets each Tensor before any code that could use it runs."""

    def __init__(self, found: Callable[[Tensor, Place], None]) -> None:
        self.guards = Guards()
        self.objection: Place | None = None
        self.saw_code = False
        self._found: Any = found
        self._queue: list[tuple[Any, Place]] = []
        self._seen: dict[int, Any] = {}
        self._functions: dict[int, list[tuple[types.FunctionType, Place]]] = collections.defaultdict(list)
        """By the identity of a code object, the functions that it is a part of."""
        self._ran: dict[int, types.CodeType] = {}
        self._names: dict[str, tuple[str, int] | None] = {}
        self._every_name = False
        self._holders: list[tuple[Any, Place]] = []
        self._guarded: set[tuple[int, str]] = set()

    def __enter__(self) -> Reach:
        self._outer_hook = sys.getprofile()
        sys.setprofile(self._hook)
        return self

    def __exit__(self, *error: object) -> None:
        sys.setprofile(self._outer_hook)
        self._found = None  # The owner of that method holds us.

    def _hook(self, frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call" and id(code := frame.f_code) not in self._ran:
            self.saw_code = True
            self._ran[id(code)] = code
            for function, place in self._functions.get(id(code), ()):
                self._read_code(code, function, place)
            self._drain()

    def add(self, thing: Any, place: Place) -> None:
        self._queue.append((thing, place))
        self._drain()

    def has(self, thing: Any) -> bool:
        """Say whether `thing` was there before the call, and will be the same object in any that passes the guards."""
        return id(thing) in self._seen

    def _refuse(self, reason: str, place: Place) -> None:
        self.objection = self.objection or (reason, place[1])

    def _drain(self) -> None:
        while self._queue:
            thing, place = self._queue.pop()
            if id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                if len(self._seen) > _MOST_OBJECTS:
                    self._refuse(f"it reaches over {_MOST_OBJECTS:,} objects; pass what it needs as arguments", place)
                    self._queue.clear()
                else:
                    self._visit(thing, place)

    # Code

    def _read_code(self, code: types.CodeType, function: types.FunctionType, reached: Place) -> None:
        names = bytecode.names_in(code, code.co_firstlineno)
        ours = package_of(function.__globals__.get("__name__")) == "tensorlite"
        if ours:
            self._name(dict.fromkeys(names.attributes), every=("global", "vars", ()) in names.mentions)
            return
        # In an installed package the line that matters is the user's, which led there.
        installed = code.co_filename.startswith((sys.base_prefix, sys.prefix, "<frozen", "<string>"))

        def where(line: int) -> tuple[str, int]:
            return reached[1] if installed else (code.co_filename, line)

        for name in _BACK_DOORS & names.attributes.keys():
            self._refuse(f"it uses `{name}`, whose effects cannot be checked", (name, where(names.attributes[name])))
        every = names.matches_classes or not {"__dict__", "__getattribute__"}.isdisjoint(names.attributes)
        self._name({name: where(line) for name, line in names.attributes.items()}, every)
        for mention, line in names.mentions.items():
            self._follow(function, mention, (mention.name, where(line)))

    def _follow(self, function: types.FunctionType, mention: bytecode.Mention, place: Place) -> None:
        name, free = mention.name, function.__code__.co_freevars
        if mention.kind == "import":
            thing = sys.modules.get(name, MISSING)
            if thing is MISSING:
                return self._refuse(f"it imports {name}; import that outside the function", place)
            self._queue.append((sys.modules[package_of(name)], place))
        elif mention.kind == "global":
            thing = self._entry(function.__globals__, function.__globals__, name, place)
            thing = vars(builtins).get(name) if thing is MISSING else thing
        elif name in free and function.__closure__:
            try:
                thing = self.guards.attribute(function.__closure__[free.index(name)], "cell_contents", place)
            except ValueError:
                return self._refuse(f"`{name}` has no value yet", place)
        else:
            return None  # A variable of the call itself.
        for attribute in mention.attributes:
            if not isinstance(thing, types.ModuleType):
                break
            place = f"{place[0]}.{attribute}", place[1]
            thing = self._module_entry(thing, attribute, place)
        return self._queue.append((thing, place))

    def _entry(self, holder: Any, entries: Mapping[str, Any], name: str, place: Place) -> Any:
        """Guard one entry of a namespace, or its absence, and return it."""
        if (id(holder), name) not in self._guarded:
            self._guarded.add((id(holder), name))
            self.guards.entry(entries, name, place)
        return entries.get(name, MISSING)

    def _module_entry(self, module: types.ModuleType, name: str, place: Place) -> Any:
        if name not in vars(module) and "__getattr__" in vars(module):
            if package_of(module.__name__) not in ("numpy", "tensorlite"):
                self._queue.append((module.__getattr__, place))
            else:  # These load some names at first use, and keep them from then on.
                with warnings.catch_warnings(action="ignore"):
                    if not hasattr(module, name):
                        return MISSING
        return self._entry(module, vars(module), name, place)

    # Attributes

    def _name(self, names: Mapping[str, tuple[str, int] | None], every: bool) -> None:
        new = [name for name in names if name not in self._names]
        self._names.update({name: names[name] for name in new})
        widened = every and not self._every_name
        self._every_name |= every
        if new or widened:
            for holder, place in self._holders:
                self._read_attributes(holder, new, place)

    def _hold(self, holder: Any, place: Place) -> None:
        self._holders.append((holder, place))
        self._read_attributes(holder, list(self._names), place)

    def _read_attributes(self, holder: Any, names: Iterable[str], reached: Place) -> None:
        def place(name: str) -> Place:
            return f"{reached[0]}.{name}", self._names.get(name) or reached[1]

        if isinstance(holder, types.ModuleType):
            if self._every_name and package_of(holder.__name__) not in ("tensorlite", "math"):
                self._refuse(f"it may look up any attribute of the module `{reached[0]}`", reached)
            lazy = "__getattr__" in vars(holder)
            for name in (name for name in names if lazy or name in vars(holder)):
                self._queue.append((self._module_entry(holder, name, place(name)), place(name)))
            return
        entries = getattr(holder, "__dict__", {})
        slots = [] if isinstance(holder, type) else _slots(type(holder))
        if self._every_name or purity.is_opaque_to_names(type(holder)):
            names = [name for name in (*entries, *slots) if not _is_special(name)]
        for name in names:
            if name in entries:
                self._queue.append((self._entry(holder, entries, name, place(name)), place(name)))
            elif name in slots and (id(holder), name) not in self._guarded:
                self._guarded.add((id(holder), name))
                self._queue.append((self.guards.attribute(holder, name, place(name)), place(name)))

    # Objects

    def _visit(self, thing: Any, place: Place) -> None:
        kind = type(thing)
        if any(thing is each for each in purity.REFLECTIVE):
            self._name({}, every=True)
        elif isinstance(thing, Tensor):
            self._found(thing, place)
            if not purity.is_ours(kind):
                self._instance(thing, place)
        elif hasattr(kind, "_reachable") and purity.is_ours(kind):
            self._queue += [(part, place) for part in thing._reachable()]
        elif purity.is_pure(thing):
            pass
        elif kind is types.FunctionType:
            self._function(thing, place)
        elif isinstance(thing, types.ModuleType):
            self._hold(thing, place)
        elif kind is np.ndarray and not thing.dtype.hasobject:
            if thing.nbytes > _MOST_ARRAY_BYTES:
                return self._refuse(f"the ndarray `{place[0]}` is too large to compare; make it a Tensor", place)
            self.guards.content(thing, place)
        elif kind in _PARTS and not isinstance(getattr(thing, "__self__", 0), types.ModuleType | None):
            self._queue += [(getattr(thing, part), place) for part in _PARTS[kind]]
        elif isinstance(thing, enum.Enum):
            self._queue += [(thing._value_, place), (kind, place)]
        elif isinstance(thing, enum.EnumType):  # Its members are fixed, but their values and methods may reach more.
            methods = [member for member in vars(thing).values() if isinstance(member, types.FunctionType | property)]
            self._queue += [
                (part, place)
                for part in (*thing.__members__.values(), *methods)
                if getattr(part, "__module__", "") != "enum"
            ]
        elif isinstance(thing, type):
            self._class(thing, place)
        else:
            self._instance(thing, place)
        return None

    def _function(self, function: types.FunctionType, place: Place) -> None:
        source = package_of(function.__globals__.get("__name__"))
        if source == "numpy":
            return self._unknown(function, place)
        if source == "tensorlite":  # What it holds is fixed, but may be the user's.
            self._queue += [(cell.cell_contents, place) for cell in function.__closure__ or ()]
            if not function.__globals__["__name__"].startswith(("tensorlite.nn", "tensorlite.optim")):
                return None
        else:
            for part in ("__code__", "__defaults__", "__kwdefaults__"):
                self._queue.append((self.guards.attribute(function, part, place), place))
            self.guards.length(vars(function), place)
            self._hold(function, place)
        for code in bytecode.nested(function.__code__):
            self._functions[id(code)].append((function, place))
            if id(code) in self._ran:
                self._read_code(code, function, place)
        return None

    def _class(self, kind: type, place: Place) -> None:
        if not purity.is_transparent(kind):
            return self._unknown(kind, place)
        self.guards.length(vars(kind), place)
        self._hold(kind, place)
        # Operators, calls and descriptors use these methods without naming them.
        implicit = [name for name, member in vars(kind).items() if _is_special(name) and _is_method(member)]
        self._queue += [(self._entry(kind, vars(kind), name, place), place) for name in implicit]
        self._queue += [(base, place) for base in (*kind.__mro__[1:], type(kind)) if purity.needs_watching(base)]
        return None

    def _instance(self, thing: Any, place: Place) -> None:
        kind = type(thing)
        if kind is not types.MappingProxyType and not all(map(purity.is_transparent, kind.__mro__)):
            return self._unknown(thing, place)
        if isinstance(thing, purity.MAPPINGS):
            self.guards.mapping(thing, place)
            self._queue += [(part, place) for pair in thing.items() for part in pair]
            self._queue.append((thing.default_factory if isinstance(thing, collections.defaultdict) else None, place))
        elif isinstance(thing, (*purity.SEQUENCES, tuple, frozenset)):
            if isinstance(thing, purity.SEQUENCES):
                self.guards.members(thing, place)
            self._queue += [(item, place) for item in thing]
        if purity.needs_watching(kind):
            self._queue.append((self.guards.attribute(thing, "__class__", place), place))
        if hasattr(thing, "__dict__"):
            self.guards.keys(self.guards.attribute(thing, "__dict__", place), place)
        if hasattr(thing, "__dict__") or _slots(kind):
            self._hold(thing, place)
        return None

    def _unknown(self, thing: Any, place: Place) -> None:
        remedy = "do that outside the function, and pass the result as an argument"
        self._refuse(f"it uses `{place[0]}`, a {type(thing).__name__} whose effects cannot be checked; {remedy}", place)


def _is_special(name: Any) -> bool:
    return isinstance(name, str) and name.startswith("__") and name.endswith("__")


def _is_method(member: Any) -> bool:
    return callable(member) or isinstance(member, staticmethod | classmethod | property)


def _slots(kind: type) -> list[str]:
    watched = (vars(base) for base in kind.__mro__ if base is not object and not issubclass(Tensor, base))
    return [name for each in watched for name, member in each.items() if type(member) is types.MemberDescriptorType]
