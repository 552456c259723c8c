"""Modules: objects that hold parameters and other modules."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any, Self

from tensorlite.core.dtypes import is_inexact
from tensorlite.core.modes import no_grad
from tensorlite.handle.memory import replace, value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.ops.creation import tensor


class Parameter(Tensor):
    """A leaf that a Module lists among its `parameters()`. It holds a copy of `data`."""

    __slots__ = ()

    def __new__(cls, data: ArrayLike, requires_grad: bool = True) -> Any:
        with no_grad():
            return wrap_array(value_of(tensor(data)), cls).requires_grad_(requires_grad)

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        pass


class Module:
    """The base of layers and models. A subclass sets Parameters and Modules as attributes, and defines `forward`."""

    training = True

    def __init__(self) -> None:
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def _members(self, kind: type) -> Iterator[tuple[str, Any]]:
        """Yield the attributes of one kind, and such items of attributes that are lists, tuples or dicts."""
        for name, member in vars(self).items():
            if isinstance(member, kind):
                yield name, member
            elif isinstance(member, list | tuple | dict):
                items = member.items() if isinstance(member, dict) else enumerate(member)
                yield from ((f"{name}.{key}", item) for key, item in items if isinstance(item, kind))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the modules directly inside this one, with their names."""
        return self._members(Module)

    def children(self) -> Iterator[Module]:
        """Yield the modules directly inside this one."""
        return (child for _, child in self.named_children())

    def named_modules(self) -> Iterator[tuple[str, Module]]:
        """Yield this module and every one inside it, once each, with their dotted names."""
        stack: list[tuple[str, Module]] = [("", self)]
        seen = set()
        while stack:
            path, module = stack.pop()
            if id(module) not in seen:
                seen.add(id(module))
                yield path, module
                stack += reversed([(_dotted(path, name), child) for name, child in module.named_children()])

    def modules(self) -> Iterator[Module]:
        """Yield this module and every one inside it, once each."""
        return (module for _, module in self.named_modules())

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """Yield every parameter once, with its dotted name."""
        seen = set()
        for path, module in self.named_modules():
            for name, parameter in module._members(Parameter):
                if id(parameter) not in seen:
                    seen.add(id(parameter))
                    yield _dotted(path, name), parameter

    def parameters(self) -> Iterator[Parameter]:
        """Yield every parameter once."""
        return (parameter for _, parameter in self.named_parameters())

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module inside."""
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        """Clear `training` here and in every module inside."""
        return self.train(False)

    def zero_grad(self) -> None:
        """Set every parameter's `.grad` to None."""
        for parameter in self.parameters():
            parameter.grad = None

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Make every parameter need a gradient, or freeze them all."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def to(self, target: Any) -> Self:
        """Move the parameters to a device, or cast the float ones to a dtype. They stay the same objects."""
        for parameter in self.parameters():
            with no_grad():
                moved = parameter.to(target)
            if moved is not parameter and (is_inexact(parameter.dtype) or moved.dtype == parameter.dtype):
                trainable, grad = parameter.requires_grad, parameter.grad
                replace(parameter, value_of(moved))
                parameter.requires_grad_(trainable).grad = None if grad is None else grad.to(target)
        return self

    def extra_repr(self) -> str:
        """Return what `repr` shows of this module's own settings."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self.named_children()]
        inside = "\n" + textwrap.indent("\n".join(lines), "  ") + "\n" if lines else ""
        return f"{type(self).__name__}({self.extra_repr()}{inside})"


def _dotted(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name
