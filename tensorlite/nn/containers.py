"""Modules that are sequences or mappings of other modules."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from tensorlite.nn.module import Module


class _Container(Module):
    """A module that keeps its children in order, under names that are also attributes."""

    _modules: dict[str, Any]

    def __init__(self) -> None:
        super().__init__()
        self._modules = {}

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        return [*self._modules.items(), *(entry for entry in vars(self).items() if entry[0] != "_modules")]

    def _checked(self, module: Any) -> Module:
        if not isinstance(module, Module):
            hint = "; unpack a list with *" if isinstance(module, list | tuple) else ""
            if isinstance(module, type):
                hint = f"; write {module.__name__}() to make one"
            raise TypeError(f"{type(self).__name__} takes Modules, not {type(module).__name__}{hint}")
        return module

    def __getattr__(self, name: str) -> Any:
        if name != "_modules" and name in self._modules:
            return self._modules[name]
        return object.__getattribute__(self, name)  # To raise its own error.

    def __setattr__(self, name: str, member: Any) -> None:
        if isinstance(member, Module) or name in getattr(self, "_modules", ()):
            self._modules[name] = self._checked(member)
        else:
            super().__setattr__(name, member)

    def __len__(self) -> int:
        return len(self._modules)


class ModuleList(_Container):
    """A list of modules, named by their positions."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _renumber(self, modules: list[Module]) -> None:
        self._modules = {str(position): self._checked(module) for position, module in enumerate(modules)}

    def append(self, module: Module) -> Self:
        """Add a module at the end."""
        position = len(self)
        while str(position) in self._modules:  # A slice of a Sequential keeps its names.
            position += 1
        self._modules[str(position)] = self._checked(module)
        return self

    def extend(self, modules: Iterable[Module]) -> Self:
        """Add modules at the end."""
        for module in list(modules):
            self.append(module)
        return self

    def insert(self, index: int, module: Module) -> None:
        """Add a module before a position, and number them all afresh."""
        modules = list(self)
        modules.insert(index, module)
        self._renumber(modules)

    def pop(self, index: int = -1) -> Module:
        """Remove a module and return it."""
        module = self[index]
        del self[index]
        return module

    def __getitem__(self, index: int | slice) -> Any:
        chosen: Any = list(self._modules.values())[index]
        return ModuleList(chosen) if isinstance(index, slice) else chosen

    def __setitem__(self, index: int, module: Module) -> None:
        self._modules[list(self._modules)[index]] = self._checked(module)

    def __delitem__(self, index: int | slice) -> None:
        modules = list(self)
        del modules[index]
        self._renumber(modules)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._modules.values())

    __iadd__ = extend


class Sequential(ModuleList):
    """Modules that run one after another, given in order or as one dict of named ones."""

    def __init__(self, *modules: Any) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, self._checked(module))
        else:
            self.extend(modules)

    def forward(self, input: Any) -> Any:
        for module in self._modules.values():
            input = module(input)
        return input

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return Sequential(dict(list(self._modules.items())[index]))
        return super().__getitem__(index)


class ModuleDict(_Container):
    """A dict of modules, made from a mapping or from pairs."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or ())

    def update(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]]) -> None:
        """Add or replace modules."""
        for name, module in dict(modules).items():
            self[name] = module

    def pop(self, name: str) -> Module:
        """Remove a module and return it."""
        return self._modules.pop(name)

    def keys(self) -> Iterable[str]:
        return self._modules.keys()

    def values(self) -> Iterable[Module]:
        return self._modules.values()

    def items(self) -> Iterable[tuple[str, Module]]:
        return self._modules.items()

    def __getitem__(self, name: str) -> Any:
        return self._modules[name]

    def __setitem__(self, name: str, module: Module) -> None:
        self.add_module(name, self._checked(module))

    def __delitem__(self, name: str) -> None:
        del self._modules[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._modules)
