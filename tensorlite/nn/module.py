"""Modules: objects that hold parameters, buffers and other modules."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from tensorlite.core.device import device_and_dtype
from tensorlite.core.dtypes import checked, is_inexact
from tensorlite.core.modes import current, no_grad
from tensorlite.core.scopes import call_in_scope
from tensorlite.handle.memory import is_scalar, replace, value_of
from tensorlite.handle.tensor import ArrayLike, Tensor, wrap_array
from tensorlite.handle.torch_hints import MODULE_METHODS, lacking
from tensorlite.nn.state import IncompatibleKeys, load_state
from tensorlite.ops import conversion, creation


class Parameter(Tensor):
    """A leaf that a Module lists among its `parameters()`. It holds a copy of `data`."""

    __slots__ = ()

    def __new__(cls, data: ArrayLike, requires_grad: bool = True) -> Any:
        with no_grad():
            return wrap_array(value_of(conversion.tensor(data)), cls).requires_grad_(requires_grad)

    def __init__(self, data: ArrayLike, requires_grad: bool = True) -> None:
        pass


class Hook:
    """A function that runs before or after a module's `forward`, until `remove()` or the end of a `with` block."""

    def __init__(self, function: Callable[..., Any], hooks: list[Hook], before: bool) -> None:
        self.function = function
        self.before = before
        self._hooks = hooks
        hooks.append(self)

    def remove(self) -> None:
        """Stop calling the function."""
        if self in self._hooks:
            self._hooks.remove(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


@lacking(MODULE_METHODS)
class Module:
    """The base of layers and models. A subclass sets Parameters and Modules as attributes, and defines `forward`.

    Those in attributes that are lists, tuples or dicts are found too.
    """

    training = True
    # An instance gets its own only when it needs them, since `jit` checks at each call what an instance holds.
    _hooks: list[Hook] | None = None
    _buffers: dict[str, bool] | None = None
    """By the name of each attribute that is a buffer, whether `state_dict` holds it."""

    def __init__(self) -> None:
        self.training = True

    # Calling

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current().scope is not None:
            return call_in_scope(self, self._call_with_hooks, list(self._hooks or ()), args, kwargs)
        if self._hooks:
            return self._call_with_hooks(list(self._hooks), args, kwargs)
        return self.forward(*args, **kwargs)

    def _call_with_hooks(self, hooks: list[Hook], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for hook in hooks:
            if hook.before and (changed := hook.function(self, args)) is not None:
                args = changed if isinstance(changed, tuple) else (changed,)
        output = self.forward(*args, **kwargs)
        for hook in hooks:
            if not hook.before and (changed := hook.function(self, args, output)) is not None:
                output = changed
        return output

    def register_forward_pre_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(module, args)` before `forward`. What it returns, unless None, replaces the arguments."""
        self._hooks = self._hooks or []
        return Hook(hook, self._hooks, before=True)

    def register_forward_hook(self, hook: Callable[..., Any]) -> Hook:
        """Call `hook(module, args, output)` after `forward`. What it returns, unless None, replaces the output."""
        self._hooks = self._hooks or []
        return Hook(hook, self._hooks, before=False)

    # Adding members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set an attribute to a Parameter, or to None."""
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: ArrayLike, persistent: bool = True) -> None:
        """Set an attribute to state that is not trained, which `to` moves. `state_dict` holds it if `persistent`."""
        if tensor is not None and (not isinstance(tensor, Tensor) or is_scalar(tensor)):
            tensor = conversion.tensor(tensor)
        self._register(name, tensor, Tensor)
        self._buffers = {**(self._buffers or {}), name: persistent}

    def add_module(self, name: str, module: Module | None) -> None:
        """Set an attribute to a Module, or to None."""
        self._register(name, module, Module)

    def _register(self, name: str, member: Any, kind: type) -> None:
        if not name or "." in name or callable(getattr(type(self), name, None)):
            raise KeyError(f"{name!r} cannot name a member: it is empty, has a dot or names a method")
        if member is not None and not isinstance(member, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__} or None, not {type(member).__name__}")
        setattr(self, name, member)

    # Finding members

    def _attributes(self) -> Iterable[tuple[str, Any]]:
        return vars(self).items()

    def _members(self, kind: type) -> Iterator[tuple[str, Any]]:
        """Yield the attributes of one kind, and such items in attributes that are lists, tuples or dicts."""
        return _find(self._attributes(), kind, "", ())

    def _own_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return self._members(Parameter)

    def _own_buffers(self) -> Iterator[tuple[str, Tensor]]:
        buffers = ((name, vars(self).get(name)) for name in self._buffers or ())
        return ((name, buffer) for name, buffer in buffers if isinstance(buffer, Tensor))

    def _own_state(self) -> list[tuple[str, Tensor]]:
        persistent = self._buffers or {}
        return [*self._own_parameters(), *(entry for entry in self._own_buffers() if persistent[entry[0]])]

    def _named(self, own: Callable[[Module], Any], prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]
        entries = ((_dotted(path, name), member) for path, module in modules for name, member in own(module))
        return _distinct(entries) if once else entries

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yield the modules directly inside this one, once each, with their names."""
        return _distinct(self._members(Module))

    def children(self) -> Iterator[Module]:
        """Yield the modules directly inside this one."""
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """Yield this module and every one inside it, with their dotted names."""
        stack: list[tuple[str, Module, tuple[int, ...]]] = [(prefix, self, ())]
        seen: set[int] = set()
        while stack:
            path, module, owners = stack.pop()
            if id(module) not in (seen if remove_duplicate else owners):
                seen.add(id(module))
                yield path, module
                owners = (*owners, id(module))
                stack += reversed([(_dotted(path, name), child, owners) for name, child in module._members(Module)])

    def modules(self) -> Iterator[Module]:
        """Yield this module and every one inside it, once each."""
        return (module for _, module in self.named_modules())

    def get_submodule(self, target: str) -> Module:
        """Return the module with a dotted name."""
        for name, module in self.named_modules(remove_duplicate=False):
            if name == target:
                return module
        raise AttributeError(f"{type(self).__name__} has no module named {target!r}")

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yield the parameters with their dotted names. A tied one comes once, under its first name."""
        return self._named(Module._own_parameters, prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yield every parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yield the buffers with their dotted names."""
        return self._named(Module._own_buffers, prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yield every buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    # State

    def state_dict(self, *, prefix: str = "") -> dict[str, Tensor]:
        """Return detached aliases of the parameters and the persistent buffers, under every name that each has."""
        return {prefix + name: member.detach() for name, member in self._named(Module._own_state, "", True, False)}

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike], strict: bool = True) -> IncompatibleKeys:
        """Copy values into the parameters and buffers, or raise a RuntimeError and change nothing.

        Without `strict`, missing and unexpected keys are returned, and are no error. A wrong shape always is.
        """
        targets = dict(self._named(Module._own_state, "", True, False))
        return load_state(type(self).__name__, targets, state_dict, strict)

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Call `fn` once on every module inside, and then on this one. Children come before their parents."""
        seen = set()

        def visit(module: Module) -> None:
            if id(module) not in seen:
                seen.add(id(module))
                for child in list(module.children()):
                    visit(child)
                fn(module)

        visit(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Set `training` here and in every module inside, through the `train` of those that override it."""
        if not isinstance(mode, bool):
            raise ValueError(f"train takes True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Clear `training` here and in every module inside."""
        return self.train(False)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Set every parameter's `.grad` to None, or those that exist to zeros."""
        for parameter in self.parameters():
            parameter.grad = None if set_to_none or parameter.grad is None else creation.zeros_like(parameter.grad)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Make every parameter need a gradient, or freeze them all."""
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    # Devices and dtypes

    @no_grad()
    def to(self, device: Any = None, dtype: Any = None) -> Self:
        """Move the parameters and buffers to a device, cast the float ones to a dtype, or both.

        A dtype alone may come first. The parameters stay the same objects, so ties and optimizers still hold.
        """
        device, dtype = device_and_dtype(device, dtype)
        if dtype is not None and not is_inexact(dtype := checked(dtype)):
            raise TypeError(f"a Module can be cast to a float or complex dtype, not to {dtype}")

        def convert(member: Tensor) -> Tensor:
            if dtype is not None and is_inexact(member.dtype) and (member.dtype.kind != "c" or dtype.kind == "c"):
                member = member.to(dtype)
            return member if device is None else member.to(device)

        # All are converted before any is replaced, so that a device which runs out of memory leaves the Module whole.
        moves = [(each, convert(each), None if each.grad is None else convert(each.grad)) for each in self.parameters()]
        buffers = {id(buffer): (buffer, convert(buffer)) for buffer in self.buffers()}
        for parameter, moved, grad in moves:
            if moved is not parameter:
                trainable = parameter.requires_grad
                replace(parameter, value_of(moved))
                parameter.requires_grad_(trainable).grad = grad
        for module in self.modules():
            for name, buffer in list(module._own_buffers()):
                setattr(module, name, buffers[id(buffer)][1])
        return self

    def float(self) -> Self:
        """Cast the float parameters and buffers to float32."""
        return self.to(np.float32)

    def double(self) -> Self:
        """Cast the float parameters and buffers to float64."""
        return self.to(np.float64)

    # Printing

    def extra_repr(self) -> str:
        """Return what `repr` shows of this module's own settings."""
        return ""

    def __repr__(self) -> str:
        lines = [f"({name}): {child!r}" for name, child in self._members(Module)]
        settings, count = self.extra_repr(), sum(parameter.size for parameter in self.parameters())
        if lines:
            settings = "\n" + textwrap.indent("\n".join([settings, *lines] if settings else lines), "  ") + "\n"
        note = f"  # {count:,} parameter{'s' * (count > 1)}" if count else ""
        return f"{type(self).__name__}({settings}){note}"


def _dotted(path: str, name: Any) -> str:
    return f"{path}.{name}" if path else str(name)


def _find(entries: Iterable[tuple[Any, Any]], kind: type, path: str, around: tuple[int, ...]) -> Iterator[Any]:
    """Yield the entries of one kind, from nested containers too. `around` holds those that we are in."""
    for name, member in entries:
        if isinstance(member, kind):
            yield _dotted(path, name), member
        elif isinstance(member, (list, tuple, dict)) and id(member) not in around:
            inner = member.items() if isinstance(member, dict) else enumerate(member)
            yield from _find(inner, kind, _dotted(path, name), (*around, id(member)))


def _distinct(entries: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in entries:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
